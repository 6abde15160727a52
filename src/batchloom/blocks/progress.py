"""A progress bar for long work. It appears only on a terminal, only after a second, and leaves no trace."""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from time import monotonic
from typing import Any

DELAY, INTERVAL = 1.0, 0.1


@contextmanager
def progress(description: str, total: int | None = None) -> Iterator[Callable[[int], None]]:
    """Gives a function to call with each amount that is done."""
    due, done = monotonic() + DELAY, 0
    bar: Any = None

    def advance(amount: int) -> None:
        nonlocal due, done, bar
        done += amount
        if monotonic() >= due:
            due = monotonic() + INTERVAL
            bar = bar or stack.enter_context(_bar(description, total))
            bar.update(bar.task_ids[0], completed=done, refresh=True)

    with ExitStack() as stack:
        yield advance if sys.stderr is not None and sys.stderr.isatty() else lambda amount: None


def _bar(description: str, total: int | None) -> Any:
    from rich import progress as bars
    from rich.console import Console

    text = bars.TextColumn("{task.description}", markup=False)
    columns = text, bars.BarColumn(), bars.MofNCompleteColumn(), bars.TimeRemainingColumn()
    bar = bars.Progress(
        *columns, console=Console(stderr=True), auto_refresh=False, transient=True, redirect_stdout=False
    )
    bar.add_task(description, total=total)
    return bar
