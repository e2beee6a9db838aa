"""The built-in metrics, and how each one steers the pipeline. scikit-learn is imported only to compute one."""

import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field

from stackyard.arrays import Array
from stackyard.config.specs import Spec
from stackyard.errors import UserError, make_unknown_error
from stackyard.metrics import confusion, functions, groups, survival
from stackyard.metrics.kinds import MetricInput
from stackyard.usercode.loading import Sources, instantiate_spec

GROUP_PREFIX = "group_"
_DEFAULT_NDCG_CUTOFF = 5


@dataclass(frozen=True)
class Metric:
    name: str
    input_kind: MetricInput
    higher_is_better: bool
    function: str | Callable[..., float] | Spec  # a name in sklearn.metrics, a function, or the spec of a custom one
    options: Spec = field(default_factory=dict)  # keyword arguments of `function`
    loss: str = "log"  # the loss that members minimise
    blend_loss: str | None = None  # the loss that the fitted blend minimises, if it is not `loss`
    equals_loss: bool = False  # whether minimising `loss` optimises the metric exactly
    transform: str = "none"  # a key of `TRANSFORMS`, or "relative" or "skewed" for one that depends on the target
    fits_decision: bool = False  # whether a fitted decision can beat the most probable class
    binary_only: bool = False
    is_median_based: bool = False
    is_pooled: bool = False  # whether the cells of several targets are scored together, rather than averaged
    is_balanced: bool = False  # whether every class has the same total weight
    is_grouped: bool = False  # whether `function` takes the keyword `groups`
    is_survival: bool = False  # whether `function` takes encoded survival outcomes as its first argument
    quantiles: tuple[float, ...] = ()  # of a pinball loss
    # The remaining fields belong to custom metrics.
    undeclared: tuple[str, ...] = ()  # which of "takes" and "higher_is_better" are still to be inferred
    sources: Sources | None = None
    import_context: Callable[[], AbstractContextManager[object]] = nullcontext  # makes `function` importable

    @property
    def sign(self) -> int:
        """The factor that turns a score into a loss."""
        return -1 if self.higher_is_better else 1

    @property
    def is_custom(self) -> bool:
        return isinstance(self.function, dict)

    @property
    def ranks_rows(self) -> bool:
        """Whether it scores the order of each group's rows against their relevance."""
        return self.is_grouped and "k" in self.options

    @property
    def identity(self) -> list[object]:
        """The values by which stored scores and studies are keyed."""
        return [self.name, self.input_kind, self.higher_is_better, self.function if self.is_custom else None]

    def __call__(
        self, y_true: Array, y_pred: Array, sample_weight: Array | None = None, metric_column: Array | None = None
    ) -> float:
        """Return the score on one target. `metric_column` holds the group codes or the survival outcomes."""
        keywords = dict(self.options)
        if sample_weight is not None:
            keywords["sample_weight"] = sample_weight
        if self.is_grouped:
            keywords["groups"] = metric_column
        if self.is_survival and metric_column is not None:
            y_true = metric_column
        if isinstance(self.function, dict):
            with self.import_context():
                try:
                    return float(instantiate_spec(self.function)(y_true, y_pred, **keywords))
                except Exception as error:
                    raise UserError(f"The metric '{self.name}' failed: {error!r}. Correct its function.") from error
        if isinstance(self.function, str):
            from sklearn import metrics

            return float(getattr(metrics, self.function)(y_true, y_pred, **keywords))
        return float(self.function(y_true, y_pred, **keywords))


