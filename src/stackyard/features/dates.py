"""Parts of dates, their cycles and elapsed time."""

import numpy as np
import pandas as pd

from stackyard.dataset.competition import Competition
from stackyard.features.base import FoldTarget
from stackyard.features.step import Columns, Step, StepCost
from stackyard.schema.kinds import ColumnKind

_PARTS = ("year", "month", "day", "day_of_week", "day_of_year", "hour", "minute")
_YEARLY = ("year", "month", "day_of_year", "day_of_year_sin", "day_of_year_cos")
_CYCLES = {"day_of_year": 365.25, "day_of_week": 7, "hour": 24}


class Dates(Step):
    input_kinds = (ColumnKind.DATE,)
    feeds_others = True
    trend_damping = 0.0

    def __init__(self, cycles: bool = True) -> None:
        self.cycles = cycles

    def estimate_cost(self, data: Competition) -> StepCost:
        return StepCost(columns=0)  # Every member has them, so their columns are counted with the dates themselves.

    def fit_transform(self, frame: pd.DataFrame, target: FoldTarget) -> Columns:
        self.dates = [name for name, dtype in frame.dtypes.items() if dtype.kind == "M"]
        columns = self._expand_dates(frame)
        self.varying = [name for name, values in columns.items() if pd.Series(values).std() > 1e-9]
        for name in self.dates if target.times is not None else ():
            # In the first year the position in the year is only the trend, and would fall back at New Year.
            if frame[name].max() - frame[name].min() < pd.Timedelta(days=364):
                self.varying = [part for part in self.varying if part.removeprefix(f"{name}:") not in _YEARLY]
        self.clocks = [f"{name}:{part}" for name in self.dates for part in ("year", "elapsed_days")]
        self.trend_damping = target.trend_damping
        self.clock_ends = {name: np.nanmax(columns[name]) for name in self.clocks if name in self.varying}
        return {name: columns[name] for name in self.varying}

    def transform(self, frame: pd.DataFrame) -> Columns:
        columns = self._expand_dates(frame)
        if self.trend_damping:  # A model that extrapolates then continues only a part of the trend.
            for name, end in self.clock_ends.items():
                columns[name] = columns[name] - self.trend_damping * (columns[name] - end).clip(0)
        return {name: columns[name] for name in self.varying}

    def _expand_dates(self, frame: pd.DataFrame) -> Columns:
        columns: Columns = {}
        days: Columns = {}
        for name in self.dates:
            codes, dates = pd.factorize(frame[name], use_na_sentinel=False)
            elapsed = ((dates - pd.Timestamp("2000-01-01")) / pd.Timedelta(days=1)).to_numpy()
            parts = {part: getattr(dates, part).to_numpy(float) for part in _PARTS} | {
                "elapsed_days": np.floor(elapsed)
            }
            for part, period in _CYCLES.items() if self.cycles else ():
                angle = 2 * np.pi * parts[part] / period
                parts |= {f"{part}_sin": np.sin(angle), f"{part}_cos": np.cos(angle)}
            columns |= {f"{name}:{part}": values[codes] for part, values in parts.items()}
            columns |= {f"{name}-{other}": elapsed[codes] - since for other, since in list(days.items())[:4]}
            days[name] = elapsed[codes]
        return columns
