"""Zero-shot forecasts from a pretrained Chronos model. They need the extra `forecasting`."""

from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from stackyard.arrays import Array
from stackyard.errors import UserError
from stackyard.features.history.keys import PERIOD, SERIES, get_codes
from stackyard.features.history.lags import Anchor
from stackyard.features.history.panel import Panel, coalesce, find_same_phase
from stackyard.features.pretrained import require_checkpoint
from stackyard.models.base import EarlyStopping, Rows
from stackyard.models.forecasters import Forecaster

if TYPE_CHECKING:  # A stored model holds its forecasts, and predicts without PyTorch.
    from chronos import BaseChronosPipeline

_MEAN_QUANTILES = [0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9]  # Their average estimates the mean.
_MIN_CORRELATION = 0.1
_SAMPLE_SERIES = 200
_BATCH_SERIES = 32


@lru_cache(maxsize=1)
def _load_pipeline(directory: Path, device: str) -> "BaseChronosPipeline":
    import transformers
    from chronos import BaseChronosPipeline

    transformers.logging.disable_progress_bar()
    return BaseChronosPipeline.from_pretrained(str(directory), device_map=device, use_safetensors=True)


class Chronos(Forecaster):
    """Forecasts the gap and the horizon of each series from its last `context_length` periods, without training.

    The model also receives up to `covariates` columns that are known for those periods. The forecasts are computed
    once, in `fit`, so that a row's prediction does not depend on which other rows are predicted with it.
    """

    def fit_model(self, train: Rows, stopping: EarlyStopping) -> None:
        target, origin = self.history.target.values, self.history.origin
        step_count = self.layout.gap + self.layout.horizon
        start = max(origin + 1 - self.params["context_length"], 0)
        self.forecasts = np.full((len(target), step_count), np.nan, np.float32)  # series × steps after the origin
        series = np.flatnonzero(~np.isnan(target[:, start:]).all(axis=1))
        covariates: dict[str, Array] = {}
        if train.future_x is not None:
            periods = get_codes(train.future_x, PERIOD)
            future_x = train.future_x[(periods > origin) & (periods <= origin + step_count)]
            series = np.intersect1d(series, get_codes(future_x, SERIES))
            if self.params["covariates"] and len(series):
                covariates = self._select_covariates(np.vstack([train.x, future_x]), series, start)
        if len(series):
            self.forecasts[series] = self._run_pipeline(target[series, start:], covariates, step_count)

    def _select_covariates(self, x: Array, series: Array, start: int) -> dict[str, Array]:
        """Return, as `series` × periods from `start`, the columns of `x` whose changes best match the target's.

        Changes over one cycle are compared, because the model finds the level and the cycle by itself.
        """
        origin, cycle = self.history.origin, self.layout.cycle
        period_count = origin + 1 + self.forecasts.shape[1]
        sample = series[:: max(len(series) // _SAMPLE_SERIES, 1)]
        target_changes = _compute_changes(self.history.target.values[sample, start:], cycle)

        def build_panel(rows: Array, column: int) -> Array:
            return Panel(get_codes(rows, SERIES), get_codes(rows, PERIOD), rows[:, column], period_count).values

        sample_x, correlations = x[np.isin(get_codes(x, SERIES), sample)], {}
        for column in range(self.layout.width, x.shape[1]):
            values = build_panel(sample_x, column)[sample]
            if column not in self.layout.clocks and not np.isnan(values[:, origin + 1 :]).all():
                changes = _compute_changes(values[:, start : origin + 1], cycle)
                correlations[column] = abs((changes * target_changes).sum()) / len(sample)
        # Chance correlations are of the order of one over the root of the number of periods.
        threshold = max(_MIN_CORRELATION, 2 / np.sqrt(max(target_changes.size, 1)))
        columns = sorted(correlations, key=correlations.__getitem__, reverse=True)[: self.params["covariates"]]
        columns = [column for column in columns if correlations[column] >= threshold]
        return {str(column): build_panel(x, column)[series, start:] for column in columns}

    def _run_pipeline(self, target: Array, covariates: dict[str, Array], step_count: int) -> Array:
        import torch
        from chronos import ChronosBoltPipeline, ChronosPipeline

        from stackyard.models.torch_training import configure_torch, get_device

        directory = require_checkpoint(self.params["checkpoint"], self.params.get("revision"))
        levels = [self.objective.quantile] if self.objective.quantile else _MEAN_QUANTILES
        starts, end = np.isnan(target).argmin(axis=1), target.shape[1]
        # A series is centred first, because the model computes in float32.
        centres = np.nanmean(target, axis=1, keepdims=True)
        target = (target - centres).astype(np.float32)

        def build_input(index: int) -> object:
            context = target[index, starts[index] :]
            if not covariates:
                return torch.tensor(context)
            return {
                "target": context,
                "past_covariates": {name: values[index, starts[index] : end] for name, values in covariates.items()},
                "future_covariates": {name: values[index, end:] for name, values in covariates.items()},
            }

        forecasts = np.empty((len(target), step_count))
        order = np.argsort(starts, kind="stable")  # Series of similar length share a batch, which needs less padding.
        with configure_torch(self.setup):
            pipeline = _load_pipeline(directory, get_device(self.setup))
            if self.params["covariates"] and isinstance(pipeline, ChronosBoltPipeline | ChronosPipeline):
                raise UserError(f"'{self.params['checkpoint']}' takes no covariates. Set model.params.covariates=0.")
            for batch in np.split(order, range(_BATCH_SERIES, len(order), _BATCH_SERIES)):
                quantiles, _ = pipeline.predict_quantiles(list(map(build_input, batch)), step_count, levels)
                forecasts[batch] = [values.float().mean(dim=-1).reshape(-1).numpy() for values in quantiles]
        return np.asarray(forecasts + centres)

    def predict_periods(self, x: Array, series: Array, periods: Array, origins: Array) -> Array:
        origin, step_count = self.history.origin, self.forecasts.shape[1]
        last_period = np.array(origin + step_count)
        # Periods beyond the horizon repeat its last cycle.
        periods = np.where(periods > last_period, find_same_phase(periods, last_period, self.layout.cycle), periods)
        steps = periods - origin - 1
        is_forecast = (steps >= 0) & (series >= 0) & (series < len(self.forecasts))
        forecasts = np.full(len(x), np.nan)
        forecasts[is_forecast] = self.forecasts[series[is_forecast], steps[is_forecast]]
        return coalesce(forecasts, self.history.compute_level(x, origins, Anchor.MEAN))


def _compute_changes(values: Array, lag: int) -> Array:
    """Return the differences of each row of `values` at `lag`, with unit length, and zero where they are unknown."""
    changes = np.nan_to_num(values[:, lag:] - values[:, :-lag])
    return np.asarray(changes / np.maximum(np.linalg.norm(changes, axis=1, keepdims=True), 1e-12))
