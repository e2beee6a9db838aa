"""Selects the members and the OOF rows that an analysis uses."""

from collections.abc import Sequence

from stackyard.arrays import Array
from stackyard.ensemble.mixing import sample_rows
from stackyard.ensemble.selection import select_submission_member
from stackyard.errors import UserError
from stackyard.io.tables import match_name
from stackyard.members.context import Context
from stackyard.members.eligibility import filter_eligible
from stackyard.members.leaderboard import get_first_common_fold, rank_members
from stackyard.members.registry import Member


def get_member(context: Context, name: str | None) -> Member:
    """Return the member `name`, by default the one that would be submitted. It must have OOF predictions."""
    scored = [member for member in context.members.get_current().values() if member.scored]
    if name:
        member = context.members.get_by_name(name)
    elif scored and not filter_eligible(context, scored):
        member = rank_members(context, scored)[0]
    else:
        member = select_submission_member(context, scored)[0]
    if not member.scored:
        raise UserError(f"{member.name} has no OOF predictions to analyse.")
    return member


def get_members(context: Context, names: Sequence[str] | None, level: int | None = None) -> list[Member]:
    """Return the members `names`, by default all members of `level` with the best first."""
    if isinstance(names, str):
        names = [names]
    if names:
        return [get_member(context, name) for name in names]
    members = [member for member in context.members.get_current().values() if level in (None, member.level)]
    if not (members := rank_members(context, members)):
        raise UserError("There are no members to analyse. Train some with `stackyard run`.")
    return members


def get_first_scored_fold(context: Context, members: list[Member]) -> int:
    """Return the first fold that all of `members`, and all current members, have scored."""
    return max(get_first_common_fold(context), *(member.first_fold for member in members))


def sample_oof_predictions(
    context: Context, members: list[Member], max_cells: int = 200_000
) -> tuple[Array, list[Array]]:
    """Return the rows that all `members` scored, and each member's predictions for them.

    Rows are subsampled evenly so that one member has at most `max_cells` predicted values.
    """
    rows = sample_rows(context, get_first_scored_fold(context, members), max_cells)
    return rows, [context.members.get_predictions(member).mean_oof[rows] for member in members]


def compute_row_losses(context: Context, rows: Array, predictions: Array) -> Array:
    return context.data.task.compute_row_losses(context.data.y[rows], predictions, context.metric.loss)


def get_dropped_columns(context: Context) -> list[str]:
    """Return the columns of the dataset that drop= names."""
    return list(filter(None, (match_name(name, context.data.columns) for name in context.drop)))
