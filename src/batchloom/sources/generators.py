"""Generators and other iterables: read once a pass, by one reader, and replayed on resume."""

from bisect import bisect_left
from collections.abc import Hashable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import field, replace
from functools import partial
from itertools import chain, islice
from time import perf_counter
from typing import Any, Self

import numpy as np

from batchloom.blocks.block import Ready
from batchloom.blocks.origins import Origins
from batchloom.columns import memory
from batchloom.columns.checksum import checksum
from batchloom.columns.column import Objects
from batchloom.columns.receiving import DictReceiver
from batchloom.columns.snapshot import snapshot
from batchloom.order.hashing import fold
from batchloom.order.uses import USE, Use
from batchloom.plan.chunks import Chunk, Cursor, stream_too_short
from batchloom.plan.facts import Access, source_facts
from batchloom.plan.node import UNSIGNED, Length, Source, node
from batchloom.plan.walk import Walk
from batchloom.sources.replaying import Replayable

MARKED = 12
PORTION_BYTES = 1 << 23
RECORDS_FROM = 8
"""Fewer samples at a time do not repay the making of columns."""


class _Marks:
    """A running checksum of the first items, and of ever fewer later ones. A replay that differs shows in it."""

    def __init__(self, source: Replayable, steady: bool) -> None:
        self.source, self.steady = source, steady
        self.places: list[int] = []
        self.sums = [0]

    def over(self, items: Iterator[Any]) -> Iterator[Iterable[Any]]:
        place = 0
        for item in items:
            self.places.append(place)
            self.sums.append(total := checksum(item, self.sums[-1]))
            if self.steady and self.source.marks.setdefault(place, total) != total:
                raise ValueError(
                    f"split() needs the same samples in the same order on every pass, but {self.source.name} gives "
                    "others than before, so validation data would leak into training. Leave its shuffling and "
                    "augmenting to shuffle() and random_map() after the split, or cache() it first."
                )
            yield (item,)
            yield islice(items, gap := place // 2 if place >= MARKED else 0)
            place += 1 + gap

    def cursor(self, epoch: int | None, row: int) -> Cursor:
        return [row, self.sums[bisect_left(self.places, row)], epoch]


@node
class Generated(Source):
    """Its cursor is the next row, a checksum of those before, and the epoch that its iterable was told."""

    kind = "generator"
    facts = source_facts(Access.FROM_THE_START)
    source: Replayable = field(metadata=UNSIGNED)
    seed_for_reads: int = field(default=0, metadata=UNSIGNED)

    def length(self) -> Length:
        return self.source.length()

    def for_pass(self, seed: int) -> Self:
        return replace(self, seed_for_reads=seed)

    def chunks(self, walk: Walk, cursor: Cursor) -> Iterator[Chunk]:
        start, expected, epoch = cursor or (0, None, None)
        name, marks, scope = self.source.name, _Marks(self.source, walk.steady), walk.runner.scope()
        use = Use(self.seed_for_reads, partial(fold, 0, walk.epoch))
        with _serving(use):
            items, epoch = self.source.lend(walk, epoch)
            items, locator = chain.from_iterable(marks.over(items)), partial(marks.cursor, epoch)
            if sum(1 for _ in islice(items, start)) < start:
                raise stream_too_short()
        if expected not in (None, locator(start)[1]):
            raise ValueError(
                f"cannot resume: {name} gives other items than it did in the saved epoch, so samples would be lost and "
                "repeated. Give it a seed, or leave its shuffling and augmenting to shuffle() and random_map()."
            )
        by_column = walk.by_column and walk.size >= RECORDS_FROM
        while True:
            samples: list[Any] = []
            records, error, began, count, token = None, None, perf_counter(), 1, USE.set(use)
            try:
                for first in islice(items, 1):
                    count = min(walk.size, PORTION_BYTES // (memory.weight(first) + 1) + 1) if walk.size > 1 else 1
                    portion = chain([first], islice(items, count - 1))
                    if by_column and DictReceiver.suit(first):
                        samples = (records := DictReceiver(first)).take(portion)
                    by_column = records is not None and not samples
                    samples.extend(map(snapshot, portion))
            except Exception as caught:
                error = caught
            finally:
                USE.reset(token)
            scope.charge(name, perf_counter() - began)
            stop = start + count
            for column in (records.column() if records and records.count else None, Objects(samples)):
                if column:
                    yield Chunk(Ready(column, Origins(np.arange(start, start + len(column)))), locator, start)
                    start += len(column)
            if error is not None:  # it ends the generator, so it cannot be skipped
                raise Origins(np.array([start])).failure(0, error, name).to_raise()
            if start < stop:
                return

    def content(self) -> Any:
        return self.source.fn

    def identity(self) -> Hashable:
        return id(self.source.fn if self.source.sized is None else self.source.sized)


@contextmanager
def _serving(use: Use) -> Iterator[None]:
    token = USE.set(use)
    try:
        yield
    finally:
        USE.reset(token)
