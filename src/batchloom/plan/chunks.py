"""What a stream yields: blocks that know the cursor at each of their rows."""

from bisect import bisect_right
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate
from typing import Any, NamedTuple, TypeAlias

from batchloom.blocks.block import Block
from batchloom.blocks.combined import join

Cursor: TypeAlias = Any
"""A place in a stream, as JSON. None is the start."""
Locator: TypeAlias = Callable[[int], Cursor]


class Chunk(NamedTuple):
    """One or more rows. The stream goes on with row `k`, or after the last, if opened at `at(k)`."""

    block: Block
    locator: Locator
    offset: int = 0

    def at(self, row: int) -> Cursor:
        return self.locator(self.offset + row)

    def cut(self, start: int, stop: int) -> "Chunk":
        if start == 0 and stop == len(self.block):
            return self
        return Chunk(self.block.take(slice(start, stop)), self.locator, self.offset + start)

    def holding(self, block: Block) -> "Chunk":
        """Other rows in the same places."""
        return Chunk(block, self.locator, self.offset)

    def places(self) -> Locator:
        """`at`, without keeping the rows alive."""
        locator, offset = self.locator, self.offset
        return lambda row: locator(offset + row)


def join_chunks(chunks: Sequence[Chunk]) -> Chunk:
    if len(chunks) == 1:
        return chunks[0]
    starts = [0, *accumulate(len(chunk.block) for chunk in chunks[:-1])]
    places = [chunk.places() for chunk in chunks]

    def locator(row: int) -> Cursor:
        part = bisect_right(starts, row) - 1
        return places[part](row - starts[part])

    return Chunk(join([chunk.block for chunk in chunks]), locator)


class Tape:
    """Reads a stream in portions of any size. `row` counts from the start of the stream."""

    def __init__(self, open_at: Callable[[Cursor], Iterator[Chunk]], cursor: Cursor = None, row: int = 0) -> None:
        self.open_at = open_at
        self._open(row, cursor)

    def _open(self, row: int, cursor: Cursor) -> None:
        self.row, self.buffered = row, 0
        self.cursor: Callable[[], Cursor] = lambda: cursor
        """Gives the cursor that the tape had when this was read."""
        self.source = self.open_at(cursor)
        self.chunks: deque[Chunk] = deque()

    def fill(self, count: int) -> int:
        """Read until `count` rows are buffered or the stream ends. Returns how many are buffered."""
        while self.buffered < count and (chunk := next(self.source, None)) is not None:
            self.chunks.append(chunk)
            self.buffered += len(chunk.block)
        return self.buffered

    def take(self, count: int) -> Chunk:
        """The next `count` rows, which are buffered."""
        parts, wanted = [], count
        while wanted:
            chunk = self.chunks.popleft()
            size = len(chunk.block)
            if size > wanted:
                self.chunks.appendleft(chunk.cut(wanted, size))
                chunk, size = chunk.cut(0, wanted), wanted
            parts.append(chunk)
            wanted -= size
        self.row += count
        self.buffered -= count
        locator, end = chunk.locator, chunk.offset + size
        self.cursor = lambda: locator(end)
        return join_chunks(parts)

    def seek(self, row: int, cursor: Cursor, reopen: bool) -> None:
        """Go forward to `row`, which is at `cursor`: by opening the stream there, or else by reading on."""
        if reopen and row > self.row + self.buffered:
            self._open(row, cursor)
        while self.row < row:
            if not self.fill(1):
                raise stream_too_short()
            self.take(min(row - self.row, len(self.chunks[0].block)))


def stream_too_short() -> ValueError:
    return ValueError("cannot resume: the data ends before the saved position. Is it the data of the saved run?")
