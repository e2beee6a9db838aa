"""`stack` and `blend`: train the next level on the current members below it."""

import pandas as pd

from stackyard import console
from stackyard.config.models import Encoding
from stackyard.ensemble.blending import get_blend_name, train_blend
from stackyard.ensemble.cascade import train_cascade
from stackyard.ensemble.selection import Inputs, select_inputs
from stackyard.ensemble.stacking import build_stacker, get_stacker_name
from stackyard.errors import UserError
from stackyard.fitting.scheduler import train_members
from stackyard.members.cascades import describe_cascade_steps
from stackyard.members.eligibility import filter_eligible, find_exclusion
from stackyard.members.kinds import Origin
from stackyard.members.recipe import Recipe, get_learner_role
from stackyard.members.registry import Member, MemberInfo
from stackyard.stages.session import Session


def run_stack(session: Session) -> pd.DataFrame:
    context, settings, spec = session.context, session.settings, session.settings.stack
    if spec.get("encoding") == Encoding.PREDICTIONS and get_learner_role(spec.get("learner")) == "cascade":
        info = session.make_member_info("cascade", Origin.STACK)
        members = train_cascade(
            context, spec, _select_level_below(session), info, bool(settings.members), settings.retrain
        )
        for member in members:
            steps = describe_cascade_steps(context, member)
            console.print_table(list(steps), steps.to_numpy().tolist())
    else:
        members = train_members(context, [build_single_stacker(session, Origin.STACK)], "Stacking")
    return _print_result(session, members)


def build_single_stacker(session: Session, origin: str) -> tuple[MemberInfo, Recipe]:
    settings = session.settings
    if settings.stack and settings.model:
        raise UserError("Choose one stacker: stack=NAME, or model=NAME for any family.")
    model = settings.stack or settings.model or session.catalog.load_spec("stack", "linear")
    inputs = _select_level_below(session)
    name = model.get("name", "model")
    if settings.model and name in session.catalog.list_choices("stack"):
        name += "_model"
    level = 1 + max(member.level for member in inputs.values())
    info = session.make_member_info(get_stacker_name(name, level), origin)
    inputs = _exclude_name(inputs, info.name)
    return build_stacker(session.builder, model, inputs, info, settings.passthrough, settings.features)


def run_blend(session: Session) -> pd.DataFrame:
    context, settings, spec = session.context, session.settings, session.settings.blend
    if spec["name"] == "none":
        console.print_message("blend=none, so nothing was blended.")
        return session.print_summary()
    current = context.members.get_current().values()
    candidates = [member for member in current if not (member.recipe and member.recipe.role == "blend")]
    top_level = max((member.level for member in filter_eligible(context, candidates)), default=1)
    input_level = settings.level - 1 if settings.level else top_level
    for member in candidates:
        if member.level > input_level and not settings.members and (exclusion := find_exclusion(context, member)):
            console.print_warning(f"{member.name} is left out: it {exclusion.reason}. {exclusion.remedy}")
    candidates = [member for member in candidates if member.level == input_level]
    info = session.make_member_info(get_blend_name(spec["name"]), Origin.BLEND)
    inputs = _exclude_name(select_inputs(context, session.selection, candidates, unscored=True), info.name)
    return _print_result(session, train_blend(context, session.builder, spec, inputs, info))


def _select_level_below(session: Session) -> Inputs:
    level = (session.settings.level or 2) - 1
    current = session.context.members.get_current().values()
    candidates = [member for member in current if member.level == level and member.info.origin != Origin.CASCADE]
    return select_inputs(session.context, session.selection, candidates)


def _exclude_name(inputs: Inputs, new_name: str) -> Inputs:
    """Return `inputs` without `new_name`, which a pattern in members= may have matched."""
    if set(inputs) == {new_name}:
        raise UserError(f"{new_name} cannot be made from itself. Choose another name=.")
    return {name: member for name, member in inputs.items() if name != new_name}


def _print_result(session: Session, members: list[Member]) -> pd.DataFrame:
    if not members:
        raise UserError("Nothing was made. The cause is above.")
    console.print_message(f"Made {members[0].name} from {', '.join(members[0].info.inputs)}.")
    return session.print_summary()
