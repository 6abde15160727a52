"""select."""

from dataclasses import field, replace
from functools import partial
from typing import Any

import numpy as np

from batchloom.blocks.block import Block
from batchloom.columns.forms import Array
from batchloom.plan import traps
from batchloom.plan.facts import Access, By, Facts, Gives, Neighbours
from batchloom.plan.node import UNSIGNED, Length, Node, Unary, node
from batchloom.plan.paging import chosen_pages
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
    repeats: bool = field(default=False, metadata=UNSIGNED)
    neighbours: Neighbours = field(default=Neighbours.KEPT, metadata=UNSIGNED)

    @property
    def facts(self) -> Facts:
        pages = partial(chosen_pages, self.indices)
        return Facts(Access.AT_RANDOM, Gives.SAME, By.POSITION, self.neighbours, self.repeats, pages, None)

    def in_order(self) -> Node:
        neighbours = Neighbours.KEPT if self.neighbours is Neighbours.GROUPED else self.neighbours
        return replace(self, indices=np.sort(self.indices), neighbours=neighbours)

    def length(self) -> Length:
        return len(self.indices)

    def read(self, positions: Positions) -> Block:
        numbers = self.indices.take(positions.numbers)
        return self.parent.read(positions.redrawn(numbers) if self.repeats else positions.at(numbers))


def selected(parent: Node, indices: Any) -> Select:
    array = checked_indices(indices, parent.length(), "select()")
    ordered = np.sort(array)
    repeats = int(np.count_nonzero(ordered[1:] == ordered[:-1]))
    if len(array) - repeats != parent.length():
        traps.check_fixed_order("select", parent)
    return Select(parent, array, repeats > 0)
