"""The user's own features, and the settings of a single member."""

import importlib.util
import shutil

import numpy as np
import pandas as pd
import pytest
import yaml
from helpers import (
    ROOT,
    get_computed_fit_count,
    get_scores,
    make_rows,
    read_submission,
    read_train,
    write_competition,
    write_file,
    write_sample_competition,
)
from test_steps import FEATURE_SETS, make_mixed_rows

from stackyard import UserError

FEATURE_SOURCE = """
import numpy as np
POWER = 2
def squared(rows):
    return rows.assign(square=rows.a ** POWER)
def sine(rows):
    return rows.assign(sine=np.sin(rows.b))
def broken(rows):
    return rows.assign(oops=rows["absent"])
def counted(rows):
    return rows.assign(count=rows.groupby("colour").a.transform("size"))
def reordered(rows):
    return rows.sort_values("a", ignore_index=True)
def joined(rows, shades):
    return rows.merge(shades, on="colour", how="left")
def floor(predictions, rows):
    return predictions.clip(lower=20)
def doubled(predictions, rows):
    return predictions * 2
"""


def write_features(ws, **extra_settings):
    write_file(ws.folder / "features.py", FEATURE_SOURCE)
    for name in ("squared", "sine", "broken", "counted", "reordered", "joined"):
        write_file(
            ws.folder / f"conf/features/{name}.yaml",
            f"{name}:\n  _target_: features.{name}\n  {extra_settings.get(name, '')}\n",
        )


def test_single_row_gets_the_same_prediction_as_in_the_test_file(ws):
    write_competition(ws.folder, *make_mixed_rows(400))
    tree_sets = [name for name in FEATURE_SETS if name != "pairs"] + ["quality"]
    members = [
        {"model": "lightgbm", "features": tree_sets, "params": {"learning_rate": 0.3}},
        {"model": "splines", "features": ["pairs"]},
        {"model": "catboost", "params": {"learning_rate": 0.3}},
        "lightgbm_margin",
        "mlp_ramps",
    ]
    portfolio = {"bags": 1, "members": members, "levels": [["linear", {"model": "gbm", "passthrough": True}]]}
    write_file(ws.folder / "conf/portfolio/wide.yaml", yaml.safe_dump(portfolio))
    ws.run(portfolio="wide", metric="auc", blend="rank", cv__folds=2)
    submitted, test = pd.read_csv(ws.submit(name="blend_rank")), pd.read_csv(ws.folder / "input/test.csv")
    pd.testing.assert_frame_equal(ws.predict(test), submitted, atol=1e-9)
    for row in (0, int(np.argmax(test.gappy.isna()))):
        assert ws.predict(test.iloc[[row]]).y[0] == pytest.approx(submitted.y[row], abs=1e-5)


def test_editing_a_function_refits_only_its_members(ws, capsys):
    write_sample_competition(ws.folder)
    write_features(ws)
    for name in ("squared", "sine"):
        ws.train(model="linear", features=name, metric="auc", cv__folds=2)
    write_file(
        ws.folder / "features.py",
        FEATURE_SOURCE.replace("POWER = 2", "POWER = 3  # odd").replace("def sine", "# A comment.\ndef sine"),
    )
    for name, expected_fits in (("squared", 2), ("sine", 0)):
        ws.train(model="linear", features=name)
        assert get_computed_fit_count(capsys) == expected_fits
    assert "POWER = 3" in (ws.folder / "output/predictions/linear-squared/source/features.py").read_text()
    (ws.folder / "features.py").unlink()
    np.testing.assert_allclose(ws.predict("input/test.csv", name="linear-squared@1").y, ws.test("linear-squared@1").y)


def test_imported_module_is_part_of_the_key(ws, capsys):
    write_sample_competition(ws.folder)
    write_features(ws)
    write_file(
        ws.folder / "features.py", "from tools import bend\ndef sine(rows):\n    return rows.assign(c=bend(rows.a))\n"
    )
    for power in (2, 3):
        write_file(ws.folder / "tools.py", f"def bend(values):\n    return values ** {power}\n")
        ws.train(model="linear", features="sine", metric="auc", cv__folds=2)
        assert get_computed_fit_count(capsys) == 2


@pytest.mark.parametrize(
    ("name", "message"),
    [("broken", 'features.py", line 9, in broken'), ("counted", "sees_test: true"), ("reordered", "another order")],
)
def test_faulty_function_gets_a_specific_error(ws, capsys, name, message):
    write_sample_competition(ws.folder)
    write_features(ws)
    with pytest.raises(UserError):
        ws.train(model="linear", features=name, metric="auc", cv__folds=2)
    assert message in capsys.readouterr().out


