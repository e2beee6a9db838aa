"""Suggests the next commands, from the results of the analyses."""

from collections.abc import Iterator
from typing import NamedTuple

import pandas as pd

from stackyard.features.words.embeddings import has_libraries
from stackyard.members.context import Context
from stackyard.members.eligibility import filter_eligible, find_exclusion
from stackyard.members.recipe import Recipe
from stackyard.members.registry import Member
from stackyard.reporting.views import write_experiment
from stackyard.schema.kinds import ColumnKind
from stackyard.usercode.loading import OBJECT

_MAX_SUGGESTIONS = 6


class Suggestion(NamedTuple):
    reason: str
    command: str


def suggest_next_steps(
    context: Context, submitted: Member | None, contributions: pd.DataFrame, segments: pd.DataFrame
) -> list[Suggestion]:
    """Return suggestions in descending order of priority."""
    current = context.members.get_current()
    trained = {name: member for name, member in current.items() if member.recipe and member.level == 1}
    suggestions = [*_suggest_missing_stages(context, submitted, len(trained))]
    suggestions += _suggest_new_members(context, [member.recipe for member in trained.values() if member.recipe])
    if leader := next((trained[name] for name in contributions.index if name in trained), None):
        suggestions += _suggest_variants(context, leader, list(trained.values()))
    for column, segment, row_share, loss_ratio, *_ in (
        segments[segments["times the mean loss"] >= 1.25].head(1).to_numpy()
    ):
        reason = (
            f"Where {column} is {segment} ({row_share:.0%} of the rows), the loss is {loss_ratio:.1f} times the mean. "
            "Try a feature that distinguishes between those rows."
        )
        suggestions.append(Suggestion(reason, "train model=lightgbm features=YOURS trial=2"))
    return suggestions[:_MAX_SUGGESTIONS]


def _suggest_missing_stages(context: Context, submitted: Member | None, trained_count: int) -> Iterator[Suggestion]:
    if context.data.assumed_metric:
        reason = f"The metric {context.metric.name} was assumed, and every fit depends on it. Set the competition's."
        yield Suggestion(reason, "run metric=NAME")
    if submitted is None:
        yield Suggestion("Nothing has been submitted on this data and these folds.", "submit")
        return
    current = list(context.members.get_current().values())
    stackers = [member for member in current if member.level > 1]
    submitted_keys = {member.key for member in context.members.get_lineage(submitted)}
    has_unused_member = any(
        member.level == 1 and member.scored and member.key not in submitted_keys and member.info.origin != "submit"
        for member in filter_eligible(context, current)
    )
    has_outdated_stacker = any(find_exclusion(context, member) for member in stackers)
    if has_outdated_stacker or (has_unused_member and submitted.level > 1) or (trained_count > 1 and not stackers):
        yield Suggestion("Some members are not in an up-to-date ensemble. Stack, then blend and submit.", "stack")


def _suggest_new_members(context: Context, recipes: list[Recipe]) -> Iterator[Suggestion]:
    data = context.data
    step_names = {step.name for recipe in recipes for step in recipe.steps}
    has_text = bool(data.get_feature_names(ColumnKind.TEXT))
    if context.folds.forecast and not data.task.class_count and not any(recipe.model.history for recipe in recipes):
        yield Suggestion("No member uses the past values of a series.", "train model=lags")
    if has_text and not step_names & {"words", "letters"}:
        yield Suggestion("No member uses the words of the text columns.", "train model=sparse_linear features=words")
    elif has_text and "embeddings" not in step_names and has_libraries():
        yield Suggestion("No member uses pretrained text embeddings.", "train model=linear features=embeddings")
    if "crosses" not in step_names:
        reason = "No member uses target-encoded pairs of columns, which often give the largest single gain."
        yield Suggestion(reason, "train model=lightgbm features=crosses")
    if not any(recipe.model.name.startswith(("mlp", "tabm")) for recipe in recipes):
        yield Suggestion("No member is a neural net, whose errors differ most from those of trees.", "train model=mlp")
    if (feature_count := len(data.get_feature_names())) > 60 and "select" not in step_names:
        yield Suggestion(
            f"Some of the {feature_count} features are likely noise.", "train model=lightgbm features=select"
        )


def _suggest_variants(context: Context, leader: Member, trained: list[Member]) -> Iterator[Suggestion]:
    """Suggest variants of `leader`, the member whose removal raises the stack's loss most."""
    if leader.recipe is None or OBJECT in str(leader.recipe):  # Objects from a notebook cannot be written as YAML.
        return
    data, name, model = context.data, leader.name, leader.recipe.model
    write_experiment(context, leader, f"{name}_again")
    experiment = f"experiment={name}_again"
    if leader.bags < 3 and not model.deterministic:
        reason = f"{name} contributes most to the stack and has few bags. More bags lower its variance."
        yield Suggestion(reason, f"train {experiment} bag.count=5")
    has_pseudo_labels = any(member.recipe and member.recipe.pseudo for member in trained)
    if data.has_test and len(data.test) > len(data.y) and not has_pseudo_labels and not model.history:
        reason = "Test has more rows than train, so pseudo-labels may help."
        yield Suggestion(reason, f"train {experiment} name={name[:90]}_pseudo pseudo={name}")
    if model.space and not any(member.info.origin == "tune" for member in trained):
        reason = f"Nothing has been tuned. Start with {name}, which contributes most to the stack."
        yield Suggestion(reason, f"tune {experiment} name={name[:90]}_tuned tune.trials=50")
