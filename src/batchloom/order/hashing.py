"""Counter-based randomness: every draw is a hash of what it is for.

Saved loader states depend on these values, so they use nothing but 64-bit integer arithmetic.
"""

import operator
import os
import zlib
from typing import Any, TypeAlias, overload

import numpy as np
from numpy.typing import NDArray

Words: TypeAlias = NDArray[np.uint64]
Key: TypeAlias = int | NDArray[Any]
"""One 64-bit value for all rows, or one for each."""

MASK = 2**64 - 1
GOLDEN = 0x9E3779B97F4A7C15
MULTIPLIERS = 0xBF58476D1CE4E5B9, 0x94D049BB133111EB


@overload
def fold(key: int, value: int) -> int: ...
@overload
def fold(key: Key, value: NDArray[Any]) -> Words: ...
@overload
def fold(key: Key, value: Key) -> Key: ...
def fold(key: Key, value: Key) -> Key:
    """Hash `value` into `key` with the SplitMix64 finaliser, for integers or element by element."""
    if isinstance(value, np.ndarray):
        value = value.astype(np.uint64, copy=False)
    mixed = (((value + 1) * GOLDEN & MASK) + key) & MASK
    for shift, multiplier in zip((30, 27), MULTIPLIERS, strict=True):
        mixed ^= mixed >> shift
        mixed *= multiplier
        mixed &= MASK
    return mixed ^ (mixed >> 31)


def stage_key(kind: str, seed: int) -> int:
    """The root of all draws that a stage of this kind makes under this seed."""
    key = fold(zlib.crc32(kind.encode()), seed & MASK)
    while (seed := seed >> 64) not in (0, -1):
        key = fold(key, seed & MASK)
    return fold(key, seed & 1)


def uniform(words: Words) -> NDArray[np.float64]:
    """Hashes as floats in [0, 1)."""
    return (words >> 11).astype(np.float64) * 2.0**-53


def fresh_seed() -> int:
    """Entropy from the system, small enough to survive any JSON reader."""
    return int.from_bytes(os.urandom(6), "little")


def checked_seed(seed: int | None) -> int | None:
    try:
        return None if seed is None else operator.index(seed)
    except TypeError:
        raise TypeError(f"seed must be an integer or None, not {type(seed).__name__}") from None
