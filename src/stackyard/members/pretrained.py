"""Decides which pretrained models a portfolio uses: those that are installed, available and within the budget."""

import math
import platform
from dataclasses import dataclass, replace

import numpy as np

from stackyard import console
from stackyard.config.catalog import Catalog
from stackyard.config.models import ModelCost, ModelSettings
from stackyard.config.settings import MemberOptions
from stackyard.config.specs import Spec, build_settings, merge_specs
from stackyard.dataset.columns import TEXT_KINDS
from stackyard.dataset.series import hash_series
from stackyard.digest import hash_values
from stackyard.errors import UserError
from stackyard.features.pretrained import hash_checkpoint
from stackyard.features.words import embeddings
from stackyard.features.words.texts import CHARACTERS_PER_TOKEN, DEFAULT_BUDGET, compute_mean_text_length
from stackyard.keys import get_library_version
from stackyard.members.context import Context
from stackyard.members.texts import count_texts
from stackyard.usercode.loading import instantiate_spec

_BUDGET_SHARE = 0.55  # the most that one pretrained model may take
_LOADING_SECONDS = 4.0  # per fit, including its share of importing PyTorch and Transformers
_PATCH_PERIODS = 16  # Chronos reads this many periods as one token.
_UNROLLED_QUANTILES = 9  # Chronos continues a long horizon from this many quantiles of its forecast so far.
_GPU_CORES = 100  # A GPU is assumed to be as fast as this many cores.
_EXTRAS = {"chronos": "forecasting", "torch": "nets"}  # by library


