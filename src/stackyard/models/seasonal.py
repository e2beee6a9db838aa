"""A linear forecaster with series effects, seasons and a damped trend."""

from collections.abc import Iterator

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import lsqr

from stackyard.arrays import Array
from stackyard.dataset.forecast import YEAR_DAYS
from stackyard.features.history.keys import DAY_OF_YEAR, PERIOD, SERIES, get_codes
from stackyard.features.history.lags import Anchor, History
from stackyard.features.history.panel import coalesce
from stackyard.features.history.trend import measure_trend_agreement
from stackyard.models.base import EarlyStopping, Rows
from stackyard.models.forecasters import Forecaster

_HARMONICS = 4
_MAX_COVARIATES = 60

type _Term = tuple[Array | int, int, Array | float]
"""A block of the design matrix: the column of each row, the number of columns, and the value of each row.

A larger value has a weaker penalty.
"""


class SeasonalLinear(Forecaster):
    """Ridge regression. Each effect is fitted for all series, and then its deviations by group and by series."""

    trend_share = 1.0  # of the fitted trend that continues after the origin

    @property
    def learns_growth(self) -> bool:
        return bool(self.params["yearly"])

    def fit_model(self, train: Rows, stopping: EarlyStopping) -> None:
        rows = train.select_rows(self.sample_rows(train, np.random.default_rng(self.setup.seed)))
        is_positive = not self.layout.is_logarithm and np.quantile(train.y, 0.01) >= 0
        self.shift = self.history.floor if is_positive and self.params["logarithm"] else None
        y = rows.y if self.shift is None else np.log(np.maximum(rows.y, 0) + self.shift)
        series = get_codes(rows.x, SERIES) + 1
        self.sizes = np.nan_to_num(np.fmax.reduce(train.x)).astype(int) + 2
        excluded = (*self.layout.clocks, *self.setup.categorical)
        self.numbers = [column for column in range(self.layout.width, train.x.shape[1]) if column not in excluded]
        covariates = np.nan_to_num(rows.x[:, self.numbers])
        self.centres, self.spreads = covariates.mean(axis=0), covariates.std(axis=0) + 1e-9
        with np.errstate(invalid="ignore"):
            self.means = np.bincount(series, y, self.sizes[SERIES]) / np.bincount(series, minlength=self.sizes[SERIES])
        ages = (self.history.origin - rows.x[:, PERIOD]) / max(self.params["half_life"] * self.history.origin, 1)
        sample_weight = 0.5**ages * (1 if rows.sample_weight is None else rows.sample_weight)
        roots = np.sqrt(sample_weight * (rows.x[:, PERIOD] >= 0))
        design = sparse.diags(roots) @ self._build_design(rows.x, self._compute_trend(rows.x))
        # Dividing each column by its norm preconditions the solver, which takes few steps.
        norms = np.sqrt(np.bincount(design.indices, design.data**2, design.shape[1]) + self.params["alpha"])
        system = sparse.vstack([design, sparse.identity(design.shape[1]) * self.params["alpha"] ** 0.5], "csr")
        system.data /= norms[system.indices]
        targets = np.append(roots * (y - self.means[series]), np.zeros(design.shape[1]))
        self.weights = lsqr(system, targets, atol=1e-5, btol=1e-5, iter_lim=self.params["max_iter"])[0] / norms
        self.trend_share = self._measure_trend_share(rows.x, y)
        stopping.last_iteration = self.params["max_iter"]

    @property
    def _is_yearly(self) -> bool:
        return bool(self.params["yearly"] and self.layout.year and self.history.origin >= self.layout.year)

    def _measure_trend_share(self, x: Array, y: Array) -> float:
        """Return how far the history confirms the trend: between years, or between horizons once `y` is adjusted."""
        layout, origin = self.layout, self.history.origin
        if self._is_yearly:
            return measure_trend_agreement(self.history, layout.year)
        adjusted = y - self._build_design(x, np.zeros(len(x))) @ self.weights  # Seasons and covariates hide a trend.
        history = History(x, adjusted, layout)
        return measure_trend_agreement(history, layout.cycle * max(min(layout.horizon, origin // 4) // layout.cycle, 1))

    def _compute_trend(self, x: Array) -> Array:
        origin, periods = self.history.origin, get_codes(x, PERIOD)
        leads = np.maximum(periods - origin, 0)
        times = np.minimum(periods, origin) + self.trend_share * np.minimum(leads, max(origin / 3, 1))
        return np.asarray(times / max(origin, 1) - 0.5)

    def _iter_terms(self, x: Array, trend: Array) -> Iterator[_Term]:
        layout, periods, days = self.layout, get_codes(x, PERIOD), x[:, DAY_OF_YEAR]
        groups: list[tuple[Array | int, int, float]] = [(0, 1, 3.0)]
        groups += [(self._encode_column(x, column), self.sizes[column], 1.0) for column in layout.parents]
        groups.append((self._encode_column(x, SERIES), self.sizes[SERIES], 0.3))
        for codes, size, strength in groups:
            yield from ((codes, size, 10 * strength), (codes, size, 2 * strength * trend))
            if layout.cycle > 1:
                yield codes * layout.cycle + periods % layout.cycle, size * layout.cycle, strength
            if self._is_yearly and (layout.cycle == 1 or size == 1):
                bins = min(layout.year, 53)
                yield codes * bins + (days * bins / YEAR_DAYS).astype(int), size * bins, strength / layout.cycle
            if self._is_yearly and layout.cycle > 1 and strength >= 1:
                for harmonic in range(1, _HARMONICS + 1):
                    angle = 2 * np.pi * harmonic * days / YEAR_DAYS
                    yield from ((codes, size, strength * np.sin(angle)), (codes, size, strength * np.cos(angle)))
        if layout.cycle > 1 and self._is_yearly:
            yield days.astype(int), 366, 0.3
        for column in self.setup.categorical:
            yield self._encode_column(x, column), self.sizes[column], 0.5
        for values in ((np.nan_to_num(x[:, self.numbers]) - self.centres) / self.spreads).T[:_MAX_COVARIATES]:
            yield 0, 1, self.params["covariates"] * values.clip(-4, 4)

    def _encode_column(self, x: Array, column: int) -> Array:
        """Return the codes of `column` from 1, and 0 for a missing or unseen one."""
        codes = np.nan_to_num(x[:, column], nan=-1).astype(int) + 1
        return np.where(codes < self.sizes[column], codes, 0)

    def _build_design(self, x: Array, trend: Array) -> sparse.csr_matrix:
        terms, width = list(self._iter_terms(x, trend)), 0
        indices = np.empty((len(x), len(terms)), np.int32)
        values = np.empty((len(x), len(terms)))
        for index, (codes, size, value) in enumerate(terms):
            indices[:, index], values[:, index] = width + codes, value
            width += size
        return sparse.csr_matrix((values.ravel(), indices.ravel(), np.arange(len(x) + 1) * len(terms)), (len(x), width))

    def predict_periods(self, x: Array, series: Array, periods: Array, origins: Array) -> Array:
        design = self._build_design(x, self._compute_trend(x))
        y_pred = self.means[self._encode_column(x, SERIES)] + design @ self.weights
        if self.shift is not None:
            y_pred = np.exp(np.minimum(y_pred, 700)) - self.shift
        return coalesce(y_pred, self.history.compute_level(x, origins, Anchor.MEAN))
