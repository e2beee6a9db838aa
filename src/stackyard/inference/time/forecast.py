"""Decides whether a competition is a forecast, and infers its `TimeSchema`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from stackyard.arrays import Array
from stackyard.config.folds import FoldSettings
from stackyard.dataset.absent_rows import find_absent_cells
from stackyard.dataset.forecast import UNDATED, Forecast, build_forecast, drop_mistyped_times
from stackyard.dataset.series import hash_series
from stackyard.errors import UserError, format_values, make_unknown_error
from stackyard.inference.time.date_parts import PartSearch
from stackyard.inference.time.frequency import FrequencyCandidate, iter_frequencies
from stackyard.inference.time.ordering import has_autocorrelation, has_trend, is_test_later
from stackyard.inference.time.series import find_series_columns, measure_panel
from stackyard.io.dates import SERIAL_RANGE, build_dates, is_time_name
from stackyard.io.tables import match_name
from stackyard.schema.time import AbsentRows, DerivedDate, TimeSchema

_MAX_GRID_CELLS = 20_000_000


@dataclass(frozen=True)
class TimeInference:
    schema: TimeSchema | None
    notes: list[str] = field(default_factory=list)


class _NoForecastError(Exception):
    """Carries the reason why a column is not the time of a forecast."""


def apply_cv_overrides(
    stated: TimeSchema | None, cv: FoldSettings, has_numeric_target: bool
) -> tuple[TimeSchema | None, bool]:
    """Return `stated` as edited by `cv`, or None if `cv` rules out a forecast; and whether a forecast is required."""
    if not cv.requires_forecast and not cv.allows_forecast:
        return None, False
    is_required = cv.requires_forecast or bool(stated and stated.columns)
    if not is_required and not has_numeric_target:
        return None, False
    schema = stated or TimeSchema()
    if cv.time and not (schema.columns and cv.time in (schema.column, *schema.columns)):
        schema = TimeSchema((cv.time,), series=schema.series)
    if cv.series is not None:
        schema = replace(schema, series=tuple(map(str, cv.series)))
    return replace(schema, horizon=cv.horizon or schema.horizon, gap=cv.gap or schema.gap), is_required


def infer_time(
    train: pd.DataFrame,
    test: pd.DataFrame,
    y: Array | None,
    stated: TimeSchema,
    dates: Sequence[DerivedDate],
    required: bool,
) -> TimeInference:
    """Complete `stated`, or give the reason why the competition is no forecast.

    `train` and `test` hold the usable feature columns, with the derived `dates`. `y` is None for classes.
    """
    stated = replace(stated, columns=_match_columns(stated.columns, train, "time"))
    if stated.series is not None:
        stated = replace(stated, series=_match_columns(stated.series, train, "series"))
    reason = None
    for candidate in _iter_candidates(train, test, y, stated, dates, required):
        frames = train, test
        if date := candidate.derived_date:
            frames = (_add_date(train, date), _add_date(test, date))
        try:
            return _complete_schema(candidate, *frames, y, required)
        except _NoForecastError as error:
            if required or is_test_later(*(frame[candidate.column] for frame in frames)):
                reason = f"'{candidate.column}', but {error}"
    if required:
        cause = f"The time would be {reason}" if reason else "No column was found on which test follows train"
        raise UserError(
            f"No series with regular times were found. {cause}.\nName their columns with cv.time=COLUMN and "
            "'cv.series=[…]', or forget the choice with cv=auto."
        )
    return TimeInference(None, [f"This is not a forecast: test follows train on {reason}."] if reason else [])


def _add_date(frame: pd.DataFrame, date: DerivedDate) -> pd.DataFrame:
    return pd.DataFrame(dict(frame.items()) | {date.name: build_dates(frame, date)}, copy=False)


def _match_columns(names: Sequence[str], frame: pd.DataFrame, key: str) -> tuple[str, ...]:
    matches = []
    for name in names:
        match = match_name(name, frame.columns)
        if match is None:
            advice = "A forecast needs it in both train and test. cv=auto forgets an earlier choice."
            raise make_unknown_error(f"column for cv.{key}=", name, frame.columns, advice)
        matches.append(match)
    return tuple(matches)


def _iter_candidates(
    train: pd.DataFrame,
    test: pd.DataFrame,
    y: Array | None,
    stated: TimeSchema,
    dates: Sequence[DerivedDate],
    required: bool,
) -> Iterator[TimeSchema]:
    """Yield `stated` with each plausible time, best first."""
    derived = {date.name: date for date in dates}

    def with_time(name: str) -> TimeSchema:
        if name in derived:
            return replace(stated, columns=derived[name].columns, format=derived[name].format)
        return replace(stated, columns=(name,), format=None)

    if stated.format or len(stated.columns) > 1:
        if not stated.format:
            raise UserError(f"time.columns={list(stated.columns)} needs a time.format, such as '%Y %m'.")
        yield stated
        return
    if stated.columns:
        date_name = f"{stated.column}:date"
        is_packed = date_name in derived and derived[date_name].replaces_column and not stated.frequency
        yield with_time(date_name if is_packed else stated.column)
        return
    date_names = [name for name, dtype in train.dtypes.items() if dtype.kind == "M"]
    file_columns = [name for name in train if name not in derived]
    for date in PartSearch(train[file_columns], test, y).iter_dates():
        yield replace(stated, columns=date.columns, format=date.format)
    for name in date_names:
        if (required and len(date_names) == 1) or _extends_train(train[name], test[name]):
            yield with_time(name)
    numbers = [name for name in file_columns if train[name].dtype.kind == "f"]
    for name in sorted(numbers, key=is_time_name, reverse=True):
        if not _is_period_number(train[name], test[name], y):
            continue
        if SERIAL_RANGE[0] <= train[name].median() <= SERIAL_RANGE[1] and f"{name}:date" not in derived:
            yield replace(stated, columns=(name,), format="serial")
        yield with_time(name)


def _extends_train(train: pd.Series, test: pd.Series) -> bool:
    if not test.median() > train.median():
        return False
    train, test = drop_mistyped_times(train, test)
    return bool(test.max() > train.max() and test.min() > train.min())


def _is_period_number(train: pd.Series, test: pd.Series, y: Array | None) -> bool:
    """Return whether numbers that grow from `train` to `test` count time, as opposed to customers or rows."""
    if is_time_name(str(train.name)):
        return _extends_train(train, test)
    if y is None or not is_test_later(train, test):
        return False
    may_be_seasonal = not train.is_unique or SERIAL_RANGE[0] <= train.min() <= SERIAL_RANGE[1]
    return has_trend(train, y[:, 0]) or (may_be_seasonal and has_autocorrelation(train, y[:, 0]))


def _complete_schema(
    schema: TimeSchema, train: pd.DataFrame, test: pd.DataFrame, y: Array | None, required: bool
) -> TimeInference:
    if train[schema.column].dtype.kind not in "Mfi":
        raise _NoForecastError("it holds neither dates nor numbers")
    if schema.frequency:
        frequencies = iter([FrequencyCandidate(schema.frequency)])
    else:
        times = pd.concat(drop_mistyped_times(train[schema.column], test[schema.column]))
        frequencies = iter_frequencies(times)
    errors, tried = [], set()
    for candidate in frequencies:
        if candidate.frequency in tried:
            continue
        tried.add(candidate.frequency)
        try:
            with_series = _infer_series(replace(schema, frequency=candidate.frequency), train, test, y, candidate)
            forecast = build_forecast(with_series, train, test)
            if not (required and schema.series is not None):
                _check_test_continues(forecast, train, test)
        except _NoForecastError as error:
            errors.append(error)
            continue
        completed = replace(with_series, horizon=forecast.horizon, gap=forecast.gap)
        return TimeInference(completed, list(_describe_mistyped_times(forecast, train)))
    raise errors[0] if errors else _NoForecastError("it has fewer than 6 times, or no regular interval between them")


def _infer_series(
    schema: TimeSchema, train: pd.DataFrame, test: pd.DataFrame, y: Array | None, candidate: FrequencyCandidate
) -> TimeSchema:
    """Return `schema` with its series and the meaning of an absent row."""
    grid = build_forecast(replace(schema, series=()), train, test)
    periods = grid.compute_train_periods(train)
    names = [name for name in train if name not in (schema.column, *schema.columns)]
    series = schema.series
    if series is None:
        series = find_series_columns(train, periods, names)
    shape = None if series is None else measure_panel(train, series, periods)
    if schema.absent_rows is None and y is not None and y.min() >= 0 and y.any(axis=1).all():
        grid_series = series
        if schema.series is None and shape and shape.fill < 0.5:  # Test, a full grid, then shows the series better.
            grid_series = find_series_columns(test, grid.compute_periods(test), names) or series
        if shape and shape.fill < 0.97 and _are_absent_rows_zeros(replace(schema, series=grid_series), train, test, y):
            return replace(schema, series=grid_series, absent_rows=AbsentRows.ZERO)
    if schema.series is None and not (shape and shape.is_panel(candidate.is_aligned)):
        period = f"a period of {schema.frequency}".replace("a period of 1 ", "a ")
        raise _NoForecastError(
            f"no columns identify series that have one row {period}, so the rows are taken as events"
        )
    return replace(schema, series=series, absent_rows=schema.absent_rows or AbsentRows.UNKNOWN)


def _are_absent_rows_zeros(schema: TimeSchema, train: pd.DataFrame, test: pd.DataFrame, y: Array) -> bool:
    """Return whether test lists every cell of the grid while train, which has no zero, lists only some."""
    forecast = build_forecast(schema, train, test)
    test_periods = forecast.compute_periods(test)
    series_count = len(pd.unique(hash_series(test, forecast.series)))
    is_unique = measure_panel(test, schema.series or (), test_periods).unique_share >= 0.99
    is_full_grid = is_unique and len(test) >= 0.98 * series_count * len(np.unique(test_periods))
    if not forecast.series:  # A single series can only be absent from whole periods.
        is_full_grid = is_unique and len(test) >= 0.98 * (np.ptp(test_periods) + 1)
    train_shape = measure_panel(train, schema.series or (), forecast.compute_train_periods(train))
    if not is_full_grid or train_shape.unique_share < 0.99 or train_shape.cells_per_row * len(train) > _MAX_GRID_CELLS:
        return False
    known_share = _measure_known_share(forecast, train, test)
    absent_count = len(find_absent_cells(forecast, train, test)[0])
    absent_share = absent_count / (absent_count + len(train))
    if known_share < 0.5 or (1 - absent_share) ** len(test) > 1e-3:  # Test may be complete by chance.
        return False
    # Fewer absent rows may be lost readings, unless the target is a count whose smallest value is about as frequent.
    is_smallest = y[:, 0] == y[:, 0].min()
    levels = np.unique(y[:, 0])
    is_count = len(levels) > 1 and levels[0] <= 2 * (levels[1] - levels[0])
    return bool(absent_share >= 0.5 or (is_count and is_smallest.mean() >= absent_share / 2))


def _measure_known_share(forecast: Forecast, train: pd.DataFrame, test: pd.DataFrame) -> float:
    """Return the share of `test` rows whose series occurs in `train`."""
    return float(pd.Series(hash_series(test, forecast.series)).isin(hash_series(train, forecast.series)).mean())


def _check_test_continues(forecast: Forecast, train: pd.DataFrame, test: pd.DataFrame) -> None:
    test_periods, origin = forecast.compute_periods(test), forecast.last_train_period or 0
    if test_periods.max() <= origin or np.quantile(test_periods[test_periods != UNDATED], 0.01) <= origin / 2:
        raise _NoForecastError("test does not continue from the end of train")
    if _measure_known_share(forecast, train, test) < 0.3:
        raise _NoForecastError(f"most test rows belong to series of {format_values(forecast.series)} that train lacks")
    if forecast.gap >= origin / 3:
        raise _NoForecastError(f"test starts {forecast.gap} periods after train, which has only {origin + 1}")


def _describe_mistyped_times(forecast: Forecast, train: pd.DataFrame) -> Iterator[str]:
    times = train[forecast.time]
    mistyped = times[(forecast.compute_train_periods(train) == UNDATED) & times.notna()]
    if len(mistyped):
        yield (
            f"In train, '{forecast.time}' has {format_values(mistyped.astype('str').unique(), 3)}, far from all other "
            f"times. The forecast treats {'this row' if len(mistyped) == 1 else 'these rows'} as undated."
        )
