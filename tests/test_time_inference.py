"""The time, frequency and series of a forecast are found from values, and other tables are not taken for forecasts."""

import numpy as np
import pandas as pd
import pytest

from stackyard.dataset.absent_rows import build_zero_rows
from stackyard.dataset.forecast import build_forecast, format_frequency, parse_frequency
from stackyard.errors import UserError
from stackyard.inference.time.date_columns import infer_derived_dates
from stackyard.inference.time.forecast import infer_time
from stackyard.io.dates import build_dates
from stackyard.schema.time import AbsentRows, TimeSchema

DAYS = pd.date_range("2023-01-02", periods=150)
WEEKS = pd.date_range("2019-01-07", periods=200, freq="7D")
MONTHS = pd.date_range("2012-01-01", periods=120, freq="MS")
HOURS = pd.date_range("2023-01-02", periods=400, freq="h")


def make_panel(times, season=7, series_count=6, seed=0):
    """Return rows with the columns when, shop, price, flag and y, and the true period of each."""
    generator = np.random.default_rng(seed)
    periods, shops = np.divmod(np.arange(len(times) * series_count), series_count)
    levels = generator.uniform(40, 120, series_count)
    rows = pd.DataFrame({"when": times[periods], "shop": pd.Categorical([f"s{shop}" for shop in shops])})
    rows["price"], rows["flag"] = generator.random(len(rows)), generator.integers(0, 2, len(rows)).astype(float)
    rows["y"] = levels[shops] + 8 * np.sin(2 * np.pi * periods / season) + generator.normal(size=len(rows))
    return rows, periods


def infer(train, test, stated=None):
    """Run inference as loading does. Return its result, and both tables with their derived dates."""
    y = train[["y"]].to_numpy()
    frames = [frame.drop(columns="y").reset_index(drop=True) for frame in (train, test)]
    dates = infer_derived_dates(*frames)
    frames = [frame.assign(**{date.name: build_dates(frame, date) for date in dates}) for frame in frames]
    result = infer_time(*frames, y, stated or TimeSchema(), dates, required=stated is not None)
    if result.schema and (date := result.schema.derived_date):
        frames = [frame.assign(**{date.name: build_dates(frame, date)}) for frame in frames]
    return result, *frames


def check_periods(rows, periods, horizon, series=("shop",)):
    """Assert that the last `horizon` periods are found to be a forecast, with the true period for every row."""
    is_test = periods > periods.max() - horizon
    result, train, test = infer(rows[~is_test], rows[is_test])
    assert result.schema, result.notes
    assert (result.schema.series, result.schema.horizon, result.schema.gap) == (series, horizon, 0)
    assert result.schema.absent_rows == AbsentRows.UNKNOWN
    forecast = build_forecast(result.schema, train, test)
    np.testing.assert_array_equal(forecast.compute_train_periods(train), periods[~is_test])
    np.testing.assert_array_equal(forecast.compute_periods(test), periods[is_test])
    return result.schema


def format_times(times, *formats):
    return [times.dt.strftime(code).astype(float) for code in formats]


SPLIT_TIMES = {
    "year, week": (WEEKS, 52, lambda times: format_times(times, "%G", "%V")),
    "packed week": (WEEKS, 52, lambda times: format_times(times, "%G%V")),
    "year, month": (MONTHS, 12, lambda times: format_times(times, "%Y", "%m")),
    "year, month name": (MONTHS, 12, lambda times: [times.dt.year * 1.0, times.dt.month_name().astype("category")]),
    "year, quarter": (MONTHS[::3], 4, lambda times: [times.dt.year * 1.0, times.dt.quarter * 1.0]),
    "year, month, day": (pd.date_range("2022-01-01", periods=500), 7, lambda t: format_times(t, "%Y", "%m", "%d")),
    "year, day": (pd.date_range("2022-01-01", periods=500), 7, lambda times: format_times(times, "%Y", "%j")),
    "date, hour": (HOURS, 24, lambda times: [times.dt.floor("D"), times.dt.hour * 1.0]),
    "serial": (DAYS, 7, lambda times: [(times - pd.Timestamp("1899-12-30")).dt.days * 1.0]),
    "counter": (DAYS, 7, lambda times: [(times - times.min()).dt.days * 1.0]),
}


