"""`run`, the main job: train the portfolio, stack, blend and submit."""

import itertools

import pandas as pd

from stackyard import console
from stackyard.config.specs import Spec
from stackyard.digest import hash_values
from stackyard.ensemble.blending import get_blend_name, train_blend
from stackyard.ensemble.selection import Inputs, select_inputs, select_submission_member
from stackyard.ensemble.stacking import StackLevels
from stackyard.errors import UserError
from stackyard.fitting.scheduler import record_failure, train_members
from stackyard.members.kinds import Origin
from stackyard.members.recipe import Recipe
from stackyard.members.registry import Member, MemberInfo
from stackyard.reporting.analysis.data import find_cv_warnings
from stackyard.reporting.views import refresh_views
from stackyard.search.reserve import can_afford_stacker
from stackyard.stages.session import Session
from stackyard.stages.submit import write_submission
from stackyard.stages.train import load_portfolio, train_level_one

_BLENDING_SECONDS = 0.3  # that must remain of a budget after stacking
_BLENDING_FRACTION = 0.005  # of the budget, if that is more: a longer run has more members to write

type Level = list[Spec | str]  # portfolio entries


def run_run(session: Session) -> pd.DataFrame:
    context, settings, levels = session.context, session.settings, _build_levels(session)
    context.data.form.check_spelling()
    warnings = find_cv_warnings(context)
    session.builder.options.postprocess = None  # It is applied once, to the submitted member.
    # Building the outlines now rejects a mistyped stacker before any fit.
    trained = train_level_one(session, Origin.RUN, levels.build_outlines())
    if settings.tune.trials and not settings.budget:
        from stackyard.stages.studies import tune_best_member

        trained += tune_best_member(session, trained)
    # Members from other stages are stacked too. Those of an earlier run's portfolio or settings are not.
    others = [
        member
        for member in context.members.get_current().values()
        if member.level == 1 and member.info.origin not in (Origin.RUN, Origin.CASCADE)
    ]
    inputs = select_inputs(context, session.selection, sorted([*trained, *others], key=lambda member: member.name))
    members = list(inputs.values())
    try:
        if len(inputs) > 1 or not settings.budget:  # Calibrating a single member is not worth a budget's time.
            _train_levels(session, levels, inputs, members)
    except UserError as error:
        record_failure(context, "the next level", str(error))
    except KeyboardInterrupt:
        refresh_views(context)
        raise
    board = session.print_summary()
    member, reason = select_submission_member(context, members)
    if context.data.has_test:
        write_submission(session, member, reason)
    else:
        console.print_message(f"Took {member.name}. For new rows: `stackyard predict file=FILE`.", "bold green")
    for warning in warnings:
        console.print_warning(warning)
    elapsed = session.get_elapsed_seconds()
    utilisation = context.statistics.library_seconds / max(elapsed * context.engine.cores, 1e-9)
    console.log.info("The run took %.1f s, with %.0f%% of the core time inside the models.", elapsed, 100 * utilisation)
    return board


def _build_levels(session: Session) -> StackLevels:
    settings = session.settings
    if settings.levels is not None:
        level_entries = _normalise_levels(settings.levels)
    elif settings.stack:
        level_entries = [[settings.stack["name"]]]
    else:
        portfolio = load_portfolio(session)
        level_entries = _normalise_levels(portfolio["levels"])
        if level_entries:
            level_entries[0] = [*session.builder.list_specialists(portfolio, "stackers"), *level_entries[0]]
    entries = [session.builder.select_entries(level) for level in level_entries]
    levels = StackLevels(session.builder, entries, settings.stack, settings.passthrough)
    if settings.budget and settings.levels is None and not settings.stack:
        affordable = [
            entry
            for entry, outline in zip(itertools.chain(*entries), levels.build_outlines(), strict=True)
            if can_afford_stacker(session.context, outline, entry.share, settings.budget)
        ]
        levels.entries = [[entry for entry in level if entry in affordable] for level in entries]
    return levels


def _normalise_levels(levels: object) -> list[Level]:
    if not isinstance(levels, list):
        raise UserError("levels= is a list of lists of stackers, as in 'levels=[[linear,gbm],[linear]]'.")
    return [level if isinstance(level, list) else [level] for level in levels]


def _train_levels(session: Session, levels: StackLevels, inputs: Inputs, members: list[Member]) -> None:
    """Train the stackers and the blend, appending them to `members` so that an error loses no finished level."""
    for level in range(2, 2 + len(levels.entries)):
        stackers = _train_stackers(session, levels.build_recipes(level, inputs))
        members += stackers
        inputs = {member.name: member for member in stackers} or inputs
    spec = session.settings.blend
    if spec["name"] != "none":
        info = MemberInfo(get_blend_name(spec["name"]), Origin.RUN)
        members += train_blend(session.context, session.builder, spec, inputs, info)


def _train_stackers(session: Session, requests: list[tuple[MemberInfo, Recipe]]) -> list[Member]:
    """A budget omits the stackers that are unfinished when it ends. A rerun omits the same ones, and fits nothing."""
    context, budget = session.context, session.settings.budget
    if budget is None:
        return train_members(context, requests, "Stacking")
    key = hash_values("omitted stackers", budget, [recipe.compute_fit_key(context.key) for _, recipe in requests])
    omitted = session.store.checks.read(key) or []
    remaining = [(info, recipe) for info, recipe in requests if info.name not in omitted]
    deadline = budget - max(_BLENDING_SECONDS, _BLENDING_FRACTION * budget)
    stackers = train_members(context, remaining, "Stacking", lambda: session.get_elapsed_seconds() > deadline)
    ended = {member.name for member in stackers} | set(context.statistics.failures)
    session.store.checks.write(key, [info.name for info, _ in requests if info.name not in ended])
    return stackers
