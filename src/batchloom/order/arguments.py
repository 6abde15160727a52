"""Checks of the counts, choices and weights that users pass."""

import operator
from collections.abc import Collection
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

T = TypeVar("T")


def whole(name: str, value: Any, least: int = 0) -> int:
    """`value` as an int, if it is one of at least `least`."""
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be an integer, not {value!r}")
    if value < least:
        raise ValueError(f"{name} must be at least {least}, not {value}")
    return operator.index(value)


def choice(name: str, value: T, options: Collection[T]) -> T:
    if value not in options:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, options))}, not {value!r}")
    return value


def checked_weights(name: str, weights: ArrayLike, count: int, of: str) -> NDArray[np.float64]:
    """One finite, non-negative weight for each of `count` things, not all zero."""
    values = np.array(weights, np.float64)
    if values.shape != (count,):
        raise ValueError(f"{name} must hold one number for each of the {count} {of}, not {values.shape}")
    bad = np.flatnonzero(~(np.isfinite(values) & (values >= 0)))
    if len(bad):
        raise ValueError(f"{name} must be finite and not negative, but {name}[{bad[0]}] is {values[bad[0]]}")
    if not values.any():
        raise ValueError(f"{name} are all zero; at least one must be positive")
    return values
