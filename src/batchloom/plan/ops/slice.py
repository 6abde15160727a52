"""take, skip and shard."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from batchloom.blocks.block import Block
from batchloom.columns.column import Column
from batchloom.columns.forms import Array
from batchloom.plan import traps
from batchloom.plan.chunks import Chunk, Cursor, Locator
from batchloom.plan.facts import Access, By, Facts, Gives, Neighbours
from batchloom.plan.node import Length, Node, NoLength, Unary, count_of, is_endless, node
from batchloom.plan.ops.map import counted
from batchloom.plan.paging import Pages
from batchloom.plan.positions import Positions
from batchloom.plan.walk import Walk


@node
class Slice(Unary):
    """The rows that `[start:stop:step]` gives of a list."""

    kind = "slice"
    start: int = 0
    stop: int | None = None
    step: int = 1

    @property
    def facts(self) -> Facts:
        return Facts(Access.AT_RANDOM, Gives.SAME, By.POSITION, Neighbours.KEPT, False, self._pages, None)

    def _pages(self, pages: Pages) -> Pages:
        return pages._replace(edges=(-((self.start - pages.edges) // self.step)).clip(0, count_of(self)))

    def length(self) -> Length:
        length = self.parent.length()
        if isinstance(length, NoLength):
            if self.stop is None:
                return length
            if not (length.endless and self.traits.indexed):
                return NoLength("the stream before take() may end first") if length.endless else length
            length = self.stop
        return len(range(length)[self.start : self.stop : self.step])

    def read(self, positions: Positions) -> Block:
        numbers = positions.numbers if self.step == 1 else positions.numbers * self.step
        return self.parent.read(positions.at(numbers + self.start if self.start else numbers))

    def chunks(self, walk: Walk, cursor: Cursor) -> Iterator[Chunk]:
        return super().chunks(walk, cursor) if self.traits.indexed else self._streamed(walk, cursor)

    def _streamed(self, walk: Walk, cursor: Cursor) -> Iterator[Chunk]:
        stop = self.stop
        if stop is not None and (cursor or [0])[0] >= stop:
            return
        size = walk.size * self.step
        for first, chunk in counted(self.parent, walk._replace(size=min(size, stop or size)), cursor):
            end = first + len(chunk.block) if stop is None else min(first + len(chunk.block), stop)
            low = max(self.start - first, (self.start - first) % self.step)
            if low < end - first:
                if self.step == 1:
                    yield chunk.cut(low, end - first)
                else:
                    yield thinned(chunk, np.arange(low, end - first, self.step))
            if end == stop:
                return

    def column(self) -> Column | None:
        column = self.parent.column()
        if column is None or self.step != 1:
            return None
        rows = range(len(column))[self.start : self.stop]
        return column.take(slice(rows.start, max(rows.start, rows.stop)))


@node
class Shard(Slice):
    kind = "shard"

    @property
    def facts(self) -> Facts:
        return super().facts._replace(order=By.RANK)


@node
class Skip(Slice):
    """A slice that leaves out the start of a dataset that ends, which the user may well use for something else."""

    def chunks(self, walk: Walk, cursor: Cursor) -> Iterator[Chunk]:
        return super().chunks(walk.checking(partial(traps.check_fixed_order, "skip")), cursor)


def sliced(plan: Node, start: int, stop: int | None = None, step: int = 1) -> Node:
    if not start or is_endless(plan.length()):
        return Slice(plan, start, stop, step)
    traps.check_fixed_order("skip", plan)
    return Skip(plan, start, stop, step)


def thinned(chunk: Chunk, rows: Array) -> Chunk:
    """Only these `rows`, which ascend."""
    places = chunk.places()
    locator: Locator = lambda row: places(int(rows[row]) if row < len(rows) else int(rows[-1]) + 1)  # noqa: E731
    return Chunk(chunk.block.take(rows), locator)