_PROBABILITIES, _LABELS, _NUMBERS = MetricInput.PROBABILITIES, MetricInput.LABELS, MetricInput.NUMBERS
_BUILTIN_METRICS = (
    Metric("auc", _PROBABILITIES, True, functions.compute_auc),
    Metric("auc_ovo", _PROBABILITIES, True, functions.compute_one_vs_one_auc),
    Metric("gini", _PROBABILITIES, True, functions.compute_gini),
    Metric("average_precision", _PROBABILITIES, True, functions.compute_average_precision),
    Metric("logloss", _PROBABILITIES, False, functions.compute_log_loss, equals_loss=True),
    Metric(
        "balanced_logloss",
        _PROBABILITIES,
        False,
        functions.compute_balanced_log_loss,
        equals_loss=True,
        is_balanced=True,
    ),
    Metric("brier", _PROBABILITIES, False, functions.compute_brier_score, blend_loss="squared"),
    Metric("accuracy", _LABELS, True, functions.compute_accuracy),
    Metric("error_rate", _LABELS, False, functions.compute_error_rate),
    Metric("balanced_accuracy", _LABELS, True, confusion.compute_balanced_accuracy, fits_decision=True),
    Metric("f1", _LABELS, True, confusion.compute_f1, fits_decision=True, binary_only=True),
    Metric("f1_macro", _LABELS, True, confusion.compute_f1, {"average": "macro"}, fits_decision=True),
    Metric("f1_micro", _LABELS, True, functions.compute_accuracy),  # equal for one target
    Metric("f1_weighted", _LABELS, True, confusion.compute_f1, {"average": "weighted"}, fits_decision=True),
    Metric("mcc", _LABELS, True, confusion.compute_mcc, fits_decision=True),
    Metric("kappa", _LABELS, True, confusion.compute_kappa, fits_decision=True),
    Metric("qwk", MetricInput.ORDERED, True, confusion.compute_kappa, {"quadratic": True}, loss="squared"),
    Metric("rmse", _NUMBERS, False, functions.compute_rmse, loss="squared", equals_loss=True),
    Metric("mse", _NUMBERS, False, functions.compute_mse, loss="squared", equals_loss=True),
    Metric("rmsle", _NUMBERS, False, functions.compute_rmsle, loss="squared", equals_loss=True, transform="log1p"),
    Metric("r2", _NUMBERS, True, "r2_score", loss="squared", equals_loss=True),
    Metric("mae", _NUMBERS, False, functions.compute_mae, loss="absolute", equals_loss=True),
    Metric("medae", _NUMBERS, False, "median_absolute_error", loss="absolute", is_median_based=True),
    Metric("mape", _NUMBERS, False, "mean_absolute_percentage_error", loss="absolute", transform="relative"),
    Metric("smape", _NUMBERS, False, functions.compute_smape, loss="absolute", transform="relative"),
    Metric("poisson", _NUMBERS, False, "mean_poisson_deviance", loss="squared", transform="positive"),
    Metric("pearson", _NUMBERS, True, functions.compute_pearson, loss="squared"),
    Metric("spearman", _NUMBERS, True, functions.compute_spearman, loss="squared"),
    Metric("normalized_gini", _NUMBERS, True, functions.compute_normalized_gini, loss="squared", transform="skewed"),
    Metric("group_pearson", _NUMBERS, True, groups.compute_group_pearson, loss="squared", is_grouped=True),
    Metric("group_spearman", _NUMBERS, True, groups.compute_group_spearman, loss="squared", is_grouped=True),
    Metric("concordance", _NUMBERS, True, survival.compute_concordance, loss="squared", is_survival=True),
)
METRICS = {metric.name: metric for metric in _BUILTIN_METRICS}
_ALIASES = {
    "roc_auc": "auc",
    "roc_auc_ovr": "auc",
    "roc_auc_ovo": "auc_ovo",
    "log_loss": "logloss",
    "balanced_log_loss": "balanced_logloss",
    "brier_score_loss": "brier",
    "ap": "average_precision",
    "matthews_corrcoef": "mcc",
    "cohen_kappa": "kappa",
    "quadratic_kappa": "qwk",
    "quadratic_weighted_kappa": "qwk",
    "macro_f1": "f1_macro",
    "micro_f1": "f1_micro",
    "weighted_f1": "f1_weighted",
    "error": "error_rate",
    "zero_one_loss": "error_rate",
    "root_mean_squared_error": "rmse",
    "mean_squared_error": "mse",
    "root_mean_squared_log_error": "rmsle",
    "mean_absolute_error": "mae",
    "median_ae": "medae",
    "mcrmse": "rmse",
    "poisson_deviance": "poisson",
    "pearsonr": "pearson",
    "spearmanr": "spearman",
    "normalised_gini": "normalized_gini",
    "c_index": "concordance",
    "cindex": "concordance",
    "concordance_index": "concordance",
    "mean_average_precision": "map",
    **{metric.function: metric.name for metric in _BUILTIN_METRICS if isinstance(metric.function, str)},
}


