"""Each kind of metric from the downloaded files to the submission."""

import numpy as np
import pandas as pd
import pytest
from helpers import (
    get_computed_fit_count,
    get_scores,
    make_rows,
    read_submission,
    read_train,
    write_competition,
    write_file,
    write_sample_competition,
)
from sklearn import metrics

from stackyard import UserError

SMALL_PORTFOLIO = """
bags: 1
levels: [[linear, hill]]
members: [linear, {model: lightgbm, params: {n_estimators: 40, learning_rate: 0.2, num_leaves: 8}}]
"""


def write_download(directory, train, test, sample):
    for name, frame in {"train": train, "test": test, "sample_submission": sample}.items():
        frame.to_csv(directory / f"input/{name}.csv", index=False)
    write_file(directory / "conf/portfolio/small.yaml", SMALL_PORTFOLIO)


def write_queries(directory, is_shuffled=False):
    """Write 120 training and 40 test queries of 8 rows, and return the test rows with their relevance."""
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"row_id": np.arange(1280), "search_id": np.repeat(1000 + 3 * np.arange(160), 8)})
    rows["price"], rows["stars"] = rng.normal(size=(2, 1280)).round(3)
    rows["relevance"] = np.searchsorted([0.5, 1.8], rows.stars - rows.price + rng.normal(0, 0.5, 1280))
    train, test = rows[:960], rows[960:]
    if is_shuffled:
        train = train.sample(frac=1, random_state=0)
    write_download(directory, train, test.drop(columns="relevance"), test[["row_id"]].assign(relevance=0))
    return test


def compute_mean_ndcg(rows, y_pred):
    relevance, y_pred = np.reshape(rows.relevance.to_numpy(), (-1, 8)), np.reshape(y_pred.to_numpy(), (-1, 8))
    is_defined = relevance.any(axis=1)
    return metrics.ndcg_score(2.0 ** relevance[is_defined] - 1, y_pred[is_defined], k=5)


def test_ndcg_within_inferred_queries_keeps_them_whole_and_stacks_the_rankers(ws, capsys):
    test = write_queries(ws.folder)
    for model in ("lightgbm_ranker", "xgboost_ranker", "catboost_ranker"):
        ws.train(model=model, name=model, metric="ndcg5", model__params__n_estimators=25, bag__count=1, cv__folds=2)
    assert "group_ndcg5 is computed within each 'search_id'" in capsys.readouterr().out
    cv_scores = get_scores(ws.run(portfolio="small"))
    assert len(cv_scores) == 8
    assert cv_scores.min() > 0.85
    assert cv_scores["linear"] == pytest.approx(compute_mean_ndcg(read_train(ws.folder), ws.oof("linear").relevance))
    assert compute_mean_ndcg(test, read_submission(ws.folder).relevance) > 0.9
    with ws.session() as session:
        assert (np.ptp(session.context.folds.assignment[0].reshape(-1, 8), axis=1) == 0).all()
    assert ws.test("lightgbm_ranker").relevance.mean() == pytest.approx(test.relevance.mean(), abs=0.15)


@pytest.mark.parametrize("as_lists", [False, True])
def test_sample_without_scores_gets_the_items_of_each_query_in_order(ws, as_lists):
    test = write_queries(ws.folder)
    sample = test[["search_id", "row_id"]][::-1]
    if as_lists:
        sample = sample.astype(str).groupby("search_id", sort=False).row_id.agg(" ".join).reset_index()
    sample.to_csv(ws.folder / "input/sample_submission.csv", index=False)
    ws.train(model="linear", metric="map@5", cv__folds=2)
    expected = test.assign(score=ws.test("linear").relevance.to_numpy())
    expected = expected.sort_values(["search_id", "score"], ascending=False)[["search_id", "row_id"]].astype(str)
    if as_lists:
        expected = expected.groupby("search_id", sort=False).row_id.agg(lambda ids: " ".join(ids[:5])).reset_index()
    assert pd.read_csv(ws.submit(), dtype=str).to_dict("list") == expected.to_dict("list")
    assert ws.predict(test[::-1].drop(columns="relevance")).astype(str).to_dict("list") == expected.to_dict("list")


def test_scattered_queries_need_the_group_setting(ws):
    write_queries(ws.folder, is_shuffled=True)
    with pytest.raises(UserError, match="group=COLUMN"):
        ws.train(model="linear", metric="map@5")
    with pytest.raises(UserError, match="not computed within groups"):
        ws.train(model="linear", metric="rmse", group="search_id")
    score = ws.train(model="linear", metric="spearman", group="search_id", cv__folds=2).score[0]
    rows = read_train(ws.folder).assign(y_pred=ws.oof("linear").relevance.to_numpy())
    correlations = rows.groupby("search_id")[["relevance", "y_pred"]].corr("spearman").relevance[:, "y_pred"]
    assert score == pytest.approx(correlations.mean())