def test_side_tables_and_features_that_see_test(ws, capsys):
    write_sample_competition(ws.folder)
    write_features(ws, joined="tables: {shades: shades.csv}", counted="sees_test: true")
    for depth in (1, 2):
        write_file(ws.folder / "input/shades.csv", f"colour,depth\nred,{depth}\ngreen,0\nblue,5\n")
        board = ws.train(model="linear", features=["counted", "joined"], metric="auc", cv__folds=2, name="mine")
        assert get_computed_fit_count(capsys) == 2
    assert board.notes[0] == "sees test"
    np.testing.assert_allclose(ws.predict("input/test.csv").y, ws.test("mine").y)


def test_documented_examples_run(ws):
    shutil.copytree(ROOT / "docs/examples", ws.folder, dirs_exist_ok=True)
    generator = np.random.default_rng(0)
    x = pd.DataFrame(
        [(day, store) for day in pd.date_range("2022-01-01", periods=200) for store in "abc"], columns=["date", "store"]
    )
    x = x.assign(id=x.index, price=generator.uniform(1, 2, 600), cost=1.0)
    y = pd.DataFrame({"y": np.tile(generator.normal(size=42), 15)[:600]})  # It repeats every 14 days.
    write_competition(ws.folder, x, y, test_rows=42)
    write_file(ws.folder / "input/stores.csv", "store,area\na,1\nb,2\nc,4\n")
    ws.train(model="linear", metric="rmse", features=["margin", "store_count", "store_facts", "lag"], name="all")
    np.testing.assert_allclose(ws.test("all").y, y.y[-42:], atol=0.3)
    spec = importlib.util.spec_from_file_location("examples", ROOT / "docs/examples/features.py")
    spec.loader.exec_module(examples := importlib.util.module_from_spec(spec))
    lagged = examples.Lag("date", ["store"], 14).fit(x, pd.Series(x.index)).transform(x)
    assert (x.index - lagged["lag"]).dropna().unique().tolist() == [42]


def test_objects_from_a_notebook(ws, capsys):
    from sklearn.linear_model import Ridge
    from sklearn.preprocessing import FunctionTransformer

    x, _ = make_rows()
    write_competition(ws.folder, x, pd.DataFrame({"y": x.a**2}))
    for power, expected_fits in ((2, 2), (2, 0), (3, 2)):
        cell = {"__name__": "__main__"}
        exec(f"def bend(rows):\n    return rows.assign(c=rows.a ** {power})", cell)
        board = ws.train(
            model=Ridge(0.01),
            features=[cell["bend"], FunctionTransformer()],
            metric="rmse",
            cv__folds=2,
            bag__count=1,
            name=f"power{power}",
        )
        assert get_computed_fit_count(capsys) == expected_fits
    assert get_scores(board)["power2"] < 0.01 < get_scores(board)["power3"]
    np.testing.assert_allclose(ws.predict("input/test.csv", name="power2").y, ws.test("power2").y)


def test_a_trial_stays_out_of_stacks_and_its_fits_are_reused(ws, capsys):
    write_sample_competition(ws.folder)
    ws.train(model="linear", metric="auc")
    table = ws.train(model="linear", drop=["a"], trial=2, against="linear")
    assert (table.difference < -0.1).tolist() == [True, True]
    assert "worse" in capsys.readouterr().out
    assert ws.leaderboard().name.tolist() == ["linear"]
    ws.train(model="linear", drop=["a"])
    assert get_computed_fit_count(capsys) == 3


def test_filter_transform_postprocess_and_refit(ws):
    from sklearn.linear_model import LinearRegression

    x, y = make_rows("regression")
    y.loc[:9, "y"] = 500
    write_competition(ws.folder, x, y)
    write_features(ws)
    settings = {
        "model": "linear",
        "model__params__path": [1e-6],
        "metric": "rmse",
        "cv__folds": 2,
        "drop": ["colour", "gappy"],
        "filter": "y < 100",
    }
    ws.train(**settings, transform="log", refit=True, name="plain")
    retained = read_train(ws.folder).query("y < 100")
    expected = np.exp(LinearRegression().fit(retained[["a", "b"]], np.log(retained.y)).predict(x[["a", "b"]][300:]))
    np.testing.assert_allclose(ws.test("plain").y, expected, rtol=1e-5)
    assert ws.oof("plain").y.count() == 300
    ws.train(
        **settings,
        transform={"forward": "numpy.log", "inverse": "numpy.exp"},
        refit=True,
        postprocess="features.floor",
        name="floored",
    )
    for predictions in (ws.oof(), ws.test()):
        np.testing.assert_allclose(predictions.floored, predictions.plain.clip(lower=20))


