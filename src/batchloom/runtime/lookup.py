"""A plan's length and single elements, and random access for the operations that need it."""

import operator
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from batchloom.blocks.scope import Scope
from batchloom.columns.failure import Failure
from batchloom.order.hashing import Key, fold
from batchloom.plan.graph import nodes, seeded
from batchloom.plan.node import Node, NoLength, is_endless
from batchloom.plan.ops.filter import random_access
from batchloom.plan.positions import Positions
from batchloom.runtime.passes import prepare


def length(plan: Node) -> int:
    count = plan.length()
    if isinstance(count, NoLength):
        raise TypeError(f"this dataset has no len(): {count.reason}")
    return count


class Elements:
    """The elements of epoch 0 of a plan that is prepared, and whose seeds are bound."""

    def __init__(self, plan: Node) -> None:
        self.plan, self.column = plan, plan.column()
        self.held = 0 if self.column is None else len(self.column)

    def one(self, index: Any) -> Any:
        if self.column is not None and 0 <= (number := operator.index(index)) < self.held:
            return self.column.sample(number)
        return self.many([index])[0]

    def for_torch(self, indices: Sequence[Any]) -> list[Any]:
        """Torch's loaders say nothing of epochs, so random maps draw from its generator, as its own transforms do."""
        torch = sys.modules.get("torch")
        if torch is None or all(each.orders for each in seeded(self.plan)):
            return self.many(indices)
        return self.many(indices, fold(int(torch.randint(1 << 62, (), device="cpu")), np.arange(len(indices))))

    def many(self, indices: Sequence[Any], draw: Key = 0) -> list[Any]:
        count = self.plan.length()
        numbers = [number + length(self.plan) if number < 0 else number for number in map(operator.index, indices)]
        for index, number in zip(indices, numbers, strict=True):
            if number < 0 or (isinstance(count, int) and number >= count):
                raise IndexError(f"index {index} is out of range for a dataset of {count} samples")
        rows = list(self.plan.read(Positions(np.array(numbers), 0, draw)).rows(Scope())) if numbers else []
        for row in rows:
            if type(row) is Failure:
                raise row.to_raise()
        return rows


def not_indexed(plan: Node, operation: str) -> TypeError:
    stream = next(each for each in nodes(plan, running=True) if not each.indexed)
    return TypeError(
        f"{operation} needs random access, but from its {stream.kind} on this dataset is a stream. "
        "Use it earlier, or cache() the dataset first."
    )


def at_random(plan: Node, operation: str) -> Node:
    """`plan` as an indexed node of known length. Caches are filled, and filters run once, to get there."""
    if is_endless(plan.length()):
        raise ValueError(f"{operation} needs a dataset that ends. Put it before repeat().")
    indexed = random_access(plan)
    if indexed is None:
        raise not_indexed(plan, operation)
    return indexed if isinstance(indexed.length(), int) else prepare(indexed)
