"""Renders one self-contained page: what was submitted, how good it is, and what to try next."""

import base64
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from importlib import resources
from typing import NamedTuple

import jinja2
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from stackyard.fitting.permutation import load_permutation_importance
from stackyard.members.context import Context
from stackyard.members.leaderboard import build_leaderboard, compute_paired_gain, get_score
from stackyard.members.registry import Member
from stackyard.reporting.analysis import data, errors, figures, history, members, stack, train_test
from stackyard.reporting.analysis.advice import suggest_next_steps
from stackyard.reporting.analysis.common import get_member, get_members
from stackyard.reporting.submissions import Submissions

_VISIBLE_ROWS = 12  # A longer table scrolls.
_MAX_ROWS = 500
_MAX_CELL_LENGTH = 200
_MAX_CONFUSION_LABELS = 15


class Cell(NamedTuple):
    text: str
    is_number: bool


@dataclass(frozen=True)
class TableCard:
    title: str
    caption: str
    table: pd.DataFrame
    wide: bool = False

    @property
    def header(self) -> list[Cell]:
        cells = [Cell(str(name), dtype.kind in "if") for name, dtype in self.table.dtypes.items()]
        return [Cell(self.table.index.name or "", False), *cells]

    @property
    def rows(self) -> list[list[Cell]]:
        rows = self.table.head(_MAX_ROWS).itertuples(name=None)
        return [[Cell(str(name), False), *map(_format_cell, values)] for name, *values in rows]


@dataclass(frozen=True)
class FigureCard:
    caption: str
    figure: Figure
    wide: bool = False

    @property
    def image(self) -> str:
        return base64.b64encode(figures.render_png(self.figure)).decode()


type Cards = Iterator[TableCard | FigureCard]


def render_report(context: Context) -> str:
    """Return the HTML of the report. It describes the submitted member, or else the one that would be submitted."""
    submissions = Submissions(context.store)
    record = submissions.get_latest(context.key)
    submitted = context.members.find_by_key(record["key"]) if record else None
    current = context.members.get_current()
    if submitted and submitted.scored and submitted.name in current and current[submitted.name].key == submitted.key:
        subject = submitted
    else:
        subject = get_member(context, None)
    contributions = stack.contributions(context)
    segments = errors.worst_segments(context, subject.name)
    sections = {
        "Members": _iter_member_cards(context, subject),
        "The forecast": _iter_forecast_cards(context, subject.name),
        "Side tables": _iter_link_cards(context),
        "The stack": _iter_stack_cards(context, contributions),
        f"Errors of {subject.name}": _iter_error_cards(context, subject.name, segments),
        "Train against test": _iter_drift_cards(context),
        "History": _iter_history_cards(context, submissions),
    }
    source = resources.files("stackyard.reporting.analysis").joinpath("report.html").read_text(encoding="utf-8")
    template = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined).from_string(source)
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # A name may have a glyph that the font lacks.
        return template.render(
            context=context,
            record=record,
            quality=_describe_quality(context, submitted if submitted and submitted.scored else subject),
            suggestions=suggest_next_steps(context, submitted, contributions, segments),
            warnings=data.warnings(context),
            sections={title: list(cards) for title, cards in sections.items()},
            visible_rows=_VISIBLE_ROWS,
        )


def _format_cell(value: object) -> Cell:
    if pd.isna(value):
        return Cell("", False)
    if isinstance(value, float) and 1e5 <= abs(value) < 1e15:
        return Cell(f"{value:.0f}", True)
    if isinstance(value, float):
        return Cell(f"{value:.5g}", True)
    text = str(value).removesuffix(" 00:00:00")
    if len(text) > _MAX_CELL_LENGTH:
        text = f"{text[:_MAX_CELL_LENGTH]}…"
    return Cell(text, isinstance(value, int))


def _describe_quality(context: Context, member: Member) -> dict[str, object]:
    best = get_members(context, None, level=1)[0]
    score = get_score(context, member)
    fold_scores = pd.Series(score.per_fold).dropna()
    gain, half_width = compute_paired_gain(context, member, best)
    return {
        "name": member.name,
        "score": score.overall,
        "range": context.folds.describe_score_range(score.per_fold)
        or f", from {fold_scores.min():.4g} to {fold_scores.max():.4g} over {len(fold_scores)} folds",
        "fold_count": len(fold_scores),
        "best": best.name,
        "gain": gain,
        "half_width": half_width,
    }


def _iter_member_cards(context: Context, subject: Member) -> Cards:
    board = build_leaderboard(context).set_index("name").replace({"overrides": r"model\.params\."}, "", regex=True)
    caption = "Scores are on the rows that every member scored. Spread is the standard deviation over the folds."
    yield TableCard("Leaderboard", caption, board.loc[:, (board.notna() & (board != "")).any()], wide=True)
    if len(board) > 1:
        caption = "A member is reliably worse than the best only if all its dots are on one side of the line."
        yield FigureCard(caption, figures.plot_fold_scores(context))
    if (permutation := load_permutation_importance(context, subject)) is not None:
        caption = f"The rise in the loss of {subject.name} when a column is shuffled among the OOF rows."
        yield TableCard("Permutation importance", caption, permutation)
    elif len(members.importance(context)):
        caption = "Split gain, including splits on noise. The stage importance measures what the score depends on."
        yield FigureCard(caption, figures.plot_importance(context))
    best_names = [member.name for member in get_members(context, None, level=1)[:15]]
    if len(decomposition := members.bias_variance(context, best_names)):
        yield FigureCard("More bags stop helping where the curve flattens.", figures.plot_bag_curve(context))
        yield TableCard("Bias and variance", "Bagging removes only the variance.", decomposition)


