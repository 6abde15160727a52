"""cache: every row computed once, then read at random from memory."""

from collections.abc import Iterator, Sequence
from dataclasses import field, replace
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from batchloom.blocks.block import Block, Mapped, Ready
from batchloom.blocks.combined import scattered
from batchloom.blocks.origins import Origins
from batchloom.blocks.progress import progress
from batchloom.blocks.scope import Scope
from batchloom.blocks.stages.guard import Guard
from batchloom.columns.column import Column, Dense, Objects, Struct, good_rows
from batchloom.columns.failure import Failure
from batchloom.columns.forms import NUMPY, Array
from batchloom.columns.joining import all_are, concatenate
from batchloom.columns.tables import REFERENCED_BYTES, from_samples
from batchloom.plan.node import Job, Length, Node, NoLength, Runner, Unary, Walk, node
from batchloom.plan.positions import Positions

REPORT_AGAIN = Guard(limit=None)


class _Collect(Job):
    """Gives a block's samples in compact form, and its failures."""

    def __call__(self, block: Block, scope: Scope) -> tuple[Column, dict[int, Failure]]:
        column = block.compute(scope)
        if failures := column.failures():
            column = column.take(good_rows(len(column), failures))
        scope.peak_bytes = max(scope.peak_bytes, len(column) * column.row_bytes())
        return _kept(column), failures


COLLECT = _Collect("cache")


def _kept(column: Column) -> Column:
    """`column` in a form that can be read again and again."""
    if isinstance(column, Struct):
        return Struct(column.layout, list(map(_kept, column.fields)), len(column))
    if isinstance(column, Objects) and not column.kept:
        return from_samples(column.items)
    return Dense(column.array, column.form, column.index) if isinstance(column, Dense) else column


def _settled(column: Column) -> Column:
    """Large rows, such as images, each in memory of its own: joining then copies none, and no worker's is held."""
    if isinstance(column, Struct):
        return Struct(column.layout, list(map(_settled, column.fields)), len(column))
    if isinstance(column, Objects):
        lent = (type(item) is np.ndarray and not item.flags.owndata for item in column.items)
        return Objects([item.copy() if copy else item for item, copy in zip(column.items, lent, strict=True)], True)
    if isinstance(column, Dense) and column.index is None and column.form == NUMPY:
        if column.row_bytes() >= REFERENCED_BYTES:
            return Objects([row.copy() for row in column.array], kept=True)
    return column


def _joined(columns: Sequence[Column]) -> Column:
    if all_are(columns, Struct) and all(column.layout == columns[0].layout for column in columns):
        fields = zip(*(column.fields for column in columns), strict=True)
        return Struct(columns[0].layout, list(map(_joined, fields)), sum(map(len, columns)))
    if any(isinstance(column, Objects) for column in columns):
        parts = (column.items if isinstance(column, Objects) else column.samples() for column in columns)
        return Objects(list(chain.from_iterable(parts)), kept=True)
    return _kept(concatenate(columns))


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
    def running_parents(self) -> Sequence[Node]:
        return () if self.filled else self.parents

    def length(self) -> Length:
        if self.filled:
            return self.filled[0].size
        length = self.parent.length()
        return length if isinstance(length, int) else NoLength(f"{length.reason}, and the cache is not filled yet")

    def read(self, positions: Positions) -> Block:
        return self.filled[0].read(positions.numbers)

    def column(self) -> Column | None:
        return self.filled[0].column if self.filled else None

    def prepare(self, runner: Runner) -> None:
        if not self.filled:
            self.filled.append(self._fill(runner))

    def _columns(self, runner: Runner, holes: dict[int, Failure]) -> Iterator[Column]:
        self.parent.prepare(runner)
        start, length, chunks = 0, self.parent.length(), self.parent.chunks(Walk(runner, size=64), None)
        with progress("Filling the cache", length if isinstance(length, int) else None) as advance:
            for chunk, (column, failures) in runner.each(COLLECT, chunks, self.source_rows):
                for row, failure in failures.items():
                    if not failure.skipped:
                        error = failure.to_raise()
                        error.add_note("To leave such samples out of a cache, put skip_errors() before cache().")
                        raise error
                    holes[start + row] = failure
                start += len(chunk.block)
                advance(len(chunk.block))
                if len(column):
                    yield column

    def _fill(self, runner: Runner) -> Filled:
        holes: dict[int, Failure] = {}
        column = _joined(list(map(_settled, self._columns(runner, holes))) or [Objects([])])
        return Filled(len(column) + len(holes), partial(_read_column, column), holes, None if holes else column)


def _read_column(column: Column, rows: Array, origins: Origins) -> Block:
    return Ready(column.take(rows), origins)
