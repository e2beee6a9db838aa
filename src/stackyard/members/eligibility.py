"""Decides whether a member may be stacked or submitted."""

from dataclasses import dataclass

from stackyard.errors import UserError, format_values
from stackyard.io.tables import match_name
from stackyard.members.context import Context
from stackyard.members.recipe import Recipe
from stackyard.members.registry import Member, collect_dependency_keys, find_changed_input

_DATA_REMEDY = "Train it again, or restore the files and settings that it was made on."


@dataclass(frozen=True)
class Exclusion:
    """Why a member is not stacked or submitted by default."""

    note: str  # for the leaderboard
    reason: str  # a predicate whose subject is the member's name
    remedy: str
    is_overridable: bool = False  # whether the member is used when it is requested by name


def find_exclusion(context: Context, member: Member) -> Exclusion | None:
    """Return the most serious reason to exclude `member`, or None if it may be stacked and submitted."""
    return find_exclusions(context, [member])[0]


def find_exclusions(context: Context, members: list[Member]) -> list[Exclusion | None]:
    """Return `find_exclusion` for each of `members`, reading the registry once."""
    current, stored = context.members.get_current(), context.members.index_by_key()
    exclusions = []
    for member in members:
        inputs = [stored[key] for key in sorted(collect_dependency_keys(member.inputs, stored)) if key in stored]
        recipes = [ancestor.recipe for ancestor in (member, *inputs) if ancestor.recipe]
        exclusions.append(
            _check_dropped_columns(context, recipes)
            or _check_derived_columns(context, recipes)
            or _check_input_files(context, recipes)
            or _check_inputs(member, current)
            or _check_flags(member)
        )
    return exclusions


def filter_eligible(context: Context, members: list[Member]) -> list[Member]:
    """Return the members that may be stacked or submitted without being requested by name."""
    exclusions = find_exclusions(context, members)
    return [member for member, exclusion in zip(members, exclusions, strict=True) if exclusion is None]


def require_eligible(context: Context, member: Member) -> Member:
    """Return `member`, which was requested by name, or raise UserError if it cannot be used even so."""
    exclusion = find_exclusion(context, member)
    if exclusion and not exclusion.is_overridable:
        raise UserError(f"{member.name} {exclusion.reason}. {exclusion.remedy}")
    return member


def _check_dropped_columns(context: Context, recipes: list[Recipe]) -> Exclusion | None:
    data = context.data
    dropped = {column for name in context.drop if (column := match_name(name, data.columns))}
    if not dropped:
        return None
    dropped -= set(data.get_hidden_columns(with_derived=False))
    columns = sorted(name for name in dropped if any(_uses_column(context, recipe, name) for recipe in recipes))
    if not columns:
        return None
    return Exclusion(
        f"uses the dropped {format_values(columns, 3)}",
        f"learned from {format_values(columns)}, which drop= leaves out",
        "Train it again or, to forget that choice and take it as it is, add 'drop=[]'.",
    )


def _uses_column(context: Context, recipe: Recipe, name: str) -> bool:
    if not recipe.reads_features or name in recipe.drop:
        return False
    return not context.data.columns[name].origin or context.dataset.has_column(recipe.derived_key, name)


def _check_derived_columns(context: Context, recipes: list[Recipe]) -> Exclusion | None:
    for recipe in recipes:
        columns = context.dataset.find_changed_columns(recipe.derived_key)
        if columns is None:
            reason = "learned from side tables or derived columns that differ from today's"
            return Exclusion("its side data has changed", reason, _DATA_REMEDY)
        # Custom steps may read a dropped column, and so may the teacher of pseudo-labels.
        if columns and not recipe.pseudo and not any(step.is_custom for step in recipe.steps):
            columns = [name for name in columns if name not in recipe.drop]
        if columns:
            return Exclusion(
                f"changed or gone: {format_values(columns, 2)}",
                f"learned from columns that have since changed or gone: {format_values(columns, 3)}",
                _DATA_REMEDY,
            )
    return None


def _check_input_files(context: Context, recipes: list[Recipe]) -> Exclusion | None:
    for recipe in recipes:
        files = [file.name for file in recipe.input_files if not context.is_input_unchanged(file)]
        if files := files or context.file_tracker.find_changed_inputs([recipe.fitting_code, recipe.postprocess]):
            reason = f"learned from {files[0]}, which has since changed or gone"
            return Exclusion(f"changed or gone: {files[0]}", reason, _DATA_REMEDY)
    return None


def _check_inputs(member: Member, current: dict[str, Member]) -> Exclusion | None:
    name = find_changed_input(member, current)
    if name is None:
        return None
    change = "changed" if name in current else "was removed"
    return Exclusion(
        f"out of date: {name} {change}",
        f"is out of date: {name} {change}",
        "`stackyard stack` and `blend` make it again.",
        is_overridable=True,
    )


def _check_flags(member: Member) -> Exclusion | None:
    if not member.excluding_flags:
        return None
    flag = member.excluding_flags[0]
    return Exclusion(flag, f"is marked '{flag}'", "Name it in members= or name= to take it.", is_overridable=True)
