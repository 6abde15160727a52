"""Blocks made of several: end to end, and side by side."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from batchloom.blocks.block import Block, Effort, Mapped, Ready, RowStage
from batchloom.blocks.origins import Origins, join_origins
from batchloom.blocks.scope import Scope
from batchloom.columns.column import Column, Objects, Rows, good_rows, pick, struct
from batchloom.columns.failure import Failure
from batchloom.columns.forms import Array
from batchloom.columns.joining import concatenate
from batchloom.columns.layout import Layout


class Joined(Block):
    """The rows of `parts` end to end, then in `order`, which is a permutation."""

    __slots__ = ("effort", "order", "parts")

    def __init__(self, parts: Sequence[Block], order: Array) -> None:
        self.parts, self.order = parts, order
        self.effort = max(part.effort for part in parts)

    @property
    def origins(self) -> Origins:
        return join_origins([part.origins for part in self.parts]).take(self.order)

    def __len__(self) -> int:
        return len(self.order)

    def take(self, rows: Rows) -> Block:
        wanted = pick(self.order, rows)
        if not len(wanted):
            return self.parts[0].take(wanted)
        edges = np.array([0, *accumulate(map(len, self.parts))])
        return scattered([(self.parts[part].take(inner), where) for part, where, inner in locate(wanted, edges)])

    def compute(self, scope: Scope) -> Column:
        return concatenate([part.compute(scope) for part in self.parts]).take(self.order)

    def rows(self, scope: Scope) -> Iterator[Any]:
        edges = np.array([0, *accumulate(map(len, self.parts))])
        sources = {part: self.parts[part].take(inner).rows(scope) for part, _, inner in locate(self.order, edges)}
        return (next(sources[part]) for part in (edges.searchsorted(self.order, "right") - 1).tolist())

    def field(self, name: Hashable) -> Block | None:
        parts = [field for part in self.parts if (field := part.field(name)) is not None]
        return Joined(parts, self.order) if len(parts) == len(self.parts) else None

    def merge_key(self) -> Hashable:
        return Joined

    def merge(self, blocks: Sequence[Block]) -> Block:
        return join(blocks)


def locate(index: Array, edges: Array) -> Iterator[tuple[int, Array, Array]]:
    """For each stretch between `edges` that holds any of `index`: its number, which of them, and where in it."""
    if len(edges) <= 5:
        for part, (start, stop) in enumerate(pairwise(edges.tolist())):
            if len(where := np.flatnonzero((index >= start) & (index < stop))):
                yield part, where, index.take(where) - start
        return
    parts = edges.searchsorted(index, "right") - 1
    order = np.argsort(parts.astype(np.min_scalar_type(len(edges))), kind="stable")
    counts = np.bincount(parts)
    present = np.flatnonzero(counts)
    for part, where in zip(present.tolist(), np.split(order, np.cumsum(counts[present])[:-1]), strict=True):
        yield part, where, index.take(where) - edges[part]


def scattered(pieces: Sequence[tuple[Block, Array]]) -> Block:
    """One block from pieces, each with the ascending places of its rows."""
    if len(pieces) == 1:
        return pieces[0][0]
    places = np.concatenate([where for _, where in pieces])
    order = np.empty_like(places)
    order[places] = np.arange(len(places))
    return Joined([block for block, _ in pieces], order)


def around_holes(
    good: Callable[[Origins], Block], failures: dict[int, Failure], origins: Origins, stage: RowStage | None = None
) -> Block:
    """The rows of `origins`: the `failures` at their places, put through any `stage`, and `good` ones between."""
    if not failures:
        return good(origins)
    rows, bad = good_rows(len(origins.numbers), failures), np.array(list(failures))
    holes: Block = Ready(Objects(list(failures.values())), origins.take(bad))
    pieces = [(good(origins.take(rows)), rows)] if len(rows) else []
    return scattered([*pieces, (holes if stage is None else Mapped(stage, holes), bad)])


def join(blocks: Sequence[Block]) -> Block:
    """The blocks end to end. Like blocks merge, so joining and taking again and again stays flat."""
    blocks = [block for block in blocks if len(block)] or blocks[:1]
    if len(blocks) == 1:
        return blocks[0]
    first = blocks[0]
    if not isinstance(first, Joined) and all(block.merge_key() == first.merge_key() for block in blocks):
        if (whole := first.merge(blocks)) is not None:
            return whole
    families: dict[Hashable, list[tuple[Block, Array]]] = {}
    start = 0
    for block in blocks:
        places = np.arange(start, start + len(block))
        if isinstance(block, Joined):
            places[block.order] = places.copy()
        offset = 0
        for part in block.parts if isinstance(block, Joined) else [block]:
            families.setdefault(part.merge_key(), []).append((part, places[offset : offset + len(part)]))
            offset += len(part)
        start += len(block)
    pieces: list[tuple[Block, Array]] = []
    for family in families.values():
        merged = family[0][0].merge([part for part, _ in family]) if len(family) > 1 else None
        pieces += family if merged is None else [(merged, np.concatenate([where for _, where in family]))]
    places = np.concatenate([where for _, where in pieces])
    order = np.empty_like(places)
    order[places] = np.arange(len(places))
    return pieces[0][0].take(order) if len(pieces) == 1 else Joined([part for part, _ in pieces], order)


class Zipped(Block):
    """Rows whose fields are the rows of `parts`. Messages name the samples of part `lead`."""

    __slots__ = ("effort", "layout", "lead", "parts")

    def __init__(self, layout: Layout, parts: Sequence[Block], lead: int = 0) -> None:
        self.layout, self.parts, self.lead = layout, parts, lead
        self.effort = max(part.effort for part in parts)

    @property
    def origins(self) -> Origins:
        return self.parts[self.lead].origins

    def __len__(self) -> int:
        return len(self.parts[0])

    def take(self, rows: Rows) -> Zipped:
        return Zipped(self.layout, [part.take(rows) for part in self.parts], self.lead)

    def compute(self, scope: Scope) -> Column:
        return struct(self.layout, [part.compute(scope) for part in self.parts], len(self))

    def rows(self, scope: Scope) -> Iterator[Any]:
        if self.effort < Effort.PER_SAMPLE:
            return super().rows(scope)
        return map(self._row, zip(*(part.rows(scope) for part in self.parts), strict=True))

    def _row(self, fields: tuple[Any, ...]) -> Any:
        failures = [field for field in fields if type(field) is Failure]
        return min(failures, key=lambda failure: failure.skipped) if failures else self.layout.build(fields)

    def field(self, name: Hashable) -> Block:
        return self.parts[self.layout.position(name)]

    def merge_key(self) -> Hashable:
        return self.layout, self.lead

    def merge(self, blocks: Sequence[Zipped]) -> Block:
        fields = zip(*(block.parts for block in blocks), strict=True)
        return Zipped(self.layout, [join(parts) for parts in fields], self.lead)
