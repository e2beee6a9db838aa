"""Applies a `TimeSchema` to the data: numbers the periods, and locates test after train."""

import re
from dataclasses import dataclass, field
from enum import StrEnum
from fractions import Fraction
from zoneinfo import available_timezones

import numpy as np
import pandas as pd

from stackyard.arrays import Array
from stackyard.dataset.series import hash_series
from stackyard.errors import UserError, require_choice
from stackyard.schema.time import TimeSchema

YEAR_DAYS = 365.25
UNDATED = -1
"""The period of a row whose time is missing or mistyped."""


class TimeUnit(StrEnum):
    """The scale on which times are measured."""

    DAY = "day"
    MONTH = "month"
    NUMBER = "number"


_FREQUENCY_UNITS: dict[TimeUnit, dict[str, float]] = {
    TimeUnit.DAY: {"week": 7, "day": 1, "hour": 1 / 24, "minute": 1 / 1440},
    TimeUnit.MONTH: {"year": 12, "quarter": 3, "month": 1},
    TimeUnit.NUMBER: {"": 1},
}
_EPOCH = np.datetime64("1970-01-01", "us")


def parse_frequency(frequency: str) -> tuple[float, TimeUnit]:
    """Return the length of one period and its unit, such as 14 days for `2 weeks`."""
    if match := re.fullmatch(r"(\d+/[1-9]\d*|\d+\.?\d*(?:e[-+]\d+)?) ?([a-z]*?)s?", frequency.strip()):
        for unit, lengths in _FREQUENCY_UNITS.items():
            if match[2] in lengths and Fraction(match[1]) > 0:
                return float(Fraction(match[1])) * lengths[match[2]], unit
    raise UserError(
        f"time.frequency must be a number of minutes, hours, days, weeks, months, quarters or years, such as "
        f"'15 minutes' or '1/2 month', or a bare number for period numbers; got '{frequency}'."
    )


def format_frequency(step: float, unit: TimeUnit) -> str:
    """Return the inverse of `parse_frequency`."""
    lengths = _FREQUENCY_UNITS[unit]
    if unit == TimeUnit.NUMBER:
        return f"{step:.12g}"
    for name, length in lengths.items():
        count = round(step / length)
        if count and abs(step / length - count) < 1e-4:
            return f"{count} {name}{'s' * (count > 1)}"
    name = list(lengths)[-1]
    return f"{Fraction(step / lengths[name]).limit_denominator(60)} {name}"


def convert_to_scale(values: pd.Series, unit: str = TimeUnit.DAY, step: float = 1.0) -> Array:
    """Return `values` in `unit`. Months have a fraction only if a period of `step` is shorter than a month."""
    if values.dtype.kind != "M":
        return np.asarray(values.to_numpy(float))
    if unit != TimeUnit.MONTH:
        return np.asarray((values.to_numpy("datetime64[us]") - _EPOCH) / np.timedelta64(1, "D"))
    months = values.dt.year * 12 + values.dt.month
    if step < 1:
        months = months + (values.dt.day - 1) / values.dt.days_in_month
    return np.asarray(months.to_numpy(float))


def measure_phase(times: Array, step: float) -> complex:
    """Return the circular mean of the positions of `times` within periods of `step`. Its modulus is 1 on a grid."""
    return complex(np.exp(2j * np.pi * (times / step % 1)).mean())


