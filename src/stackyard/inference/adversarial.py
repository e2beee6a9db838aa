"""Adversarial validation: a classifier that distinguishes training rows from test rows."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from stackyard.arrays import Array

if TYPE_CHECKING:
    import lightgbm

_MAX_LEVELS = 63
_MIN_LEVEL_ROWS = 5
_MAX_DRIFT_ROWS = 20_000
_FOLD_COUNT = 3
_WEIGHT_RANGE = (0.1, 10.0)
_BOOSTER_PARAMS = {
    "num_leaves": 8,
    "max_bin": 63,
    "min_data_in_leaf": 10,
    "min_data_per_group": 10,
    "lambda_l2": 1.0,
    "num_threads": 1,
    "deterministic": True,
    "force_col_wise": True,
    "verbose": -1,
}


@dataclass(frozen=True)
class AdversarialResult:
    """Cross-validated output of the classifier. Probabilities assume equally many training and test rows."""

    auc: float
    train_probabilities: Array  # for every training row, the probability that it is a test row
    test_probabilities: Array
    importances: pd.Series  # each column's share of the split gain, in descending order


def sample_indices(row_count: int, max_rows: int, seed: int = 0) -> Array:
    """Return at most `max_rows` random row indices, sorted."""
    return np.sort(np.random.default_rng(seed).choice(row_count, min(row_count, max_rows), replace=False))


def concatenate_column(train: pd.Series, test: pd.Series) -> Array:
    """Return the values of `train` and then `test`: integer codes for a category, and floats otherwise.

    Codes are in descending order of frequency, and a missing value is a level.
    """
    if isinstance(train.dtype, pd.CategoricalDtype):
        train_levels, test_levels = train.cat.categories, test.cat.categories
        shared_codes = train_levels.get_indexer(test_levels)
        shared_codes = np.where(shared_codes < 0, len(train_levels) + np.arange(len(test_levels)), shared_codes)
        codes = pd.factorize(np.concatenate([train.array.codes, np.append(shared_codes, -1)[test.array.codes]]))[0]
        return np.argsort(np.argsort(-np.bincount(codes), kind="stable"))[codes]
    values = np.concatenate([train.to_numpy(), test.to_numpy()])
    if values.dtype.kind == "M":
        return np.asarray((values - np.datetime64("1970-01-01")) / np.timedelta64(1, "D"))
    return values.astype(float)


def compute_quantile_bins(values: Array, bin_count: int) -> Array:
    """Return the quantile bin of each number or date. Missing values have the highest bin index."""
    is_missing = np.isnan(values)
    edges = np.sort(values[~is_missing])
    if len(edges):
        edges = edges[np.arange(1, bin_count) * len(edges) // bin_count]
    # A value equal to an edge has a separate bin, so that a column with few distinct values keeps them apart.
    return np.where(is_missing, 2 * bin_count, np.searchsorted(edges, values) + np.searchsorted(edges, values, "right"))


def pool_rare_levels(codes: Array) -> Array:
    """Give one code to all infrequent levels in the output of `concatenate_column`."""
    return np.minimum(codes, min(_MAX_LEVELS, np.count_nonzero(np.bincount(codes) >= _MIN_LEVEL_ROWS)))


def compute_histograms(values: Array, sample_sizes: list[int]) -> Array:
    """Split the output of `concatenate_column` into consecutive samples, and return samples × bins of row counts."""
    bins = compute_quantile_bins(values, 10) if values.dtype.kind == "f" else pool_rare_levels(values)
    bin_count = bins.max() + 1
    offsets = np.repeat(np.arange(len(sample_sizes)) * bin_count, sample_sizes)
    return np.bincount(offsets + bins, minlength=len(sample_sizes) * bin_count).reshape(-1, bin_count)


def compute_drift(train: pd.Series, test: pd.Series) -> float:
    """Return the total variation distance over bins, corrected for chance: 0 if equal and 1 if disjoint."""
    train, test = (values.iloc[:: -(-len(values) // _MAX_DRIFT_ROWS)] for values in (train, test))
    bins = concatenate_column(train, test)
    if bins.dtype.kind == "f":
        bins = compute_quantile_bins(bins, 10)

    def compute_distance(codes: Array) -> float:
        first, second = (np.bincount(part, minlength=bins.max() + 1) for part in np.split(codes, [len(train)]))
        return float(np.abs(first / len(train) - second / len(test)).sum() / 2)

    chance = compute_distance(np.random.default_rng(0).permutation(bins))
    return max(compute_distance(bins) - chance, 0) / max(1 - chance, 0.05)


def compute_auc(negatives: Array, positives: Array) -> float:
    """Return the probability that a value of `positives` exceeds a value of `negatives`."""
    ordered = np.sort(negatives)
    ranks = np.searchsorted(ordered, positives) + np.searchsorted(ordered, positives, "right")
    return float(ranks.mean() / 2 / len(ordered))


def compute_unseen_share(train: pd.Series, test: pd.Series) -> float:
    """Return the share of `test` that is outside the range of `train`, or for a category not among its levels."""
    if isinstance(train.dtype, pd.CategoricalDtype):
        counts = train.value_counts()
        # The share of training rows with a unique level estimates how many new levels chance gives.
        return float((test.notna() & ~test.isin(counts.index[counts > 0])).mean() - (counts == 1).sum() / len(train))
    return float(((test < train.min()) | (test > train.max())).mean())


def find_disjoint_columns(train: pd.DataFrame, test: pd.DataFrame) -> list[str]:
    """Return the columns whose test values are nearly all unseen in train, such as a later time or new groups."""
    return [name for name in train if compute_unseen_share(train[name], test[name]) >= 0.9]


def build_matrix(train: pd.DataFrame, test: pd.DataFrame) -> tuple[Array, list[int]]:
    """Return the rows of `train` and then `test` as one matrix, with the indices of its categorical columns."""
    matrix = np.zeros((len(train) + len(test), max(train.shape[1], 1)), np.float32, order="F")
    categorical_indices = []
    for index, name in enumerate(train):
        values = concatenate_column(train[name], test[name])
        if values.dtype.kind != "f":
            values = pool_rare_levels(values)
            categorical_indices.append(index)
        matrix[:, index] = np.clip(values, -1e38, 1e38)
    return matrix, categorical_indices


def iter_fold_boosters(
    matrix: Array, categorical_indices: list[int], y: Array, objective: str, round_count: int, rows: Array
) -> Iterator[tuple["lightgbm.Booster", Array]]:
    """Yield a small LightGBM model per fold, fitted on a part of `rows`, and a mask of the rows that it validates."""
    import lightgbm

    folds = np.random.default_rng(0).permutation(len(y)) % _FOLD_COUNT
    params = _BOOSTER_PARAMS | {"objective": objective, "learning_rate": 4 / round_count}
    for fold in range(_FOLD_COUNT):
        train_rows = rows[folds[rows] != fold]
        dataset = lightgbm.Dataset(matrix[train_rows], y[train_rows], categorical_feature=categorical_indices)
        yield lightgbm.train(params, dataset, round_count), folds == fold


def fit_adversarial_classifier(
    train: pd.DataFrame, test: pd.DataFrame, max_rows: int = 10_000, round_count: int = 30
) -> AdversarialResult:
    """Fit on at most `max_rows` rows of `train` and of `test`, and predict every row out of fold."""
    matrix, categorical_indices = build_matrix(train, test)
    is_test = np.arange(len(matrix)) >= len(train)
    rows = np.concatenate([sample_indices(len(train), max_rows), len(train) + sample_indices(len(test), max_rows)])
    logits, gains = np.zeros(len(matrix)), np.zeros(matrix.shape[1])
    if min(len(train), len(test)) >= 10:
        for booster, mask in iter_fold_boosters(matrix, categorical_indices, is_test, "binary", round_count, rows):
            test_share = is_test[rows[~mask[rows]]].mean()
            logits[mask] = booster.predict(matrix[mask], raw_score=True) - np.log(test_share / (1 - test_share))
            gains += booster.feature_importance("gain")
    probabilities = 1 / (1 + np.exp(-logits.round(6)))
    importances = pd.Series(gains[: train.shape[1]] / (gains.sum() or 1), train.columns)
    return AdversarialResult(
        compute_auc(probabilities[~is_test], probabilities[is_test]),
        probabilities[~is_test],
        probabilities[is_test],
        importances.sort_values(ascending=False, kind="stable"),
    )


def convert_to_weights(result: AdversarialResult) -> Array:
    """Return each training row's density ratio of test to train, clipped and scaled to a mean of 1.

    The ratio is counted within ten quantile bins of the probability, so an overfitted classifier gives equal weights.
    """
    probabilities = np.concatenate([result.train_probabilities, result.test_probabilities])
    train_bins, test_bins = np.split(compute_quantile_bins(probabilities, 10), [len(result.train_probabilities)])
    train_shares, test_shares = (np.bincount(bins // 2, minlength=10) / len(bins) for bins in (train_bins, test_bins))
    weights = np.clip(test_shares[train_bins // 2] / train_shares[train_bins // 2], *_WEIGHT_RANGE)
    return np.asarray((weights / weights.mean()).round(3))


def compute_adversarial_weights(train: pd.DataFrame, test: pd.DataFrame) -> Array:
    """Return sample weights that make the feature distribution of `train` resemble that of `test`."""
    disjoint_columns = find_disjoint_columns(train, test)
    return convert_to_weights(fit_adversarial_classifier(train.drop(columns=disjoint_columns), test))
