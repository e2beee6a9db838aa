"""Scores and ranks the current members on the rows that all of them scored."""

from contextlib import suppress
from dataclasses import asdict

import numpy as np
import pandas as pd

from stackyard import console
from stackyard.digest import hash_values
from stackyard.keys import hash_fitting_source
from stackyard.members.context import Context
from stackyard.members.eligibility import find_exclusions
from stackyard.members.registry import DamagedError, Member
from stackyard.metrics.decisions import Decision
from stackyard.validation.scoring import Score, compute_paired_interval

COLUMNS = ["name", "level", "score", "spread", "seconds", "bags", "overrides", "notes"]


def get_first_common_fold(context: Context) -> int:
    """Return the first fold that all current members scored. Under time folds, each level scores fewer."""
    if not context.folds.is_time_ordered:
        return 0
    return max((member.first_fold for member in context.members.get_current().values() if member.scored), default=0)


def get_score(context: Context, member: Member, first_fold: int | None = None) -> Score:
    if first_fold is None:
        first_fold = get_first_common_fold(context)
    first_fold = max(first_fold, member.first_fold)

    def compute_score() -> object:
        oof = context.members.get_predictions(member).mean_oof
        return asdict(context.scorer.score(oof, context.folds.get_validation_parts(first_fold)))

    code_hash = hash_fitting_source("stackyard.validation.scoring")
    key = f"{member.key}-{hash_values(context.metric.identity, first_fold, code_hash)}"
    return Score(**context.store.scores.get_or_compute(key, compute_score))


def get_decision(context: Context, member: Member) -> Decision:
    """Return the decision fitted on the OOF predictions of `member`, or of its highest input that has them."""
    scored = [ancestor for ancestor in context.members.get_lineage(member) if ancestor.scored]
    if not scored:
        return context.scorer.decider.get_default_decision()
    return get_score(context, scored[-1], 0).decision


def _get_score_or_nan(context: Context, member: Member, first_fold: int) -> Score:
    if member.scored:
        with suppress(DamagedError):
            return get_score(context, member, first_fold)
    return Score(np.nan, [], [])


def rank_members(context: Context, members: list[Member]) -> list[Member]:
    """Return the scored `members`, best first."""
    first_fold = get_first_common_fold(context)

    def get_loss(member: Member) -> float:
        score = _get_score_or_nan(context, member, first_fold).overall
        return float(np.nan_to_num(context.metric.sign * score, nan=np.inf))

    return sorted((member for member in members if member.scored), key=get_loss)


def build_leaderboard(context: Context) -> pd.DataFrame:
    current = list(context.members.get_current().values())
    members = rank_members(context, current) + [member for member in current if not member.scored]
    first_fold, rows = get_first_common_fold(context), []
    for member, exclusion in zip(members, find_exclusions(context, members), strict=True):
        score, notes = _get_score_or_nan(context, member, first_fold), list(member.info.flags)
        if exclusion and exclusion.note not in notes:
            notes.append(exclusion.note)
        if not context.members.has_predictions(member) or (member.scored and not score.per_fold):
            notes.append("damaged")
            console.print_warning(str(DamagedError(member, "predictions")))
        spread = pd.Series(score.per_fold, dtype=float).std()
        overrides = member.info.overrides.lstrip("=+-@~")  # A spreadsheet would evaluate these as a formula.
        seconds = round(member.seconds, 2)
        rows.append(
            [member.name, member.level, score.overall, spread, seconds, member.bags, overrides, "; ".join(notes)]
        )
    return pd.DataFrame(rows, columns=COLUMNS)


def compute_paired_gain(context: Context, member: Member, baseline: Member) -> tuple[float, float]:
    """Return the mean gain of `member` over `baseline`, paired by fold, and the half-width of its 95% interval."""
    first_fold = max(get_first_common_fold(context), member.first_fold, baseline.first_fold)
    member_scores = np.array(get_score(context, member, first_fold).per_fold)
    baseline_scores = np.array(get_score(context, baseline, first_fold).per_fold)
    return compute_paired_interval(context.metric.sign * (baseline_scores - member_scores))
