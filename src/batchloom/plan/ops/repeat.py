"""repeat."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import count as integers

from batchloom.blocks.block import Block
from batchloom.plan.chunks import Chunk, Cursor, Locator
from batchloom.plan.facts import Access, By, Facts, Gives, Neighbours
from batchloom.plan.node import ENDLESS, Length, Node, Unary, checked_length, count_of, is_endless, node
from batchloom.plan.paging import Pages, joined_pages
from batchloom.plan.positions import Positions, pass_epoch
from batchloom.plan.walk import Walk


@node
class Repeat(Unary):
    """`count` passes, or endless ones, each in an epoch of its own."""

    kind = "repeat"
    count: int | None

    @property
    def facts(self) -> Facts:
        return Facts(Access.AT_RANDOM, Gives.SAME, By.POSITION, Neighbours.KEPT, self.count != 1, self._pages, None)

    def _pages(self, pages: Pages) -> Pages | None:
        return joined_pages([pages] * self.count, [count_of(self.parent)] * self.count) if self.count else None

    def length(self) -> Length:
        length = self.parent.length()
        if length == 0 or self.count == 0:
            return 0
        if self.count is None:
            return ENDLESS
        return checked_length(length * self.count) if isinstance(length, int) else length

    def read(self, positions: Positions) -> Block:
        return self.parent.read(cycled(self.parent, positions, self.count))

    def chunks(self, walk: Walk, cursor: Cursor) -> Iterator[Chunk]:
        return super().chunks(walk, cursor) if self.traits.indexed else passes(self.parent, self.count, walk, cursor)

    def shuffled(self, shuffle: Callable[[Node], Node | None]) -> Node | None:
        parent = shuffle(self.parent) if self.count is None else None
        return None if parent is None else replace(self, parent=parent)


def cycled(parent: Node, positions: Positions, count: int | None) -> Positions:
    return positions if is_endless(parent.length()) else positions.cycled(count_of(parent), count)


def passes(parent: Node, count: int | None, walk: Walk, cursor: Cursor, once: bool = False) -> Iterator[Chunk]:
    """The cursor is the pass and the place in it. A whole pass with no rows ends an endless stream."""
    first, inner = cursor or (0, None)
    for which in integers(first) if count is None else range(first, count):
        empty = inner is None
        for chunk in parent.chunks(walk._replace(epoch=int(pass_epoch(walk.epoch, which, count))), inner):
            empty = False
            yield Chunk(chunk.block, labelled(which, chunk.places()))
        if once or (empty and count is None):
            return
        inner = None


def labelled(label: int, places: Locator) -> Locator:
    return lambda row: [label, places(row)]
