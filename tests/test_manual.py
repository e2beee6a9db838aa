"""Runs the commands of the manual as they are written, and checks its links."""

import re
import shlex

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT, make_rows, write_competition, write_file, write_sample_competition
from test_forecasts import make_sales, write_forecast
from test_related import write_shop
from test_words import make_text_rows

RECIPES = dict(re.findall(r"^## (.*)\n((?:(?!## ).*\n)*)", (ROOT / "docs/recipes.md").read_text(), re.MULTILINE))


def write_recipe_input(ws, title):
    x, y = make_rows()
    if title == "Side tables":
        write_shop(ws)
    elif title == "Forecasts":
        rows, periods = make_sales(pd.date_range("2020-01-01", periods=90))
        write_forecast(ws, rows[periods < 80], rows[periods >= 80])
    elif title == "Text":
        write_competition(ws.folder, make_text_rows(x, np.random.default_rng(0)), y)
    else:
        write_sample_competition(ws.folder)
        pd.concat(make_rows(seed=1), axis=1).to_csv(ws.folder / "input/original.csv", index=False)
    ws.inspect(metric="rmse" if title in ("Side tables", "Forecasts") else "auc", cv__folds=2)


def run_commands(ws, text):
    """Run each line of `text` that starts with `stackyard`, and return the results."""
    results = [None]
    for command in re.findall(r"^stackyard (.*)", text, re.MULTILINE):
        stage, *arguments = shlex.split(command.replace("=CHECKSUM", f"={results[-1]}"), comments=True)
        results.append(ws.sweep(stage, *arguments[1:]) if "-m" in arguments else ws.stage(stage, *arguments))
    return results[1:]


@pytest.mark.parametrize("title", RECIPES)
def test_a_recipe_runs(ws, capsys, title):
    write_recipe_input(ws, title)
    assert len(run_commands(ws, RECIPES[title])) >= 2
    assert "failed" not in capsys.readouterr().out
    assert ws.leaderboard().score.notna().all()


def write_tubes(directory):
    """Write quotes whose cost depends on both ends of a tube. Return the costs of the test rows."""
    generator = np.random.default_rng(0)
    forms = pd.DataFrame({"end_form_id": [f"EF-{index:03}" for index in range(30)]})
    forms["work"] = generator.uniform(0, 10, len(forms))
    ends = generator.integers(0, len(forms), (2, 500))
    x = pd.DataFrame({"id": range(500), "quantity": generator.integers(1, 9, 500)})
    x["length"] = generator.uniform(1, 5, 500).round(2)
    x["end_a"], x["end_x"] = forms.end_form_id.to_numpy()[ends]
    costs = pd.DataFrame({"cost": 5 + forms.work.to_numpy()[ends].sum(axis=0) + x.length * x.quantity})
    x["tube_assembly_id"] = x.id.map("TA-{:05}".format)
    answers = write_competition(directory, x[["id", "tube_assembly_id", "quantity"]], costs)
    x.drop(columns=["id", "quantity"]).to_csv(directory / "input/tube.csv", index=False)
    forms.to_csv(directory / "input/tube_end_form.csv", index=False)
    return answers.cost


def test_the_daily_work_of_the_manual(ws):
    """Correct a link, add a feature, compare two members, remove one, and submit."""
    costs = write_tubes(ws.folder)
    page = (ROOT / "docs/daily-work.md").read_text()
    for content, path in re.findall(r"```(?:yaml|python)\n(# (\S+)\n.*?)```", page, re.DOTALL):
        write_file(ws.folder / path, content)
    results = run_commands(ws, page.replace("model=lightgbm", "model=linear"))
    differences = next(result for result in results if getattr(result, "index", pd.Index([])).name == "setting")
    assert "features.total_length._target_" in differences.index
    assert ws.leaderboard().name.tolist() == ["with_length"]
    assert {"first_end.work", "second_end.work"} <= set(ws.inspect().index)
    assert np.sqrt(np.mean((pd.read_csv(results[-1]).cost - costs) ** 2)) < 0.3 * costs.std()


def test_the_links_of_the_manual_have_targets():
    for page in (ROOT / "README.md", *(ROOT / "docs").glob("*.md")):
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            path = page.parent / target if target else page
            assert path.exists(), (page, target)
            if anchor:
                titles = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
                anchors = [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]
                assert anchor in anchors, (page, target, anchor)
