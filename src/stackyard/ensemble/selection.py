"""Selects the inputs of a stacker, and the member to submit."""

from fnmatch import fnmatchcase

from stackyard import console
from stackyard.config.settings import Selection
from stackyard.errors import UserError, make_unknown_error
from stackyard.members.context import Context
from stackyard.members.eligibility import filter_eligible, find_exclusions, require_eligible
from stackyard.members.kinds import Origin
from stackyard.members.leaderboard import compute_paired_gain, get_score, rank_members
from stackyard.members.registry import Member

# The top level is passed over if its loss exceeds the best member's by this share. Scores of labels are noisier.
_MAX_EXCESS_LOSS, _MAX_EXCESS_LABEL_LOSS = 0.05, 0.1

Inputs = dict[str, Member]
"""Members by the name under which they were selected, such as `linear` or `linear@1`."""


def select_submission_member(context: Context, members: list[Member]) -> tuple[Member, str]:
    """Return the best member of the top level, unless a lower member is clearly better, and the reason."""
    eligible = filter_eligible(context, members)
    if not members:
        raise UserError(
            "There is no member to submit on this data and these folds. Make some with `stackyard run` or `train`."
        )
    if not eligible:
        exclusion = find_exclusions(context, members)[0]
        assert exclusion is not None
        raise UserError(
            f"No member may be submitted: see the leaderboard's notes. For example, {members[0].name} "
            f"{exclusion.reason}.\nMake new ones with `stackyard run`."
        )
    newest = max(eligible, key=lambda member: member.registered)
    if not newest.scored and (newest.inputs or not any(member.scored for member in eligible)):
        return newest, "it is the newest member, though it has no CV score"
    ranking = rank_members(context, eligible)
    best, top = ranking[0], max(ranking, key=lambda member: member.level)
    if top.level > 1 and not context.folds.can_overrule_ensemble:
        return top, "it is the best of the top level; a few forecast origins cannot show that one member is better"
    for member in ranking[: ranking.index(top)]:
        gain, half_width = compute_paired_gain(context, member, top)
        if gain > half_width:
            comparison = _format_comparison(context, member, top)
            return member, f"{comparison}, a clear gain of {gain:.3g} ± {half_width:.2g} over the folds"
    if top is not best and (excess := _describe_excess_loss(context, top, best)):
        return best, f"{_format_comparison(context, best, top)}, {excess}"
    if top.level == 1:
        return top, "it is the best member on OOF, and there is no stack that is up to date"
    return top, "it is the best of the top level, and no lower member is clearly better on OOF"


def _format_comparison(context: Context, member: Member, top: Member) -> str:
    score, top_score = get_score(context, member).overall, get_score(context, top).overall
    return f"its OOF {context.metric.name} is {score:.6g} against {top_score:.6g} for {top.name} at the top level"


def _describe_excess_loss(context: Context, member: Member, best: Member) -> str | None:
    """Describe by how much the loss of `member` exceeds that of `best`, or return None if it is within the limit."""
    loss, best_loss = get_score(context, member).overall, get_score(context, best).overall
    loss_name = "score"
    if context.metric.higher_is_better and 0 <= best_loss <= 1:
        loss, best_loss, loss_name = 1 - loss, 1 - best_loss, f"error (1 - {context.metric.name})"
    limit = _MAX_EXCESS_LABEL_LOSS if context.scorer.decider.outputs_labels else _MAX_EXCESS_LOSS
    if abs(loss - best_loss) <= limit * abs(best_loss):
        return None
    return f"whose {loss_name} of {loss:.3g} is more than {limit:.0%} worse than {best_loss:.3g}"


def select_inputs(context: Context, settings: Selection, default: list[Member], unscored: bool = False) -> Inputs:
    """Apply members=, exclude= and best=. Without members=, start from the eligible members of `default`."""
    if settings.members:
        inputs = {name: member for text in settings.members for name, member in match_members(context, text).items()}
    else:
        inputs = {member.name: member for member in default if member.scored and member.info.origin != Origin.SUBMIT}
    for pattern in settings.exclude:
        excluded = match_members(context, pattern)
        inputs = {name: member for name, member in inputs.items() if name not in excluded}
    inputs = _remove_ineligible(context, inputs, requested_names=settings.members)
    if settings.best:
        ranking = rank_members(context, list(remove_duplicate_members(inputs).values()))
        best_keys = [member.key for member in ranking[: settings.best]]
        inputs = {name: member for name, member in inputs.items() if member.key in best_keys}
    for name, member in inputs.items():
        if not (member.scored or unscored):
            raise UserError(
                f"{name} has no OOF predictions, so it can only join a blend with fixed weights, such as "
                "blend=weighted."
            )
    if not inputs:
        has_members = bool(context.members.get_current())
        hint = "Check members=, exclude=, level= and drop=." if has_members else "Train some first: `stackyard train`."
        raise UserError(f"There are no members to combine on this data and these folds. {hint}")
    return inputs


def _remove_ineligible(context: Context, inputs: Inputs, requested_names: list[str]) -> Inputs:
    """A pattern does not override an exclusion. Only the member's exact name does."""
    eligible: Inputs = {}
    for (name, member), exclusion in zip(inputs.items(), find_exclusions(context, list(inputs.values())), strict=True):
        if exclusion is None:
            eligible[name] = member
        elif name in requested_names:
            eligible[name] = require_eligible(context, member)
            console.print_warning(f"{name} {exclusion.reason}. It is taken because members= names it.")
        else:
            console.print_message(f"{name} is left out: it {exclusion.reason}. {exclusion.remedy}")
    return eligible


def match_members(context: Context, pattern: str) -> Inputs:
    """Return the current members whose names match the glob `pattern`, or the version that `name@N` denotes."""
    if "@" in pattern:
        return {pattern: context.members.get_by_name(pattern)}
    current = context.members.get_current()
    if matches := {name: member for name, member in current.items() if fnmatchcase(name, pattern)}:
        return matches
    raise make_unknown_error("member", pattern, current)


def remove_duplicate_members(inputs: Inputs) -> Inputs:
    """Keep the first of several names for one member."""
    first_names = {member.key: name for name, member in reversed(inputs.items())}
    return {name: member for name, member in inputs.items() if first_names[member.key] == name}
