"""repeat_each: each element several times in a row."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from batchloom.blocks.block import Block, Mapped, RowStage
from batchloom.blocks.scope import Scope
from batchloom.columns.column import Column, Objects, each_field
from batchloom.plan.chunks import Chunk, Cursor, Locator
from batchloom.plan.facts import Access, By, Facts, Gives, Neighbours
from batchloom.plan.graph import is_map, nodes
from batchloom.plan.node import SCAN_ROWS, Length, Node, Unary, checked_length, node
from batchloom.plan.paging import Pages
from batchloom.plan.positions import Positions
from batchloom.plan.walk import Walk


class _Copies(RowStage):
    """Later code may change a sample in place, which must not show in the next copy."""

    def compute(self, block: Mapped, scope: Scope) -> Column:
        return each_field(_kept, block.child.compute(scope))


def _kept(column: Column) -> Column:
    return Objects(column.items, kept=True) if isinstance(column, Objects) else column


COPIES = _Copies("repeat_each")


@node
class RepeatEach(Unary):
    """As a stream, its cursor is its parent's and the number of copies that have been given of the row there."""

    kind = "repeat_each"
    count: int

    @property
    def facts(self) -> Facts:
        return Facts(Access.AT_RANDOM, Gives.SAME, By.POSITION, Neighbours.KEPT, self.count > 1, self._pages, None)

    def _pages(self, pages: Pages) -> Pages:
        return pages._replace(edges=pages.edges * self.count)

    def length(self) -> Length:
        length = self.parent.length()
        return checked_length(length * self.count) if isinstance(length, int) else length

    def read(self, positions: Positions) -> Block:
        return self.parent.read(positions.redrawn(positions.numbers // self.count))

    def chunks(self, walk: Walk, cursor: Cursor) -> Iterator[Chunk]:
        return super().chunks(walk, cursor) if self.traits.indexed else self._streamed(walk, cursor)

    def _streamed(self, walk: Walk, cursor: Cursor) -> Iterator[Chunk]:
        inner, given = cursor or (None, 0)
        for chunk in self.parent.chunks(walk.checking(_check_no_draws), inner):
            total, locator = len(chunk.block) * self.count, partial(_cursor, chunk.places(), self.count)
            for start in range(given, total, SCAN_ROWS):
                rows = np.arange(start, min(start + SCAN_ROWS, total)) // self.count
                yield Chunk(Mapped(COPIES, chunk.block.take(rows)), locator, start)
            given = 0


def _cursor(places: Locator, count: int, row: int) -> Cursor:
    return [places(row // count), row % count]


def repeated_each(plan: Node, count: int) -> Node:
    """A stream draws as it goes, so its rows are repeated before the maps that draw."""
    if not plan.traits.indexed and _drawing(plan) is not None:
        if is_map(plan):
            return plan.with_parents([repeated_each(plan.parents[0], count)])
        _check_no_draws(plan)
    return RepeatEach(plan, count)


def _drawing(plan: Node) -> Node | None:
    return next((each for each in nodes(plan) if each.facts.gives is Gives.DRAWN), None)


def _check_no_draws(plan: Node) -> None:
    if (stage := _drawing(plan)) is not None:
        raise ValueError(
            f"repeat_each() of this stream would give all copies the same draws of {stage.kind}(). "
            f"Put {stage.kind}() after repeat_each(), or just before it."
        )