@pytest.mark.parametrize("horizon", [7, 12])
@pytest.mark.parametrize("name", SPLIT_TIMES)
def test_a_time_is_found_whatever_its_columns_are_named(name, horizon):
    times, season, split = SPLIT_TIMES[name]
    rows, periods = make_panel(times, season, seed=horizon)
    parts = dict(zip("zxw", split(rows.pop("when")), strict=False))
    assert check_periods(rows.assign(**parts), periods, horizon).columns == tuple(parts)


@pytest.mark.parametrize("horizon", [5, 12])
@pytest.mark.parametrize("seed", range(3))
def test_a_shop_number_with_the_range_of_a_month_is_not_the_month(seed, horizon):
    rows, periods = make_panel(MONTHS, 12, series_count=12, seed=seed)
    year, month = format_times(rows.pop("when"), "%Y", "%m")
    rows = rows.assign(a=year, z=month, shop=rows.shop.str[1:].astype(float) + 1)
    assert check_periods(rows, periods, horizon).columns == ("a", "z")


HALF_MONTHS = MONTHS[:50].union(MONTHS[:50] + pd.Timedelta(days=14))
IRREGULAR_TIMES = {
    "seconds late": (HOURS, 40, "1 hour"),
    "minutes late": (HOURS, 300, "1 hour"),
    "any time of day": (DAYS, 86_399, "1 day"),
    "days late": (WEEKS, 86_400, "1 week"),
    "1st and 15th": (HALF_MONTHS, 0, "1/2 month"),
    "four weeks": (WEEKS[::4], 0, "4 weeks"),
}


@pytest.mark.parametrize("series_count", [1, 6])
@pytest.mark.parametrize("name", IRREGULAR_TIMES)
def test_readings_off_the_grid_get_their_periods(name, series_count):
    times, max_delay, frequency = IRREGULAR_TIMES[name]
    rows, periods = make_panel(times, series_count=series_count)
    rows["when"] += pd.to_timedelta(np.random.default_rng(0).integers(0, max_delay + 1, len(rows)), "s")
    assert check_periods(rows, periods, 10, ("shop",) if series_count > 1 else ()).frequency == frequency


