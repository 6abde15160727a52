"""A plan as a dataset shows it, without a loader: its own seeds, and its own count of passes."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

from batchloom.order.hashing import fresh_seed
from batchloom.plan.graph import bind, derived_seeds
from batchloom.plan.node import Node
from batchloom.plan.traps import check_same_on_every_rank, shares
from batchloom.runtime import lookup
from batchloom.runtime.elements import Elements
from batchloom.runtime.passes import Pass, prepare
from batchloom.runtime.state import Place


class View:
    def __init__(self, plan: Node) -> None:
        self.plan, self.passes = plan, 0
        self.seed = fresh_seed()  # drawn now, so that copies in other processes agree

    @cached_property
    def bound(self) -> Node:
        return bind(self.plan, derived_seeds(self.plan, self.seed))

    def checked(self) -> Node:
        for part in shares(self.plan):
            check_same_on_every_rank(part.parents[0])
        return self.bound

    @cached_property
    def elements(self) -> Elements:
        if not self.plan.traits.indexed:
            raise lookup.not_indexed(self.plan, "indexing")
        return Elements(prepare(self.checked()), self.plan, self.seed)

    def __iter__(self) -> Iterator[Any]:
        this = Pass(self.checked(), Place(self.passes), self.seed)
        self.passes += 1
        yield from this.untimed()

    def __getstate__(self) -> dict[str, Any]:
        return {"plan": self.plan, "passes": self.passes, "seed": self.seed}
