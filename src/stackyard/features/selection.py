"""Feature selection: drops the columns that are no more useful than shuffled copies of columns."""

import numpy as np
import pandas as pd

from stackyard.arrays import Array
from stackyard.config.models import Encoding
from stackyard.config.specs import Spec
from stackyard.dataset.columns import TEXT_KINDS
from stackyard.dataset.competition import Competition
from stackyard.features.base import FoldTarget
from stackyard.features.encoders import DenseEncoder
from stackyard.features.sharing import call_cached
from stackyard.features.step import Columns, Step, StepCost

_MAX_ROWS = 20_000
_MAX_VALIDATION_ROWS = 1_500
_MIN_COPIES, _MAX_COPIES = 40, 100
_BOOSTER_ROUNDS = 120
_BOOSTER_PARAMS = {
    "num_leaves": 10,
    "learning_rate": 0.12,
    "feature_fraction": 0.3,
    "max_bin": 31,
    "min_data_in_leaf": 10,
    "num_threads": 1,
    "verbosity": -1,
    "force_col_wise": True,
}


class Select(Step):
    """Retains the columns that are more important than a `share` of the shuffled copies.

    Text columns are always retained, because their terms carry the signal and their levels do not.
    """

    input_kinds = TEXT_KINDS
    feeds_others = True

    def __init__(self, share: float) -> None:
        self.share = share

    def resolve_params(self, data: Competition, budget: float | None) -> Spec:
        return {"_imports_": ["lightgbm"]}

    def is_applicable(self, data: Competition) -> bool:
        return len(data.get_feature_names()) > 1

    def estimate_cost(self, data: Competition) -> StepCost:
        cell_count = min(len(data.y), _MAX_ROWS) * (2 * len(data.get_feature_names()) + _MIN_COPIES)
        return StepCost(0, per_fold=(0.3 + 4e-7 * cell_count) * min(len(data.task.outputs), 4))

    def fit(self, frame: pd.DataFrame, target: FoldTarget) -> None:
        rows = target.sample_indices(_MAX_ROWS)
        sample_target, encoder = target.select_rows(rows), DenseEncoder(Encoding.CODES)
        names = [name for name in frame if frame[name].dtype.kind != "M" and name not in self.selected_columns]
        x = encoder.fit_transform(frame[names].iloc[rows], sample_target, ())
        if len(encoder.columns) > 1:
            matrix_importances, copy_importances = call_cached(_compute_importances, x, sample_target)
            importances = pd.Series(matrix_importances).groupby(encoder.names).sum()
            threshold = max(np.quantile(copy_importances, self.share), 0)
            is_dropped = (importances <= threshold) & (importances < importances.max())
            self.dropped_columns = list(importances.index[is_dropped])

    def transform(self, frame: pd.DataFrame) -> Columns:
        return {}


def _compute_importances(x: Array, target: FoldTarget) -> tuple[Array, Array]:
    """Return the importances of the columns of `x`, and those of shuffled copies.

    An importance is the increase in a booster's out-of-fold squared error when the column's SHAP values are removed.
    """
    import lightgbm

    generator, column_count = np.random.default_rng(0), x.shape[1]
    copied = np.resize(generator.permutation(column_count), int(np.clip(column_count, _MIN_COPIES, _MAX_COPIES)))
    x = np.column_stack([x, *(generator.permutation(x[:, index]) for index in copied)])
    importances = np.zeros(x.shape[1])
    for fold in np.unique(target.inner_folds)[-5:]:
        is_train = target.inner_folds != fold
        if not is_train.any():
            continue
        validation_indices = np.flatnonzero(~is_train)[:_MAX_VALIDATION_ROWS]
        for signal in target.signals.T:
            dataset = lightgbm.Dataset(x[is_train], signal[is_train], params=_BOOSTER_PARAMS)
            booster = lightgbm.train(_BOOSTER_PARAMS | {"seed": int(fold)}, dataset, _BOOSTER_ROUNDS)
            contributions = np.asarray(booster.predict(x[validation_indices], pred_contrib=True, num_threads=1))
            residuals = signal[validation_indices] - contributions.sum(axis=1)
            centred = contributions[:, :-1] - contributions[:, :-1].mean(axis=0)  # The last column is the bias.
            importances += 2 * residuals @ centred + (centred**2).sum(axis=0)
    return importances[:column_count], importances[column_count:]
