"""Single elements of a dataset, by their indices."""

import operator
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from batchloom.blocks.scope import Scope
from batchloom.columns.failure import Failure
from batchloom.order.hashing import Key, fold
from batchloom.order.uses import USE, Use
from batchloom.plan.facts import Gives
from batchloom.plan.graph import bind, derived_seeds, seeded
from batchloom.plan.node import Node
from batchloom.plan.positions import Positions
from batchloom.runtime.lookup import length


class Elements:
    """Those of epoch 0 of `plan`, which is `given`, prepared and bound under `seed`. The order is always that one."""

    def __init__(self, plan: Node, given: Node, seed: int) -> None:
        self.plan, self.given, self.seed, self.column = plan, given, seed, plan.column()
        self.count = 0 if self.column is None else len(self.column)
        self.drawing = [each for each in seeded(given) if each.facts.gives is Gives.DRAWN]
        self._rebound: dict[int, Node] = {}

    def one(self, index: Any) -> Any:
        if self.column is not None and 0 <= (number := operator.index(index)) < self.count:
            return self.column.sample(number)
        return self.many([index])[0]

    def for_torch(self, indices: Sequence[Any]) -> list[Any]:
        """Torch's loaders say nothing of epochs, so random maps draw from its generator, as its own transforms do."""
        torch = sys.modules.get("torch")
        if torch is None or not self.drawing or USE.get() is not None:
            return self.many(indices)
        return self.many(indices, fold(int(torch.randint(1 << 62, (), device="cpu")), np.arange(len(indices))))

    def many(self, indices: Sequence[Any], draw: Key = 0) -> list[Any]:
        plan, count = self.plan, self.plan.length()
        numbers = [number + length(plan) if number < 0 else number for number in map(operator.index, indices)]
        for index, number in zip(indices, numbers, strict=True):
            if number < 0 or (isinstance(count, int) and number >= count):
                raise IndexError(f"index {index} is out of range for a dataset of {count} samples")
        if (use := USE.get()) is not None and self.drawing:
            plan, draw = self._for(use), fold(use.draw(self._reader()), np.arange(len(indices)))
        rows = list(plan.read(Positions(np.array(numbers), 0, draw)).rows(Scope())) if numbers else []
        for row in rows:
            if type(row) is Failure:
                raise row.to_raise()
        return rows

    def _reader(self) -> int:
        """Datasets whose draws all have seeds of the user's agree; any others count their reads together."""
        return 0 if any(each.seed is None for each in self.drawing) else id(self)

    def _for(self, use: Use) -> Node:
        """The plan, with the seed of the loader that is reading it for the draws that have none."""
        if use.seed not in self._rebound:
            own, loaders = derived_seeds(self.given, self.seed), derived_seeds(self.given, use.seed)
            seeds = [(loaders if each in self.drawing else own)[place] for place, each in enumerate(seeded(self.given))]
            self._rebound = {use.seed: bind(self.given, seeds)}
        return self._rebound[use.seed]