def find_metric(name: str, custom_names: Iterable[str] = ()) -> Metric:
    """Return the built-in metric `name`, which may be scikit-learn's name for a metric or a scorer."""
    key = re.sub(r"^neg_|_score$", "", re.sub(r"[ -]", "_", name.lower()))
    key = _ALIASES.get(key, key.removeprefix("mean_"))
    key = _ALIASES.get(key, key)
    if match := re.fullmatch(rf"({GROUP_PREFIX})?(map|ndcg)[@_]?([1-9]\d*)?", key):
        return _make_ranking_metric(match[2], int(match[3] or 0) or None, is_grouped=bool(match[1]))
    if match := re.fullmatch(r"(?:pinball|quantile)(?:_loss)?((?:[@_]?\d*\.?\d+(?![\d.]))*)", key):
        quantiles = convert_to_quantiles([float(number) for number in re.findall(r"[\d.]+", match[1])] or [0.5])
        if quantiles:
            return make_pinball_metric(quantiles)
    if key in METRICS:
        return METRICS[key]
    examples = ["map3", "ndcg5", "group_map10", "group_ndcg10", "pinball90", "pinball10_50_90"]
    raise make_unknown_error("metric", name, [*METRICS, *examples, *custom_names])


def _make_ranking_metric(family: str, k: int | None, is_grouped: bool) -> Metric:
    if is_grouped or (family, k) == ("map", None):
        group_function = {"map": groups.compute_group_map, "ndcg": groups.compute_group_ndcg}[family]
        name = f"{GROUP_PREFIX}{family}{k or ''}"
        return Metric(name, _NUMBERS, True, group_function, {"k": k}, loss="squared", is_grouped=True)
    k = k or _DEFAULT_NDCG_CUTOFF
    class_function = {"map": functions.compute_class_map, "ndcg": functions.compute_class_ndcg}[family]
    return Metric(f"{family}{k}", MetricInput.RANKING, True, class_function, {"k": k})


def convert_to_quantiles(numbers: Sequence[float]) -> list[float] | None:
    """Return `numbers` as fractions, reading them as percentiles if any is 1 or more, or None if they are invalid."""
    if max(numbers) >= 1:
        numbers = [round(number / 100, 10) for number in numbers]
    if len(set(numbers)) < len(numbers) or not all(0 < number < 1 for number in numbers):
        return None
    return list(numbers)


def make_pinball_metric(quantiles: Sequence[float]) -> Metric:
    """Return the pinball loss at `quantiles`. With several, `QuantileTask` gives each target its quantile."""
    quantiles = tuple(sorted(quantiles))
    factor = 100 if quantiles[-1] >= 0.01 else 1  # `find_metric` reads numbers below 1 as fractions.
    name = "pinball" + "_".join(f"{factor * quantile:g}" for quantile in quantiles)
    alpha = quantiles[len(quantiles) // 2]
    options, loss = {"alpha": alpha}, f"quantile:{alpha:g}"
    return Metric(name, _NUMBERS, False, "mean_pinball_loss", options, loss, equals_loss=True, quantiles=quantiles)


def build_custom_metric(
    name: str, function: Spec, takes: str, higher_is_better: bool, loss: str | None = None
) -> Metric:
    default_loss = "squared" if takes == _NUMBERS else "log"
    return Metric(
        name, MetricInput(takes), higher_is_better, function, loss=loss or default_loss, fits_decision=takes == _LABELS
    )
