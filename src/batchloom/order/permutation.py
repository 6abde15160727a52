"""Keyed permutations of `range(length)`. Saved loader states depend on their values."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from batchloom.order.hashing import MULTIPLIERS, Key, Words, fold

TABLE_BITS = 14
"""Lengths up to 2**TABLE_BITS are shuffled by a table: a Feistel network is uneven on small domains."""
ROUNDS = 4


def permute(index: NDArray[Any], length: int, key: Key) -> NDArray[np.int64]:
    """Where each of `index` goes under the permutation that `key` (one, or one for each) names."""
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


def _tables(length: int, key: Key) -> NDArray[np.int64]:
    # With the index in the low bits no two values tie, so every sorting algorithm gives this order.
    index = np.arange(length, dtype=np.uint64)
    ranked = fold(key, index) >> TABLE_BITS << TABLE_BITS | index
    ranked.sort(axis=-1)
    return (ranked & (1 << TABLE_BITS) - 1).view(np.int64)


def _bijection(index: NDArray[Any], length: int, key: Key) -> NDArray[np.int64]:
    """A Feistel network on the smallest square that holds `length`, walked until it lands inside."""
    side = math.isqrt(length - 1) + 1
    keys = [fold(key, round_) for round_ in range(ROUNDS)]
    moved = _feistel(index.astype(np.uint64), side, keys)
    outside = np.flatnonzero(moved >= length)
    while len(outside):
        moved[outside] = _feistel(moved[outside], side, [k if isinstance(k, int) else k[outside] for k in keys])
        outside = outside[moved[outside] >= length]
    return moved.view(np.int64)


def _feistel(index: Words, length: int, keys: list[Key]) -> Words:
    side, half = np.uint64(length), np.uint64(32)
    first, second = map(np.uint64, MULTIPLIERS)
    left = index // side
    right = index - left * side
    for key in keys:
        mixed = right + key
        mixed *= first
        mixed ^= mixed >> half
        mixed *= second
        mixed >>= half
        mixed *= side
        mixed >>= half
        mixed += left
        # Unsigned subtraction wraps, so the minimum is the remainder, without a division.
        left, right = right, np.minimum(mixed, mixed - side, out=mixed)
    return left * side + right
