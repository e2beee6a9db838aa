"""Small seeded competitions, and functions that read the results of a command."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd

ROOT = Path(__file__).resolve().parents[1]
COMMAND = [sys.executable, "-m", "stackyard"]
SHAPES = {
    "binary": "auc",
    "multiclass": "logloss",
    "ordered": "qwk",
    "regression": "rmse",
    "multilabel": "auc",
    "several": "mae",
}
TINY_PORTFOLIO = """
name: tiny
bags: 1
levels: [[linear, hill]]
members: [linear, decision_tree, {model: lightgbm, params: {n_estimators: 30, learning_rate: 0.2}}]
"""


def make_rows(shape="binary", rows=400, seed=0):
    """Return features, and targets that depend on a, b and colour."""
    random = np.random.default_rng(seed)
    x = pd.DataFrame(
        {"id": np.arange(rows), "a": random.normal(size=rows).round(4), "b": random.normal(size=rows).round(4)}
    )
    x["colour"] = random.choice(["red", "green", "blue"], rows)
    x["gappy"] = np.where(random.random(rows) < 0.2, np.nan, random.integers(0, 9, rows))
    signal = 2 * x.a + x.b + (x.colour == "red") + 0.5 * random.normal(size=rows)
    other = x.a - 2 * x.b + 0.5 * random.normal(size=rows)
    targets = {
        "binary": {"y": (signal > 0.3).astype(int)},
        "multiclass": {"y": np.array(["low", "mid", "top"])[np.digitize(signal, [-1, 1.5])]},
        "ordered": {"y": 3 + np.digitize(signal, [-2, 0, 2.5])},
        "regression": {"y": (signal + 20).round(4)},
        "multilabel": {"y": (signal > 0).astype(int), "z": (other > 1).astype(int)},
        "several": {"y": (signal + 20).round(4), "z": (other + 20).round(4)},
    }
    return x, pd.DataFrame(targets[shape])


def write_competition(directory, x, y, test_rows=100, answers=None):
    """The last rows are the test set. Return their targets."""
    (directory / "input").mkdir(exist_ok=True, parents=True)
    x.join(y)[:-test_rows].to_csv(directory / "input" / "train.csv", index=False)
    x[-test_rows:].to_csv(directory / "input" / "test.csv", index=False)
    sample = x[["id"]][-test_rows:].assign(**(answers or {name: y[name].iloc[0] for name in y}))
    sample.to_csv(directory / "input" / "sample_submission.csv", index=False)
    write_file(directory / "conf/portfolio/tiny.yaml", TINY_PORTFOLIO)
    return y[-test_rows:].reset_index(drop=True)


def write_sample_competition(directory, shape="binary", rows=400, seed=0):
    answers = dict.fromkeys(["y_low", "y_mid", "y_top"], 0.3) if shape == "multiclass" else None
    return write_competition(directory, *make_rows(shape, rows, seed), answers=answers)


def write_file(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8", newline="")


def read_train(directory):
    return pd.read_csv(directory / "input" / "train.csv")


def read_submission(directory, **options):
    return pd.read_csv(directory / "output" / "submission.csv", **options)


def get_computed_fit_count(printed):
    """Return the number of fits that the last command computed."""
    text = printed if isinstance(printed, str) else printed.readouterr().out
    return int(re.findall(r"Fits: (\d+) computed", text)[-1])


def get_scores(board):
    return board.set_index("name")["score"]


def run_cli(directory, *arguments, exit_code=0):
    result = subprocess.run(
        [*COMMAND, *arguments], cwd=directory, capture_output=True, text=True, check=False, timeout=300
    )
    assert result.returncode == exit_code, result.stdout + result.stderr
    assert "Traceback (most recent" not in result.stderr
    return result.stdout + result.stderr


def open_context(ws, **settings):
    with ws.session(**{"metric": "rmse"} | settings) as session:
        return session.context


def find_suggested_overrides(text, key):
    """Return the overrides of `key` that a message suggests, as the shell would pass them on."""
    return [shlex.split(match)[0] for match in re.findall(rf"'{key}=.*?\]?'(?=[\s.,)]|$)|(?<![\w'.]){key}=[\w]+", text)]
