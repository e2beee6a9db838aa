"""One contract over every model family and stacker, and checks against scikit-learn."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from helpers import (
    ROOT,
    SHAPES,
    get_computed_fit_count,
    get_scores,
    make_rows,
    read_train,
    write_competition,
    write_file,
    write_sample_competition,
)
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeRegressor

from stackyard import UserError
from stackyard.config.catalog import Catalog
from stackyard.keys import get_library_version
from stackyard.metrics.objective import Objective
from stackyard.models.base import EarlyStopping
from stackyard.models.weights import fit_weights

CATALOG = Catalog((ROOT / "conf",))
FAMILIES = [  # Forecasters, models of terms and the window have tests of their own.
    name
    for name in CATALOG.list_choices("model")
    if CATALOG.load_spec("model", name)["encoding"] not in ("levels", "terms")
    and name != "window"
    and not name.endswith("_ranker")
    and "transformers" not in CATALOG.load_spec("model", name).get("libraries", [])
    and (name != "tabm" or get_library_version("tabm"))
]
BLENDS = [path.stem for path in sorted((ROOT / "conf/blend").glob("*.yaml")) if path.stem != "none"]
SHORT = {"n_estimators": 40, "max_iter": 40, "epochs": 15, "n_components": 60, "min_child_samples": 10}


@pytest.mark.parametrize("shape", SHAPES)
def test_every_family_stacker_and_blend_learns_every_shape(ws, shape):
    import yaml

    write_sample_competition(ws.folder, shape, rows=300)
    with ws.session() as session:
        entries = [
            {
                "model": name,
                "params": {
                    key: SHORT[key] for key in session.catalog.load_spec("model", name)["params"] if key in SHORT
                },
            }
            for name in FAMILIES
        ]
    write_file(
        ws.folder / "conf/portfolio/all.yaml",
        yaml.safe_dump({"bags": 1, "members": entries, "levels": [["linear", "hill", "gbm", "knn"]]}),
    )
    ws.run(portfolio="all", metric=SHAPES[shape], cv__folds=3)
    blends = [name for name in BLENDS if "vote" not in name or shape in ("binary", "multiclass", "multilabel")]
    for name in blends:
        board = ws.blend(
            blend=name, name=f"b_{name}", **({"blend__params__weights": [3, 2, 1, 1]} if name == "weighted" else {})
        )
    expected = [
        *FAMILIES,
        "stack_linear",
        "stack_hill",
        "stack_gbm",
        "stack_knn",
        "blend",
        *(f"b_{name}" for name in blends),
    ]
    assert sorted(board.name) == sorted(expected)
    # A constant scores 0.5, 1.09, 0, 2.4 and 1.8.
    worst = {"auc": 0.8, "logloss": 0.9, "qwk": 0.6, "rmse": 1.6, "mae": 1.3}[SHAPES[shape]]
    score_by_name = get_scores(board).drop(["b_hard_vote", "decision_tree"] if shape == "multiclass" else [])
    assert (score_by_name > worst if SHAPES[shape] in ("auc", "qwk") else score_by_name < worst).all(), score_by_name
    assert np.isfinite(ws.test()).all(axis=None)


def predict_reference(ws, estimator, columns, method="predict"):
    rows = read_train(ws.folder)
    return cross_val_predict(estimator, rows[columns], rows.y, cv=PredefinedSplit(ws.folds()["fold"]), method=method)


def test_unbagged_oof_equals_cross_val_predict(ws):
    write_sample_competition(ws.folder, "regression")
    plain = {"metric": "rmse", "drop": ["colour", "gappy"], "bag__count": 1}
    ws.train(model="decision_tree", name="tree", **plain)
    tree = DecisionTreeRegressor(min_samples_leaf=10, random_state=0)
    np.testing.assert_allclose(ws.oof("tree").y, predict_reference(ws, tree, ["a", "b"]), rtol=1e-12)
    ws.train(model="linear", model__params__path=[1], name="ridge", **plain)
    np.testing.assert_allclose(
        ws.oof("ridge").y, predict_reference(ws, make_pipeline(StandardScaler(), Ridge()), ["a", "b"]), rtol=1e-5
    )


def test_any_estimator_works_from_yaml_alone(ws):
    from sklearn.naive_bayes import GaussianNB

    write_sample_competition(ws.folder, "multiclass")
    write_file(
        ws.folder / "conf/model/bayes.yaml", "classifier: {_target_: sklearn.naive_bayes.GaussianNB}\nencoding: frame\n"
    )
    board = ws.train(model="bayes", metric="logloss", drop=["colour", "gappy"], name="bayes")
    np.testing.assert_allclose(
        ws.oof("bayes"), predict_reference(ws, GaussianNB(), ["a", "b"], "predict_proba"), atol=1e-12
    )
    assert board.bags.tolist() == [1]


def test_a_pipeline_works_from_yaml_alone(ws):
    write_sample_competition(ws.folder, "regression")
    steps = "[{_target_: sklearn.preprocessing.StandardScaler}, {_target_: sklearn.linear_model.Ridge}]"
    model = f"regressor: {{_target_: sklearn.pipeline.make_pipeline, _args_: {steps}}}\nparams: {{ridge__alpha: 50}}"
    write_file(ws.folder / "conf/model/piped.yaml", model + "\nencoding: frame\n")
    ws.train(model="piped", metric="rmse", drop=["colour", "gappy"], name="piped")
    np.testing.assert_allclose(
        ws.oof("piped").y, predict_reference(ws, make_pipeline(StandardScaler(), Ridge(50)), ["a", "b"])
    )


@pytest.mark.filterwarnings("ignore:.C. was deprecated")  # Its replacement is missing from older versions.
def test_the_linear_stacker_equals_cross_val_predict_on_logits(ws):
    write_sample_competition(ws.folder, rows=900)
    ws.train(model="linear", metric="auc", drop=["a"], name="one")
    ws.train(model="linear", drop=["b"], name="two")
    ws.stack(drop=[], stack="linear", stack__params__alpha=0, stack__params__nonnegative=False, name="top")
    probabilities = ws.oof("one", "two").clip(1e-6, 1 - 1e-6)
    folds, y_true = PredefinedSplit(ws.folds()["fold"]), read_train(ws.folder).y
    model = LogisticRegression(C=1e12, tol=1e-10)
    expected = cross_val_predict(
        model, np.log(probabilities / (1 - probabilities)), y_true, cv=folds, method="predict_proba"
    )
    np.testing.assert_allclose(ws.oof("top").y, expected[:, 1], atol=1e-4)


@pytest.mark.parametrize(
    "objective", [Objective(0, "squared"), Objective(0, "absolute"), Objective(2, "log"), Objective(4, "log")]
)
def test_stack_weights_reach_a_general_optimisers_loss(objective):
    from scipy.optimize import minimize

    generator = np.random.default_rng(1)
    y_true = generator.normal(size=(500, objective.width)) * 2
    inputs = y_true[:, None] + generator.normal(size=(500, 3, objective.width)) * np.array([1, 2, 3])[:, None]
    noisy = y_true + generator.gumbel(size=y_true.shape)
    y = {0: noisy[:, 0], 2: (noisy[:, 0] > 0) * 1.0, 4: noisy.argmax(axis=1)}[objective.class_count]
    weight = generator.uniform(0.5, 2, 500)

    def compute_loss(values):
        return objective.compute_mean_loss(
            y, objective.invert_link(np.einsum("rmw,m->rw", inputs, values[:3]) + values[3]), weight
        )

    weights, bias = fit_weights(inputs, y, weight, objective, alpha=0, nonnegative=False)
    assert compute_loss(np.append(weights, bias)) <= minimize(compute_loss, np.zeros(4), method="Powell").fun * 1.001


def test_bagging_a_deep_tree_lowers_its_error(ws):
    write_sample_competition(ws.folder, "regression")
    ws.train(model="decision_tree", model__params__min_samples_leaf=1, metric="rmse", name="single")
    score_by_name = get_scores(ws.train(experiment="bagged_trees", bag__count=8, bag__columns=1))
    assert score_by_name["bagged_trees"] < 0.9 * score_by_name["single"]


def test_identical_bags_are_computed_once(ws, capsys):
    write_sample_competition(ws.folder)
    for model in ("linear", "decision_tree", "knn"):
        ws.train(model=model, metric="auc", bag__count=10)
        assert get_computed_fit_count(capsys) == 5
    ws.train(model="lightgbm", model__params__colsample_bytree=1.0, bag__count=10)
    assert get_computed_fit_count(capsys) == 6  # The sixth shows that seeds change nothing.


@pytest.mark.parametrize("setting", ["bag.rows=0.7", "bag.replace=true", "bag.columns=0.5", "bag.jitter.alpha=5"])
def test_each_bag_setting_makes_bags_differ(ws, setting):
    write_sample_competition(ws.folder)
    ws.train(setting, model="linear", metric="auc", name="bagged")
    split = ws.analysis.bias_variance().loc["bagged"]
    assert split["bags"] == 3
    assert split["variance"] > 1e-8


def test_votes_and_medians_of_bags(ws, capsys):
    write_sample_competition(ws.folder)
    ws.train(model="decision_tree", metric="auc", bag__rows=0.5, name="mean")
    for method in ("vote", "median"):
        ws.train(model="decision_tree", bag__rows=0.5, bag__aggregate=method, name=method)
        assert get_computed_fit_count(capsys) == 0
    oof = ws.oof()
    assert set((3 * oof["vote"]).round(9)) == {0, 1, 2, 3}
    assert ((oof["vote"] > 0.5) == (oof["median"] > 0.5)).all()
    assert not np.allclose(oof["mean"], oof["median"])


def test_a_half_is_predicted_at_the_round_chosen_by_the_other():
    stopping, first, second = EarlyStopping(["first", "second"]), [5, 3, 4, 4, 1, 1], [9, 8, 7, 6, 5, 6]
    for iteration, losses in enumerate(zip(first, second, strict=True), 1):
        stopping.record_losses(iteration, losses, patience=2)
    assert stopping.iterations == [5, 2, 5]  # The first half had lost patience before its loss fell to 1.


def test_classes_rarer_than_the_folds(ws):
    x, y = make_rows("multiclass")
    y.loc[3, "y"], y.loc[[5, 6], "y"] = "alone", "pair"
    write_competition(ws.folder, x, y, answers=dict.fromkeys(["top", "alone", "pair", "low", "mid"], 0))
    for model in ("xgboost", "catboost", "lightgbm_margin", "svm"):
        ws.train(
            model=model,
            metric="logloss",
            bag__count=1,
            bag__rows=0.7,
            name=model,
            **({} if model == "svm" else {"model__params__n_estimators": 20}),
        )
        np.testing.assert_allclose(ws.oof(model).sum(axis=1), 1)
    assert ws.oof("xgboost").loc[3, "y_alone"] < 1e-5


def test_weights_steer_fits_and_scores(ws):
    from sklearn.metrics import root_mean_squared_error

    x, y = make_rows("regression")
    corrupt = np.arange(len(x)) % 2 == 0
    y.loc[corrupt, "y"] += 50
    write_competition(ws.folder, x.assign(w=np.where(corrupt, 1e-6, 1)), y)
    for model in ("linear", "lightgbm", "knn", "mlp"):
        board = ws.train(model=model, metric="rmse", weight="w", cv__folds=3, bag__count=1, name=model)
    rows = read_train(ws.folder)
    assert board.score.max() < 2.5
    assert get_scores(board)["linear"] == pytest.approx(
        root_mean_squared_error(rows.y, ws.oof("linear").y, sample_weight=rows.w)
    )


def test_mae_makes_boosters_aim_at_the_median(ws):
    x, _ = make_rows("regression", rows=900)
    write_competition(ws.folder, x, pd.DataFrame({"y": np.where(np.arange(900) % 5 == 0, 100.5, 0.5)}))
    for model in ("lightgbm", "xgboost", "catboost", "hist_gbm"):
        ws.train(model=model, metric="mae", cv__folds=2, bag__count=1, name=model)
        assert ws.test(model).y.median() == pytest.approx(0.5, abs=1)  # The mean is 20.5.


def test_a_mistyped_parameter_is_named(ws, capsys):
    write_sample_competition(ws.folder)
    with pytest.raises(UserError):
        ws.train("+model.params.n_neighbours=3", model="knn", metric="auc")
    assert "Did you mean 'n_neighbors'" in capsys.readouterr().out


def test_gpu_parameters():
    from stackyard.models.base import LearnerConfig
    from stackyard.models.catboost import CatBoost
    from stackyard.models.xgboost import XGBoost

    setup = LearnerConfig(Objective(2, "log"), 0, 1, "gpu", [])
    assert XGBoost(setup).build_native_params()["device"] == "cuda"
    params = CatBoost(setup, rsm=0.5).build_native_params(10)
    assert params["task_type"] == "GPU"
    assert "rsm" not in params
    assert CatBoost(replace(setup, gpu_fits=3)).build_native_params(10)["gpu_ram_part"] <= 1 / 3


def test_a_catboost_object_is_reseeded_for_each_bag(ws):
    from catboost import CatBoostClassifier

    write_sample_competition(ws.folder)
    ws.train(model=CatBoostClassifier(iterations=10, verbose=0, thread_count=1), metric="auc", name="mine")
    assert ws.analysis.bias_variance().loc["mine", "bags"] == 3


def test_a_column_that_is_empty_in_one_folds_training_rows(ws):
    x, y = make_rows()
    write_competition(ws.folder, x.assign(rare=x.a.where(x.id.isin([3, 350]))), y)
    assert ws.train(model="hist_gbm", metric="auc", bag__count=1).score[0] > 0.9


def test_a_models_file_may_refer_to_other_settings_in_a_portfolio_too(ws):
    write_sample_competition(ws.folder)
    write_file(ws.folder / "conf/model/mine.yaml", "defaults: [linear, _self_]\nparams:\n  alpha: ${cv.folds}\n")
    write_file(ws.folder / "conf/portfolio/one.yaml", "members: [mine]\n")
    ws.train(portfolio="one", metric="auc")
    assert ws.config("mine")["model"]["params"]["alpha"] == 5


@pytest.mark.parametrize("classes", [0, 3])
def test_lightgbm_predicts_many_rows_as_the_library_does_before_and_after_storing(classes):
    from stackyard.metrics.objective import Objective
    from stackyard.models.base import EarlyStopping, LearnerConfig, Rows
    from stackyard.models.lightgbm import LightGBM
    from stackyard.store import pickles

    x = np.random.default_rng(0).normal(size=(2500, 3))
    y = np.digitize(x[:, 0] * x[:, 1], [-0.3, 0.3]).astype(float)
    model = LightGBM(
        LearnerConfig(Objective(classes, "log" if classes else "squared"), 0, 1, "cpu", []), n_estimators=120
    )
    model.fit(Rows(x, y), EarlyStopping([]))
    expected = model.booster.predict(x, num_iteration=110).reshape(len(x), -1)
    np.testing.assert_allclose(model.predict(x, 110), expected, atol=1e-9)
    model.truncate_to_iteration(110)
    np.testing.assert_allclose(
        pickles.deserialize_object(pickles.serialize_object(model, 20)).predict(x, 110), expected, atol=1e-9
    )
