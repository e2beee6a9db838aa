"""Adversarial validation: how test differs from train, and how members score on the rows most like test."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from stackyard.arrays import Array
from stackyard.errors import UserError, format_values
from stackyard.inference.adversarial import (
    compute_drift,
    find_disjoint_columns,
    fit_adversarial_classifier,
    sample_indices,
)
from stackyard.members.context import Context
from stackyard.members.leaderboard import get_score
from stackyard.members.registry import Member
from stackyard.reporting.analysis.common import get_dropped_columns, get_first_scored_fold, get_members

__all__ = ["adversarial"]

MIN_TEST_ROWS = 10
_MAX_ROWS = 50_000  # of train; test gets a fifth of this
_MAX_USEFUL_AUC = 0.95  # Above it, too few training rows resemble test for weights to be estimated.


@dataclass(frozen=True, repr=False)
class AdversarialValidation:
    """The result of `analysis.adversarial()`."""

    auc: float  # of a classifier on all features
    overlap_auc: float  # without the disjoint columns, on which nearly every test value is new
    chance_auc: float  # Any AUC up to this value can occur when train and test have the same distribution.
    columns: pd.DataFrame  # importance, drift and disjoint, for each feature
    probabilities: pd.Series  # by id: the probability that a training row is a test row, without the disjoint columns
    scores: pd.DataFrame  # each member's CV score on all rows, and on the rows most like test

    @property
    def has_difference(self) -> bool:
        return self.overlap_auc > self.chance_auc

    @property
    def recommends_weights(self) -> bool:
        return self.has_difference and self.overlap_auc < _MAX_USEFUL_AUC

    @property
    def summary(self) -> str:
        text = f"Train against test: AUC {self.auc:.3f} (0.5 means the same distribution, and 1 no overlap)."
        if len(disjoint := self.columns.index[self.columns["disjoint"]]):
            text += (
                f" Nearly every test value is new in {format_values(disjoint, 4)}."
                f" Without those columns the AUC is {self.overlap_auc:.3f}."
            )
        if not self.has_difference:
            return f"{text} That is no evidence of a difference."
        causes = self.columns.index[self.columns["importance"] >= 0.25 * self.columns["importance"].max()]
        return f"{text} The difference is mainly in {format_values(causes, 4)}."

    def __repr__(self) -> str:
        return f"{self.summary}\nTables: .columns, .scores, .probabilities"


def adversarial(context: Context, names: Sequence[str] | None = None, share: float = 0.2) -> AdversarialValidation:
    """Fit a classifier of train against test, and score the members `names` on the `share` of rows most like test.

    Returns an object with `auc`, and with the tables `columns`, `scores` and `probabilities`.
    """
    data = context.data
    if not data.has_test or len(data.test) < MIN_TEST_ROWS:
        raise UserError(f"Adversarial validation requires a test file with at least {MIN_TEST_ROWS} rows.")
    if not 0 < share <= 1:
        raise UserError(f"share must be above 0 and at most 1; got {share}.")
    dropped = data.get_dependent_columns(get_dropped_columns(context))
    features = [name for name in data.get_feature_names() if name not in dropped]
    rows = sample_indices(len(data.train), _MAX_ROWS)
    train = data.train.iloc[rows][features]
    test = data.test.iloc[sample_indices(len(data.test), _MAX_ROWS // 5)][features]
    result = overlap_result = fit_adversarial_classifier(train, test)
    if disjoint := find_disjoint_columns(data.train[features], test):
        overlap_result = fit_adversarial_classifier(train.drop(columns=disjoint), test)
    columns = pd.DataFrame(
        {
            "importance": overlap_result.importances.reindex(features),
            "drift": [compute_drift(train[name], test[name]) for name in features],
            "disjoint": np.isin(features, disjoint),
        }
    )
    has_members = any(member.scored for member in context.members.get_current().values())
    members = get_members(context, names) if names or has_members else []
    standard_error = np.sqrt((1 / len(train) + 1 / len(test)) / 12)
    return AdversarialValidation(
        result.auc,
        overlap_result.auc,
        max(0.5 + 3.5 * standard_error, 0.53),
        columns.sort_values(["disjoint", "importance"], ascending=False).rename_axis("column"),
        pd.Series(overlap_result.train_probabilities, pd.Index(data.train_ids.iloc[rows], name=data.layout.id)),
        _score_similar_rows(
            context, members, rows[np.argsort(-overlap_result.train_probabilities, kind="stable")], share
        ),
    )


def _score_similar_rows(context: Context, members: list[Member], ranked_rows: Array, share: float) -> pd.DataFrame:
    """Return each member's score on all validation rows, and on the first `share` of them in `ranked_rows`."""
    scores = {}
    if members:
        first_fold = get_first_scored_fold(context, members)
        parts = context.folds.get_validation_parts(first_fold)
        validation_rows = np.concatenate(parts)
        ranked_rows = ranked_rows[np.isin(ranked_rows, validation_rows)]
        is_similar = np.isin(validation_rows, ranked_rows[: int(np.ceil(share * len(ranked_rows)))])
        for member in members:
            oof = context.members.get_predictions(member).mean_oof
            answers = np.concatenate(context.scorer.compute_answers(oof, parts))
            similar_score = context.scorer.compute_metric(validation_rows[is_similar], answers[is_similar])
            scores[member.name] = [get_score(context, member, first_fold).overall, similar_score]
    return pd.DataFrame.from_dict(scores, "index", columns=["all rows", "rows most like test"]).rename_axis("member")
