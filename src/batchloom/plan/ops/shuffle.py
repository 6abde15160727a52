"""shuffle: a permutation of indexed data, of pages and then their rows, or a sliding buffer over a stream."""

from collections.abc import Callable, Hashable
from functools import cached_property, lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from batchloom.blocks.block import Block
from batchloom.blocks.combined import locate
from batchloom.columns.forms import Array
from batchloom.columns.kernels import offsets_of
from batchloom.order.hashing import Key, fold
from batchloom.order.permutation import permutation, permute
from batchloom.plan.chunks import Tape
from batchloom.plan.facts import Access, By, Facts, Gives, Neighbours, Pairing
from batchloom.plan.graph import nodes, pages_of, source_pages
from batchloom.plan.node import Length, Node, Seeded, Unary, count_of, is_endless, node
from batchloom.plan.ops.filter import random_access
from batchloom.plan.paging import Pages, is_scan
from batchloom.plan.positions import Positions
from batchloom.plan.windowed import Step, Window, Windowed, fixed_window


class Reshuffling(Seeded):
    kind = "shuffle"
    reshuffle: bool

    def _facts(self, access: Access, pages: Any, effect: Hashable) -> Facts:
        pairing = None if self.seed is None else Pairing((self.kind, self.seed), (self.reshuffle, effect))
        order = By.SEED | By.EPOCH if self.reshuffle else By.SEED
        return Facts(access, Gives.SAME, order, Neighbours.NEW, False, pages, pairing)

    def epoch_key(self, epoch: Key) -> Key:
        return fold(self.key, epoch if self.reshuffle else 0)


@node
class Shuffle(Unary, Reshuffling):
    kind = "shuffle"
    seed: int | None
    reshuffle: bool = True

    @property
    def facts(self) -> Facts:
        return self._facts(Access.AT_RANDOM, None, None)

    def read(self, positions: Positions) -> Block:
        key = self.epoch_key(positions.epoch)
        return self.parent.read(positions.at(permute(positions.numbers, count_of(self.parent), key)))


class _Round(NamedTuple):
    """An epoch's pages in order, where each begins, and which of them begin pools."""

    pages: Array
    starts: Array
    pools: Array


@node
class PageShuffle(Shuffle):
    """Shuffles pages, then the rows of each pool of them. Rows that are cheap to read get a full shuffle.

    Which it is may be known only once a filter has run, so that is not decided when the plan is made.
    """

    pages: tuple[str, ...] = ()
    """A checksum for each source that has pages."""

    @property
    def facts(self) -> Facts:
        return self._facts(Access.AT_RANDOM, None if self.reshuffle or self.seed is None else self._pools, self.pages)

    def in_order(self) -> Node:
        return self.parent

    @cached_property
    def below(self) -> Pages | None:
        return pages_of(self.parent) if count_of(self.parent) else None

    def _pools(self, pages: Pages) -> Pages | None:
        if self.below is None:
            return None
        _, starts, pools = self._round(int(self.epoch_key(0)))
        count = len(pools) - 1
        return Pages(starts[pools], np.ones(count), np.zeros(count, bool), 1, lambda wanted: None)

    @cached_property
    def _round(self) -> Callable[[int], _Round]:
        pages = self.below
        assert pages is not None

        @lru_cache(2)
        def of(key: int) -> _Round:
            order, pools = pages.pools(key)
            return _Round(order, offsets_of(np.diff(pages.edges)[order]), pools)

        return of

    def read(self, positions: Positions) -> Block:
        if self.below is None:
            return super().read(positions)
        epoch, numbers = positions.epoch, positions.numbers
        scanning = isinstance(epoch, int) and (is_scan(numbers) or (len(numbers) == 1 and self.below.chained.any()))
        if scanning:
            self._warm(int(epoch), int(numbers[0]), ahead=False)
        block = self.parent.read(positions.at(positions.by_epoch(self._moved)))
        if scanning:
            self._warm(int(epoch), int(numbers[-1]), ahead=True)
        return block

    def _moved(self, epoch: int, numbers: Array) -> Array:
        assert self.below is not None
        key = int(self.epoch_key(epoch))
        pages, starts, pools = self._round(key)
        moved, edges = np.empty_like(numbers), starts[pools]
        for pool, where, inner in locate(numbers, edges):
            size = int(edges[pool + 1] - edges[pool])
            moved[where] = edges[pool] + permute(inner, size, fold(fold(key, 0), pool))
        slots = starts.searchsorted(moved, "right") - 1
        return moved - starts[slots] + self.below.edges[pages[slots]]

    def _warm(self, epoch: int, number: int, ahead: bool) -> None:
        """Ask for a whole pool, so that chains are read in order; and from its middle on, for the next as well."""
        assert self.below is not None
        pages, starts, pools = self._round(int(self.epoch_key(epoch)))
        edges = starts[pools]
        pool = int(edges.searchsorted(number, "right")) - 1
        ahead &= pool + 2 < len(edges) and bool(2 * number >= edges[pool] + edges[pool + 1])
        wanted = pages[pools[pool] : pools[pool + 1 + ahead]]
        if self.below.weights[wanted].sum() <= 2.15:  # large pages may leave no room for so much
            self.below.warm(wanted.tolist())


