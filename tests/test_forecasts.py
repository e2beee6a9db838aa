"""The folds, forecasters and weights of a forecast. No prediction depends on a target after its origin."""

import numpy as np
import pandas as pd
import pytest
from helpers import get_scores, open_context, read_submission, write_competition, write_file

from stackyard.features.history.covariates import count_covariates
from stackyard.features.history.keys import SeriesLayout
from stackyard.features.history.lags import History
from stackyard.metrics.objective import Objective
from stackyard.models.base import EarlyStopping, LearnerConfig, Rows
from stackyard.models.forecast_weights import fit_forecast_weights
from stackyard.models.seasonal import SeasonalLinear
from stackyard.validation.evidence import count_independent_trials

FEW_ROUNDS = "params: {n_estimators: 20}"
FORECASTERS = ["last_value", "seasonal_naive", "recent_mean", "damped_trend", "seasonal_linear"]
FORECASTERS += [f"{{model: lags, {FEW_ROUNDS}}}"]


def make_sales(times, seed=0, stores=3):
    random = np.random.default_rng(seed)
    x = pd.MultiIndex.from_product([times, range(stores), ["tea", "jam"]], names=["date", "store", "item"]).to_frame(
        index=False
    )
    step = pd.factorize(x.date)[0]
    walk = random.normal(0, 0.05, (len(times), 2 * stores)).cumsum(axis=0).ravel()
    x = x.assign(promotion=random.integers(0, 2, len(x)), price=random.random(len(x)))
    return x.assign(y=np.exp(3 + x.store + walk + 0.3 * (step % 7 == 5) + 0.3 * x.promotion).round(2)), step


def write_forecast(ws, train, test):
    rows = pd.concat([train, test], ignore_index=True)
    return write_competition(ws.folder, rows.drop(columns="y").assign(id=rows.index), rows[["y"]], len(test))


@pytest.mark.parametrize(
    ("times", "unit"),
    [
        (pd.date_range("2020-01-01", periods=90, freq="h"), "hours"),
        (pd.date_range("2020-01-01", periods=90), "days"),
        (pd.date_range("2020-01-03", periods=90, freq="7D"), "weeks"),
        (pd.date_range("2010-01-01", periods=90, freq="ME"), "months"),
        (pd.date_range("1930-01-01", periods=90, freq="YS"), "years"),
        (range(90), "periods"),
    ],
)
def test_the_folds_mirror_the_test(ws, times, unit):
    rows, step = make_sales(times)
    is_present = (np.random.default_rng(0).random(len(rows)) > 0.1) & ((rows.store < 2) | (step > 30))
    write_forecast(ws, rows[is_present & (step < 78)], rows[step >= 80])
    folds = open_context(ws).folds
    assert f"the next 10 {unit} of 'date' after a gap of 2, for series by 'item' and 'store'" in folds.description
    periods = step[is_present & (step < 78)]
    bounds = [
        (
            periods[fold.train_indices].max(),
            periods[fold.validation_indices].min(),
            periods[fold.validation_indices].max(),
        )
        for fold in map(folds.get_fold, range(len(folds)))
    ]
    assert bounds == [(45, 48, 57), (55, 58, 67), (65, 68, 77)]


def test_overrides_events_and_series_with_their_own_origins(ws):
    rows, step = make_sales(pd.date_range("2020-01-01", periods=90))
    write_forecast(ws, rows[step < 80], rows[step >= 80])
    assert open_context(ws, cv__horizon=30).folds.description.startswith("3 forecast folds, each the next 30 days")
    folds = open_context(ws, cv__cuts=["2020-02-01", "2020-03-01"]).folds
    assert [rows.date[folds.get_fold(index).train_indices].max().strftime("%m-%d") for index in (0, 1)] == [
        "02-01",
        "03-01",
    ]
    end = 80 - 10 * rows.store
    write_forecast(ws, rows[step < end], rows[(step >= end) & (step < end + 10)])
    assert "the next 10 days of 'date', for series" in open_context(ws).folds.description
    write_forecast(ws, *(part.drop(columns=["store", "item"]) for part in (rows[step < 80], rows[step >= 80])))
    assert "in time order" in open_context(ws).folds.description