def test_survival_submits_one_risk_score_and_hides_both_outcome_columns(ws):
    rng = np.random.default_rng(0)
    x, _ = make_rows(rows=600)
    event_times, censoring_times = rng.exponential(np.exp(-1.5 * x.a)), rng.exponential(2, 600)
    rows = x.assign(efs=1.0 * (event_times < censoring_times), efs_time=np.minimum(event_times, censoring_times))
    write_download(ws.folder, rows[:450], x[450:], x[["id"]][450:].assign(prediction=0.5))
    score = get_scores(ws.run(portfolio="small", metric="concordance", cv__folds=2))["linear"]
    train, risks = rows[:450], ws.oof("linear").risk.to_numpy()
    is_comparable = np.less.outer(*[train.efs_time.to_numpy()] * 2) & (train.efs.to_numpy() == 1)[:, None]
    assert score == pytest.approx(np.greater.outer(risks, risks)[is_comparable].mean())
    assert 0.7 < score < 0.88
    assert read_submission(ws.folder).prediction.corr(x.a[450:].reset_index(drop=True)) > 0.9
    with pytest.raises(UserError, match="needs two targets"):
        ws.train(model="linear", target="efs_time")


def test_quantiles_are_taken_from_the_sample_and_do_not_cross(ws):
    x, y = make_rows("regression", rows=1200)
    y.y += np.random.default_rng(1).normal(0, 3, 1200)
    write_download(ws.folder, x.join(y)[:800], x[800:], x[["id"]][800:].assign(q90=0, q10=0, q50=0))
    score = get_scores(ws.run(portfolio="small", metric="pinball", cv__folds=2))["blend"]
    losses = [
        metrics.mean_pinball_loss(y.y[:800], y_pred, alpha=quantile)
        for quantile, y_pred in zip([0.1, 0.5, 0.9], ws.oof("blend").to_numpy().T, strict=True)
    ]
    assert score == pytest.approx(np.mean(losses))
    answers = read_submission(ws.folder)
    assert list(answers) == ["id", "q90", "q10", "q50"]
    quantiles = answers[["q10", "q50", "q90"]].to_numpy()
    assert (np.diff(quantiles) >= 0).all()
    np.testing.assert_allclose((y[800:].to_numpy() < quantiles).mean(axis=0), [0.1, 0.5, 0.9], atol=0.07)
    with pytest.raises(UserError, match="not the quantiles of metric=pinball5_50_95"):
        ws.train(model="linear", metric="pinball5_50_95")


def test_members_and_stackers_predict_the_quantile_under_pinball_loss(ws):
    x, y = make_rows("regression", rows=1500)
    y_test = write_competition(ws.folder, x, y.add(np.random.default_rng(1).normal(0, 3, 1500), axis=0), test_rows=500)
    for model in ("lightgbm", "xgboost", "catboost"):
        params = {"model__params__n_estimators": 60, "model__params__learning_rate": 0.1}
        ws.train(model=model, metric="pinball90", bag__count=1, name=model, cv__folds=2, **params)
    ws.train(model="mlp", bag__count=1, name="mlp")
    ws.stack(members=["mlp"])
    assert ws.test().reset_index(drop=True).gt(y_test.y, axis=0).mean().between(0.8, 0.96).all()


def test_balanced_log_loss_steers_members_away_from_the_class_prior(ws):
    x, y = make_rows("regression", rows=900)
    is_positive = y.y + np.random.default_rng(1).logistic(0, 1.5, 900) > 25
    y_test = write_competition(ws.folder, x, is_positive.astype(int).to_frame(), 300, {"class_0": 0.5, "class_1": 0.5})
    write_file(ws.folder / "conf/portfolio/small.yaml", SMALL_PORTFOLIO)
    test_losses = {}
    for name in ("logloss", "balanced_logloss"):
        ws.run(portfolio="small", metric=name, cv__folds=2)
        likelihoods = read_submission(ws.folder).class_1.where(y_test.y == 1, read_submission(ws.folder).class_0)
        test_losses[name] = -np.log(likelihoods).groupby(y_test.y).mean().mean()
    assert test_losses["balanced_logloss"] < 0.85 * test_losses["logloss"]


def test_gini_of_a_numeric_target_submits_numbers(ws):
    x, y = make_rows("regression")
    y_test = write_competition(ws.folder, x, np.ceil(np.exp((y - 20) / 2)).astype(int))
    score = ws.train(model="linear", metric="gini", cv__folds=2).score[0]
    y_true = read_train(ws.folder).y
    assert score == pytest.approx(y_true.cov(ws.oof("linear").y.rank()) / y_true.cov(y_true.rank()), abs=1e-3)
    assert pd.read_csv(ws.submit()).y.corr(y_test.y, method="spearman") > 0.8


