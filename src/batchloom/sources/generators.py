"""Generators and other iterables: read once a pass, by one reader, and replayed on resume."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain, islice, tee
from time import perf_counter
from typing import Any

import numpy as np

from batchloom.blocks.block import Ready
from batchloom.blocks.origins import Origins
from batchloom.columns.column import Objects
from batchloom.columns.receiving import DictReceiver
from batchloom.columns.snapshot import snapshot
from batchloom.plan.chunks import Chunk, Cursor, stream_too_short
from batchloom.plan.node import Length, Node, NoLength, Walk, node

RECORDS_FROM = 8
"""Fewer samples at a time do not repay the making of columns."""


class Replayable:
    """Opens `fn()` for each pass, and notices an iterator that an earlier pass has used."""

    def __init__(self, name: str, fn: Callable[[], Iterable[Any]], sized: Any = None) -> None:
        self.name, self.fn, self.sized = name, fn, sized
        self.last: Iterator[Any] | None = None
        self.unread: Iterator[Any] | None = None
        """All of `last`, if it has only been looked at."""

    @staticmethod
    def of(iterable: Iterable[Any]) -> "Replayable":
        return Replayable(f"{type(iterable).__name__}.__iter__", partial(_same, iterable), iterable)

    def length(self) -> Length:
        try:
            return len(self.sized)
        except TypeError:
            return NoLength(f"{self.name} does not say how much it yields")

    def __reduce__(self) -> tuple[Any, ...]:
        return Replayable, (self.name, self.fn, self.sized)

    def lend(self, walk: Walk, start: int) -> Iterator[Any]:
        """The items from `start` on, each good only until the next is asked for."""
        iterable = self.fn()
        if hasattr(iterable, "set_epoch"):
            iterable.set_epoch(walk.epoch & (2**31 - 1))
        iterator = iter(iterable)
        if iterator is not self.last or _restarts(iterator):
            items = iterator
        elif self.unread is not None:
            items = self.unread
        else:
            raise RuntimeError(
                f"this {type(iterator).__name__} was used by an earlier pass, and cannot start again. "
                "Pass the function that makes it to Dataset.from_generator()."
            )
        self.last, self.unread = iterator, None
        if walk.runner.peeking and not _restarts(iterator):
            self.unread, items = tee(map(snapshot, items))
        if sum(1 for _ in islice(items, start)) < start:
            raise stream_too_short()
        return items


def _same(value: Any) -> Any:
    return value


def _restarts(iterator: Iterator[Any]) -> bool:
    """Whether its `__iter__` does more than return itself, as that of a user's class does that rewinds there."""
    code = getattr(type(iterator).__iter__, "__code__", None)
    return code is not None and bool(code.co_names)


@node
class Generated(Node):
    kind = "generator"
    source: Replayable

    @property
    def indexed(self) -> bool:
        return False

    @property
    def seekable(self) -> bool:
        return False

    def length(self) -> Length:
        return self.source.length()

    def chunks(self, walk: Walk, cursor: Cursor) -> Iterator[Chunk]:
        start = cursor or 0
        items, by_column = self.source.lend(walk, start), walk.by_column and walk.size >= RECORDS_FROM
        while True:
            samples: list[Any] = []
            records, error, began, portion = None, None, perf_counter(), islice(items, walk.size)
            try:
                for first in portion if by_column else ():
                    if DictReceiver.suit(first):
                        samples = (records := DictReceiver(first)).take(chain([first], portion))
                    else:
                        samples.append(snapshot(first))
                    by_column = not samples
                    break
                samples.extend(map(snapshot, portion))
            except Exception as caught:
                error = caught
            walk.runner.charge(self.source.name, perf_counter() - began)
            stop = start + walk.size
            for column in (records.column() if records and records.count else None, Objects(samples)):
                if column:
                    yield Chunk(Ready(column, Origins(np.arange(start, start + len(column)))), int, start)
                    start += len(column)
            if error is not None:  # it ends the generator, so it cannot be skipped
                raise Origins(np.array([start])).failure(0, error, self.source.name).to_raise()
            if start < stop:
                return

    def content(self) -> Any:
        return self.source.fn if self.source.sized is None else type(self.source.sized)
