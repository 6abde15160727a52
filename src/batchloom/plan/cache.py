"""cache: every row computed once, then read at random from memory."""

from collections.abc import Iterator, Sequence
from dataclasses import field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from batchloom.blocks.block import Block, Mapped, Ready
from batchloom.blocks.combined import scattered
from batchloom.blocks.origins import Origins
from batchloom.blocks.scope import Scope
from batchloom.columns.column import Column, Dense, Objects, Struct, good_rows
from batchloom.columns.failure import Failure
from batchloom.columns.forms import Array
from batchloom.columns.joining import concatenate
from batchloom.columns.tables import from_samples
from batchloom.plan.node import Job, Length, Node, Runner, Unary, Walk, node
from batchloom.plan.positions import Positions
from batchloom.stages.guard import Guard

REPORT_AGAIN = Guard(limit=None)


class _Collect(Job):
    """Gives a block's samples in compact form, and its failures."""

    def __call__(self, block: Block, scope: Scope) -> tuple[Column, dict[int, Failure]]:
        column = block.compute(scope)
        if failures := column.failures():
            column = column.take(good_rows(len(column), failures))
        scope.held = max(scope.held, len(column) * column.row_bytes())
        return _kept(column), failures


COLLECT = _Collect("cache")


def _kept(column: Column) -> Column:
    """`column` in a form that can be read again and again."""
    if isinstance(column, Struct):
        return Struct(column.layout, list(map(_kept, column.fields)), len(column))
    if isinstance(column, Objects) and not column.kept:
        return from_samples(column.items)
    return Dense(column.array, column.form, column.index) if isinstance(column, Dense) else column


class Filled(NamedTuple):
    size: int
    read_good: Any
    """Reads the rows that are not holes, which it numbers without gaps."""
    holes: dict[int, Failure]
    column: Column | None = None

    def read(self, numbers: Array) -> Block:
        origins = Origins(numbers)
        if not self.holes:
            return self.read_good(numbers, origins)
        holes = np.array(list(self.holes))
        before = holes.searchsorted(numbers)
        missing = holes.take(before, mode="clip") == numbers
        pieces = []
        if len(rows := np.flatnonzero(~missing)):
            pieces.append((self.read_good((numbers - before)[rows], origins.take(rows)), rows))
        if len(rows := np.flatnonzero(missing)):
            failures = Objects([replace(self.holes[number], skipped=False) for number in numbers[rows].tolist()])
            pieces.append((Mapped(REPORT_AGAIN, Ready(failures, origins.take(rows))), rows))
        return scattered(pieces)


@node
class Cache(Unary):
    kind = "cache"
    filled: list[Filled] = field(default_factory=list)
    """Shared by every copy of the node, so that it is filled once."""

    @property
    def indexed(self) -> bool:
        return True

    @property
    def seekable(self) -> bool:
        return True

    @property
    def feeders(self) -> Sequence[Node]:
        return () if self.filled else self.parents

    def length(self) -> Length:
        return self.filled[0].size if self.filled else self.parent.length()

    def read(self, positions: Positions) -> Block:
        return self.filled[0].read(positions.numbers)

    def column(self) -> Column | None:
        return self.filled[0].column if self.filled else None

    def prepare(self, runner: Runner) -> None:
        if not self.filled:
            self.filled.append(self._fill(runner))

    def _columns(self, runner: Runner, holes: dict[int, Failure]) -> Iterator[Column]:
        self.parent.prepare(runner)
        start = 0
        for chunk, (column, failures) in runner.each(
            COLLECT, self.parent.chunks(Walk(runner, size=64), None), self.span
        ):
            for row, failure in failures.items():
                if not failure.skipped:
                    error = failure.to_raise()
                    error.add_note("To leave such samples out of a cache, put skip_errors() before cache().")
                    raise error
                holes[start + row] = failure
            start += len(chunk.block)
            if len(column):
                yield column

    def _fill(self, runner: Runner) -> Filled:
        holes: dict[int, Failure] = {}
        column = _kept(concatenate(list(self._columns(runner, holes)) or [Objects([])]))
        return Filled(len(column) + len(holes), partial(_read_column, column), holes, None if holes else column)


def _read_column(column: Column, rows: Array, origins: Origins) -> Block:
    return Ready(column.take(rows), origins)