@dataclass
class PretrainedModels:
    context: Context
    catalog: Catalog
    options: MemberOptions
    budget: float | None
    cores: int

    def compute_traits(self) -> dict[str, int]:
        """Return `count_texts`, and 1 or 0 for whether each pretrained model is used."""
        traits = count_texts(self.context.data)
        is_forecast = bool(self.context.folds.forecast) and not self.context.data.task.class_count
        uses_chronos = is_forecast and self._can_use_model("chronos", covariates=0)
        return traits | {
            "embeddings": int(traits["texts"] and self._can_embed_texts()),
            "finetuning": int(traits["texts"] and self._can_use_model("finetune")),
            "chronos": int(uses_chronos),
            "chronos_covariates": int(uses_chronos and self._can_use_model("chronos", is_reported=False)),
            "chronos_bolt": int(is_forecast and not uses_chronos and self._can_use_model("chronos_bolt")),
        }

    @property
    def _max_seconds(self) -> float:
        return _BUDGET_SHARE * self.budget if self.budget else DEFAULT_BUDGET

    def _check_seconds(self, name: str, seconds: float) -> bool:
        """Return whether `seconds` fit the budget, and otherwise print the budget that `name` needs."""
        if seconds > self._max_seconds:
            budget = 10 * math.ceil(seconds / _BUDGET_SHARE / 10)
            console.print_message(f"Skipping {name}, which would take about {seconds:.0f} s. It needs budget={budget}.")
        return seconds <= self._max_seconds

    def _can_embed_texts(self) -> bool:
        if not embeddings.has_libraries():
            console.print_message("Pretrained embeddings would add text members: `make install EXTRAS=embeddings`.")
            return False
        data, spec = self.context.data, self.catalog.load_spec("features", "embeddings")["embeddings"]
        spec = merge_specs(spec, self.options.features.get("embeddings", {}))
        try:
            spec |= instantiate_spec(spec).resolve_params(data, self.budget)
        except UserError as error:
            console.print_message(f"Skipping embeddings. {error}")
            return False
        # The measurement is stored, so that a rerun is fast and selects the same members.
        core_seconds = self.context.store.checks.get_or_compute(
            hash_values("embedding seconds", spec, data.key, platform.node()),
            lambda: {"seconds": instantiate_spec(spec).measure_core_seconds(data)},
        )["seconds"]
        return self._check_seconds("embeddings", core_seconds / self.cores)

    def resolve_model(self, model: ModelSettings) -> ModelSettings:
        """Check that `model`'s libraries are installed. For a built-in learner with a `checkpoint`, return it with
        that checkpoint's hash, which enters the key of its fits, and with its cost on this table."""
        if missing := [name for name in model.libraries if not get_library_version(name)]:
            extra = next((extra for library, extra in _EXTRAS.items() if library in model.libraries), None)
            remedy = f"Run `make install EXTRAS={extra}`." if extra else "Install them."
            raise UserError(f"The model '{model.name}' needs {', '.join(missing)}. {remedy}")
        if "checkpoint" not in model.params or not (model.learner or {}).get("_target_", "").startswith("stackyard."):
            return model
        params = model.params | {"revision": hash_checkpoint(str(model.params["checkpoint"]))}
        if "cell" not in model.cost:  # The settings of a trained member are already resolved.
            return replace(model, params=params)
        nanoseconds = 1e9 * self._estimate_fit_seconds(model) / len(self.context.data.task.targets)
        return replace(model, params=params, cost={"round": nanoseconds, "classes": 0})

    def _estimate_fit_seconds(self, model: ModelSettings) -> float:
        """The `cost.cell` of a pretrained model is its nanoseconds per token, on one core."""
        token_count = (
            self._count_series_tokens(model.params) if model.history else self._count_text_tokens(model.params)
        )
        seconds = token_count * 1e-9 * ModelCost.from_spec(model.cost).cell
        return float(_LOADING_SECONDS + seconds / (_GPU_CORES if self.options.device == "gpu" else 1))

    def _count_text_tokens(self, params: Spec) -> float:
        """Return the tokens that one fit trains on. A predicted token counts as a third."""
        data, folds = self.context.data, self.context.folds
        columns = [data.columns[name] for name in data.get_feature_names(*TEXT_KINDS)]
        row_length = sum(map(compute_mean_text_length, columns))
        validation_rows = folds.validation_row_count / folds.folds_per_repeat
        row_count = (len(data.y) - validation_rows) * params["epochs"] + (validation_rows + len(data.test)) / 3
        return float(row_count * min(4 + row_length / CHARACTERS_PER_TOKEN, params["max_tokens"]))

    def _count_series_tokens(self, params: Spec) -> float:
        data, forecast = self.context.data, self.context.folds.forecast
        if not forecast:
            return 0.0
        series_lengths = np.unique(hash_series(data.train, forecast.series), return_counts=True)[1]
        step_count = forecast.gap + forecast.horizon
        periods = np.minimum(series_lengths, params["context_length"]) + min(step_count, params["periods_per_pass"])
        pass_count = 1 + _UNROLLED_QUANTILES * (math.ceil(step_count / params["periods_per_pass"]) - 1)
        column_count = len(data.task.targets) * (1 + params["covariates"])
        return float(pass_count * column_count * (periods / _PATCH_PERIODS + 2).sum())

    def _can_use_model(self, name: str, is_reported: bool = True, **params: int) -> bool:
        """Return whether conf/model/`name`.yaml, with `params`, is installed, fits the budget and can be loaded."""
        spec = merge_specs(self.catalog.load_spec("model", name), {"params": params})
        if not all(map(get_library_version, spec["libraries"])):
            return False
        fit_count = len(self.context.folds) + self.context.folds.requires_final_fit
        parallel_fits = 1 if self.options.device == "gpu" else min(self.cores, fit_count)
        seconds = self._estimate_fit_seconds(build_settings(ModelSettings, spec, "model")) * fit_count / parallel_fits
        if not (self._check_seconds(name, seconds) if is_reported else seconds <= self._max_seconds):
            return False
        try:
            hash_checkpoint(str(spec["params"]["checkpoint"]))
        except UserError as error:
            console.print_message(f"Skipping {name}. {error}")
            return False
        return True
