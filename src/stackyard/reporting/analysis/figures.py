"""Figures of the analysis tables. Each function returns a figure that a notebook displays and `savefig` writes."""

import io
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from stackyard.members.context import Context
from stackyard.reporting.analysis import errors, forecasts, history, members, stack

__all__ = [
    "plot_bag_curve",
    "plot_calibration",
    "plot_complexity",
    "plot_cv_against_public",
    "plot_cv_against_time",
    "plot_error_correlation",
    "plot_error_by_horizon",
    "plot_errors",
    "plot_forecast",
    "plot_fold_scores",
    "plot_hill_path",
    "plot_importance",
    "plot_residuals",
    "plot_study",
    "plot_thresholds",
]

_MAX_LABELS = 15
_LABEL_WIDTH = 44  # characters per line
_MAX_POINTS = 5_000
_TRANSFORM_LABELS = {"log1p": "log(1 + {})", "log": "log({})", "sqrt": "sqrt({})"}


class NotebookFigure(Figure):
    """A figure that a notebook displays without pyplot."""

    def _repr_png_(self) -> bytes:
        return render_png(self)


def render_png(figure: Figure) -> bytes:
    figure.savefig(buffer := io.BytesIO(), format="png", dpi=110)
    return buffer.getvalue()


@contextmanager
def _create_figure(title: str, labels: Sequence[str] = ()) -> Iterator[tuple[Figure, Axes]]:
    """Yield a figure and its axes, with `labels` down the y axis and enough height for them."""
    with matplotlib.rc_context({"text.parse_math": False, "font.size": 9}):  # A column name may contain dollar signs.
        line_count = len(labels) * max((label.count("\n") + 1 for label in labels), default=0)
        figure = NotebookFigure(figsize=(6, max(3.4, 0.9 + 0.145 * line_count)), layout="constrained")
        figure.suptitle(textwrap.fill(title, 70), x=0.01, horizontalalignment="left")
        axes = figure.subplots()
        axes.spines[["top", "right"]].set_visible(False)
        if labels:
            axes.set_yticks(range(len(labels)), labels)
            axes.set_ylim(len(labels) - 0.5, -0.5)
            axes.locator_params(axis="x", nbins=5)
        yield figure, axes


def _wrap_labels(names: Iterable[object]) -> list[str]:
    return [textwrap.fill(str(name), _LABEL_WIDTH) for name in names]


def _plot_lines(table: pd.DataFrame, title: str, ylabel: str, marker: str = "o") -> Figure:
    with _create_figure(title) as (figure, axes):
        for name, values in table.items():
            axes.plot(table.index, values, marker=marker, markersize=4, linewidth=1, label=name)
        axes.set(xlabel=table.index.name, ylabel=ylabel)
        if table.index.dtype.kind == "i":
            axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        elif table.index.dtype.kind == "M":
            axes.xaxis.set_major_formatter(ConciseDateFormatter(AutoDateLocator()))
        if table.shape[1] > 1:
            axes.legend(frameon=False)
    return figure


def plot_fold_scores(context: Context, names: Sequence[str] | None = None) -> Figure:
    """Plot each fold's score minus the best member's, for the members `names` or for all."""
    table = members.fold_scores(context, names).head(_MAX_LABELS)
    # A fold is easy or hard for every member, so only differences within a fold are informative.
    differences = table - table.iloc[0]
    with _create_figure("Score on each fold, minus the best member's", _wrap_labels(table.index)) as (figure, axes):
        axes.plot(differences.to_numpy(), range(len(table)), "o", color="C0", alpha=0.45, markersize=4)
        axes.plot(differences.mean(axis=1), range(len(table)), "|", color="black", markersize=10)
        axes.axvline(0, color="grey", linewidth=0.6)
        axes.set_xlabel(context.metric.name)
    return figure


def plot_error_correlation(context: Context, names: Sequence[str] | None = None) -> Figure:
    """Plot a heat map of the correlation of errors, for the members `names` or for level 1."""
    table = members.error_correlation(context, names).iloc[:_MAX_LABELS, :_MAX_LABELS]
    labels = _wrap_labels(f"{number}: {name}" for number, name in enumerate(table.index, 1))
    with _create_figure("Correlation of errors", labels) as (figure, axes):
        figure.colorbar(axes.imshow(table, cmap="Blues", vmax=1))
        axes.set_xticks(range(len(table)), [str(index + 1) for index in range(len(table))])
    return figure


def plot_importance(context: Context, names: Sequence[str] | None = None) -> Figure:
    """Plot the most important features of the tree models among `names`, or among all members."""
    shares = members.importance(context, names).iloc[:_MAX_LABELS, 0]
    with _create_figure("Share of the tree models' importance", _wrap_labels(shares.index)) as (figure, axes):
        axes.barh(range(len(shares)), shares)
    return figure