@pytest.mark.parametrize("seed", range(3))
def test_lags_equal_a_plain_reference(seed):
    random = np.random.default_rng(seed)
    table = pd.DataFrame(random.normal(size=(120, 4))).mask(random.random((120, 4)) < 0.2)
    long = table.melt(ignore_index=False).dropna()
    keys = np.column_stack([long.index, long.variable.astype(int), np.zeros(len(long))])
    history = History(keys, long.value.to_numpy(), SeriesLayout(range(3, 3), range(3, 3), 7, 49, 0, 10, True))
    origins = keys[:, 0].astype(int) - random.integers(1, 11, len(keys))
    features = history.compute_features(keys, origins, np.zeros(len(keys)), np.ones(len(keys)))
    for row in range(0, len(keys), 5):
        period, past = int(keys[row, 0]), table[int(keys[row, 1])].loc[: origins[row]]
        expected = {
            "lag 1": past.get(origins[row] - 1, np.nan),
            "mean 28": past.loc[origins[row] - 27 :].mean(),
            "spread 8": past.loc[origins[row] - 7 :].std(ddof=0),
            "same phase 4": past[past.index % 7 == period % 7].tail(4).mean(),
            "last year": past.get(period - 49, np.nan),
        }
        assert {name: features[name][row] for name in expected} == pytest.approx(expected, nan_ok=True, abs=1e-6)


def test_no_target_after_an_origin_moves_a_prediction_made_from_it(ws):
    rows, step = make_sales(pd.date_range("2020-01-01", periods=110), stores=9)
    members = [*FORECASTERS, "linear", "{model: mlp, params: {epochs: 3}}"]
    members += [f"{{model: {name}, {FEW_ROUNDS}}}" for name in ("lightgbm", "lightgbm_margin")]
    write_file(ws.folder / "conf/portfolio/all.yaml", f"bags: 1\nlevels: []\nmembers: [{', '.join(members)}]")
    oofs = []
    for factor in (1, 7):
        changed = rows.assign(
            y=rows.y * np.where(step >= 90, factor * rows.price, 1), visitors=rows.y * np.where(step >= 90, factor, 1)
        )
        write_forecast(ws, changed[step < 100], changed[step >= 100])
        pd.read_csv(ws.folder / "input/test.csv").drop(columns="visitors").to_csv(
            ws.folder / "input/test.csv", index=False
        )
        ws.train(portfolio="all", metric="rmse", cv__folds=2)
        oofs.append(ws.oof().dropna())
    assert oofs[0].shape == (360, len(members))
    pd.testing.assert_frame_equal(*oofs)


@pytest.mark.parametrize(
    ("horizon", "overrides", "score_range"),
    [(70, {"cv__folds": 2}, "over 2 overlapping origins"), (20, {"cv__cuts": ["2020-07-18"]}, "from a single origin")],
)
def test_a_run_beats_the_naive_rules_on_the_same_rows_and_serves_new_series(
    ws, capsys, horizon, overrides, score_range
):
    rows, step = make_sales(pd.date_range("2020-01-01", periods=240), stores=5)
    is_test = step >= 240 - horizon
    y_true = write_forecast(ws, rows[~is_test & ((rows.store < 4) | (rows.item == "tea"))], rows[is_test])
    write_file(
        ws.folder / "conf/portfolio/few.yaml",
        f"bags: 1\nlevels: [[linear, hill]]\nmembers: [linear, {', '.join(FORECASTERS)}]",
    )
    cv_scores, submitted = get_scores(ws.run(portfolio="few", metric="rmsle", **overrides)), read_submission(ws.folder)
    assert score_range in capsys.readouterr().out
    assert cv_scores["blend"] < cv_scores[["last_value", "seasonal_naive"]].min()
    assert ws.oof().count().nunique() == 1
    errors = [np.abs(np.log(y_pred.to_numpy() / y_true.y)).mean() for y_pred in (submitted.y, ws.test("last_value").y)]
    assert errors[0] < errors[1]
    np.testing.assert_allclose(
        ws.predict(pd.read_csv(ws.folder / "input/test.csv")[-1:]).y, submitted.y[-1:], rtol=1e-5
    )
    assert len(ws.analysis.error_by_horizon()) == min(horizon, 35)
    assert ws.analysis.forecast().forecast.sum() == pytest.approx(submitted.y.sum(), rel=0.1)
    if horizon == 20:
        assert "The series with the largest loss" in ws.report().read_text(encoding="utf-8")


