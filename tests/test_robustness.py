"""An outlier, a scale, a spelling or a row order does not change a result."""

import numpy as np
import pandas as pd
import pytest
from helpers import get_scores, make_rows, read_submission, write_competition, write_file

from stackyard import UserError

FAMILIES = """
bags: 1
levels: [[linear, signed, hill, {model: gbm, params: {n_estimators: 40, learning_rate: 0.2}}]]
members:
  - linear
  - splines
  - svm
  - {model: mlp, params: {epochs: 15}}
  - {model: extra_trees, params: {n_estimators: 30}}
  - {model: lightgbm, params: {n_estimators: 40, learning_rate: 0.2}}
  - {model: xgboost, params: {n_estimators: 40, learning_rate: 0.2}}
  - {model: catboost, params: {n_estimators: 40, learning_rate: 0.2}}
"""
TOLERANCE = 0.03
"""Relative to each member's CV error. Rounding can break a tie between two splits, after which a booster diverges."""


def run_families(ws, x, y, **settings):
    """Return the CV and the test RMSE of every family."""
    y_test = write_competition(ws.folder, x, y)
    write_file(ws.folder / "conf/portfolio/families.yaml", FAMILIES)
    cv_errors = get_scores(ws.run(portfolio="families", metric="rmse", cv__folds=3, **settings)).sort_index()
    assert len(cv_errors) == 13
    return cv_errors, ws.test().sub(y_test.y.to_numpy(), axis=0).pow(2).mean().pow(0.5)


def test_scales_shifts_names_and_outliers_do_not_change_any_familys_error(ws):
    rng, (x, y) = np.random.default_rng(0), make_rows("regression")
    shops = rng.integers(0, 30, len(x))
    x, y = x.assign(w=rng.uniform(0.5, 2, len(x)), shop=[f"s{shop}" for shop in shops]), y.add(shops / 10, axis=0)
    expected_cv, expected_test = run_families(ws, x, y, weight="w")

    for scale, shift, weight_scale in ((1e-7, 0, 1e-4), (1e9, 0, 1e4), (1, 1e9, 1)):
        actual = run_families(ws, x.assign(w=x.w * weight_scale), y * scale + shift)[0]
        np.testing.assert_allclose(actual / scale, expected_cv, rtol=TOLERANCE)

    renamed = x.assign(colour=x.colour.str[::-1], shop=[f"s{shop}" for shop in rng.permutation(30)[shops]])
    actual = run_families(ws, renamed, y)[0]
    order_dependent = ["mlp", "extra_trees"]  # Their random draws depend on the column order, as on a seed.
    np.testing.assert_allclose(actual.drop(order_dependent), expected_cv.drop(order_dependent), rtol=TOLERANCE)
    np.testing.assert_allclose(actual[order_dependent], expected_cv[order_dependent], rtol=0.1)

    for row, outlier in ((7, 9999), (350, -1e12)):  # in train, and in test
        errors = run_families(ws, x.assign(b=x.b.mask(x.index == row, outlier)), y)
        for actual, expected in zip(errors, (expected_cv, expected_test), strict=True):
            assert (actual < 1.5 * expected).all(), actual / expected


