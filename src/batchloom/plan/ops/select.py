"""select."""

import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from batchloom.blocks.block import Block
from batchloom.columns.forms import Array
from batchloom.plan.node import Length, Node, Unary, node
from batchloom.plan.positions import Positions


def checked_indices(indices: Any, length: Length, source: str) -> Array:
    """`indices` as int64 within `length`. Negative ones count from the end."""
    array = np.array(indices if hasattr(indices, "__array__") else list(indices), copy=None)
    if array.ndim != 1 or (array.size and array.dtype.kind not in "iu"):
        raise TypeError(f"{source} must give integers, one after another, not {array.dtype} of shape {array.shape}")
    array = array.astype(np.int64)
    low, high = (-length, length) if isinstance(length, int) else (0, np.inf)
    if len(array) and (array.min() < low or array.max() >= high):
        bad = array[(array < low) | (array >= high)][0]
        raise IndexError(f"{source} gave the index {bad}, but the dataset has {high} samples")
    array[array < 0] -= low
    return array


@node
class Select(Unary):
    kind = "select"
    indices: Array
    repeats: bool = False

    def length(self) -> Length:
        return len(self.indices)

    def read(self, positions: Positions) -> Block:
        numbers = self.indices.take(positions.numbers)
        return self.parent.read(positions.redrawn(numbers) if self.repeats else positions.at(numbers))

    def options(self) -> Sequence[Any]:
        return len(self.indices), zlib.crc32(self.indices.astype("<i8").data)


def selected(parent: Node, indices: Any) -> Select:
    array = checked_indices(indices, parent.length(), "select()")
    ordered = np.sort(array)
    return Select(parent, array, bool((ordered[1:] == ordered[:-1]).any()))
