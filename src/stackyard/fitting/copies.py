"""Finds the rows of one table that copy rows of another, within the rounding of either."""

import numpy as np
import pandas as pd

from stackyard.arrays import Array
from stackyard.io.missing import convert_to_strings

_MAX_COLUMNS = 24  # Rows that agree on this many of the most varied columns are copies.


class CopyIndex:
    """Matches the rows of `extra` to the rows of `reference` that they copy."""

    def __init__(self, extra: pd.DataFrame, reference: pd.DataFrame) -> None:
        from scipy.spatial import KDTree

        points = _convert_to_points(extra, reference)
        extra_points, self._extra_codes = np.unique(points[: len(extra)], axis=0, return_inverse=True)
        reference_points, self._reference_codes = np.unique(points[len(extra) :], axis=0, return_inverse=True)
        self._pairs: Array = KDTree(extra_points, balanced_tree=False).sparse_distance_matrix(
            KDTree(reference_points, balanced_tree=False), 1, p=np.inf, output_type="ndarray"
        )
        self.copied_share = float(np.isin(self._reference_codes, self._pairs["j"]).mean())  # of the reference rows

    def find_copies(self, reference_indices: Array) -> Array:
        """Return a mask of the extra rows that copy one of `reference_indices`."""
        is_selected = np.isin(self._pairs["j"], self._reference_codes[reference_indices])
        return np.isin(self._extra_codes, self._pairs["i"][is_selected])


def _convert_to_points(extra: pd.DataFrame, reference: pd.DataFrame) -> Array:
    """Return the rows of both tables, scaled so that copies lie within 1 of each other in every column."""
    columns, count = {}, len(extra)
    for name in extra:
        if extra[name].dtype.kind == "f":
            parts = [frame[name].to_numpy() for frame in (extra, reference)]
            columns[name] = np.concatenate(parts) / max(map(_estimate_rounding_error, parts))
        else:
            codes = pd.factorize(pd.concat([convert_to_strings(frame[name]) for frame in (extra, reference)]))[0]
            if np.isin(codes[:count], codes[count:]).any():  # Otherwise the files spell the column differently.
                columns[name] = np.where(codes < 0, np.nan, 2.0 * codes)
    points = pd.DataFrame(columns, pd.RangeIndex(count + len(reference)))
    points = points.loc[:, points[:count].notna().any()]
    complete = points.dropna(axis=1)  # One of the files may have had its missing values imputed.
    if complete.shape[1] and complete[count:].duplicated().mean() < points[count:].duplicated().mean() + 0.05:
        points = complete
    varied = points.nunique().sort_values(ascending=False, kind="stable").index[:_MAX_COLUMNS]
    if varied.empty:
        return 2.0 * np.arange(len(points))[:, None]
    return np.asarray(points[varied].fillna(-1e12))


def _estimate_rounding_error(values: Array) -> float:
    """Return how far rounding to some decimals, to six digits or to single precision may have moved `values`."""
    finite = values[np.isfinite(values)]
    magnitude = float(np.abs(finite).max(initial=0))
    if not magnitude:
        return 1e-300
    for decimals in range(7):
        scaled = finite * 10**decimals
        if (np.abs(scaled - scaled.round()) <= 2e-7 * np.abs(scaled)).all():
            return float(0.501 / 10**decimals + 2e-7 * magnitude)
    return 5e-6 * magnitude