def plot_bag_curve(context: Context, name: str | None = None) -> Figure:
    """Plot the member's score against its number of bags."""
    table = members.bag_curve(context, name)
    return _plot_lines(table[["score"]], f"Score against bags: {table['member'].iloc[0]}", context.metric.name)


def plot_complexity(context: Context, parameter: str, model: str | None = None) -> Figure:
    """Plot training and OOF loss over a sweep of `parameter`, for one `model` or for all."""
    table = members.complexity(context, parameter, model)
    return _plot_lines(table[["training", "oof"]], "Training and OOF loss", f"{context.metric.loss} loss")


def plot_hill_path(context: Context, names: Sequence[str] | None = None) -> Figure:
    """Plot the member that each step of hill climbing adds, and the loss after that step."""
    table = stack.hill_path(context, names)
    labels = _wrap_labels(f"{step}: {name}" for step, name in table["member"].items())
    with _create_figure("Hill climbing: the member added at each step", labels) as (figure, axes):
        axes.plot(table["loss"], range(len(table)), marker="o", markersize=4)
        axes.grid(axis="y", color="0.92")
        # Without a minimum range, a negligible gain would fill the whole axis.
        lower, upper = axes.get_xlim()
        axes.set_xlim(min(lower, 0.995 * table["loss"].max()), max(upper, 1.0002 * table["loss"].max()))
        axes.set_xlabel(f"{context.metric.loss} loss")
    return figure


def plot_calibration(context: Context, name: str | None = None) -> Figure:
    """Plot the observed frequency against the member's predicted probability."""
    table = errors.calibration(context, name).set_index("predicted")
    return _plot_lines(table[["observed"]].assign(perfect=table.index), "Calibration", "observed frequency")


def plot_thresholds(context: Context, name: str | None = None, target: int = 0) -> Figure:
    """Plot precision, recall, F1 and accuracy against the threshold. `target` counts from 0."""
    return _plot_lines(errors.thresholds(context, name, target), "Scores by threshold", "", marker="")


def plot_residuals(context: Context, name: str | None = None, target: int = 0) -> Figure:
    """Plot the member's OOF residuals against its predictions, on the metric's scale. `target` counts from 0."""
    task = context.data.task
    table = errors.residuals(context, name, target)
    table = table.sample(min(len(table), _MAX_POINTS), random_state=0)
    true, predicted = table["true"].to_numpy(), table["predicted"].to_numpy()
    label = _TRANSFORM_LABELS.get(task.transform, "{}")
    if task.transform in _TRANSFORM_LABELS:
        true, predicted = task.to_model_scale(true), task.to_model_scale(predicted)
    with _create_figure(f"Residuals, on the scale of {context.metric.name}") as (figure, axes):
        axes.plot(predicted, true - predicted, ".", alpha=0.3, markersize=3)
        axes.axhline(0, color="grey", linewidth=0.6)
        axes.set(xlabel=label.format("predicted"), ylabel=f"{label.format('true')} − {label.format('predicted')}")
    return figure


def plot_errors(context: Context, name: str | None = None) -> Figure:
    """Plot the calibration for a target of classes, and the residuals for a target of numbers."""
    if context.data.task.class_count:
        return plot_calibration(context, name)
    return plot_residuals(context, name)


def plot_forecast(context: Context, name: str | None = None, worst: bool = False, target: int = 0) -> Figure:
    """Plot the history, OOF predictions and forecast of the sum of all series, or of the `worst` series."""
    table = forecasts.forecast(context, name, worst, target)
    return _plot_lines(table, str(table.columns.name), context.data.task.targets[target], marker="")


def plot_error_by_horizon(context: Context, name: str | None = None) -> Figure:
    """Plot the member's OOF score against the number of periods after the origin."""
    return _plot_lines(forecasts.error_by_horizon(context, name), "Error by horizon", context.metric.name)


def plot_study(context: Context, study: str | None = None) -> Figure:
    """Plot each trial's loss and the best loss so far, for `study` or for the latest study."""
    return _plot_lines(history.study_history(context, study)[["loss", "best"]], "Completed trials", "loss")


def plot_cv_against_time(context: Context) -> Figure:
    """Plot the stack's CV score against the elapsed time of the latest budgeted run."""
    return _plot_lines(history.cv_against_time(context), "CV against time", context.metric.name)


def plot_cv_against_public(context: Context) -> Figure:
    """Plot each submission's public score against its CV score."""
    table = history.cv_against_public(context).dropna(subset="cv")
    with _create_figure("CV against the public leaderboard") as (figure, axes):
        axes.plot(table["cv"], table["public"], "o")
        for number, point in zip(table.index, np.asarray(table[["cv", "public"]]), strict=True):
            axes.annotate(str(number), point, xytext=(4, 4), textcoords="offset points")
        axes.set(xlabel="CV", ylabel="public")
    return figure
