"""mix: several sources in fixed proportions."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np

from batchloom.blocks.block import Block
from batchloom.blocks.combined import scattered
from batchloom.columns.forms import Array
from batchloom.order.arguments import checked_weights
from batchloom.order.quota import Quota
from batchloom.plan.chunks import Chunk, Cursor, Locator, Tape
from batchloom.plan.facts import Access, By, Facts, Gives, Neighbours
from batchloom.plan.node import ENDLESS, Length, Nary, Node, NoLength, Seeded, is_endless, node
from batchloom.plan.ops.concatenate import check_alike
from batchloom.plan.ops.repeat import cycled, passes
from batchloom.plan.positions import Positions
from batchloom.plan.walk import Walk

LONGEST = 1 << 40


@node
class Mix(Nary, Seeded):
    """The schedule is the same in every epoch; the sources bring their own new orders."""

    kind = "mix"
    weights: tuple[float, ...]
    seed: int | None
    until: str

    @property
    def facts(self) -> Facts:
        return Facts(Access.AT_RANDOM, Gives.SAME, By.SEED, Neighbours.NEW, self.until == "all", None, None)

    def length(self) -> Length:
        lengths = [source.length() for source in self.sources]
        if all(map(is_endless, lengths)) or (self.until == "all" and any(map(is_endless, lengths))):
            return ENDLESS
        unknown = [length for length in lengths if isinstance(length, NoLength) and not length.endless]
        if unknown or not self.traits.indexed:
            return unknown[0] if unknown else NoLength("where a mix of streams ends depends on its draws")
        sizes = tuple(length if isinstance(length, int) else None for length in lengths)
        if sizes not in self._ends:
            self._ends[sizes] = self._end(sizes)
        return self._ends[sizes]

    @cached_property
    def _ends(self) -> dict[tuple[int | None, ...], int]:
        return {}

    def _end(self, sizes: tuple[int | None, ...]) -> int:
        """Where the weights say that it should end, moved as far as it takes to keep the promise of `until`."""
        quota, total = Quota(self.weights, 0), sum(self.weights)
        finite = [(source, size) for source, size in enumerate(sizes) if size is not None]
        if empty := [source for source, size in finite if not size]:
            raise _empty(empty[0])

        def needed(source: int, rows: int) -> int:
            return bisect_left(range(LONGEST), rows, key=partial(quota.count, source))

        nominal = [round(size * total / self.weights[source]) for source, size in finite]
        finished = [needed(source, size) for source, size in finite]
        if self.until == "all":
            return _within_limit(max(*nominal, *finished))
        spent = (needed(source, size + 1) - 1 for source, size in finite)
        return min(_within_limit(max(min(nominal), min(finished))), *spent)

    def read(self, positions: Positions) -> Block:
        length = self.length()
        _within_limit(int(positions.numbers.max()))
        pieces = []
        for source, rows, numbers in Quota(self.weights, self.key, length if isinstance(length, int) else 0).deal(
            positions.numbers
        ):
            parent = self.sources[source]
            pieces.append((parent.read(cycled(parent, positions.only(rows, numbers), None)), rows))
        return scattered(pieces)

    def chunks(self, walk: Walk, cursor: Cursor) -> Iterator[Chunk]:
        return super().chunks(walk, cursor) if self.traits.indexed else self._streamed(walk, cursor)

    def _streamed(self, walk: Walk, cursor: Cursor) -> Iterator[Chunk]:
        start, cursors = cursor or (0, [None] * len(self.sources))
        quota, step = Quota(self.weights, self.key), max(walk.size, 2048 if self.traits.seekable else 64)
        tapes = [
            Tape(partial(self._source, source, walk._replace(size=max(1, step // len(self.sources)))), inner)
            for source, inner in enumerate(cursors)
        ]
        while True:
            turns = [np.empty(0, np.int64)] * len(tapes)
            for source, rows, _ in quota.deal(np.arange(start, start + step)):
                turns[source] = rows
            count = self._until(tapes, turns, step)
            if not count:
                return
            pieces, places = [], []
            for tape, rows in zip(tapes, turns, strict=True):
                rows = rows[rows < count]
                if len(rows):
                    chunk = tape.take(len(rows))
                    pieces.append((chunk.block, rows))
                    places.append((chunk.places(), rows))
                else:
                    places.append((partial(_constant, tape.cursor), rows))
            yield Chunk(scattered(pieces), partial(_cursor, start, places))
            if count < step:
                return
            start += step

    def _source(self, source: int, walk: Walk, cursor: Cursor) -> Iterator[Chunk]:
        empty = cursor is None
        for chunk in passes(self.sources[source], None, walk, cursor, once=self.until == "first"):
            empty = False
            yield chunk
        if empty:
            raise _empty(source)
        if self.until == "all":
            raise ValueError(f"cannot restart dataset {source} of mix(): it has become empty")

    def _until(self, tapes: list[Tape], turns: list[Array], step: int) -> int:
        """How many of the next `step` positions come before the end."""
        if self.until == "first":
            buffered = [tape.fill(len(rows)) for tape, rows in zip(tapes, turns, strict=True)]
            return min(
                (int(rows[count]) for rows, count in zip(turns, buffered, strict=True) if count < len(rows)),
                default=step,
            )
        ends = []
        for tape, rows in zip(tapes, turns, strict=True):
            tape.fill(len(rows) + 1)
            left = sum(len(chunk.block) for chunk in tape.chunks if chunk.at(0)[0] == 0)  # of its first pass
            ends.append(step if left > len(rows) else int(rows[left - 1]) + 1 if left else 0)
        return max(ends)


def _within_limit(length: int) -> int:
    if length >= LONGEST:
        raise ValueError(
            "this mix() is longer than its limit of 2**40 elements. Use take() on its datasets, weights nearer to "
            "their sizes, or until='first'."
        )
    return length


def _constant(cursor: Any, row: int) -> Cursor:
    return cursor()


def _cursor(start: int, places: list[tuple[Locator, Array]], row: int) -> Cursor:
    return [start + row, [place(int(rows.searchsorted(row))) for place, rows in places]]


def _empty(source: int) -> ValueError:
    return ValueError(f"dataset {source} of mix() is empty. Leave it out, or give it the weight 0.")


def mixed(plans: Sequence[Node], weights: Any, seed: int | None, until: str) -> Mix:
    if not plans:
        raise ValueError("mix() needs at least one dataset")
    shares = checked_weights("weights", [1] * len(plans) if weights is None else weights, len(plans), "datasets")
    check_alike("mix", plans)
    used = np.flatnonzero(shares).tolist()
    if empty := [source for source in used if plans[source].length() == 0]:
        raise _empty(empty[0])
    mix = Mix([plans[source] for source in used], tuple((shares[used] / shares.max()).tolist()), seed, until)
    mix.length()
    return mix
