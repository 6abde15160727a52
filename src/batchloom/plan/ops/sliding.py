"""window: runs of consecutive rows, as arrays."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from batchloom.blocks.block import Block, Ready
from batchloom.blocks.grouped import Grouped, GroupStage
from batchloom.blocks.origins import Origins
from batchloom.blocks.scope import Scope
from batchloom.columns import collation
from batchloom.columns.column import Column, Dense, Objects, Struct, slices
from batchloom.columns.forms import NUMPY, PYTHON, Array
from batchloom.columns.gaps import as_batched
from batchloom.plan import traps
from batchloom.plan.chunks import Tape
from batchloom.plan.facts import Access, By, Facts, Gives, Neighbours
from batchloom.plan.graph import unsettled
from batchloom.plan.node import SCAN_ROWS, Length, Node, Unary, count_of, node
from batchloom.plan.paging import Pages, grouped_pages
from batchloom.plan.positions import Positions
from batchloom.plan.side_reads import Labeller, failures_in, label_codes
from batchloom.plan.walk import Job
from batchloom.plan.windowed import Step, Window, Windowed


def _each_dense(column: Column, count: int, change: Any) -> Column | None:
    """`column` with `change` applied to each array, if all its fields are dense."""
    column = as_batched(column)
    if isinstance(column, Dense):
        array, owned = change(column)
        return Dense(array, NUMPY if column.form == PYTHON else column.form, owned=owned)
    if not isinstance(column, Struct):
        return None
    fields = [changed for field in column.fields if (changed := _each_dense(field, count, change)) is not None]
    return Struct(column.layout, fields, count) if len(fields) == len(column.fields) else None


class Stack(GroupStage):
    """Stacks groups of one size. A group with a hole in it is a hole."""

    def compute(self, block: Grouped, scope: Scope) -> Column:
        column, count, origins = block.child.compute(scope), len(block), block.child.origins
        shape = (count, len(column) // count)
        dense = _each_dense(column, count, lambda part: (part.gather().reshape(*shape, *part.array.shape[1:]), True))
        if dense is not None:
            return dense
        windows = []
        for rows in slices(block.bounds.tolist()):
            part = column.take(rows)
            failures = sorted(part.failures().values(), key=lambda failure: failure.skipped)
            windows.append(failures[0] if failures else collation.batch(part, origins.take(rows).name))
        return Objects(windows)


STACK = Stack("window")


def _runs(starts: Array, size: int) -> tuple[Array, Array]:
    """The rows of all the windows, and their bounds."""
    return (starts[:, None] + np.arange(size)).reshape(-1), np.arange(len(starts) + 1) * size


def _starts(changes: Array, size: int, shift: int, before: int = 0) -> tuple[Array, Array]:
    """The rows that start a window, and how far each row is into its group.

    A group starts at each row where `changes`. The first began `before` rows earlier.
    """
    rows = np.arange(len(changes))
    depth = rows - np.maximum.accumulate(np.where(changes, rows, -before))
    fits = depth[size - 1 :] >= size - 1
    return np.flatnonzero(fits & (depth[: len(fits)] % shift == 0)), depth


def _changes(labels: Array) -> Array:
    return np.concatenate([[False], labels[1:] != labels[:-1]])[: len(labels)]


@node
class Slide(Unary):
    kind = "window"
    size: int
    shift: int
    starts: Array | None = None
    """Where the windows start, if groups make that irregular."""

    @property
    def facts(self) -> Facts:
        copies = self.shift < self.size
        return Facts(Access.AT_RANDOM, Gives.GROUPS, By.POSITION, Neighbours.KEPT, copies, self._pages, None)

    def _pages(self, pages: Pages) -> Pages:
        return grouped_pages(count_of(self), pages)

    @property
    def source_rows(self) -> int:
        return self.size * self.parent.source_rows if self._strided() is None else 1

    def length(self) -> Length:
        length = self.parent.length()
        if self.starts is not None:
            return len(self.starts)
        return len(range(0, length - self.size + 1, self.shift)) if isinstance(length, int) else length

    def _strided(self) -> Column | None:
        column, size = self.parent.column(), self.size
        if column is None or len(column) < size:
            return None
        count = len(column) - size + 1
        return _each_dense(
            column, count, lambda part: (np.moveaxis(sliding_window_view(part.view(), size, 0), -1, 1), False)
        )

    def read(self, positions: Positions) -> Block:
        starts = positions.numbers * self.shift if self.starts is None else self.starts.take(positions.numbers)
        if (strided := self._strided()) is not None:
            return Ready(strided.take(starts), Origins(starts))
        rows, bounds = _runs(starts, self.size)
        return Grouped(STACK, self.parent.read(positions.runs(np.full(len(starts), self.size), rows)), bounds)

    def stages(self) -> Sequence[GroupStage]:
        return (STACK,)


@node
class StreamSlide(Windowed):
    """The carry is the rows that a later window can reach back to; the memo, how far the first is into its group."""

    kind = "window"
    recalls = True
    size: int
    shift: int
    labeller: Labeller | None

    @property
    def facts(self) -> Facts:
        order = By.POSITION if self.labeller is None else By.DATA
        return Facts(Access.IN_ORDER, Gives.GROUPS, order, Neighbours.KEPT, self.shift < self.size, None, None)

    @property
    def source_rows(self) -> int:
        return self.size * self.parent.source_rows

    def job(self) -> Job | None:
        return self.labeller

    def stages(self) -> Sequence[Any]:
        return (STACK, *super().stages())

    def input_size(self, wanted: int) -> int:
        return wanted * self.shift

    def next_window(self, tape: Tape) -> tuple[int, bool]:
        buffered, last = super().next_window(tape)
        return min(buffered, max(self.shift, 4 * SCAN_ROWS * self.shift // self.size)), last

    def step(self, window: Window) -> Step:
        count = len(window.rows)
        changes = np.zeros(count, bool) if self.labeller is None else _changes(window.notes["label"])
        for failure in failures_in(window).values():
            if not failure.skipped:
                raise failure.to_raise()
        starts, depth = _starts(changes, self.size, self.shift, window.memo or 0)
        rows, bounds = _runs(starts[starts + self.size > window.carried], self.size)
        first = max(0, count - max(1, self.size - 1))
        outputs = [Grouped(STACK, window.rows.take(rows), bounds)] if len(rows) else []
        return Step(outputs, np.arange(first, count), int(depth[first]))

    def recall(self, oldest: int, start: int, epoch: int) -> Array:
        return np.arange(oldest, start)


def with_neighbours(plan: Node, group: Any) -> Node:
    """`plan`, in the order of its source if a split by `group` has left another."""
    split = traps.parting(plan)
    if split is not None and split.facts.neighbours is Neighbours.GROUPED and isinstance(group, str | int):
        if getattr(split, "group", None) in (group, None):
            split = traps.parting(plan := plan.in_order())
    if split is not None:
        raise ValueError(
            "window() after this split would join rows that were not neighbours. Split by time with "
            "split(..., shuffle=False), or give split() and a window() right after it the same group=."
        )
    return plan


def sliding(parent: Node, size: int, shift: int, group: Any) -> Node:
    if parent.traits.indexed and group is None:
        return Slide(parent, size, shift)
    if not parent.traits.indexed or not isinstance(parent.length(), int) or unsettled(parent, values=True):
        return StreamSlide(parent, size, shift, None if group is None else Labeller("window", group))
    codes = label_codes(parent, group, "group")
    changes = _changes(codes)
    starts, _ = _starts(changes, size, shift)
    if not len(starts) and len(codes) and np.bincount(codes + 1).max() >= size:
        raise ValueError(f"no {size} consecutive samples share their {group!r}. Sort the data by that field first.")
    return Slide(parent, size, shift, starts)
