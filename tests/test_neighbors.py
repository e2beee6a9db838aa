"""The feature set `neighbors`."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from helpers import write_competition
from scipy.spatial.distance import cdist
from sklearn.preprocessing import StandardScaler, normalize

from stackyard.features.base import FoldTarget
from stackyard.features.neighbors import Neighbors


def make_target(y, ordered=False):
    return FoldTarget(y[:, None].astype(float), None, np.arange(len(y)) % 4, ordered, pd.Series(y))


@pytest.mark.parametrize("ordered", [False, True])
def test_distances_equal_a_search_of_the_visible_rows(ordered):
    generator = np.random.default_rng(0)
    x, y = pd.DataFrame(generator.uniform(-1, 1, (400, 5))).add_prefix("x"), generator.integers(0, 3, 300)
    step, target = Neighbors(max_rows=300), make_target(y, ordered)
    features = pd.concat([pd.DataFrame(step.fit_transform(x[:300], target)), pd.DataFrame(step.transform(x[300:]))])

    points = np.column_stack([StandardScaler().fit(x[:300]).transform(x), np.ones(400)])
    distances = cdist(normalize(points), normalize(points[:300]))
    folds = np.append(target.inner_folds, np.full(100, 4))[:, None]
    is_visible = target.inner_folds < folds if ordered else target.inner_folds != folds
    expected = pd.DataFrame(np.where(is_visible, distances, np.nan).T).groupby(y).min().T
    closest = expected.min(axis=1)
    np.testing.assert_allclose(features["neighbors:nearest"], closest, atol=1e-5)
    for label in range(3):
        np.testing.assert_allclose(
            features[f"neighbors:nearest of class {label}"], expected[label] - closest, atol=1e-5
        )


def test_a_training_rows_label_does_not_change_its_distances():
    generator = np.random.default_rng(1)
    x, y = pd.DataFrame(generator.normal(size=(200, 3))).add_prefix("x"), generator.integers(0, 2, 200)
    before = pd.DataFrame(Neighbors(200).fit_transform(x, make_target(y)))
    y[7] ^= 1
    after = pd.DataFrame(Neighbors(200).fit_transform(x, make_target(y)))
    np.testing.assert_allclose(before.loc[7], after.loc[7], atol=1e-5)
    assert not np.allclose(before, after)


def test_a_short_budget_lowers_only_the_default_row_limit():
    data = SimpleNamespace(y=range(60_000), test=range(20_000), get_feature_names=lambda: range(100))
    limits = [Neighbors(None).resolve_params(data, budget)["max_rows"] for budget in (5, 100, 1000, None)]
    assert limits == [12_500, 25_000, 50_000, 50_000]
    assert Neighbors(40_000).resolve_params(data, 5) == {"max_rows": 40_000}


@pytest.mark.parametrize("metric", ["logloss", "rmse"])
def test_neighbors_let_a_linear_model_learn_clusters(ws, metric):
    generator = np.random.default_rng(3)
    clusters = generator.integers(0, 40, 700)
    x = pd.DataFrame(generator.normal(size=(40, 6))[clusters] + 0.1 * generator.normal(size=(700, 6))).add_prefix("x")
    y = clusters % 2 if metric == "logloss" else clusters % 5 + 0.1 * generator.normal(size=700)
    write_competition(ws.folder, x.assign(id=range(700)), pd.DataFrame({"y": y}))
    ws.train(model="linear", metric=metric, cv__folds=2, name="plain")
    scores = ws.train(model="linear", features="neighbors", name="near").set_index("name").score
    assert scores["near"] < 0.6 * scores["plain"]
    predicted = ws.predict(ws.folder / "input/test.csv", name="near")
    np.testing.assert_allclose(predicted.drop(columns="id"), pd.read_csv(ws.submit(name="near")).drop(columns="id"))
