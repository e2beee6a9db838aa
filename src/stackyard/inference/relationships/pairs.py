"""Pairs side rows with main rows, so that a candidate relationship can be tested before it is joined."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from stackyard.arrays import Array
from stackyard.dataset.related.keys import compute_period_ends, convert_to_days, hash_parent_keys, hash_side_keys
from stackyard.schema.relationships import Relationship

_MAX_PAIRS = 500_000


@dataclass(eq=False)
class RowPairs:
    side: pd.DataFrame
    main: pd.DataFrame
    side_indices: Array
    main_indices: Array
    train_count: int  # how many of the first rows of `main` are train's
    main_share: float = 1.0  # of the main rows that were sampled

    @cached_property
    def is_train(self) -> Array:
        return self.main_indices < self.train_count

    def pair_child_rows(self, child: pd.DataFrame, relationship: Relationship) -> "RowPairs":
        """Return the pairs of main rows and the rows of `child`, which joins `side` on `relationship`."""
        left = pd.DataFrame({"key": hash_parent_keys(self.side, relationship)[self.side_indices]})
        left = left.assign(main=self.main_indices)[left["key"] > 0]
        right = pd.DataFrame({"key": hash_side_keys(child, relationship), "side": np.arange(len(child))})
        share = _MAX_PAIRS / max(right["key"].value_counts().reindex(left["key"]).sum(), _MAX_PAIRS)
        is_sampled = np.random.default_rng(0).random(len(self.main)) < share * self.main_share
        merged = left[is_sampled[left["main"]]].merge(right, on="key")
        indices = merged["side"].to_numpy(), merged["main"].to_numpy()
        return RowPairs(child, self.main, *indices, self.train_count, share * self.main_share)

    def filter_visible(self, relationship: Relationship) -> "RowPairs":
        """Return the pairs whose side row is before the cutoff of `relationship`."""
        if not (relationship.time and relationship.cutoff):
            return self
        ends = compute_period_ends(self.side[relationship.time], relationship.resolution.get(relationship.time))
        ages = convert_to_days(self.main[relationship.cutoff])[self.main_indices] - ends[self.side_indices]
        is_visible = ~(ages < relationship.gap) if relationship.is_lookup else ages > relationship.gap
        return replace(self, side_indices=self.side_indices[is_visible], main_indices=self.main_indices[is_visible])

    def compute_shares(self, mask: Array) -> tuple[float, float]:
        """Return the share of `mask` among the pairs of train and of test. Without pairs it is NaN."""
        return float(pd.Series(mask[self.is_train]).mean()), float(pd.Series(mask[~self.is_train]).mean())

    def compute_coverage(self) -> tuple[float, float]:
        """Return the share of train rows and of test rows that are in a pair."""
        train, test = np.split(np.bincount(self.main_indices, minlength=len(self.main)) > 0, [self.train_count])
        return min(float(train.mean()) / self.main_share, 1.0), min(float(test.mean()) / self.main_share, 1.0)
