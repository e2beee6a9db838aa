"""The check on derived features, and adversarial validation."""

import json

import numpy as np
import pandas as pd
import pytest
from helpers import find_suggested_overrides, make_rows, open_context, read_submission, read_train, write_competition
from sklearn.metrics import roc_auc_score, root_mean_squared_error

from stackyard import UserError
from stackyard.inference.adversarial import compute_adversarial_weights, compute_auc, fit_adversarial_classifier
from stackyard.inference.shift import find_shifted_features

ROW_COUNT, TEST_ROW_COUNT = 800, 200
IS_TRAIN = np.arange(ROW_COUNT) < ROW_COUNT - TEST_ROW_COUNT


def write_customers(directory, generator, split, leak=None):
    """Write customers with undated payments and a profile. Return the test targets.

    The target follows the level of a customer's payments. `split` says how that level differs in test.
    """
    main = pd.DataFrame(
        {"id": np.arange(ROW_COUNT), "customer": [f"c{n:x}z" for n in generator.permutation(ROW_COUNT)]}
    )
    main["age"] = generator.normal(40, 10, ROW_COUNT).round(1)
    level = generator.normal(0, 1, ROW_COUNT)
    if split in ("trend", "trend after a gap", "undated trend"):
        days = np.arange(ROW_COUNT) + (split == "trend after a gap") * 900 * ~IS_TRAIN
        level += days / 60
        if split != "undated trend":
            main["date"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(days, "D")
    elif split == "new groups":
        region = np.where(IS_TRAIN, generator.integers(0, 10, ROW_COUNT), generator.integers(10, 12, ROW_COUNT))
        main["region"] = np.array(list("abcdefghijkl"))[region]
        level += generator.normal(0, 6, 12)[region]
    elif split == "subpopulation":
        main["plan"] = np.where(IS_TRAIN, generator.choice(["free", "basic", "gold"], ROW_COUNT), "gold")
        level += 5 * (main["plan"] == "gold").to_numpy()
    elif split == "moderate shift":
        level += 1.2 * ~IS_TRAIN
    y = 50 + 3 * level + generator.normal(0, 2, ROW_COUNT)
    owners = np.repeat(np.arange(ROW_COUNT), 1 + generator.poisson(2, ROW_COUNT))
    amounts = 20 + level[owners] + generator.normal(0, 0.3, len(owners))
    payments = pd.DataFrame({"customer": main["customer"].to_numpy()[owners], "amount": amounts.round(2)})
    profiles = pd.DataFrame(
        {"customer": main["customer"], "income": (level + generator.normal(size=ROW_COUNT)).round(2)}
    )
    if leak == "final payment":
        payments = pd.concat([payments, pd.DataFrame({"customer": main["customer"], "amount": 3 * y})[IS_TRAIN]])
    elif leak == "status":
        is_closed = generator.random(ROW_COUNT) < 0.25
        y -= 20 * is_closed
        profiles["status"] = np.where(is_closed & IS_TRAIN, "closed", "open")
    expected = write_competition(directory, main, pd.DataFrame({"y": y.round(3)}), TEST_ROW_COUNT)
    payments.to_csv(directory / "input/payments.csv", index=False)
    profiles.to_csv(directory / "input/profiles.csv", index=False)
    return expected["y"]


def find_excluded_columns(ws):
    data = open_context(ws, keep=["payments", "profiles"]).data
    assert {"payments.amount:mean", "profiles.income"} <= set(data.get_feature_names())
    return {name for shifted in find_shifted_features(data) for name in shifted.columns}


SPLITS = ["random", "trend", "trend after a gap", "undated trend", "new groups", "subpopulation", "moderate shift"]


@pytest.mark.parametrize(("seed", "split"), list(enumerate(SPLITS)))
def test_an_ordinary_difference_excludes_nothing(ws, split, seed):
    write_customers(ws.folder, np.random.default_rng(seed), split)
    assert find_excluded_columns(ws) == set()


@pytest.mark.parametrize("split", ["random", "trend", "new groups"])
def test_a_status_that_is_set_after_the_outcome_is_excluded(ws, split):
    write_customers(ws.folder, np.random.default_rng(0), split, leak="status")
    excluded = find_excluded_columns(ws)
    assert "profiles.status" in excluded
    assert "profiles.income" not in excluded


def test_a_leak_is_excluded_and_the_advice_restores_it(ws, capsys):
    expected = write_customers(ws.folder, np.random.default_rng(0), "random", leak="final payment")

    def compute_test_error(*overrides):
        ws.train(*overrides, model="lightgbm", model__params__n_estimators=40, model__params__learning_rate=0.2)
        ws.submit()
        return root_mean_squared_error(expected, read_submission(ws.folder)["y"])

    assert compute_test_error("metric=rmse", "cv.folds=2", "bag.count=1") < 2.6  # The noise alone gives 2.
    printed = capsys.readouterr().out
    assert "features from 'payments'" in printed
    assert compute_test_error(*find_suggested_overrides(printed, "keep"), "bag.count=1") > 5


def test_a_json_field_that_is_set_after_the_outcome_is_excluded(ws):
    x, y = make_rows("binary", rows=ROW_COUNT)
    refunds = y["y"] * IS_TRAIN
    x["details"] = [
        json.dumps({"size": size, "refunds": count}) for size, count in zip(x.pop("a"), refunds, strict=True)
    ]
    write_competition(ws.folder, x, y, TEST_ROW_COUNT)
    features = open_context(ws, metric="auc").data.get_feature_names()
    assert "details:size" in features
    assert not {"details", "details:refunds"} & set(features)


def test_auc_agrees_with_scikit_learn():
    generator = np.random.default_rng(0)
    values, labels = generator.integers(0, 9, 300).astype(float), generator.random(300) < 0.3
    assert compute_auc(values[~labels], values[labels]) == pytest.approx(roc_auc_score(labels, values))


def test_unique_names_do_not_distinguish_train_from_test():
    train, test = (pd.DataFrame({"name": pd.Categorical(map(str, range(start, start + 500)))}) for start in (0, 500))
    assert fit_adversarial_classifier(train, test).auc == pytest.approx(0.5, abs=0.06)


def test_weights_match_the_density_ratio():
    generator = np.random.default_rng(0)
    train = pd.DataFrame({"day": np.arange(3000.0), "x": generator.normal(size=3000)})
    test = pd.DataFrame({"day": 3000 + np.arange(3000.0), "x": generator.normal(0.7, size=3000)})
    weights = compute_adversarial_weights(train, test)
    assert np.average(train["x"], weights=weights) == pytest.approx(0.7, abs=0.15)


def test_adversarial_validation_names_the_column_and_scores_similar_rows(ws, capsys):
    x, y = make_rows("regression", rows=900)
    y["y"] += (x["b"] > 0.5) * np.random.default_rng(1).normal(0, 3, 900)
    x.loc[600:, "b"] += 1.2
    write_competition(ws.folder, x, y, test_rows=300)
    assert ws.adversarial(metric="rmse", cv__folds=2).empty
    ws.train(model="linear")
    scores = ws.adversarial()
    printed = capsys.readouterr().out
    assert "mainly in 'b'" in printed
    result = ws.analysis.adversarial()
    assert result.auc == pytest.approx(roc_auc_score(x.index >= 600, x["b"]), abs=0.06)
    similar = result.probabilities.sort_values(ascending=False, kind="stable").index[:120]
    similar_error = root_mean_squared_error(read_train(ws.folder)["y"][similar], ws.oof("linear").loc[similar])
    assert scores.loc["linear"].tolist() == pytest.approx([ws.leaderboard()["score"][0], similar_error], rel=0.02)
    assert similar_error > 1.3 * scores.loc["linear", "all rows"]
    weighted = ws.train(*find_suggested_overrides(printed, "weight"), model="linear")
    assert weighted["score"][0] > 1.15 * scores.loc["linear", "all rows"]


def test_adversarial_validation_of_equal_and_of_later_rows(ws):
    x, y = make_rows("binary")
    write_competition(ws.folder, x.assign(date=pd.date_range("2020-01-01", periods=len(x))), y)
    result = ws.analysis.adversarial()
    assert result.auc > 0.95
    assert "new in 'date'" in result.summary
    assert "no evidence of a difference" in result.summary
    assert not result.recommends_weights
    with pytest.raises(UserError, match="share must be"):
        ws.analysis.adversarial(share=0)