def test_several_targets_score_as_their_mean_on_the_original_scale(ws):
    write_sample_competition(ws.folder, "several")
    score = ws.train(model="linear", metric="rmsle").score[0]
    errors = np.log1p(ws.oof("linear")) - np.log1p(read_train(ws.folder)[["y", "z"]])
    assert score == pytest.approx(np.sqrt((errors**2).mean()).mean())


def test_custom_metric_scores_members_and_is_part_of_the_key_of_hill_climbing(ws, capsys):
    write_sample_competition(ws.folder, "regression")
    write_file(ws.folder / "mine.py", "def worst(y_true, y_pred):\n    return abs(y_true - y_pred).max()\n")
    write_file(ws.folder / "conf/metrics/worst.yaml", "_target_: mine.worst\ntakes: numbers\nhigher_is_better: false\n")
    cv_scores = get_scores(ws.run(portfolio="tiny", metric="worst", cv__folds=2))
    assert cv_scores["linear"] == pytest.approx((ws.oof("linear").y - read_train(ws.folder).y).abs().max())
    assert cv_scores.is_monotonic_increasing
    write_file(ws.folder / "mine.py", "def worst(y_true, y_pred):\n    return (y_true - y_pred).max()\n")
    ws.run(portfolio="tiny")
    assert get_computed_fit_count(capsys) == 2 * 2  # stack_hill and blend


def test_metric_may_be_a_plain_function(ws):
    x, y = make_rows()
    write_competition(ws.folder, x, y, answers={"y": 0.5})

    def separation(y_true, y_pred):
        return y_pred[y_true == 1].mean() - y_pred[y_true == 0].mean()

    cv_scores = get_scores(ws.run(portfolio="tiny", metric=separation, cv__folds=2))
    assert cv_scores.is_monotonic_decreasing
    assert cv_scores["linear"] == pytest.approx(separation(read_train(ws.folder).y, ws.oof("linear").y))
    assert cv_scores["stack_hill"] == pytest.approx(cv_scores[["linear", "decision_tree", "lightgbm"]].max(), abs=0.01)
    np.testing.assert_allclose(ws.predict(x[300:]).y, read_submission(ws.folder).y)
    write_competition(ws.folder, x, y, answers={"y": 0})
    with pytest.raises(UserError, match=r"separation\.takes"):
        ws.train(model="linear", metric=separation)
    separation.takes = "labels"
    ws.train(model="linear", metric=separation)
    assert set(pd.read_csv(ws.submit()).y) == {0, 1}


def test_ordered_words_are_submitted_as_words(ws):
    x, y = make_rows("multiclass")
    y_test = write_competition(ws.folder, x, pd.DataFrame({"y": y.y.replace("top", "high")}))
    ws.run(portfolio="tiny", metric="qwk", classes=["low", "mid", "high"], cv__folds=2)
    assert (read_submission(ws.folder).y == y_test.y).mean() > 0.8


def test_weight_may_be_an_expression(ws):
    write_sample_competition(ws.folder, "regression")
    score = ws.train("weight=1 + 4 * (colour == 'red')", model="linear", metric="mae").score[0]
    rows = read_train(ws.folder)
    assert score == pytest.approx(np.average(abs(rows.y - ws.oof("linear").y), weights=1 + 4 * (rows.colour == "red")))


def test_most_probable_window_is_submitted_under_a_median_error(ws):
    x, _ = make_rows(rows=900)
    offsets = np.random.default_rng(1).choice([1.0, 1.5, 6.0, 9.0], 900, p=[0.3, 0.3, 0.2, 0.2])
    y = pd.DataFrame({"y": offsets + 10 * (x.colour == "red")})
    y_test = write_competition(ws.folder, x[["id", "colour"]], y, test_rows=300)
    portfolio = "bags: 1\nspecialists: [median]\nlevels: [[linear]]\nmembers: [linear]"
    write_file(ws.folder / "conf/portfolio/few.yaml", portfolio)
    ws.run(portfolio="few", metric="medae", cv__folds=3)
    assert (read_submission(ws.folder).y - y_test.y).abs().median() == 0.25


def test_outline_of_a_passthrough_stacker_has_the_family_that_is_trained(ws):
    from stackyard.ensemble.stacking import StackLevels

    write_sample_competition(ws.folder)
    with ws.session(metric="auc") as session:
        levels = StackLevels(session.builder, [session.builder.select_entries(["linear", "hill"])], {}, True)
        linear, hill = levels.build_outlines()
    assert (linear.passthrough, linear.model.encoding) == (
        True,
        session.catalog.load_spec("model", "linear")["encoding"],
    )
    assert (hill.passthrough, hill.model.params["metric"]["name"]) == (False, "auc")
