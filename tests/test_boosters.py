"""A booster's parameters mean what its library says."""

import catboost
import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
import yaml
from helpers import ROOT, get_scores, make_rows, write_competition, write_file, write_sample_competition

from stackyard import UserError
from stackyard.metrics.objective import Objective
from stackyard.models.base import EarlyStopping, LearnerConfig, Rows
from stackyard.models.catboost import CatBoost
from stackyard.models.lightgbm import LightGBM
from stackyard.models.xgboost import XGBoost

X = np.random.default_rng(0).normal(size=(600, 3))
COUNTS = np.random.default_rng(1).poisson(np.exp(2 + 0.5 * X[:, 0])) + 1.0
CLASSES = np.digitize(X[:, 0] + X[:, 1], [-0.5, 0.5]).astype(float)


def build_learner(model, class_count, *overrides):
    """Return the learner of conf/model/`model`.yaml, with `overrides` of the form name=value."""
    params = yaml.safe_load((ROOT / f"conf/model/{model}.yaml").read_text())["params"]
    params |= yaml.safe_load("\n".join(override.replace("=", ": ") for override in overrides))
    setup = LearnerConfig(Objective(class_count, "log" if class_count else "squared"), 0, 1, "cpu", [])
    return {"lightgbm": LightGBM, "xgboost": XGBoost, "catboost": CatBoost}[model](setup, **params)


def compute_squared_derivatives(y_true, y_pred):
    return y_pred - y_true, np.ones(len(y_true))


def compute_native_derivatives(preds, dtrain):
    return compute_squared_derivatives(dtrain.get_label(), preds)


def predict_with_lightgbm(y, classes, params):
    params = params | {"objective": compute_native_derivatives} if callable(params.get("objective")) else params
    fixed = {"seed": 0, "verbosity": -1, "num_threads": 1, "num_class": classes or 1}
    return lightgbm.train(fixed | params, lightgbm.Dataset(X, y), 30).predict(X)


def predict_with_xgboost(y, classes, params):
    custom = callable(params.get("objective"))
    native_params = {"seed": 0, "nthread": 1} | ({} if custom else params)
    return xgboost.train(
        native_params, xgboost.DMatrix(X, y), 30, obj=compute_native_derivatives if custom else None
    ).predict(xgboost.DMatrix(X))


def predict_with_catboost(y, classes, params):
    fixed = {"iterations": 30, "random_seed": 0, "verbose": 0, "allow_writing_files": False, "thread_count": 1}
    if classes:
        return catboost.CatBoostClassifier(**fixed, **params).fit(X, y).predict_proba(X)
    return catboost.CatBoostRegressor(**fixed, **params).fit(X, y).predict(X)


REFERENCES = {LightGBM: predict_with_lightgbm, XGBoost: predict_with_xgboost, CatBoost: predict_with_catboost}
CASES = [
    *(
        (LightGBM, 0, {"objective": name})
        for name in ("poisson", "tweedie", "gamma", compute_squared_derivatives, compute_native_derivatives)
    ),
    (LightGBM, 0, {"objective": "quantile", "alpha": 0.8}),
    (LightGBM, 0, {"boosting": "dart", "drop_rate": 0.5}),
    (LightGBM, 0, {"boosting": "rf", "bagging_fraction": 0.5, "bagging_freq": 1}),
    (LightGBM, 0, {"reg_sqrt": True}),
    (LightGBM, 3, {"objective": "multiclassova"}),
    *(
        (XGBoost, 0, {"objective": name})
        for name in ("count:poisson", "reg:tweedie", "reg:gamma", compute_squared_derivatives)
    ),
    (XGBoost, 0, {"objective": "reg:quantileerror", "quantile_alpha": 0.8}),
    (XGBoost, 0, {"booster": "dart", "rate_drop": 0.3}),
    *(
        (CatBoost, 0, {"loss_function": name, "learning_rate": 0.05})
        for name in ("Poisson", "Tweedie:variance_power=1.5", "Quantile:alpha=0.8")
    ),
    (CatBoost, 3, {"loss_function": "MultiClassOneVsAll", "learning_rate": 0.1}),
]


@pytest.mark.filterwarnings("ignore:.*booster=dart")  # in the reference
@pytest.mark.parametrize(("library", "classes", "params"), CASES)
def test_a_prediction_equals_that_of_the_library(library, classes, params):
    y, stopping = CLASSES if classes else COUNTS, EarlyStopping([])
    model = library(
        LearnerConfig(Objective(classes, "log" if classes else "squared"), 0, 1, "cpu", []), n_estimators=30, **params
    )
    model.fit(Rows(X, y), stopping)
    expected = REFERENCES[library](y, classes, params).reshape(len(X), -1)
    expected = expected / expected.sum(axis=1, keepdims=True) if classes else expected
    np.testing.assert_allclose(model.predict(X, stopping.iterations[2]), expected, rtol=1e-5)


