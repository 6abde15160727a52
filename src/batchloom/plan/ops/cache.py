"""cache: every row computed once, then read at random from memory."""

from collections.abc import Iterator, Sequence
from dataclasses import field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from batchloom.blocks.block import Block, Ready
from batchloom.blocks.combined import around_holes
from batchloom.blocks.origins import Origins
from batchloom.blocks.progress import progress
from batchloom.blocks.scope import Scope
from batchloom.blocks.stages.guard import Guard
from batchloom.columns.column import Column, Dense, Objects, each_field, good_rows
from batchloom.columns.failure import Failure
from batchloom.columns.forms import NUMPY, Array
from batchloom.columns.holes import Holes
from batchloom.columns.joining import joined_to_keep
from batchloom.columns.tables import REFERENCED_BYTES, from_samples
from batchloom.plan import traps
from batchloom.plan.facts import Access, By, Facts, Gives, Neighbours
from batchloom.plan.node import UNSIGNED, Length, Node, NoLength, Unary, node
from batchloom.plan.positions import Positions
from batchloom.plan.walk import Job, Walk

REPORT_AGAIN = Guard(limit=None)


class Collected(NamedTuple):
    column: Column
    """A block's samples, in compact form."""
    failures: dict[int, Failure]
    notes: Any = None


class Collect(Job):
    def __call__(self, block: Block, scope: Scope) -> Collected:
        column = block.compute(scope)
        if failures := column.failures():
            column = column.take(good_rows(len(column), failures))
        scope.peak_bytes = max(scope.peak_bytes, len(column) * column.row_bytes())
        return Collected(each_field(_compact, column), failures)


COLLECT = Collect("cache")


def _compact(column: Column) -> Column:
    return from_samples(column.items) if isinstance(column, Objects) and not column.kept else column


def _settled(column: Column) -> Column:
    """Large rows, such as images, each in memory of its own: joining then copies none, and no worker's is held."""
    if isinstance(column, Objects):
        lent = (type(item) is np.ndarray and not item.flags.owndata for item in column.items)
        return Objects([item.copy() if copy else item for item, copy in zip(column.items, lent, strict=True)], True)
    if isinstance(column, Dense) and column.index is None and column.form == NUMPY:
        if column.row_bytes() >= REFERENCED_BYTES:
            return Objects([row.copy() for row in column.array], kept=True)
    return column


class Filled(NamedTuple):
    size: int
    read_good: Any
    """Reads the rows that are not holes, which it numbers without gaps."""
    holes: Holes[Failure]
    column: Column | None = None

    def read(self, numbers: Array) -> Block:
        good, holes = self.holes.among(numbers)
        failures = {row: replace(hole, skipped=False) for row, hole in holes.items()}
        return around_holes(partial(self.read_good, good), failures, Origins(numbers), REPORT_AGAIN)


@node
class Cache(Unary):
    kind = "cache"
    facts = Facts(Access.STORED, Gives.SAME, By.POSITION, Neighbours.KEPT, False, None, None)
    filled: list[Filled] = field(default_factory=list, metadata=UNSIGNED)
    """Shared by every copy of the node, so that it is filled once."""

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

    def prepare(self, walk: Walk) -> None:
        if not self.filled:
            self.filled.append(self._fill(walk))

    def _collected(self, job: Job, walk: Walk, holes: dict[int, Failure]) -> Iterator[Collected]:
        self.parent.prepare(walk)
        walk = walk._replace(size=64, peeking=False).checking(partial(traps.check_no_draws, "cache"))
        start, length = 0, self.parent.length()
        with progress("Filling the cache", length if isinstance(length, int) else None) as advance:
            for chunk, collected in walk.runner.each(job, self.parent.chunks(walk, None), self.source_rows):
                for row, failure in collected.failures.items():
                    if not failure.skipped:
                        error = failure.to_raise()
                        error.add_note("To leave such samples out of a cache, put skip_errors() before cache().")
                        raise error
                    holes[start + row] = failure
                start += len(chunk.block)
                advance(len(chunk.block))
                yield collected

    def _fill(self, walk: Walk) -> Filled:
        holes: dict[int, Failure] = {}
        column = joined_to_keep([each_field(_settled, each.column) for each in self._collected(COLLECT, walk, holes)])
        return Filled(len(column) + len(holes), partial(_read_column, column), Holes(holes), None if holes else column)


def _read_column(column: Column, rows: Array, origins: Origins) -> Block:
    return Ready(column.take(rows), origins)
