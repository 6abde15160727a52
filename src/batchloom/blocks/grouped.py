"""Blocks whose rows are each made from a run of other rows: batches, packed rows and windows."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

import numpy as np

from batchloom.blocks.block import Block, Ready, Stage
from batchloom.blocks.combined import join
from batchloom.blocks.origins import Origins
from batchloom.blocks.scope import Scope
from batchloom.columns.column import Column, Objects, Rows, pick
from batchloom.columns.forms import Array
from batchloom.columns.kernels import offsets_of, run_indices


class GroupStage(Stage):
    """A stage that makes one row from each group. It overrides `compute`, `rows` or both."""

    lazy_rows = False
    """Whether it makes each row only when that is asked for."""

    def compute(self, block: Grouped, scope: Scope) -> Column:
        return Objects(list(self.rows(block, scope)))

    def rows(self, block: Grouped, scope: Scope) -> Iterator[Any]:
        return scope.timed(self, block).samples()


class Grouped(Block):
    """`stage` applied to the runs of `child` between `bounds`.

    Under last_batch="pad", `slots` holds the number of rows to fill each batch to. The rows of
    `filler` batches are all marked invalid.
    """

    __slots__ = ("bounds", "child", "effort", "filler", "slots", "stage")

    def __init__(
        self, stage: GroupStage, child: Block, bounds: Array, slots: Array | None = None, filler: bool = False
    ) -> None:
        self.stage, self.child, self.bounds, self.slots, self.filler = stage, child, bounds, slots, filler
        self.effort = max(stage.effort, child.effort)

    @property
    def origins(self) -> Origins:
        return self.child.origins.take(self.bounds[:-1])._replace(grouped=True)

    @property
    def sizes(self) -> Array:
        return self.bounds[1:] - self.bounds[:-1]

    @property
    def lazy_rows(self) -> bool:
        return self.stage.lazy_rows and type(self.child) is Ready

    def __len__(self) -> int:
        return len(self.bounds) - 1

    def take(self, rows: Rows) -> Grouped:
        if isinstance(rows, slice):
            bounds = self.bounds[rows.start : rows.stop + 1]
            child, bounds = self.child.take(slice(int(bounds[0]), int(bounds[-1]))), bounds - bounds[0]
        else:
            sizes = self.sizes.take(rows)
            child, bounds = self.child.take(run_indices(self.bounds.take(rows), sizes)), offsets_of(sizes)
        return Grouped(self.stage, child, bounds, None if self.slots is None else pick(self.slots, rows), self.filler)

    def compute(self, scope: Scope) -> Column:
        return scope.timed(self.stage, self)

    def rows(self, scope: Scope) -> Iterator[Any]:
        return self.stage.rows(self, scope)

    def regroup(self, arrange: Callable[[Grouped], Block]) -> Block:
        return arrange(self)

    def merge_key(self) -> Hashable:
        return self.stage, self.filler

    def merge(self, blocks: Sequence[Grouped]) -> Block:
        bounds = offsets_of(np.concatenate([block.sizes for block in blocks]))
        slots = [block.slots for block in blocks if block.slots is not None]
        child = join([block.child for block in blocks])
        return Grouped(self.stage, child, bounds, np.concatenate(slots) if slots else None, self.filler)