def test_overlap_holidays_and_a_lag_that_is_too_short(ws, capsys):
    rows, step = make_sales(pd.date_range("2021-01-01", periods=200), stores=2)
    rows = rows.assign(country=rows.pop("store").map({0: "Norway", 1: "United States"}))
    y_true = write_forecast(ws, rows[step < 180], rows[step >= 177])
    ws.train(model="last_value", metric="rmse")
    np.testing.assert_allclose(ws.test("last_value").y[:12], y_true.y[:12])
    train = open_context(ws).data.train
    assert train[(train.date == "2021-05-17") & (train["date:days since holiday"] == 0)].country.unique().tolist() == [
        "Norway"
    ]

    class Yesterday:
        def fit(self, frame, y):
            self.known = frame[["country", "item"]].assign(date=frame.date + pd.Timedelta(days=1), lag=y)

        def transform(self, frame):
            return frame.merge(self.known, how="left")

    ws.train(model="linear", features=[Yesterday()])
    assert "'lag' is missing for 95% of a fold's scored rows" in capsys.readouterr().out


def test_a_short_history_gets_overlapping_origins_that_score_each_row_once(ws):
    rows, step = make_sales(pd.date_range("2020-01-01", periods=180))
    write_forecast(ws, rows[step < 120], rows[step >= 120])
    context = open_context(ws)
    folds = [context.folds.get_fold(index) for index in range(len(context.folds))]
    assert [step[fold.train_indices].max() for fold in folds] == [59, 79, 99]
    assert [step[fold.validation_indices].min() for fold in folds] == [60, 80, 100]
    assert [step[fold.validation_indices].max() for fold in folds] == [119] * 3
    scored = np.concatenate([fold.validation_indices for fold in folds])
    assert sorted(scored) == list(range(360, 720))

    # Six series that miss together are one trial. Six that miss on opposite sides are more.
    y, is_tea = context.data.y[scored], (rows.item == "tea").to_numpy()[scored, None]
    assert count_independent_trials(context.data, context.folds, scored, [y + 1]) == pytest.approx(1)
    assert count_independent_trials(context.data, context.folds, scored, [y + np.where(is_tea, 1, -1)]) > 5


def test_a_new_series_starts_from_the_level_of_its_group(ws):
    index = pd.MultiIndex.from_product([pd.date_range("2020-01-01", periods=90), range(12)], names=["date", "shop"])
    rows = index.to_frame(index=False)
    rows = rows.assign(region=np.array(["north", "south", "west"])[rows.shop % 3], shop=[f"s{n}" for n in rows.shop])
    levels = rows.region.map({"north": 60, "south": 100, "west": 130}) + 6 * (rows.date.dt.day_of_week == 5)
    rows["y"] = levels + np.random.default_rng(0).normal(size=len(rows))
    is_test, is_new = rows.date >= "2020-03-17", rows.shop == "s0"
    y_true = write_forecast(ws, rows[~is_test & ~is_new], rows[is_test]).y
    write_file(ws.folder / "conf/portfolio/few.yaml", "bags: 1\nlevels: []\nmembers: [seasonal_linear, decision_tree]")
    ws.run(portfolio="few", metric="rmse", cv__folds=2)
    errors = (read_submission(ws.folder).y - y_true)[is_new[is_test].to_numpy()]
    assert errors.abs().mean() < 2.5
    plan = open_context(ws, cv__folds=2).folds
    shops = rows.shop[~is_test & ~is_new].to_numpy()
    for fold in map(plan.get_fold, range(len(plan))):
        assert len(set(shops[fold.validation_indices]) - set(shops[fold.train_indices])) == 1


