"""Prints messages, tables and progress bars, and copies them to the log."""

import logging
import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from rich.console import Console

log = logging.getLogger("stackyard")
log.addHandler(logging.NullHandler())
log.setLevel(logging.INFO)
log.propagate = False

# Markup is off because column names and labels are the user's text.
_console = Console(markup=False, highlight=False, emoji=False)


def print_message(text: str, style: str | None = None) -> None:
    log.info(text)
    _console.print(text, style=style, soft_wrap=True)


def print_warning(text: str) -> None:
    print_message(f"Warning: {text}", "yellow")


def print_table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    """Print aligned columns. No cell is truncated, since users copy names from the table."""
    cells = [list(header), *([_format_cell(value) for value in row] for row in rows)]
    widths = [max(len(row[column]) for row in cells) for column in range(len(header))]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]
    print_message(lines[0], "bold")
    print_message("\n".join(lines[1:]))


def _format_cell(value: object) -> str:
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    return f"{value:.6g}" if isinstance(value, float) else str(value)


@contextmanager
def show_progress(title: str) -> Iterator[Callable[[float, float], None]]:
    """Yield a function of (completed, total) that updates a bar, or prints a line every 10 s if output is piped."""
    from rich.progress import BarColumn, Progress, TextColumn

    columns = TextColumn(title, markup=False), BarColumn(), TextColumn("{task.description}")
    is_interactive = _console.is_terminal or _console.is_jupyter
    start_time = print_time = time.monotonic()
    with Progress(*columns, console=_console, transient=True, disable=not is_interactive, refresh_per_second=4) as bar:
        task = bar.add_task("")

        def update_progress(completed: float, total: float) -> None:
            nonlocal print_time
            now = time.monotonic()
            remaining = (
                f", about {(now - start_time) * max(total - completed, 0) / completed:.0f} s left" if completed else ""
            )
            text = f"{min(completed / max(total, 1e-9), 1):.0%}{remaining}"
            bar.update(task, completed=completed, total=total, description=text)
            if not is_interactive and now - print_time > 10:
                print_time = now
                print_message(f"{title}: {text}")

        yield update_progress
