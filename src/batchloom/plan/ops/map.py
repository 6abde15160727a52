"""Operations that make one row from each row."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import field, replace
from typing import Any

import numpy as np

from batchloom.blocks.block import Block, Effort, Mapped, RowStage, Stage
from batchloom.plan.chunks import Chunk, Cursor, Locator
from batchloom.plan.facts import Access, By, Facts, Gives, Neighbours
from batchloom.plan.node import VALUES_ONLY, Node, Seeded, Unary, node
from batchloom.plan.paging import same_pages
from batchloom.plan.positions import Positions
from batchloom.plan.walk import Walk


@node
class Map(Unary):
    kind = "map"
    facts = Facts(Access.AT_RANDOM, Gives.MAPPED, By.POSITION, Neighbours.KEPT, False, same_pages, None)
    stage: RowStage = field(metadata=VALUES_ONLY)

    def read(self, positions: Positions) -> Block:
        return Mapped(self.stage, self.parent.read(positions))

    def chunks(self, walk: Walk, cursor: Cursor) -> Iterator[Chunk]:
        chunks = self.parent.chunks(self._inner(walk), cursor)
        return (chunk.holding(Mapped(self.stage, chunk.block)) for chunk in chunks)

    def _inner(self, walk: Walk) -> Walk:
        return walk._replace(by_column=walk.size > 1 and self.stage.effort < Effort.PER_SAMPLE)

    def shuffled(self, shuffle: Callable[[Node], Node | None]) -> Node | None:
        parent = self.parent.shuffled(shuffle)
        return None if parent is None else replace(self, parent=parent)

    def in_order(self) -> Node:
        return replace(self, parent=self.parent.in_order())

    def stages(self) -> Sequence[Stage]:
        return (self.stage,)


@node
class RandomMap(Map, Seeded):
    kind = "random_map"
    facts = Facts(Access.AT_RANDOM, Gives.DRAWN, By.POSITION, Neighbours.KEPT, False, same_pages, None)
    seed: int | None

    def read(self, positions: Positions) -> Block:
        return Mapped(self.stage, self.parent.read(positions), positions.keys(self.key))

    def chunks(self, walk: Walk, cursor: Cursor) -> Iterator[Chunk]:
        for start, chunk in counted(self.parent, self._inner(walk), cursor):
            keys = Positions(np.arange(start, start + len(chunk.block)), walk.epoch).keys(self.key)
            yield chunk.holding(Mapped(self.stage, chunk.block, keys))


def counted(parent: Node, walk: Walk, cursor: Cursor) -> Iterator[tuple[int, Chunk]]:
    """The chunks of `parent`, each with the number of its first row, under a cursor that keeps count."""
    start, inner = cursor or (0, None)
    for chunk in parent.chunks(walk, inner):
        yield start, Chunk(chunk.block, _counting(start, chunk.places()))
        start += len(chunk.block)


def _counting(start: int, places: Locator) -> Callable[[int], list[Any]]:
    return lambda row: [start + row, places(row)]