def test_trend_is_extrapolated_and_the_stack_adds_no_bias(ws, capsys):
    x, y = make_rows("regression", rows=700)
    x["day"] = pd.Timestamp("2020-06-01") + pd.to_timedelta(x.id // 2, "D")
    y_test = write_competition(ws.folder, x, y.add(0.04 * x.id, axis=0))
    leaderboard = ws.run(portfolio="tiny", metric="rmse", levels=[["linear", "signed"], ["linear"]])
    assert ws.test(*leaderboard.query("level > 1").name).sub(y_test.y.to_numpy(), axis=0).mean().abs().max() < 0.5
    assert np.sqrt(np.mean((read_submission(ws.folder).y - y_test.y) ** 2)) < 0.8
    record = ws.submissions().loc[1]
    assert record.cv == get_scores(leaderboard)[record["name"]]
    assert f"(CV rmse {record.cv:.6g})" in capsys.readouterr().out


def test_trees_do_not_split_on_the_spelling_of_rare_levels(ws):
    x, y = make_rows("regression")
    x["label"] = (y.y + np.random.default_rng(0).normal(0, 0.01, len(x))).map("{:.2f} q".format).str.replace(".", "x")
    y_test = write_competition(ws.folder, x, y)
    ws.train(model="lightgbm", metric="rmse", bag__count=1, name="trees")
    assert np.sqrt(np.mean((ws.test("trees").y.to_numpy() - y_test.y) ** 2)) < 0.9


def test_stackers_ignore_outliers_in_their_inputs(ws):
    x, y = make_rows("regression")
    y_test = write_competition(ws.folder, x, y)
    ws.train(model="linear", metric="rmse")
    outliers = pd.DataFrame({"id": x.id, "y": (y.y + np.random.default_rng(5).normal(0, 0.5, 400))})
    outliers.loc[[5, 390], "y"] = 1e6
    for name, rows in (("oof", outliers[:300]), ("test", outliers[300:])):
        rows.to_csv(ws.folder / f"{name}.csv", index=False)
    baseline = get_scores(ws.import_(name="outliers", oof="oof.csv", test="test.csv"))["linear"]
    for stage, choice in (("stack", "stack=linear"), ("stack", "stack=hill"), ("blend", "blend=fitted")):
        assert get_scores(ws.stage(stage, choice, "members=[linear,outliers]", "name=top"))["top"] < 0.85 * baseline
        assert np.abs(ws.test("top").y.to_numpy() - y_test.y).max() < 3


def test_submit_rejects_a_top_level_that_is_far_worse(ws, capsys):
    x, y = make_rows("regression")
    write_competition(ws.folder, x, y)
    ws.train(model="linear", metric="rmse")
    ws.oof("linear").assign(y=lambda rows: rows.y.where(rows.index != 3, 900)).to_csv(ws.folder / "oof.csv")
    ws.test("linear").to_csv(ws.folder / "test.csv")
    ws.import_(name="outliers", oof="oof.csv", test="test.csv")
    ws.blend(blend="mean")  # One fold has an outlier, so the interval over the folds is too wide to tell.
    ws.submit()
    assert "Took linear" in capsys.readouterr().out


def test_log_of_zero_is_refused(ws):
    x, y = make_rows("regression")
    write_competition(ws.folder, x, y - y[:300].min())
    with pytest.raises(UserError, match="transform=log1p"):
        ws.train(model="linear", metric="rmse", transform="log")


@pytest.mark.parametrize("blank", [None, "NA", "?"])
@pytest.mark.parametrize("format_value", [float, "paid {}".format])
def test_column_that_is_blank_in_test_is_left_out(ws, capsys, blank, format_value):
    x, y = make_rows()
    write_competition(ws.folder, x.assign(paid=[*map(format_value, y.y[:300]), *[blank] * 100]), y)
    assert ws.train(model="linear", metric="auc", cv__folds=2).score[0] < 0.99
    assert "blank in the test file: 'paid'" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("header", "negative", "positive", "positive_fraction"),
    [
        ("churn", "stay", "churn", 0.7),
        ("prob_Fraud", "normal", "fraud", 0.7),
        ("y", "not spam", "junk", 0.7),
        ("y", "unhappy", "happy", 0.7),
        ("y", "No", "Yes", 0.7),
        ("y", "healthy", "cancer", 0.3),
        ("0", "0", "1", 0.7),
    ],
)
def test_positive_class_is_inferred(ws, header, negative, positive, positive_fraction):
    x, _ = make_rows()
    is_positive = x.a > x.a.quantile(1 - positive_fraction)
    write_competition(
        ws.folder, x, pd.DataFrame({"y": np.where(is_positive, positive, negative)}), answers={header: 0.5}
    )
    ws.train(model="linear", metric="auc", cv__folds=2)
    assert ((pd.read_csv(ws.submit())[header] > 0.5) == is_positive[300:].to_numpy()).mean() > 0.9


IDS = {
    "test column": lambda x: x.id,
    "row numbers": lambda x: x.id - 299,
    "numbered names": lambda x: "row_" + (x.id - 300).astype(str),
    "joined": lambda x: x.shop.astype(str) + "_" + x.item.astype(str) + "_" + x.colour,
}


@pytest.mark.parametrize("ids", IDS)
def test_shuffling_the_sample_preserves_the_answer_of_every_id(ws, ids):
    x, y = make_rows("regression")
    x = x.assign(shop=x.id % 20, item=x.id // 20 % 5)
    write_competition(ws.folder, x, y)
    sample = pd.DataFrame({"id" if ids == "test column" else "key": IDS[ids](x)[300:], "y": 0})
    for name in ("train", "test") if "key" in sample else ():
        path = ws.folder / f"input/{name}.csv"
        pd.read_csv(path).drop(columns="id").to_csv(path, index=False)
    submissions = []
    for rows in (sample, sample.sample(frac=1, random_state=0)):
        rows.to_csv(ws.folder / "input/sample_submission.csv", index=False)
        ws.train(model="linear", metric="rmse")
        submissions.append(pd.read_csv(ws.submit(), index_col=0))
        assert submissions[-1].index.tolist() == rows.iloc[:, 0].tolist()
    assert submissions[1].loc[submissions[0].index].equals(submissions[0])
    assert np.abs(submissions[0].y.to_numpy() - y.y[300:]).mean() < 0.6


def test_ids_that_match_no_test_column_are_refused(ws):
    x, y = make_rows()
    write_competition(ws.folder, x.assign(id=x.id * 7919 % 1000), y)
    for name in ("train", "test"):
        path = ws.folder / f"input/{name}.csv"
        pd.read_csv(path).drop(columns="id").to_csv(path, index=False)
    with pytest.raises(UserError, match="id=position"):
        ws.train(model="linear", metric="auc", cv__folds=2)
    ws.train(model="linear", metric="auc", id="position")
    assert (pd.read_csv(ws.submit()).y.round() == y.y[300:].to_numpy()).mean() > 0.85
