"""The analyses against plain computations, the report in a browser, and the notebooks."""

import ast
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import (
    ROOT,
    SHAPES,
    get_computed_fit_count,
    make_rows,
    read_train,
    write_competition,
    write_sample_competition,
)
from sklearn import metrics

import stackyard
from stackyard.reporting.analysis import figures

NOTEBOOKS = sorted((ROOT / "notebooks").glob("[1-4]*.ipynb"))
MARKUP = '<img src=x onerror="document.title=1">$^{$'


def get_y_labels(figure):
    return [label.get_text() for label in figure.axes[0].get_yticklabels()]


def test_tables_agree_with_plain_computations(ws, capsys):
    write_sample_competition(ws.folder, rows=700)
    ws.run(portfolio="tiny", metric="auc", cv__folds=4)
    for leaf in (1, 40):
        ws.train(model="decision_tree", model__params__min_samples_leaf=leaf, bag__replace=True, name=f"leaf{leaf}")
    fit_count = len(list(ws.folder.glob("output/store/fits/*")))
    assert get_computed_fit_count(capsys) == 12
    analysis, oof, y, folds = ws.analysis, ws.oof(), read_train(ws.folder).y, ws.folds().fold
    assert analysis.fold_scores().loc["linear"].tolist() == pytest.approx(
        [metrics.roc_auc_score(y[folds == k], oof.linear[folds == k]) for k in range(4)]
    )
    assert analysis.compare("linear", "leaf1").verdict == "linear is better"
    assert analysis.error_correlation().loc["linear", "leaf1"] == pytest.approx((oof.linear - y).corr(oof.leaf1 - y))
    assert analysis.confusion("linear").to_numpy().tolist() == metrics.confusion_matrix(y, oof.linear > 0.5).tolist()
    assert analysis.thresholds("linear").f1[0.3] == pytest.approx(metrics.f1_score(y, oof.linear > 0.3))
    assert analysis.calibration("linear").observed[9] == pytest.approx(y[oof.linear >= 0.9].mean())
    assert analysis.worst_rows("linear").index[0] == (oof.linear - y).abs().idxmax()
    assert analysis.bag_curve("leaf1").score[3] == pytest.approx(metrics.roc_auc_score(y, oof.leaf1))
    assert analysis.stack_weights()["blend"].sum() == pytest.approx(1)
    assert analysis.contributions().index[0] == analysis.hill_path().member[1] == "linear"
    assert [label.split()[1] for label in get_y_labels(analysis.plot_hill_path())] == list(analysis.hill_path().member)
    assert analysis.importance().index[0] == "a"
    assert analysis.complexity("min_samples_leaf").training[1] != analysis.complexity("min_samples_leaf").training[40]
    assert analysis.bias_variance().variance["leaf1"] > analysis.bias_variance().variance["leaf40"]
    assert ws.configs().loc["leaf40", "model.params.min_samples_leaf"] == 40
    assert len(list(ws.folder.glob("output/store/fits/*"))) == fit_count


def test_the_worst_segment_is_the_noisy_one_and_is_listed_once(ws):
    x, y = make_rows("regression", rows=700)
    y = y.add((x.colour == "blue") * np.random.default_rng(1).normal(0, 4, 700), axis=0)
    write_competition(ws.folder, x.assign(shade=x.colour.str.upper()), y)
    ws.train(model="linear", metric="rmse", cv__folds=2)
    segments = ws.analysis.worst_segments()
    assert segments.loc[0, ["column", "segment", "same rows"]].tolist() == ["colour", "blue", "shade: BLUE"]
    assert "shade" not in set(segments["column"])


def test_residuals_are_plotted_on_the_scale_of_the_metric(ws):
    x, y = make_rows("regression")
    write_competition(ws.folder, x, np.exp(y / 2))
    board = ws.train(model="linear", metric="rmsle", cv__folds=2)
    residuals = ws.analysis.plot_residuals().axes[0].lines[0].get_ydata()
    assert np.sqrt(np.mean(residuals**2)) == pytest.approx(board.score[0], rel=1e-4)


def test_permutation_importance_follows_the_metric_and_names_stay_whole(ws):
    x, y = make_rows("regression")
    name = "days since the last payment that was more than thirty days overdue"
    write_competition(ws.folder, x.rename(columns={"a": name}), y * 100)
    ws.train(model="decision_tree", metric="rmse", cv__folds=2, bag__count=1)
    squared, absolute = (ws.importance(metric=metric)["loss rises by"][name] for metric in ("rmse", "mae"))
    assert 50 < absolute < squared**0.5
    assert get_y_labels(ws.analysis.plot_importance())[0].replace("\n", " ") == name


