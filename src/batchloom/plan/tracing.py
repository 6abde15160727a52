"""Which samples of which sources an element is made of."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from batchloom.blocks.block import Block, Mapped
from batchloom.blocks.combined import Joined, Zipped, scattered
from batchloom.blocks.grouped import Grouped
from batchloom.blocks.origins import Origins
from batchloom.blocks.scope import Scope
from batchloom.columns.column import Column, Rows, good_rows
from batchloom.columns.forms import Array
from batchloom.plan.chunks import Chunk, Cursor
from batchloom.plan.facts import Access, By, Facts, Gives, Neighbours
from batchloom.plan.graph import nodes, rebuild
from batchloom.plan.node import Node, Source, Unary, is_endless, node
from batchloom.plan.paging import same_pages
from batchloom.plan.positions import Positions
from batchloom.plan.walk import Walk


class Origin(NamedTuple):
    """A sample: the number of its `source` among the plan's, its `index` there, and `where` it lies if in a file."""

    source: int
    index: int  # type: ignore[assignment]
    where: str | None


@dataclass(frozen=True)
class _Label:
    """Stands for a source in `Origins`."""

    source: int | None
    describe: Any = None

    def __call__(self, number: int) -> str | None:
        return self.describe and self.describe(number)


@dataclass(frozen=True)
class _Made:
    """Stands in `Origins` for rows that were made from those which `rows(numbers)` gives."""

    rows: Callable[[Array], Block]

    def __call__(self, number: int) -> None:
        return None


class _Relabelled(Block):
    __slots__ = ("block", "effort", "origins")
    origins: Origins

    def __init__(self, block: Block, origins: Origins) -> None:
        self.block, self.origins, self.effort = block, origins, block.effort

    def __len__(self) -> int:
        return len(self.block)

    def take(self, rows: Rows) -> Block:
        return _Relabelled(self.block.take(rows), self.origins.take(rows))

    def compute(self, scope: Scope) -> Column:
        return self.block.compute(scope)

    def field(self, name: Hashable) -> Block | None:
        return self.block.field(name)


@node
class _Traced(Unary):
    kind = "traced"
    facts = Facts(Access.AT_RANDOM, Gives.SAME, By.POSITION, Neighbours.KEPT, False, same_pages, None)
    label: Callable[[Any], Any]
    """From what describes the parent's rows to what describes these."""

    def read(self, positions: Positions) -> Block:
        return self._labelled(self.parent.read(positions))

    def chunks(self, walk: Walk, cursor: Cursor) -> Iterator[Chunk]:
        return (chunk.holding(self._labelled(chunk.block)) for chunk in self.parent.chunks(walk, cursor))

    def _labelled(self, block: Block) -> Block:
        numbers, describe, _ = block.origins
        return _Relabelled(
            block, Origins(numbers, self.label(describe[0] if isinstance(describe, np.ndarray) else describe))
        )


def source_numbers(plan: Node) -> dict[Hashable, int]:
    """By identity. An endless source only counts, as that of `enumerate` does, and has no samples."""
    numbers: dict[Hashable, int] = {}
    for each in nodes(plan):
        if isinstance(each, Source) and not is_endless(each.length()):
            numbers.setdefault(each.identity(), len(numbers))
    return numbers


def traced(plan: Node, walk: Walk, inner: int | None = None) -> tuple[Node, Walk]:
    """A prepared plan and a walk over it, whose blocks `sources` can follow back. Its sources may be `inner` ones."""
    numbers = source_numbers(plan)

    def bind(opened: Node, seeds: list[int]) -> Node:
        return traced(walk.bind(opened, seeds), walk, len(numbers) if inner is None else inner)[0]

    def trace(each: Node) -> Node:
        if isinstance(each, Source):
            return _Traced(each, partial(_Label, numbers.get(each.identity()) if inner is None else inner))
        if each.facts.access is not Access.STORED:
            return each
        made = _Made(partial(_rows_of, each.parents[0], tracing._replace(epoch=0)))
        return _Traced(each, lambda describe: made)

    tracing = walk._replace(bind=bind, origins=lambda block: Origins(np.arange(len(block)), _Made(block.take)))
    return rebuild(plan, trace), tracing


def _rows_of(plan: Node, walk: Walk, numbers: Array) -> Block:
    """The rows that a cache was filled from. A stream runs again as far as the last."""
    plan.prepare(walk)
    if plan.traits.indexed:
        return plan.read(Positions(numbers))
    pieces, start = [], 0
    for chunk in plan.chunks(walk, None):
        if len(where := np.flatnonzero((numbers >= start) & (numbers < start + len(chunk.block)))):
            pieces.append((chunk.block.take(numbers[where] - start), where))
        if (start := start + len(chunk.block)) > numbers.max():
            break
    return scattered(pieces)


def sources(block: Block, rows: Array, computing: bool = False) -> Iterator[tuple[Array, Array, _Label]]:
    """For the rows of `block`, which belong to the elements `rows`: those elements, their samples and their source.

    Only `computing` the rows of a batch shows which of them are skipped.
    """
    if isinstance(block, Mapped):
        yield from sources(block.child, rows, computing)
    elif isinstance(block, Zipped):
        for part in block.parts:
            yield from sources(part, rows, computing)
    elif isinstance(block, Joined):
        unordered = np.split(rows[np.argsort(block.order)], np.cumsum(list(map(len, block.parts)))[:-1])
        for part, own in zip(block.parts, unordered, strict=True):
            yield from sources(part, own, computing)
    elif isinstance(block, Grouped):
        good = good_rows(len(block.child), block.child.compute(Scope()).failures() if computing else ())
        if len(good) and not block.filler:
            yield from sources(block.child.take(good), rows.repeat(block.sizes)[good], computing)
    else:
        numbers, describe, _ = block.origins
        labels = dict.fromkeys(describe.tolist()) if isinstance(describe, np.ndarray) else [describe]
        for label in labels:
            mine: Any = describe == label if isinstance(describe, np.ndarray) else slice(None)
            if isinstance(label, _Made):
                yield from sources(label.rows(numbers[mine]), rows[mine], computing)
            elif isinstance(label, _Label) and label.source is not None:
                yield rows[mine], numbers[mine], label


def origins_of(element: Block, computing: bool) -> list[Origin]:
    """The samples of one element, in the order of a batch's rows."""
    while isinstance(element, Mapped):
        element = element.child
    rows = np.zeros(1, np.int64)
    if isinstance(element, Grouped) and not element.filler:
        element, rows = (
            Grouped(element.stage, element.child, np.arange(len(element.child) + 1)),
            np.arange(len(element.child)),
        )
    found = [
        (row, Origin(label.source or 0, number, label(number)))
        for places, numbers, label in sources(element, rows, computing)
        for row, number in zip(places.tolist(), numbers.tolist(), strict=True)
    ]
    return [origin for _, origin in sorted(dict.fromkeys(found), key=lambda pair: pair[0])]