@pytest.mark.parametrize("seed", range(3))
def test_a_few_duplicated_rows_leave_a_forecast(seed):
    rows, periods = make_panel(DAYS, seed=seed)
    generator = np.random.default_rng(seed)
    order = np.sort(np.append(np.arange(len(rows)), generator.choice(len(rows), len(rows) // 20)))
    check_periods(rows.iloc[order].assign(flag=generator.integers(0, 3, len(order)) * 1.0), periods[order], 14)


@pytest.mark.parametrize("typo", ["2032-03-01", "1923-03-01", "2023-05-25", "2022-03-01"])
@pytest.mark.parametrize("series_count", [1, 6])
def test_a_mistyped_date_is_named_and_its_row_is_undated(typo, series_count):
    rows, periods = make_panel(DAYS, series_count=series_count)
    rows.loc[50, "when"] = pd.Timestamp(typo)
    result, train, test = infer(rows[periods < 136], rows[periods >= 136])
    assert (result.schema.horizon, result.schema.gap) == (14, 0)
    assert typo in result.notes[0]
    expected = np.where(rows.index == 50, -1, periods)[periods < 136]
    np.testing.assert_array_equal(build_forecast(result.schema, train, test).compute_train_periods(train), expected)


@pytest.mark.parametrize("rate", [0.05, 0.3, 1.5])
@pytest.mark.parametrize("times", [DAYS, MONTHS], ids=["days", "months"])
def test_absent_rows_are_restored_as_zeros(times, rate):
    rows, periods = make_panel(times, series_count=12)
    rows = rows.assign(y=np.random.default_rng(1).poisson(rate, len(rows)) * 1.0, size=rows.shop.cat.codes % 3 * 1.0)
    is_test = periods >= len(times) - 14
    result, train, test = infer(rows[~is_test & (rows.y > 0)], rows[is_test])
    assert (result.schema.absent_rows, result.schema.series) == (AbsentRows.ZERO, ("shop",))
    restored = build_zero_rows(train, test, result.schema)
    assert restored.notna().all(axis=None)
    expected = rows[~is_test & (rows.y == 0) & rows.when.between(train.when.min(), train.when.max())]
    cells = [set(frame[["when", "shop", "size"]].itertuples(index=False)) for frame in (restored, expected)]
    assert cells[0] <= cells[1]
    assert len(cells[0]) >= 0.9 * len(cells[1])


def test_lost_readings_and_closed_days_are_not_zeros():
    rows, periods = make_panel(DAYS)
    is_test, is_lost = periods >= 136, np.random.default_rng(0).random(len(rows)) < 0.2
    assert infer(rows[~is_test & ~is_lost], rows[is_test])[0].schema.absent_rows == AbsentRows.UNKNOWN
    rows = rows.assign(y=1.0 + np.random.default_rng(0).poisson(0.5, len(rows)))
    is_open = rows.when.dt.day_of_week < 5
    assert infer(rows[~is_test & is_open], rows[is_test & is_open])[0].schema.absent_rows == AbsentRows.UNKNOWN


@pytest.mark.parametrize("resolution", ["s", "D"])
@pytest.mark.parametrize("row_count", [600, 5000])
def test_events_are_no_forecast_and_the_note_says_why(resolution, row_count):
    generator = np.random.default_rng(row_count)
    seconds = np.sort(generator.integers(0, 100 * 86_400, row_count))
    rows = pd.DataFrame({"when": (pd.Timestamp("2023-01-01") + pd.to_timedelta(seconds, "s")).floor(resolution)})
    rows = rows.assign(kind=generator.integers(0, 4, row_count) * 1.0, y=generator.lognormal(size=row_count))
    is_test = rows.when >= "2023-03-25"
    result = infer(rows[~is_test], rows[is_test])[0]
    assert result.schema is None
    assert "test follows train on 'when', but" in result.notes[0]


def test_customers_with_growing_numbers_are_no_forecast():
    rows, periods = make_panel(DAYS)
    effects = np.random.default_rng(0).normal(size=len(DAYS))
    rows = rows.drop(columns="when").assign(customer=periods * 1.0, y=rows.shop.cat.codes + effects[periods])
    result = infer(rows[periods < 136], rows[periods >= 136])[0]
    assert (result.schema, result.notes) == (None, [])


def test_a_complete_schema_is_followed_and_a_wrong_one_is_refused():
    rows, periods = make_panel(DAYS)
    parts = rows[periods < 136], rows[periods >= 136]
    schema = infer(*parts)[0].schema
    assert infer(*parts, schema)[0].schema == schema
    for stated, message in (
        (TimeSchema(("whn",)), "Did you mean 'when'"),
        (TimeSchema(("when",), frequency="often"), "time.frequency must be"),
        (TimeSchema(("when",), frequency="2"), "Dates need a unit"),
        (TimeSchema(("price", "flag")), "needs a time.format"),
    ):
        with pytest.raises(UserError, match=message):
            infer(*parts, stated)


@pytest.mark.parametrize("frequency", ["15 minutes", "1 hour", "2 weeks", "1/2 month", "1 quarter", "5 years", "0.5"])
def test_a_frequency_survives_parsing_and_formatting(frequency):
    assert format_frequency(*parse_frequency(frequency)) == frequency