def test_a_link_is_shown_with_its_evidence_and_importance(ws, capsys):
    x, y = make_rows("regression")
    x["shop_id"] = [f"shop{number}" for number in x.id]
    write_competition(ws.folder, x.drop(columns="a"), y)
    x[["shop_id", "a"]].to_csv(ws.folder / "input/shops.csv", index=False)
    ws.inspect(metric="rmse", cv__folds=2)
    evidence = ws.analysis.side_tables().evidence["shops"]
    printed = capsys.readouterr().out
    assert f"Evidence: {evidence}" in printed
    assert "Link shops: look-up on shop_id" in printed
    assert (ws.folder / re.search(r"Schema: (\S+)\. ", printed)[1]).is_file()
    ws.train(model="decision_tree", bag__count=1)
    share = ws.analysis.importance()["mean"]["shops.a"]
    row = re.search(r"<tr><td>shops</td>.*", ws.report().read_text(encoding="utf-8"))[0]
    assert f">{share:.3g}<" in row
    assert share > 0.5


@pytest.mark.parametrize("shape", [shape for shape in SHAPES if shape != "binary"])
def test_the_report_supports_every_target_shape(ws, shape):
    write_sample_competition(ws.folder, shape)
    ws.train(model="linear", metric=SHAPES[shape], cv__folds=2)
    ws.submit()
    page = ws.report().read_text(encoding="utf-8")
    assert f"{SHAPES[shape]} {ws.leaderboard().score[0]:.5g}" in page
    assert "Submission 1, of 1 member," in page
    assert ("Confusion" in page) == (shape not in ("regression", "several"))
    assert ("A bend or a fan" in page) == (shape in ("regression", "several", "ordered"))


def test_the_report_of_a_forecast_gives_the_range_over_origins(ws):
    rows = pd.DataFrame({"id": range(200), "date": pd.date_range("2021-01-04", periods=200)})
    y = pd.DataFrame({"y": 10 + rows.id % 7 + np.random.default_rng(0).normal(size=200)})
    write_competition(ws.folder, rows, y, test_rows=14)
    ws.train(model="seasonal_naive", metric="mae")
    scores = ws.analysis.fold_scores().iloc[0]
    expected = f"from {scores.min():.4g} to {scores.max():.4g} over {len(scores)} "
    assert expected in ws.report().read_text(encoding="utf-8")


def test_every_public_method_has_a_docstring(ws):
    write_sample_competition(ws.folder)
    analysis = ws.analysis
    methods = [value for name, value in vars(type(ws)).items() if name[0] != "_"]
    methods += [getattr(analysis, name) for name in dir(analysis)]
    assert [method for method in methods if len((method.__doc__ or "").split()) < 5] == []
    manual = (ROOT / "docs/analysis.md").read_text(encoding="utf-8")
    assert [name for name in dir(analysis) if f"`{name}" not in manual] == []


@pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not installed")
def test_user_text_is_not_interpreted_by_a_browser(ws, tmp_path):
    x, y = make_rows()
    write_competition(ws.folder, x.rename(columns={"a": MARKUP}), y.replace({1: MARKUP, 0: "plain"}))
    ws.run(portfolio="tiny", metric="accuracy", note=MARKUP, cv__folds=2)
    flags = (
        "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
        "--disable-component-update --disable-sync"
    )
    as_root = ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = ["chromium", *flags.split(), *as_root, f"--user-data-dir={tmp_path}", "--dump-dom", ws.report().as_uri()]
    page = subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout
    assert "<title>stackyard: y</title>" in page
    assert page.count("<img") == page.count('<img src="data:image/png') > 3
    assert page.count("&lt;img src=x") > 3
    assert "http:" not in page
    assert "https:" not in page


def run_notebook(path):
    """Run the code cells in one namespace, and return the value that each cell displays."""
    namespace, values = {}, []
    for cell in json.loads(path.read_text(encoding="utf-8"))["cells"]:
        assert not cell.get("outputs")
        assert not cell.get("execution_count")
        if cell["cell_type"] == "code":
            module = ast.parse("".join(cell["source"]))
            last = module.body.pop() if isinstance(module.body[-1], ast.Expr) else None
            exec(compile(module, path.name, "exec"), namespace)
            if last:
                values.append(eval(ast.unparse(last), namespace))
    return values


def test_the_notebooks_are_clean_and_run(ws, monkeypatch):
    def get_shared_workspace(directory):  # Its workers are already running.
        assert Path(directory).resolve() == ws.folder.resolve()
        return ws

    write_sample_competition(ws.folder, rows=250)
    ws.run(portfolio="tiny", metric="auc", cv__folds=2)
    (ws.folder / "notebooks").mkdir()
    monkeypatch.chdir(ws.folder / "notebooks")
    monkeypatch.setattr(stackyard, "Workspace", get_shared_workspace)
    assert len(NOTEBOOKS) == 4
    values = [value for path in NOTEBOOKS for value in run_notebook(path)]
    images = [value._repr_png_() for value in values if isinstance(value, figures.NotebookFigure)]
    assert sum(image.startswith(b"\x89PNG") for image in images) >= 8
    assert "<table" in ws._repr_html_()
