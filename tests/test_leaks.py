"""No fit sees the labels of the rows that score it."""

import numpy as np
import pandas as pd
import pytest
import yaml
from helpers import get_scores, make_rows, write_competition, write_file

from stackyard.errors import UserError

FEATURE_SETS = ["arithmetic", "codes", "crosses", "dates", "group_stats", "pairs", "singles", "text"]
FEW_ROUNDS = {"n_estimators": 20, "learning_rate": 0.2}
SMALL_NET = {"model": "mlp", "params": {"epochs": 4}}


def make_rich_rows(rows, seed):
    """Return a column for every feature set to work on, and a 900-level noise category."""
    x, y = make_rows(rows=rows, seed=seed)
    random = np.random.default_rng(seed)
    x["noise"] = [f"n{level}" for level in random.integers(0, 900, rows)]
    x["cabin"] = [f"{random.choice(list('ABC'))}/{random.integers(10, 99)}/{random.integers(3)}" for _ in range(rows)]
    x["review"] = [" ".join(f"w{word}" for word in random.integers(0, 300, 6)) for _ in range(rows)]
    x["when"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(random.integers(0, 9000, rows), "h")
    return x, y


def write_portfolio(ws, models, levels):
    members = [{"model": "lightgbm", "name": name, "features": [name], "params": FEW_ROUNDS} for name in FEATURE_SETS]
    members += [{"model": "splines", "features": ["pairs"]}, *models]
    write_file(
        ws.folder / "conf/portfolio/wide.yaml", yaml.safe_dump({"bags": 1, "members": members, "levels": levels})
    )


def test_on_a_shuffled_target_every_level_scores_as_chance(ws):
    x, y = make_rich_rows(6100, 0)
    write_competition(ws.folder, x, y.sample(frac=1, random_state=9, ignore_index=True))
    restack = {"model": "gbm", "passthrough": True, "params": FEW_ROUNDS}
    write_portfolio(
        ws, [{"model": "xgboost", "params": FEW_ROUNDS}, SMALL_NET, "linear"], [["linear", "hill", restack]]
    )
    means = get_scores(ws.run(portfolio="wide", metric="auc", cv__folds=2))
    assert len(means) == len(FEATURE_SETS) + 8
    # An AUC on 6,000 rows has a standard error of 0.0075.
    assert means.between(0.465, 0.525).all(), means
    assert means.mean() < 0.51


def test_a_rows_own_label_never_moves_its_prediction(ws):
    x, y = make_rich_rows(400, 0)
    x["fold"], flipped = np.arange(400) % 2, 30
    other_members = [{"model": name, "alone": True} for name in ("naive_bayes", "sparse_linear")]
    other_members.append({"model": "knn", "features": ["select", "style"]})
    boosters = [{"model": name, "params": FEW_ROUNDS} for name in ("catboost", "xgboost", "lightgbm_margin")]
    write_portfolio(ws, [*boosters, SMALL_NET, "linear", "svm", "hist_gbm", *other_members], [])
    oofs = []
    for flip in (False, True):
        y.loc[flipped, "y"] ^= flip
        write_competition(ws.folder, x, y)
        ws.train(portfolio="wide", metric="auc", cv="column", cv__column="fold", drop=["fold"])
        oofs.append(ws.oof())
    assert oofs[0].loc[flipped].tolist() == oofs[1].loc[flipped].tolist()
    assert (oofs[0] != oofs[1]).any().all()


def test_repeats_stay_apart_at_level_two(ws):
    x, y = make_rich_rows(1100, 3)
    write_competition(ws.folder, x, y)
    ws.train(model="decision_tree", metric="auc", cv="repeated", cv__folds=2)
    ws.stack(model="decision_tree", model__params__min_samples_leaf=30, name="top")
    from sklearn.model_selection import PredefinedSplit, cross_val_predict
    from sklearn.tree import DecisionTreeClassifier

    with ws.session() as session:
        members = session.context.members
        lower_oof = members.load_predictions(members.get_by_name("decision_tree").key).oof
    logits = np.log(lower_oof.clip(1e-6, 1 - 1e-6) / (1 - lower_oof.clip(1e-6, 1 - 1e-6)))
    tree = DecisionTreeClassifier(min_samples_leaf=30, random_state=0)
    expected = [
        cross_val_predict(tree, oof, y.y[:1000], cv=PredefinedSplit(folds), method="predict_proba")[:, 1]
        for oof, folds in zip(logits, ws.folds().T.to_numpy(), strict=True)
    ]
    np.testing.assert_allclose(ws.oof("top").y, np.mean(expected, axis=0))


@pytest.mark.parametrize("ordered", [False, True])
def test_nested_means_equal_a_plain_group_by(ordered):
    from stackyard.features.base import FoldTarget, TargetMeans

    random = np.random.default_rng(0)
    codes, inner, signal, weight = (
        random.integers(0, 7, 200),
        random.integers(0, 5, 200),
        random.normal(size=200),
        random.random(200),
    )
    means = TargetMeans(3).fit_transform(codes, 7, FoldTarget(signal[:, None], weight, inner, ordered, None))
    for row in range(200):
        used = (codes == codes[row]) & (inner < inner[row] if ordered else inner != inner[row])
        assert means[row, 0] == pytest.approx((signal * weight)[used].sum() / (weight[used].sum() + 3), abs=1e-6)


COPIES = {
    "exact": lambda rows: rows,
    "a column absent": lambda rows: rows.drop(columns="colour"),
    "single precision": lambda rows: rows.assign(a=rows.a.astype("float32").astype(float)),
    "rounded": lambda rows: rows.round(2),
    "gaps filled": lambda rows: rows.fillna(4),
}


@pytest.mark.parametrize("copy", COPIES)
def test_extra_rows_that_copy_scored_rows_are_left_out(ws, copy):
    x, y = make_rows()
    y = y.sample(frac=1, random_state=0, ignore_index=True)
    write_competition(ws.folder, x, y)
    COPIES[copy](x.join(y).drop(columns="id")).to_csv(ws.folder / "input/original.csv", index=False)
    board = ws.train(model="decision_tree", model__params__min_samples_leaf=1, metric="auc", extra__file="original.csv")
    assert board.score[0] < 0.57
    assert board.notes[0] == ""


def test_extra_rows_follow_the_groups_the_filter_and_the_row_limit(ws):
    x, _ = make_rows(rows=1000)
    x["user"] = np.arange(1000) % 100
    y = pd.DataFrame({"y": np.random.default_rng(0).normal(size=100)[x.user]})
    write_competition(ws.folder, x[:400], y[:400])
    x.join(y)[400:].to_csv(ws.folder / "input/more.csv", index=False)
    tree = {"model": "decision_tree", "model__params__min_samples_leaf": 1, "extra__file": "more.csv"}
    assert ws.train(**tree, metric="r2", cv__group="user", name="grouped").score[0] < 0
    ws.train(**tree, filter="y < 0", name="filtered")
    assert ws.test("filtered").y.max() < 0
    ws.train(**tree, model__max_rows=6, refit=True, name="few")
    assert ws.test("few").y.nunique() <= 6


def test_undated_extra_rows_train_no_fit_under_time_folds(ws, capsys):
    x, y = make_rows("regression")
    x["day"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(x.id // 5, "D")
    write_competition(ws.folder, x, y)
    extra = pd.concat(make_rows("regression", seed=1), axis=1).assign(day=None, y=1000.0)
    extra.to_csv(ws.folder / "input/undated.csv", index=False)
    with pytest.raises(UserError, match="no value of 'day'"):
        ws.train(model="decision_tree", metric="rmse", cv="time", cv__folds=2, extra__file="undated.csv")
    extra.loc[0, ["day", "y"]] = "2020-01-02", 20.0
    extra.to_csv(ws.folder / "input/undated.csv", index=False)
    ws.train(model="decision_tree", metric="rmse", cv="time", cv__folds=2, extra__file="undated.csv", name="tree")
    assert "399 rows have no value of 'day'" in capsys.readouterr().out
    assert ws.test("tree").y.max() < y.y.max() + 1


def test_test_rows_with_predicted_labels_do_not_reach_the_stack(ws):
    x, y = make_rows()
    write_competition(ws.folder, x, y)
    ws.train(model="knn", metric="auc")
    x[300:].assign(y=ws.test("knn").y.round().astype(int).to_numpy())[::2].to_csv(ws.folder / "predicted.csv")
    board = ws.train(model="linear", extra__file="predicted.csv", name="pseudo")
    assert board.set_index("name").notes["pseudo"] == "trained on test rows"
    ws.stack(name="top")
    assert ws.config("top")["members"] == ["knn"]
    assert ws.stack(members=["knn", "pseudo"], name="asked").set_index("name").notes["asked"] == "trained on test rows"