def _permuted(plan: Node, seed: int | None, reshuffle: bool) -> Node:
    if any(source_pages(each) for each in nodes(plan) if not each.parents) and (
        pages := source_pages(ordered := plan.in_order())
    ):
        return PageShuffle(ordered, seed, reshuffle, tuple(f"pages {each.checksum():08x}" for each in pages))
    return Shuffle(plan, seed, reshuffle)


@node
class BufferShuffle(Windowed, Reshuffling):
    """Each new row takes the place of a random one in a buffer, as in tf.data. The buffer is the carry."""

    kind = "shuffle"
    recalls = True
    seed: int | None
    reshuffle: bool
    size: int

    @property
    def facts(self) -> Facts:
        return self._facts(Access.IN_ORDER, None, self.size)

    def length(self) -> Length:
        return self.parent.length()

    def input_size(self, wanted: int) -> int:
        return max(self.size // 2, 128)

    def next_window(self, tape: Tape) -> tuple[int, bool]:
        return fixed_window(tape, self.input_size(0))

    def _slots(self, numbers: Array, epoch: int) -> Array:
        return (fold(self.epoch_key(epoch), numbers) % np.uint64(self.size)).view(np.int64)

    def step(self, window: Window) -> Step:
        count = len(window.rows)
        buffer, arriving = np.arange(min(count, self.size)), np.arange(self.size, max(count, self.size))
        slots = self._slots(arriving + (window.start - window.carried), window.epoch)
        # A row pushes out the one that came to its slot before it: an earlier arrival, or else the buffer's.
        order = np.argsort(slots, kind="stable")
        leaving = slots.copy()
        follows = np.flatnonzero(slots[order[1:]] == slots[order[:-1]])
        leaving[order[follows + 1]] = arriving[order[follows]]
        np.maximum.at(buffer, slots, arriving)
        if not window.last:
            return Step([window.rows.take(leaving)], buffer)
        rest = buffer[permutation(len(buffer), int(fold(self.epoch_key(window.epoch), 0)))]
        return Step([window.rows.take(np.concatenate([leaving, rest]))])

    def recall(self, oldest: int, start: int, epoch: int) -> Array:
        buffer, arrived = np.arange(min(start, self.size)), np.arange(max(oldest, self.size), start)
        np.maximum.at(buffer, self._slots(arrived, epoch), arrived)
        return buffer


def shuffled(plan: Node, buffer_size: int | None, seed: int | None, reshuffle: bool) -> Node:
    """The fullest shuffle that `plan` allows."""

    if (result := _full(seed, reshuffle, plan)) is not None:
        return result
    if buffer_size is None:
        raise ValueError(
            "this dataset is a stream, which can only be shuffled through a buffer. "
            "Pass shuffle(buffer_size), or cache() it first for a full shuffle."
        )
    return BufferShuffle(plan, seed, reshuffle, buffer_size)


def _full(seed: int | None, reshuffle: bool, each: Node) -> Node | None:
    if (pushed := each.shuffled(partial(_full, seed, reshuffle))) is not None:
        return pushed
    indexed = None if is_endless(each.length()) else random_access(each)
    return None if indexed is None else _permuted(indexed, seed, reshuffle)