def test_postprocess_is_applied_once_to_what_is_submitted(ws, capsys):
    write_sample_competition(ws.folder, "regression")
    write_features(ws)
    ws.run(portfolio="tiny", metric="rmse", cv__folds=2)
    plain = read_submission(ws.folder).y
    ws.run(portfolio="tiny", postprocess="features.doubled")
    assert get_computed_fit_count(capsys) == 0
    for submitted in (read_submission(ws.folder), pd.read_csv(ws.submit()), ws.predict("input/test.csv")):
        np.testing.assert_allclose(submitted.y, 2 * plain, rtol=1e-6)
    np.testing.assert_allclose(pd.read_csv(ws.submit(postprocess="features.floor")).y, plain.clip(lower=20))
    np.testing.assert_allclose(pd.read_csv(ws.submit(postprocess=None)).y, plain)


def test_a_failing_postprocess_under_a_budget_fails_only_its_member(ws, capsys):
    write_sample_competition(ws.folder, "regression")
    write_features(ws)
    with pytest.raises(UserError, match="No member could be trained"):
        ws.train(model="linear", metric="rmse", cv__folds=2, postprocess="features.broken", budget=600)
    assert "failed: The postprocess function failed" in capsys.readouterr().out


@pytest.mark.parametrize(
    "expression",
    [
        'rows.colour.astype("category").cat.codes',
        "rows.colour.factorize()[0]",
        'rows.groupby("colour").cumcount()',
        "rows.a.shift()",
        "rows.a - rows.a.mean()",
        "rows.a.rank()",
        "rows.b.cumsum()",
        "rows.a.round(2).duplicated()",
    ],
)
def test_function_that_depends_on_other_rows_is_rejected(ws, capsys, expression):
    write_sample_competition(ws.folder)
    write_features(ws)
    write_file(ws.folder / "features.py", f"def sine(rows):\n    return rows.assign(c={expression})\n")
    with pytest.raises(UserError) as error:
        ws.train(model="linear", features="sine", metric="auc", cv__folds=2)
    assert "depends on the other rows" in capsys.readouterr().out + str(error.value)


def test_mistyped_drop_is_rejected_with_custom_features(ws, capsys):
    write_sample_competition(ws.folder)
    write_features(ws)
    with pytest.raises(UserError):
        ws.train(model="linear", features="squared", metric="auc", cv__folds=2, drop=["sqare"])
    assert "Did you mean 'square'" in capsys.readouterr().out
    ws.run(portfolio="tiny", features="squared", drop=["square"], passthrough=True)
    assert "Failed" not in capsys.readouterr().out


def test_custom_feature_arguments_may_have_any_name(ws):
    write_sample_competition(ws.folder)
    write_file(ws.folder / "features.py", "def f(rows, pairs, numbers):\n    return rows.assign(c=rows.a * pairs)\n")
    write_file(ws.folder / "conf/features/f.yaml", "f: {_target_: features.f, pairs: 2, numbers: [a]}\n")
    assert ws.train(model="linear", features="f", metric="auc", cv__folds=2).score[0] > 0.9


def test_extra_rows_help_and_are_never_scored(ws):
    write_sample_competition(ws.folder, "regression", rows=160)
    x, y = make_rows("regression", rows=3000, seed=1)
    x.join(y).drop(columns=["id", "gappy"]).to_csv(ws.folder / "input/original.csv", index=False)
    ws.train(model="decision_tree", metric="rmse", cv__folds=2, name="plain")
    actual = get_scores(
        ws.train(model="decision_tree", extra__file="original.csv", extra__weight=0.5, extra__flag=True, name="more")
    )
    assert actual["more"] < 0.7 * actual["plain"]
    assert len(ws.oof("more")) == 60


@pytest.mark.parametrize("retrain", [False, True])
def test_cascade_stops_at_the_first_confident_member(ws, retrain):
    write_sample_competition(ws.folder, rows=700)
    ws.run(portfolio="tiny", metric="accuracy", cv__folds=2)
    ws.stack(
        stack="cascade", members=["linear", "lightgbm"], stack__params__thresholds=[0.9], retrain=retrain, name="steps"
    )
    oof, last = ws.oof(), "steps.lightgbm" if retrain else "lightgbm"
    is_confident = np.maximum(oof.linear, 1 - oof.linear) >= 0.9
    np.testing.assert_allclose(oof.steps, oof.linear.where(is_confident, oof[last]))
    steps = ws.analysis.cascade("steps")
    assert steps.share.tolist() == pytest.approx([is_confident.mean(), 1 - is_confident.mean()])
    assert steps.accuracy[0] == ((oof.linear > 0.5) == read_train(ws.folder).y)[is_confident].mean()
    assert oof[last].equals(oof.lightgbm) != retrain


def test_missing_category_reaches_user_code_as_missing(ws):
    def add_missing_flag(rows):
        return rows.assign(is_missing=rows.colour.isna())

    x, _ = make_rows()
    write_competition(
        ws.folder, x.assign(colour=x.colour.where(x.id % 3 > 0)), pd.DataFrame({"y": (x.id % 3 == 0) * 5.0})
    )
    assert (
        ws.train(model="linear", features=[add_missing_flag], drop=["colour"], metric="rmse", cv__folds=2).score[0]
        < 0.1
    )