@pytest.mark.parametrize(("yearly_levels", "low", "high"), [([0, 1], 0.9, 1.4), ([0, 1, 2, 3], 3.8, 4.2)])
def test_growth_is_extrapolated_only_if_the_history_confirms_it(yearly_levels, low, high):
    periods, series = np.divmod(np.arange((len(yearly_levels) + 1) * 52 * 4), 4)
    x = np.column_stack([periods, series, periods % 52 * 7.0]).astype(np.float32)
    is_train = periods < 52 * len(yearly_levels)
    y = np.array(yearly_levels)[periods[is_train] // 52] + np.random.default_rng(0).normal(0, 0.05, is_train.sum())
    layout = SeriesLayout(range(3, 3), range(3, 3), 1, 52, 0, 52, True)
    config = LearnerConfig(Objective(0, "squared"), 0, 1, "cpu", [], series=layout)
    model = SeasonalLinear(config, alpha=0.1, half_life=1.0, max_iter=200, logarithm=False, yearly=True, covariates=0.1)
    model.fit(Rows(x[is_train], y), EarlyStopping([]))
    assert low < model.predict(x[~is_train], 0).mean() < high


def test_weights_approach_the_fitted_ones_as_evidence_grows():
    predictions = np.tile([[1.0], [1.1], [3.0]], (50, 1, 1))
    arguments = predictions, Rows(predictions, np.zeros(50)), Objective(0, "squared")
    weights = [fit_forecast_weights(*arguments, count, lambda mask: np.array([1.0, 0.0])) for count in (0, 1, 1e6)]
    np.testing.assert_allclose(np.sum(weights, axis=1), 1)
    assert [row[2] for row in weights] == [0, 0, 0]
    assert 0.5 < weights[0][0] < weights[1][0] < 0.7
    assert weights[2][0] == pytest.approx(1, abs=1e-4)


@pytest.mark.parametrize(("effect", "expected"), [(0, 0), (40, 1)])
def test_only_a_covariate_that_explains_the_target_is_counted(ws, effect, expected):
    rows, step = make_sales(pd.date_range("2020-01-01", periods=90))
    rows["y"] = 100 * rows.store + effect * (rows.price - 0.5) ** 2 + np.random.default_rng(1).normal(size=len(rows))
    write_forecast(ws, rows[step < 80], rows[step >= 80])
    context = open_context(ws)
    assert count_covariates(context.data, context.folds.forecast) == expected


@pytest.mark.parametrize(("year_count", "expected_share"), [(2, 0.25), (4, 1.0)])
def test_a_regression_continues_only_the_trend_that_the_years_confirm(ws, year_count, expected_share):
    dates = pd.date_range("2015-01-05", periods=52 * (year_count + 1), freq="7D")
    x = pd.MultiIndex.from_product([dates, list("abc")], names=["date", "store"]).to_frame(index=False)
    y = 100.0 + x.index // 3 + 10 * (x.index % 3)
    write_competition(ws.folder, x.assign(id=x.index), pd.DataFrame({"y": y}), test_rows=3 * 52)
    ws.train(model="linear", metric="rmse", drop=["date:year"], cv__folds=2, name="linear")
    growth = ws.test("linear").y.to_numpy()[-3:].mean() - y[-3 * 53 : -3 * 52].to_numpy().mean()
    assert growth == pytest.approx(52 * expected_share, abs=4)
