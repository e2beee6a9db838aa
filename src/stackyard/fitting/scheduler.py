"""Trains and repairs a fixed list of members."""

from collections.abc import Callable
from dataclasses import replace

from stackyard import console
from stackyard.errors import UserError
from stackyard.fitting.context import FittingContext
from stackyard.fitting.dispatcher import Dispatcher
from stackyard.fitting.training import Training, plan_member
from stackyard.members.recipe import Recipe
from stackyard.members.registry import Member, MemberInfo, Predictions


def record_failure(context: FittingContext, name: str, cause: str) -> None:
    context.statistics.failures[name] = cause
    console.print_message(f"{name} failed: {cause}", "red")


def finish_training(training: Training) -> Member | None:
    """Register and return the member of a finished training, or report its failure and return None."""
    if not training.failure:
        try:
            return training.register_member()
        except UserError as error:
            training.failure = str(error)
    record_failure(training.context, training.member.name, training.failure)
    return None


def repair_inputs(context: FittingContext, recipes: list[Recipe]) -> None:
    """Restore the predictions that `recipes` read. A repair needs the workers, so it must precede their fits."""
    for key in {key for recipe in recipes for key in recipe.dependencies}:
        if not context.members.load_predictions(key):
            repair_predictions(context, context.members.get_by_key(key))


def run_trainings(
    context: FittingContext,
    trainings: list[Training],
    title: str,
    on_finish: Callable[[Training], None] = lambda _: None,
    should_stop: Callable[[], bool] = lambda: False,
) -> None:
    """Run `trainings` with a progress bar, until they finish or `should_stop` returns True."""
    repair_inputs(context, [training.recipe for training in trainings])
    fit_seconds = {training: training.shape.estimate_seconds(training.recipe) for training in trainings}
    with Dispatcher(context, uses_threads=True) as dispatcher, console.show_progress(title) as update_progress:
        dispatcher.trainings += trainings
        dispatcher.start_fits()
        reused = {training: len(training.completed) for training in trainings}
        while dispatcher.trainings and not should_stop():
            for training in dispatcher.wait_for_fits():
                on_finish(training)
            remaining = 0.0
            for training in dispatcher.trainings:
                if training.completed:
                    fit_seconds[training] = training.seconds_per_fit
                remaining += fit_seconds[training] * len(training.get_missing_slots())
            done = sum(fit_seconds[training] * (len(training.completed) - reused[training]) for training in trainings)
            update_progress(done, done + remaining)


def train_members(
    context: FittingContext,
    requests: list[tuple[MemberInfo, Recipe]],
    title: str = "Training",
    is_late: Callable[[], bool] = lambda: False,
) -> list[Member]:
    """Return the requested members, fitting only what is not stored. A failed member is reported and omitted.

    Once `is_late` returns True and there is a member, the unfinished ones are omitted too.
    """
    members: dict[str, Member] = {}
    trainings = []
    for info, recipe in requests:
        member = plan_member(context, recipe, info)
        stored = context.members.find_by_key(member.key)
        if stored and context.members.load_predictions(member.key):
            members[info.name] = context.members.register_member(replace(stored, recipe=recipe), member.info)
            fold_count = len(context.folds) - stored.first_fold + context.should_refit(recipe)
            context.statistics.reused += stored.bags * fold_count
        else:
            trainings.append(Training(context, member))

    def collect_member(training: Training) -> None:
        if member := finish_training(training):
            members[member.name] = member

    if trainings:
        run_trainings(context, trainings, title, collect_member, lambda: bool(members) and is_late())
        if unfinished := [training.member.name for training in trainings if not training.is_finished]:
            console.print_message(f"The budget ended before these were finished: {', '.join(unfinished)}.")
    return [members[info.name] for info, _ in requests if info.name in members]


def repair_training(context: FittingContext, member: Member) -> Training:
    """Return the fits of a stored member, after recomputing any that are missing or damaged."""
    if member.recipe is None or not member.scored:
        raise UserError(
            f"{member.name} holds imported predictions, which cannot be computed here. Import or blend it again."
        )
    training = Training(context, replace(member, recipe=context.attach_objects(member.recipe))).collect_fits()
    if not training.is_finished:
        context.file_tracker.require_unchanged(member.recipe.fitting_code, member.name)
        run_trainings(context, [training], f"Repairing {member.name}")
    if training.failure:
        raise UserError(f"{member.name} could not be fitted again: {training.failure}")
    return training


def repair_predictions(context: FittingContext, member: Member) -> Predictions:
    if predictions := context.members.load_predictions(member.key):
        return predictions
    predictions = repair_training(context, member).assemble_predictions()
    context.members.save_predictions(member, predictions)
    return predictions