def _iter_forecast_cards(context: Context, name: str) -> Cards:
    if context.folds.forecast is None or context.data.task.class_count:
        return
    yield FigureCard("The forecast should continue the history.", figures.plot_forecast(context, name))
    yield FigureCard("The series with the largest loss.", figures.plot_forecast(context, name, worst=True))
    yield FigureCard("The score by distance from the origin.", figures.plot_error_by_horizon(context, name))


def _iter_link_cards(context: Context) -> Cards:
    if not len(links := data.side_tables(context)):
        return
    caption = "train and test are the shares of rows that have a match."
    if len(importance := members.importance(context).iloc[:, 0]):
        # A lookup under another link has no columns of its own: its name is the second part of theirs.
        features = "." + importance.index.astype(str)
        shares = [importance[features.str.contains(f".{name}.", regex=False)].sum() for name in links.index]
        links.insert(links.columns.get_loc("evidence"), "importance", shares)
        links = links.sort_values("importance", ascending=False)
        caption += " importance is the share of the tree models' split gain that comes from the link's columns."
    yield TableCard("Links", caption, links.round(3).rename_axis("name"), wide=True)


def _iter_stack_cards(context: Context, contributions: pd.DataFrame) -> Cards:
    if len(contributions) < 2:
        return
    yield TableCard("Contribution of each member", "In a linear stack of all level-1 members.", contributions.round(3))
    if stackers := [member.name for member in get_members(context, None) if member.inputs][:5]:
        yield TableCard("Stack weights", "The mean over the folds.", stack.stack_weights(context, stackers).round(3))
    correlation = figures.plot_error_correlation(context, list(contributions.index[:15]))
    yield FigureCard("Pale squares are pairs that complement each other.", correlation)
    yield FigureCard("A member can be added more than once, which raises its weight.", figures.plot_hill_path(context))


def _iter_error_cards(context: Context, name: str, segments: pd.DataFrame) -> Cards:
    task = context.data.task
    suffix = f" For {task.targets[0]}." if len(task.targets) > 1 else ""
    if task.class_count:
        caption = "The probabilities are calibrated where the two lines coincide."
    else:
        caption = f"A bend or a fan is structure that the models miss.{suffix}"
    yield FigureCard(caption, figures.plot_errors(context, name))
    if task.class_count == 2:
        yield FigureCard(f"The effect of moving the threshold.{suffix}", figures.plot_thresholds(context, name))
    if task.labels:
        confusion = errors.confusion(context, name)
        if len(confusion) <= _MAX_CONFUSION_LABELS:
            caption = f"A row per true label, and a column per predicted label.{suffix}"
            yield TableCard("Confusion", caption, confusion, wide=len(confusion) > 8)
        else:
            counts = confusion.mask(np.eye(len(confusion), dtype=bool), 0).stack().nlargest(50)
            pairs = counts[counts > 0].rename("rows").reset_index("predicted")
            yield TableCard("Confusion", f"The pairs of labels that are confused most often.{suffix}", pairs)
    if len(segments):
        table = segments.set_index("column").round(3)
        table = table.loc[:, (table != "").any()]
        yield TableCard("Worst segments", "A new feature has most to gain on these rows.", table, wide=True)
    worst_rows = errors.worst_rows(context, name, 10).iloc[:, :25]
    yield TableCard("Worst rows", "Look for wrong labels and outliers.", worst_rows, wide=True)


def _iter_drift_cards(context: Context) -> Cards:
    columns = data.columns(context).sort_values("explains", ascending=False)
    caption = "explains is the share of the target's variance that the column explains alone. drift is from 0 to 1."
    yield TableCard("Columns", caption, columns.round(3), wide=True)
    if not context.data.has_test or len(context.data.test) < train_test.MIN_TEST_ROWS:
        return
    names = [member.name for member in get_members(context, None)[:_VISIBLE_ROWS]]
    validation = train_test.adversarial(context, names)
    causes = validation.columns.drop(columns="disjoint").head(_VISIBLE_ROWS - 2).round(3)
    yield TableCard("Adversarial validation", validation.summary, causes)
    if validation.has_difference:
        caption = "The CV score on all rows, and on the 20% of them that are most like test."
        if validation.recommends_weights:
            caption += " To give such rows more weight in training and scoring, add weight=adversarial."
        yield TableCard("Scores on the rows most like test", caption, validation.scores)
    drift = members.prediction_drift(context, names).round({"drift": 3})
    drift = drift.sort_values("drift", ascending=False, kind="stable")
    caption = "A member whose test predictions differ from its OOF predictions may mislead the stack."
    yield TableCard("Drift in the predictions", caption, drift[~drift.index.duplicated()])


def _iter_history_cards(context: Context, submissions: Submissions) -> Cards:
    if len(table := submissions.build_table(context)):
        caption = "Record a public score with: stackyard submit submission=N public=SCORE"
        yield TableCard("Submissions", caption, table.drop(columns="members")[::-1], wide=True)
    if len(history.cv_against_time(context)) > 1:
        yield FigureCard("A larger budget helps only while this improves.", figures.plot_cv_against_time(context))
    if len(history.cv_against_public(context)) > 1:
        yield FigureCard("CV can be trusted if the two scores rise together.", figures.plot_cv_against_public(context))
    for study in history.studies(context)[-2:]:
        yield FigureCard(f"Study {study}.", figures.plot_study(context, study))
        importance = history.parameter_importance(context, study).to_frame().round(3)
        yield TableCard("Parameter importance", f"Study {study}.", importance)
