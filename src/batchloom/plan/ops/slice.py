"""take, skip and shard."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from batchloom.blocks.block import Block
from batchloom.columns.column import Column
from batchloom.columns.forms import Array
from batchloom.plan.chunks import Chunk, Cursor, Locator
from batchloom.plan.node import Length, NoLength, Unary, Walk, node
from batchloom.plan.ops.map import counted
from batchloom.plan.positions import Positions


@node
class Slice(Unary):
    """The rows that `[start:stop:step]` gives of a list."""

    kind = "slice"
    start: int = 0
    stop: int | None = None
    step: int = 1

    def length(self) -> Length:
        length = self.parent.length()
        if isinstance(length, NoLength):
            if self.stop is None:
                return length
            if not (length.endless and self.indexed):
                return NoLength("the stream before take() may end first") if length.endless else length
            length = self.stop
        return len(range(length)[self.start : self.stop : self.step])

    def read(self, positions: Positions) -> Block:
        numbers = positions.numbers if self.step == 1 else positions.numbers * self.step
        return self.parent.read(positions.at(numbers + self.start if self.start else numbers))

    def chunks(self, walk: Walk, cursor: Cursor) -> Iterator[Chunk]:
        return super().chunks(walk, cursor) if self.indexed else self._streamed(walk, cursor)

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

    def options(self) -> Sequence[Any]:
        return self.start, self.stop, self.step


@node
class Shard(Slice):
    kind = "shard"


def thinned(chunk: Chunk, rows: Array) -> Chunk:
    """Only these `rows`, which ascend."""
    places = chunk.places()
    locator: Locator = lambda row: places(int(rows[row]) if row < len(rows) else int(rows[-1]) + 1)  # noqa: E731
    return Chunk(chunk.block.take(rows), locator)