def find_mistyped_times(values: pd.Series, test_start: float = np.inf) -> Array:
    """Return a mask of the few `values` that lie far before or after all others.

    A time from `test_start` on needs less distance: it only has to be separate from the other times.
    """
    times = convert_to_scale(values)
    distinct, counts = np.unique(times[~np.isnan(times)], return_counts=True)
    if len(distinct) < 6:
        return np.zeros(len(times), bool)
    gaps = np.diff(distinct)
    max_count = np.clip(len(times) // 100, 1, max(3, len(times) // 500))
    rows_before = np.cumsum(counts)[:-1]
    is_head, is_tail = rows_before <= max_count, counts.sum() - rows_before <= max_count
    inner_gaps = gaps[~is_head & ~is_tail]
    if not len(inner_gaps):
        return np.zeros(len(times), bool)
    is_far = gaps > max(10 * np.median(inner_gaps), 2 * inner_gaps.max())
    is_in_test = (distinct[1:] >= test_start) & (gaps > 1.5 * np.median(inner_gaps))
    first = distinct[1:][is_head & is_far].max(initial=-np.inf)
    last = distinct[:-1][is_tail & (is_far | is_in_test)].min(initial=np.inf)
    return np.asarray((times < first) | (times > last))


def drop_mistyped_times(train: pd.Series, test: pd.Series) -> tuple[pd.Series, pd.Series]:
    """Return the times of `train` and `test` without the missing and the mistyped ones."""
    test = test[~find_mistyped_times(test)].dropna()
    return train[~find_mistyped_times(train, convert_to_scale(test).min(initial=np.inf))].dropna(), test


@dataclass
class Forecast:
    """The periods and series of a forecast. The field names are stored with the folds."""

    time: str
    start: float  # the centre of period 0, in `unit`
    step: float  # the length of a period, in `unit`
    unit: str  # a `TimeUnit`
    series: list[str] = field(default_factory=list)
    horizon: int = 1
    gap: int = 0
    shifts: dict[str, int] = field(default_factory=dict)  # by series hash: periods by which its test starts early
    zone: str | None = None
    last_train_period: int | None = None  # A later time in train is mistyped.
    attributes: tuple[str, ...] = ()  # columns that group the series, for the level of a new one

    @property
    def days(self) -> float | None:
        """The length of a period in days, or None for period numbers."""
        if self.unit == TimeUnit.NUMBER:
            return None
        if self.unit == TimeUnit.MONTH:
            return self.step * YEAR_DAYS / 12
        return self.step

    @property
    def description(self) -> str:
        count, _, name = format_frequency(self.step, TimeUnit(self.unit)).partition(" ")
        periods = f"{self.horizon} {name if name and count == '1' else 'period'}{'s' * (self.horizon > 1)}"
        gap = f" after a gap of {self.gap}" if self.gap else ""
        series = f"series by {' and '.join(map(repr, self.series))}" if self.series else "one series"
        return f"the next {periods} of '{self.time}'{gap}, for {series}"

    def convert_times(self, values: pd.Series) -> Array:
        if self.zone and values.dtype.kind == "M":
            values = values.dt.tz_localize("UTC").dt.tz_convert(self.zone).dt.tz_localize(None)
        return convert_to_scale(values, self.unit, self.step)

    def compute_unshifted_periods(self, values: pd.Series) -> Array:
        return np.round((self.convert_times(values) - self.start) / self.step)

    def compute_periods(self, frame: pd.DataFrame) -> Array:
        """Return the period of each row, counted from 0 and shifted so that all series start test together."""
        periods = self.compute_unshifted_periods(frame[self.time])
        if self.shifts:
            periods += pd.Series(hash_series(frame, self.series)).astype("str").map(self.shifts).fillna(0).to_numpy()
        return np.nan_to_num(periods, nan=UNDATED).clip(min=UNDATED).astype(np.int64)

    def compute_train_periods(self, frame: pd.DataFrame) -> Array:
        periods = self.compute_periods(frame)
        if self.last_train_period is None:
            return periods
        return np.where(periods > self.last_train_period, UNDATED, periods)


def build_forecast(schema: TimeSchema, train: pd.DataFrame, test: pd.DataFrame) -> Forecast:
    """Apply `schema`, which must have a frequency. A horizon or gap that it lacks is measured on `test`."""
    assert schema.frequency is not None
    step, unit = parse_frequency(schema.frequency)
    if (unit == TimeUnit.NUMBER) == (train[schema.column].dtype.kind == "M"):
        raise UserError(
            f"time.frequency '{schema.frequency}' does not suit the column '{schema.column}'. Dates need a unit, as in "
            "'1 day'; period numbers need a bare number, or a time.format that makes them dates."
        )
    if schema.zone:
        require_choice("time.zone", schema.zone, available_timezones())
    forecast = Forecast(schema.column, 0.0, step, unit.value, list(schema.series or ()), zone=schema.zone)
    train_times, test_times = drop_mistyped_times(train[schema.column], test[schema.column])
    if train_times.empty or test_times.empty:
        raise UserError(f"A forecast needs values of '{schema.column}' in both train and test. Choose another cv.time.")
    forecast.start = _locate_first_period(forecast.convert_times(pd.concat([train_times, test_times])), step)
    columns = [forecast.time, *forecast.series]
    _locate_test(forecast, train.loc[train_times.index, columns], test.loc[test_times.index, columns])
    forecast.horizon = schema.horizon or forecast.horizon
    if schema.gap is not None:
        forecast.gap = schema.gap
    return forecast


def _locate_first_period(times: Array, step: float) -> float:
    """Return the centre of the first period, such that late or early readings round to their own period."""
    phase = measure_phase(pd.unique(times), step)
    offset = np.angle(phase) / (2 * np.pi) if abs(phase) > 0.3 else 0.5 - 1e-9  # With no phase, follow the calendar.
    return float((np.round(times.min() / step - offset) + offset) * step)


def _locate_test(forecast: Forecast, train: pd.DataFrame, test: pd.DataFrame) -> None:
    """Set the shifts, the last period of train, the gap and the horizon of `forecast`."""
    train_keys, test_keys = hash_series(train, forecast.series), hash_series(test, forecast.series)
    train_periods, test_periods = forecast.compute_periods(train), forecast.compute_periods(test)
    origin = train_periods.max()
    ends = pd.Series(train_periods).groupby(train_keys).max()
    starts = pd.Series(test_periods).groupby(test_keys).min()
    shared = starts.index.intersection(ends.index)
    if test_periods.min() <= origin and len(shared) and (starts[shared] > ends[shared]).all():
        shifts = starts.max() - starts[shared]  # Each series has its own origin.
        forecast.shifts = {str(key): int(shift) for key, shift in shifts.items() if shift}
        train_periods, test_periods = forecast.compute_periods(train), forecast.compute_periods(test)
        origin = train_periods[pd.Series(train_keys).isin(shared).to_numpy()].max()
    forecast.last_train_period = int(train_periods.max())
    forecast.gap = int(max(test_periods.min() - origin - 1, 0))
    forecast.horizon = int(max(test_periods.max() - origin - forecast.gap, 1))
