"""The entries of a portfolio, and the conditions under which they apply."""

from dataclasses import dataclass, field

import numpy as np

from stackyard.config.specs import Spec, build_settings
from stackyard.dataset.columns import TEXT_KINDS
from stackyard.dataset.forecast import YEAR_DAYS
from stackyard.errors import require_choice
from stackyard.features.history.covariates import count_covariates
from stackyard.members.context import Context


@dataclass
class PortfolioEntry:
    model: str
    name: str | None = None
    features: list[str] = field(default_factory=list)
    params: Spec = field(default_factory=dict)
    bag: Spec = field(default_factory=dict)
    passthrough: bool = False
    when: Spec = field(default_factory=dict)
    share: float = 1.0
    cost: Spec = field(default_factory=dict)
    refit: bool = False
    alone: bool = False  # whether to omit the portfolio's default feature sets
    yields: bool = False  # whether it loses priority under a budget if the first such entries add little

    def applies(self, traits: dict[str, int]) -> bool:
        for trait, (low, high) in self.when.items():
            require_choice("portfolio rule", trait, traits)
            if traits[trait] < (low or 0) or (high is not None and traits[trait] > high):
                return False
        return True

    @property
    def title(self) -> str:
        return self.name or self.model

    @property
    def overrides(self) -> list[str]:
        """The overrides that turn the model named `title` into this entry."""
        model = [f"model={self.model}"] if self.title != self.model else []
        features = [f"features=[{','.join(self.features)}]"] if self.features else []
        return [*model, *features, *(f"model.params.{name}={value}" for name, value in self.params.items())]


def select_applicable_entries(items: list[Spec | str], traits: dict[str, int]) -> list[PortfolioEntry]:
    """Return the entries whose `when` holds for `traits`. Of several with one name, only the first is returned."""
    entries: dict[str, PortfolioEntry] = {}
    for item in items:
        entry = build_settings(PortfolioEntry, {"model": item} if isinstance(item, str) else item, "portfolio entry")
        if entry.applies(traits):
            entries.setdefault(entry.title, entry)
    return list(entries.values())


def compute_table_traits(context: Context) -> dict[str, int]:
    data, forecast = context.data, context.folds.forecast
    times = context.folds.times
    days = forecast.days * times.max() if forecast and forecast.days and times is not None else 0
    numbers = data.train[:: 1 + len(data.y) // 500].select_dtypes("floating").to_numpy()
    minority_count = len(data.y)  # of the rarest class
    if data.task.class_count:
        minority_count = int(np.bincount(data.y[:, 0].astype(int)).min())
    return {
        "rows": len(data.y),
        "columns": len(data.get_feature_names()),
        "classes": data.task.class_count,
        "minority": minority_count,
        "zeros": int(100 * np.count_nonzero(numbers == 0) / max(numbers.size, 1)),
        "outputs": len(data.task.outputs),
        "forecast": int(forecast is not None and data.task.kind == "numbers"),
        "covariates": count_covariates(data, forecast),
        "years": int(days / YEAR_DAYS),
        "ranking": int(context.metric.ranks_rows),
        "median": int(context.metric.is_median_based),
        "unworded": len(data.get_feature_names()) - len(data.get_feature_names(*TEXT_KINDS)),
        "dates": len(data.get_feature_names("date")),
        "categories": len(data.get_feature_names("category", "code", *TEXT_KINDS)),
    }
