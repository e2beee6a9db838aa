"""`train`: one member, a trial of one on a few folds, or the portfolio."""

import pandas as pd

from stackyard import console
from stackyard.config.specs import Spec
from stackyard.errors import UserError
from stackyard.fitting.pseudo import store_pseudo_labels
from stackyard.fitting.scheduler import train_members
from stackyard.members.kinds import Origin
from stackyard.members.recipe import Recipe
from stackyard.members.registry import SAW_TEST_LABELS, Member, MemberInfo
from stackyard.reporting.import_checks import check_imports
from stackyard.reporting.progress import Progress
from stackyard.reporting.views import refresh_views
from stackyard.search.budget import BudgetRun
from stackyard.search.candidates import Candidate
from stackyard.stages.session import Session
from stackyard.stages.trials import COMPARISONS, compare_member, fit_trial


def run_train(session: Session) -> pd.DataFrame:
    if session.settings.trial:
        if not session.settings.model:
            raise UserError(
                "trial= needs a model, as in `stackyard train model=lightgbm features=crosses trial=2 "
                "against=lightgbm`."
            )
        return fit_trial(session, *build_single_member(session, Origin.TRAIN))
    members = train_level_one(session, Origin.TRAIN, stackers=[])
    board = session.print_summary()
    if session.settings.against:
        board.attrs[COMPARISONS] = [compare_member(session, member) for member in members]
    return board


def load_portfolio(session: Session) -> Spec:
    default_name = "timed" if session.settings.budget else "default"
    return session.settings.portfolio or session.catalog.load_spec("portfolio", default_name)


def build_single_member(session: Session, origin: Origin) -> tuple[MemberInfo, Recipe]:
    store_pseudo_labels(session.context, session.builder.options)
    model = session.settings.model
    info = session.make_member_info(model.get("name", "model"), origin)
    return info, session.builder.build_recipe(model, session.settings.features)


def train_level_one(session: Session, origin: Origin, stackers: list[Recipe]) -> list[Member]:
    """Train the command's model or its portfolio. A budget reserves time for `stackers`."""
    context, settings = session.context, session.settings
    if settings.model and not (origin == Origin.RUN and settings.portfolio):
        candidates = [Candidate(*build_single_member(session, origin))]
    elif settings.name and origin != Origin.RUN:
        raise UserError("name= is for one member. Add model=NAME, or leave it out to train the portfolio.")
    else:
        candidates = _build_candidates(session, origin)
    try:
        if settings.budget:
            members = _train_within_budget(session, candidates, settings.budget, stackers, origin == Origin.RUN)
        else:
            members = train_members(context, [(candidate.info, candidate.recipe) for candidate in candidates])
    except KeyboardInterrupt:
        refresh_views(context)
        raise
    if not members:
        raise UserError("No member could be trained. The causes are above.")
    check_imports(context)
    for member in members:
        if SAW_TEST_LABELS in member.info.flags:
            console.print_warning(
                f"The extra rows of {member.name} are test rows. Labels predicted for them depend on every fold's "
                "labels, so its CV score is optimistic. It is stacked or submitted only when asked for by name. "
                "pseudo=MEMBER keeps the folds apart."
            )
    return members


def _build_candidates(session: Session, origin: Origin) -> list[Candidate]:
    store_pseudo_labels(session.context, session.builder.options)
    portfolio, builder, candidates = load_portfolio(session), session.builder, []
    for entry in builder.select_entries([*builder.list_specialists(portfolio, "members"), *portfolio["members"]]):
        recipe = builder.build_from_entry(entry, portfolio)
        if session.settings.budget:
            uses_features = any(step.name in builder.load_feature_sets(entry.features) for step in recipe.steps)
            if entry.name and entry.features and not uses_features:
                continue  # Its feature sets apply to no column, so it would repeat another entry.
            recipe = recipe.with_params(**recipe.model.budget_params | recipe.model.params)
        info = session.overrides.make_member_info(entry.title, origin, origin == Origin.RUN, entry.overrides)
        candidates.append(Candidate(info, recipe, entry.share, entry.yields, tuple(entry.features)))
    return candidates


def _train_within_budget(
    session: Session, candidates: list[Candidate], budget: float, stackers: list[Recipe], submits: bool
) -> list[Member]:
    context = session.context
    submits = submits and context.data.has_test and not session.settings.postprocess
    progress = Progress(context, session.get_elapsed_seconds, budget, session.submission_path if submits else None)
    run = BudgetRun(context, candidates, budget, session.get_elapsed_seconds, stackers, progress.record_stack)
    if run.plan.finished:
        return run.replay_plan()
    try:
        members = run.train_members()
    except KeyboardInterrupt:
        progress.write_checkpoint()
        raise
    console.log.info("Seconds in probes and in fits that are not used: %.2f", run.unused_seconds)
    if members and run.used_fallback:
        console.print_warning(
            f"budget={budget:g} is too small for this table and machine, so one minimal member was trained and the "
            f"run may end late. For a full-size member use at least budget={run.estimate_minimum_budget()}."
        )
    elif members and run.get_remaining_seconds() > max(0.1 * budget, 5):
        console.print_message(
            f"Stopping {run.get_remaining_seconds():.0f} s early, since nothing that fits in the time lowers the loss."
        )
    sampled = [member.name for member in members if "model.max_rows" in member.info.overrides]
    if sampled and not session.overrides.has_key("model.max_rows"):
        console.print_message(
            f"To fit the time, these trained on a sample of the {len(context.data.y):,} rows: {', '.join(sampled)}."
        )
    return members