OBJECTIVES = {
    "lightgbm": ["objective=poisson", "objective=gamma", "boosting_type=dart", "objective=mine.squared"],
    "xgboost": ["objective=count:poisson", "objective=reg:tweedie", "booster=dart", "objective=mine.squared"],
    "catboost": [
        "loss_function=Poisson",
        "objective='Tweedie:variance_power=1.5'",
        "eval_metric=R2",
        "objective=mine.squared",
    ],
}


@pytest.mark.parametrize("model", OBJECTIVES)
def test_other_objectives_predict_on_the_targets_scale(ws, model):
    x, _ = make_rows(rows=600)
    y = pd.DataFrame({"y": np.random.default_rng(0).poisson(np.exp(2 + 0.5 * x.a)) + 1.0})
    write_competition(ws.folder, x, y)
    write_file(ws.folder / "mine.py", "def squared(y_true, y_pred):\n    return y_pred - y_true, y_true * 0 + 1\n")
    common = {"model": model, "metric": "rmse", "bag__count": 1, "cv__folds": 2, "model__params__n_estimators": 100}
    if model == "lightgbm":
        common["model__params__n_estimators"] = 300  # Its DART meets rounds with no split here.
    plain = ws.train(**common, model__params__learning_rate=0.1, name="plain").score[0]
    for setting in OBJECTIVES[model]:
        board = ws.train(f"+model.params.{setting}", **common, model__params__learning_rate=0.1, name="other")
        assert get_scores(board)["other"] < 1.3 * plain, setting
        np.testing.assert_allclose(ws.predict("input/test.csv", name="other").y, ws.test("other").y, rtol=1e-6)


@pytest.mark.parametrize(
    ("model", "setting"),
    [("lightgbm", "metric=[auc,binary_error]"), ("xgboost", "eval_metric=auc"), ("catboost", "eval_metric=Accuracy")],
)
def test_a_metric_that_is_maximised_stops_at_its_best(ws, model, setting):
    write_sample_competition(ws.folder, rows=900)
    assert ws.train(f"+model.params.{setting}", model=model, metric="logloss", bag__count=1, cv__folds=3).score[0] < 0.4


@pytest.mark.parametrize(
    ("model", "alias", "name"),
    [
        ("lightgbm", "eta=0.4", "learning_rate=0.4"),
        ("lightgbm", "max_leaves=3", "num_leaves=3"),
        ("lightgbm", "bagging_fraction=0.5", "subsample=0.5"),
        ("lightgbm", "min_data_in_leaf=70", "min_child_samples=70"),
        ("lightgbm", "num_iterations=5", "n_estimators=5"),
        ("xgboost", "eta=0.4", "learning_rate=0.4"),
        ("xgboost", "lambda=50", "reg_lambda=50"),
        ("catboost", "max_depth=2", "depth=2"),
    ],
)
def test_an_alias_takes_effect(model, alias, name):
    def predict_counts(*overrides):
        learner, stopping = build_learner(model, 0, "n_estimators=20", *overrides), EarlyStopping([])
        learner.fit(Rows(X, COUNTS), stopping)
        return learner.predict(X, stopping.iterations[2]).tolist()

    assert predict_counts(alias) == predict_counts(name) != predict_counts()


@pytest.mark.parametrize(
    ("model", "setting", "message"),
    [
        ("lightgbm", "feature_fration=0.5", "Did you mean 'feature_fraction'"),
        ("xgboost", "max_dept=2", "Did you mean 'max_depth'"),
        ("catboost", "l2_leaf_regg=2", "Did you mean 'l2_leaf_reg'"),
        ("lightgbm", "objective=poisson", "does not give the probabilities"),
        ("xgboost", "booster=gblinear", "not supported"),
        ("catboost", "use_best_model=true", "not supported"),
    ],
)
def test_a_mistyped_or_unsupported_parameter_is_rejected(model, setting, message):
    with pytest.raises(UserError, match=message):
        build_learner(model, 2, setting).fit(Rows(X, (CLASSES > 0) * 1.0), EarlyStopping([]))


@pytest.mark.parametrize("overrides", [["rate_drop=0.3"], ["one_drop=1"], ["booster=dart", "rate_drop=0.3"]])
def test_xgboost_with_dropout_predicts_with_all_of_its_trees(overrides):
    learner = build_learner("xgboost", 0, "n_estimators=25", "early_stopping_rounds=2", *overrides)
    stopping = EarlyStopping([Rows(X[:50], -COUNTS[:50]), Rows(X[50:100], -COUNTS[50:100])])
    learner.fit(Rows(X, COUNTS), stopping)
    assert stopping.iterations == [25, 25, 25]


def test_xgboost_distinguishes_nan_from_zero_when_it_skips_zeros():
    x = np.random.default_rng(0).choice([0, 0, 0, 1, np.nan], size=(600, 2))
    y = np.where(np.isnan(x[:, 0]), 5.0, x[:, 0])
    learner = build_learner("xgboost", 0, "skip_zeros=true", "n_estimators=60", "eta=0.5", "colsample_bytree=1")
    learner.fit(Rows(x, y), EarlyStopping([]))
    assert learner.skip_zeros
    np.testing.assert_allclose(learner.predict(x, 60)[:, 0], y, atol=0.01)
