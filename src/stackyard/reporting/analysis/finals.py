"""Selects the two final submissions, from bootstrap samples of the OOF rows."""

import warnings

import numpy as np
import pandas as pd

from stackyard.arrays import Array
from stackyard.errors import UserError
from stackyard.members.context import Context
from stackyard.members.eligibility import filter_eligible
from stackyard.members.leaderboard import get_first_common_fold, get_score
from stackyard.members.registry import Member
from stackyard.reporting.analysis.common import get_members

__all__ = ["final_pair"]

_MAX_CANDIDATES = 12
_MAX_BOOTSTRAP_CELLS = 6_000


def final_pair(context: Context, public_share: float = 0.2, draws: int = 200) -> pd.DataFrame:
    """Return the best members. The first two rows are the final submissions to select.

    `gain` is the expected improvement of the better of two scores when the member is paired with the best by CV, on a
    test set of the real size. A gap to the best on the public leaderboard that is below `public noise` is chance.
    """
    distinct: dict[str, Member] = {}
    for member in filter_eligible(context, get_members(context, None)):
        distinct.setdefault(member.key, member)
    members = list(distinct.values())[:_MAX_CANDIDATES]
    if len(members) < 2:
        raise UserError("Two final submissions need two members that are up to date. Train more with `stackyard run`.")
    test_size = len(context.data.test)
    sample_size = min(test_size, max(_MAX_BOOTSTRAP_CELLS // len(context.data.task.outputs), 500))
    losses = _compute_bootstrap_losses(context, members, sample_size, draws)
    scores = np.array([get_score(context, member).overall for member in members])
    # The standard error falls with the square root of the row count.
    noise_scale = np.sqrt(sample_size / test_size)
    gaps = losses - losses[:, :1]
    noise = (gaps - np.nanmean(gaps, axis=0)) * noise_scale
    gains = np.nanmean(np.maximum(-(noise + context.metric.sign * (scores - scores[0])), 0), axis=0)
    table = pd.DataFrame(
        {"cv": scores, "gain": gains, "public noise": 1.96 * np.nanstd(noise, axis=0) / np.sqrt(public_share)},
        pd.Index([member.name for member in members], name="member"),
    )
    table.attrs["score noise"] = float(1.96 * np.nanstd(losses[:, 0]) * noise_scale / np.sqrt(public_share))
    return table.iloc[[0, *(1 + np.argsort(-gains[1:], kind="stable"))]]


def _compute_bootstrap_losses(context: Context, members: list[Member], sample_size: int, draws: int) -> Array:
    """Return `draws` × members values of the metric, signed so that lower is better."""
    scorer, generator = context.scorer, np.random.default_rng(0)
    parts = context.folds.get_validation_parts(get_first_common_fold(context))
    rows = np.concatenate(parts)
    samples = [generator.integers(len(rows), size=sample_size) for _ in range(draws)]
    scores = []
    with warnings.catch_warnings(action="ignore"):  # A small sample may lack a class.
        for member in members:
            answers = np.concatenate(scorer.compute_answers(context.members.get_predictions(member).mean_oof, parts))
            scores.append([scorer.compute_metric(rows[sample], answers[sample]) for sample in samples])
    return context.metric.sign * np.array(scores).T
