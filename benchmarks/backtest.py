"""Moves the end of train to other dates in each forecast competition, and scores the submission made from there.

    python benchmarks/backtest.py --reference ../released/.venv/bin/python budget=30

The submission is compared with two naive rules, computed here, and with that of another installation. The exit status
is 1 if it is ever more than 10% worse than the better naive rule, or no better than the reference in geometric mean.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

COMPETITIONS = ("book-sales", "merchandise", "covid", "walmart")
SHIFTS = (-0.5, -0.25, 0.25)  # of the end of train, in horizons
MAX_NAIVE_RATIO = 1.1


@dataclass(frozen=True)
class Competition:
    directory: Path
    task: dict
    rows: pd.DataFrame  # train and test, with their targets
    train_end: pd.Timestamp

    @property
    def targets(self):
        return np.atleast_1d(self.task["target"]).tolist()


def read_competition(directory, max_rows):
    """Read `directory`. With `max_rows`, keep about that many rows, of whole groups of series."""
    task = json.loads((directory / "task.json").read_text())
    train, test, sample, solution = (
        pd.read_csv(next(directory.rglob(f"{stem}.csv*")))
        for stem in ("train", "test", "sample_submission", "solution")
    )
    answers = solution.set_index(task["id"]).loc[sample[task["id"]]].reset_index(drop=True)
    rows = pd.concat([train, test.join(answers)], ignore_index=True)
    rows[task["id"]], rows[task["time"]] = rows.index, pd.to_datetime(rows[task["time"]])
    if max_rows:
        codes = pd.factorize(rows[task["series"][0]], use_na_sentinel=False)[0]
        rows = rows[codes % -(-len(rows) // max_rows) == 0]
    return Competition(directory, task, rows, pd.Timestamp(train[task["time"]].max()))


def split_rows(competition, shift):
    """Return train and test with the end of train moved by `shift` horizons. Test stops where the data does."""
    times = competition.rows[competition.task["time"]]
    dates = np.sort(times.unique())
    end = int(np.searchsorted(dates, competition.train_end))
    horizon = len(dates) - 1 - end
    end += round(shift * horizon)
    return competition.rows[times <= dates[end]], competition.rows[times.isin(dates[end + 1 : end + 1 + horizon])]


def write_competition(competition, train, test, directory):
    answer_columns = [competition.task["id"], *competition.targets]
    input_directory = directory / "input"
    input_directory.mkdir()
    for path in (competition.directory / "input").iterdir():
        if not path.name.startswith(("train.", "test.", "sample_submission.")):
            shutil.copyfile(path, input_directory / path.name)
    train.to_csv(input_directory / "train.csv", index=False)
    test.drop(columns=competition.targets).to_csv(input_directory / "test.csv", index=False)
    sample = test[answer_columns].assign(**dict.fromkeys(competition.targets, 0))
    sample.to_csv(input_directory / "sample_submission.csv", index=False)
    test[answer_columns].to_csv(directory / "solution.csv", index=False)
    (directory / "task.json").write_text(json.dumps(competition.task))


def predict_naively(competition, train, test, season_days):
    """Repeat the value of each series from the first of `season_days` that it has, or else its last value."""
    time, series, targets = competition.task["time"], competition.task["series"], competition.targets
    predictions = pd.DataFrame(np.nan, range(len(test)), targets)
    for days in season_days:
        lags = pd.to_timedelta(np.ceil((test[time] - train[time].max()).dt.days / days) * days, "D")
        earlier = test[series].assign(**{time: test[time] - lags}).merge(train, how="left", on=[*series, time])
        predictions = predictions.fillna(earlier[targets])
    last_rows = train.sort_values(time).drop_duplicates(series, keep="last")
    predictions = predictions.fillna(test[series].merge(last_rows, how="left", on=series)[targets])
    predictions = predictions.fillna(train[targets].median())
    return test[[competition.task["id"]]].reset_index(drop=True).join(predictions)


def run_stackyard(python, directory, metric, overrides):
    """Return the submission that the installation of `python` makes for `directory`."""
    environment = dict(os.environ)
    if python != sys.executable:
        environment.pop("PYTHONPATH", None)
    with tempfile.TemporaryDirectory() as output:
        command = [python, "-m", "stackyard", "run", f"metric={metric}", f"output={output}", *overrides]
        process = subprocess.run(command, cwd=directory, env=environment, capture_output=True, text=True, check=False)
        if process.returncode:
            raise SystemExit(process.stdout + process.stderr)
        return pd.read_csv(Path(output) / "submission.csv")


def score_split(competition, shift, arguments, compute_loss):
    train, test = split_rows(competition, shift)
    submissions = {
        "seasonal_naive": predict_naively(competition, train, test, (364, 7)),
        "last_value": predict_naively(competition, train, test, ()),
    }
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        write_competition(competition, train, test, directory)
        for system, python in (("submission", sys.executable), ("reference", arguments.reference)):
            if python:
                submissions[system] = run_stackyard(python, directory, competition.task["metric"], arguments.overrides)
        losses = {system: float(compute_loss(directory, submission)) for system, submission in submissions.items()}
    train_end = str(train[competition.task["time"]].max().date())
    return {"competition": competition.directory.name, "train_end": train_end, **losses}


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    default_data = Path(__file__).resolve().parents[2] / "shared"
    parser.add_argument("--data", type=Path, default=default_data, help="holds league/ and tools/")
    parser.add_argument("--only", type=lambda text: text.split(","), default=COMPETITIONS, help="NAME,NAME")
    parser.add_argument("--reference", type=os.path.abspath, help="the Python of the installation to compare with")
    parser.add_argument("--max-rows", type=int, help="drop series from a larger competition")
    parser.add_argument("overrides", nargs="*", default=["budget=30"], help="for `stackyard run`")
    return parser.parse_args()


def main():
    arguments = parse_arguments()
    sys.dont_write_bytecode = True
    sys.path.insert(0, str(arguments.data / "tools"))
    from score import loss

    results = []
    for name in arguments.only:
        competition = read_competition(arguments.data / "league" / name, arguments.max_rows)
        for shift in SHIFTS:
            results.append(score_split(competition, shift, arguments, loss))
            print(json.dumps(results[-1]), flush=True)
    table = pd.DataFrame(results)
    worst_ratio = (table.submission / table[["seasonal_naive", "last_value"]].min(axis=1)).max()
    print(f"Largest ratio to the better naive rule: {worst_ratio:.3f}")
    mean_ratio = 0.0
    if arguments.reference:
        mean_ratio = np.exp(np.log(table.submission / table.reference).mean())
        print(f"Geometric mean of the ratio to the reference: {mean_ratio:.3f}")
    return int(worst_ratio > MAX_NAIVE_RATIO or mean_ratio >= 1)


if __name__ == "__main__":
    sys.exit(main())
