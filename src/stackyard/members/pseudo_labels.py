"""The member that labels the test rows for `pseudo=`."""

from stackyard.config.settings import MemberOptions
from stackyard.digest import hash_values
from stackyard.errors import UserError
from stackyard.members.context import Context
from stackyard.members.eligibility import find_exclusion
from stackyard.members.recipe import PseudoSpec
from stackyard.members.registry import Member


def get_teacher(context: Context, name: str) -> Member:
    member = context.members.get_by_name(name)
    if not context.data.has_test:
        raise UserError("pseudo= labels the test rows, and there is no test file.")
    if member.recipe is None:
        reason = "was imported, so its test predictions come from models that saw every fold's labels"
    elif member.recipe.dependencies:
        reason = "builds on other members' predictions, and every fold's labels are in those"
    elif exclusion := find_exclusion(context, member):
        reason = exclusion.reason
    else:
        return member
    raise UserError(f"{name} cannot label the test rows: it {reason}.\nName a level-1 member that was trained here.")


def is_spread_required(context: Context, options: MemberOptions) -> bool:
    """Return whether confidence is measured by the spread over the teacher's bags, as it is for regression."""
    return bool(options.pseudo_threshold and not context.data.task.class_count)


def build_pseudo_spec(context: Context, options: MemberOptions) -> PseudoSpec | None:
    if not options.pseudo:
        return None
    return PseudoSpec(
        teacher=options.pseudo,
        key=hash_values("pseudo", get_teacher(context, options.pseudo).key, is_spread_required(context, options)),
        soft=options.pseudo_soft,
        threshold=options.pseudo_threshold,
        weight=options.pseudo_weight,
    )
