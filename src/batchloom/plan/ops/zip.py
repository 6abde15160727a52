"""zip."""

from collections.abc import Iterator, Sequence
from dataclasses import field
from functools import partial
from typing import Any

import numpy as np

from batchloom.blocks.block import Block
from batchloom.blocks.combined import Zipped
from batchloom.columns.layout import Layout
from batchloom.plan.alignment import check_aligned
from batchloom.plan.chunks import Chunk, Cursor, Locator, Tape
from batchloom.plan.facts import Access, By, Facts, Gives, Neighbours
from batchloom.plan.node import ENDLESS, UNSIGNED, Length, Nary, Node, NoLength, count_of, is_endless, node
from batchloom.plan.paging import Pages
from batchloom.plan.positions import Positions
from batchloom.plan.walk import Walk


@node
class Zip(Nary):
    """Ends with its shortest source."""

    kind = "zip"
    layout: Layout = field(metadata=UNSIGNED)
    lead: int = field(default=0, metadata=UNSIGNED)

    @property
    def facts(self) -> Facts:
        return Facts(Access.AT_RANDOM, Gives.SIDE_BY_SIDE, By.POSITION, Neighbours.KEPT, False, self._pages, None)

    def _pages(self, *found: Pages | None) -> Pages:
        pages = next(filter(None, found))
        return pages._replace(edges=np.minimum(pages.edges, count_of(self)))

    def length(self) -> Length:
        known = {source: source.length() for source in dict.fromkeys(self.sources)}
        lengths = [length for length in known.values() if not is_endless(length)]
        unknown = [length for length in lengths if isinstance(length, NoLength)]
        if lengths and any(is_endless(length) and not source.traits.indexed for source, length in known.items()):
            unknown.append(NoLength("a stream in zip() may end first"))
        return unknown[0] if unknown else min(lengths, default=ENDLESS)

    def read(self, positions: Positions) -> Block:
        return Zipped(self.layout, [source.read(positions) for source in self.sources], self.lead)

    def chunks(self, walk: Walk, cursor: Cursor) -> Iterator[Chunk]:
        return super().chunks(walk, cursor) if self.traits.indexed else self._streamed(walk, cursor)

    def _streamed(self, walk: Walk, cursor: Cursor) -> Iterator[Chunk]:
        cursors = cursor or [None] * len(self.sources)
        tapes = [Tape(partial(source.chunks, walk), inner) for source, inner in zip(self.sources, cursors, strict=True)]
        while all(tape.fill(1) for tape in tapes):
            count = min(tape.buffered for tape in tapes)
            parts = [tape.take(count) for tape in tapes]
            block = Zipped(self.layout, [part.block for part in parts], self.lead)
            yield Chunk(block, partial(_side_by_side, [part.places() for part in parts]))


def _side_by_side(places: list[Locator], row: int) -> list[Any]:
    return [place(row) for place in places]


def zipped(plans: Sequence[Node], layout: Layout) -> Zip:
    check_aligned(plans)
    return Zip(plans, layout)
