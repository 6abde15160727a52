"""A schedule that shares positions among sources in fixed proportions."""

from collections.abc import Iterator, Sequence
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from batchloom.order.hashing import fold

Indices: TypeAlias = NDArray[np.int64]
PRECISION = 1 << 22
"""The largest denominator of a share. It leaves 41 bits for positions."""


class Quota:
    """Gives each position a source, and that source's next row.

    The sources are halved again and again. At each split the positions are cut into cells, and the
    lighter half takes one position of each cell, chosen by hash. So every prefix is within a row a
    level of its quota, any position can be looked up alone, and no pattern lines up with a stride.
    The cell around position `end` is not randomised: the counts there are the same for every key.
    """

    def __init__(self, weights: Sequence[float], key: int, end: int = 0, first: int = 0) -> None:
        self.sources = range(first, first + len(weights))
        if len(weights) == 1:
            return
        from fractions import Fraction  # with decimal, it is slow to import

        middle = len(weights) // 2
        halves = [(weights[middle:], first + middle), (weights[:middle], first)]
        light, heavy = sorted(halves, key=lambda half: sum(half[0]))
        share = Fraction(sum(light[0]) / sum(weights)).limit_denominator(PRECISION)
        self.share, self.whole = max(share, Fraction(1, PRECISION)).as_integer_ratio()
        self.key = key
        light_end = end * self.share // self.whole
        self.plain_cell = light_end if end > self._cell_start(light_end) else -1
        self.light = Quota(light[0], fold(key, 1), light_end, light[1])
        self.heavy = Quota(heavy[0], fold(key, 2), end - light_end, heavy[1])

    def deal(self, positions: Indices) -> Iterator[tuple[int, Indices, Indices]]:
        """For each source that has any of `positions`: it, which of them, and its rows there."""
        if len(self.sources) == 1:
            yield self.sources[0], np.arange(len(positions)), positions
            return
        cell = positions * self.share // self.whole
        start = -(-cell * self.whole // self.share)
        width = -(-(cell + 1) * self.whole // self.share) - start
        chosen = (fold(self.key, cell) >> 32).view(np.int64) * width >> 32
        chosen = start + np.where(cell == self.plain_cell, width - 1, chosen)
        hit = positions == chosen
        for half, mine, rows in ((self.light, hit, cell), (self.heavy, ~hit, positions - cell - (positions > chosen))):
            where = np.flatnonzero(mine)
            if len(where):
                for source, inner, source_rows in half.deal(rows.take(where)):
                    yield source, where.take(inner), source_rows

    def count(self, source: int, end: int) -> int:
        """How many rows `source` gives to a schedule that ends at `end`."""
        if len(self.sources) == 1:
            return end
        light = end * self.share // self.whole
        if source in self.light.sources:
            return self.light.count(source, light)
        return self.heavy.count(source, end - light)

    def _cell_start(self, cell: int) -> int:
        return -(-cell * self.whole // self.share)
