"""Keyed permutations of `range(length)`. Saved loader states depend on their values."""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from batchloom.order.hashing import MULTIPLIERS, Key, Words, fold

TABLE_BITS = 14
"""Lengths up to 2**TABLE_BITS are shuffled by a table: a Feistel network is uneven on small domains."""
ROUNDS = 6
"""With four, rows that lie a side apart share a class measurably more often than by chance."""
KEPT_LENGTH = 1 << 18
"""Up to this length, looking up a single position works out them all, since more such lookups will follow."""
FIRST, SECOND, HALF = map(np.uint64, (*MULTIPLIERS, 32))


def permute(index: NDArray[Any], length: int, key: Key) -> NDArray[np.int64]:
    """Where each of `index` goes under the permutation that `key` (one, or one for each) names."""
    if len(index) == 1 and 1 < length <= KEPT_LENGTH and isinstance(key, int):
        return _kept(length, key).take(index)
    if length > 1 << TABLE_BITS:
        return _bijection(index, length, key)
    if isinstance(key, int):
        return _tables(length, key).take(index)
    keys, which = np.unique(key, return_inverse=True)
    moved = np.empty(len(index), np.int64)
    step = max(1, (1 << 20) // length)
    for first in range(0, len(keys), step):
        rows = np.flatnonzero((which >= first) & (which < first + step))
        moved[rows] = _tables(length, keys[first : first + step, None])[which[rows] - first, index[rows]]
    return moved


def permutation(length: int, key: int) -> NDArray[np.int64]:
    return permute(np.arange(length), length, key)


_kept = lru_cache(maxsize=4)(permutation)


def _tables(length: int, key: Key) -> NDArray[np.int64]:
    # With the index in the low bits no two values tie, so every sorting algorithm gives this order.
    index = np.arange(length, dtype=np.uint64)
    ranked = fold(key, index) >> TABLE_BITS << TABLE_BITS | index
    ranked.sort(axis=-1)
    return (ranked & (1 << TABLE_BITS) - 1).view(np.int64)


def _bijection(index: NDArray[Any], length: int, key: Key) -> NDArray[np.int64]:
    """A Feistel network on the smallest square that holds `length`, walked until it lands inside."""
    side = math.isqrt(length - 1) + 1
    tabled = _tabled(side, key) if isinstance(key, int) and len(index) >= 2 * side else None
    moved = index.astype(np.int64, copy=False)
    moved = tabled(moved) if tabled else _feistel(moved, side, key)
    outside = np.flatnonzero(moved >= length)
    while len(outside):
        again = moved.take(outside)
        moved[outside] = again = (
            tabled(again) if tabled else _feistel(again, side, key if isinstance(key, int) else key[outside])
        )
        outside = outside[again >= length]
    return moved


def _feistel(index: NDArray[np.int64], side: int, key: Key) -> NDArray[np.int64]:
    left = index // side
    right = index - left * side
    for round_key in _round_keys(key):
        left += _round(right, side, round_key)
        unsigned = left.view(np.uint64)  # subtraction wraps, so the minimum is the remainder, without a division
        np.minimum(unsigned, unsigned - np.uint64(side), out=unsigned)
        left, right = right, left
    return left * side + right


def _round_keys(key: Key) -> Words:
    return fold(key, np.arange(ROUNDS)[:, None])


@lru_cache(maxsize=4)
def _tabled(side: int, key: int) -> Callable[[NDArray[np.int64]], NDArray[np.int64]]:
    """The same network from tables, which repeat so that no half need be reduced until the end."""
    halves = np.arange(side)
    tables = np.vstack([_round(halves, side, _round_keys(key)), halves * side, halves])
    *rounds, high, low = np.hstack([tables] * (ROUNDS // 2 + 1))

    def network(index: NDArray[np.int64]) -> NDArray[np.int64]:
        # In place: the allocator would give temporaries of this size back to the system, and fault them in again.
        left, right, found = np.empty((3, len(index)), np.int64)
        np.floor_divide(index, side, out=left)
        np.subtract(index, np.multiply(left, side, out=right), out=right)
        for table in rounds:
            left += table.take(right, out=found, mode="clip")
            left, right = right, left
        moved = high.take(left)
        moved += low.take(right, out=found, mode="clip")
        return moved

    return network


def _round(half: NDArray[np.int64], side: int, key: Key) -> NDArray[np.int64]:
    """A keyed hash of `half`, below `side`."""
    mixed = (half.view(np.uint64) + key) * FIRST
    mixed ^= mixed >> HALF
    mixed *= SECOND
    mixed >>= HALF
    mixed *= np.uint64(side)
    mixed >>= HALF
    return mixed.view(np.int64)
