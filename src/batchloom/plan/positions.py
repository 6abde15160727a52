"""What an indexed node is asked for."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from batchloom.columns.forms import Array
from batchloom.order.hashing import GOLDEN, MASK, Key, Words, fold


class Positions(NamedTuple):
    """Indices, each with its epoch, and its draw: a stage that repeats an index gives each use its own."""

    numbers: Array
    epoch: Key = 0
    draw: Key = 0

    def at(self, numbers: Array) -> "Positions":
        return Positions(numbers, self.epoch, self.draw)

    def only(self, rows: Array, numbers: Array) -> "Positions":
        """Other indices, each with the epoch and draw of one of these `rows`."""
        return Positions(numbers, *(key if isinstance(key, int) else key.take(rows) for key in self[1:]))

    def runs(self, sizes: Array, numbers: Array) -> "Positions":
        """Other indices, in runs of `sizes` that each keep the epoch and draw of one of these."""
        return Positions(numbers, *(key if isinstance(key, int) else key.repeat(sizes) for key in self[1:]))

    def redrawn(self, numbers: Array) -> "Positions":
        """Other indices, which may repeat."""
        return Positions(numbers, self.epoch, fold(self.draw, self.numbers))

    def cycled(self, length: int, count: int | None) -> "Positions":
        """The same within `count` passes, or endless ones, over `length` rows."""
        passes = self.numbers // length
        first = int(passes[0])
        which = first if (passes == first).all() else passes.astype(np.uint64)
        return Positions(self.numbers - passes * length, pass_epoch(self.epoch, which, count), self.draw)

    def keys(self, key: int) -> Words:
        """One hash for each, of everything that sets it apart."""
        return fold(fold(fold(key, self.epoch), self.draw), self.numbers)

    def by_epoch(self, lookup: Callable[[int, Array], Array]) -> Array:
        """`lookup(epoch, indices)` for each epoch among these, in their order."""
        if isinstance(self.epoch, int):
            return lookup(self.epoch, self.numbers)
        found = np.empty_like(self.numbers)
        order = np.argsort(self.epoch, kind="stable")
        for rows in np.split(order, np.flatnonzero(np.diff(self.epoch[order])) + 1):
            found[rows] = lookup(int(self.epoch[rows[0]]), self.numbers[rows])
        return found


def pass_epoch(epoch: Key, which: Key, count: int | None) -> Key:
    """The epoch of a pass of `repeat(count)`. No two passes of any epochs share one."""
    return ((epoch * (GOLDEN if count is None else count) & MASK) + which) & MASK
