"""The node for files that are read piece by piece."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from batchloom.blocks.block import Block, Effort, Ready, Stage
from batchloom.blocks.combined import join, locate, scattered
from batchloom.blocks.origins import Origins
from batchloom.blocks.scope import Scope
from batchloom.columns.column import Column, Objects, Rows, good_rows, pick
from batchloom.columns.forms import Array
from batchloom.files.catalog import Names
from batchloom.files.compact import ordinary
from batchloom.files.format import Decoded
from batchloom.files.piece_cache import WINDOW, Store
from batchloom.plan.node import SCAN_ROWS, Length, Node, node
from batchloom.plan.paging import Paged, Pages
from batchloom.plan.positions import Positions

GATHERED = 1 / 64
"""The share of the budget that one read copies out of the open pieces."""


def as_block(decoded: Decoded, numbers: Array, names: Names) -> Block:
    origins = Origins(numbers, names)
    if not decoded.faults:
        return Ready(decoded.good, origins)
    good, bad = good_rows(len(numbers), decoded.faults), np.array(list(decoded.faults))
    failures = Objects([names.failure(int(numbers[row]), fault) for row, fault in decoded.faults.items()])
    parts = (decoded.good, good), (failures, bad)
    return scattered([(Ready(column, origins.take(rows)), rows) for column, rows in parts if len(rows)])


def _gathered(store: Store, numbers: Array) -> Block:
    return as_block(store.take(numbers), numbers, store.catalog.names)


class Deferred(Block):
    """More rows than may be gathered at once. They are gathered here and sent, so that workers decode nothing."""

    __slots__ = ("numbers", "step", "store")
    effort = Effort.GATHER

    def __init__(self, store: Store, numbers: Array, step: int) -> None:
        self.store, self.numbers, self.step = store, numbers, step

    @property
    def origins(self) -> Origins:
        return Origins(self.numbers, self.store.catalog.names)

    def __len__(self) -> int:
        return len(self.numbers)

    def take(self, rows: Rows) -> Deferred:
        return Deferred(self.store, pick(self.numbers, rows), self.step)

    def compute(self, scope: Scope) -> Column:
        return _gathered(self.store, self.numbers).compute(scope) if len(self) else Objects([])

    def field(self, name: Hashable) -> Block | None:
        fields = []
        for start in range(0, len(self), self.step):
            if (field := _gathered(self.store, self.numbers[start : start + self.step]).field(name)) is None:
                return None
            fields.append(field)
        return join(fields) if fields else None

    def kin(self) -> Hashable:
        return self.store

    def merge(self, blocks: Sequence[Deferred]) -> Block:
        return Deferred(self.store, np.concatenate([block.numbers for block in blocks]), self.step)

    def __reduce__(self) -> tuple[Any, ...]:
        return Ready, (self.compute(Scope()), self.origins)


@node
class Files(Node, Paged):
    kind = "files"
    store: Store

    def length(self) -> Length:
        return self.store.catalog.rows

    @cached_property
    def pages(self) -> Pages | None:
        catalog = self.store.catalog
        if catalog.fits:
            return None
        budget = catalog.format.budget
        weights = np.array([piece.weight for piece in catalog.pieces]) / (WINDOW * budget)
        chained = np.array([piece.chained for piece in catalog.pieces])
        return Pages(catalog.edges, weights, chained, catalog.lanes, self.store.warm)

    @property
    def span(self) -> int:
        """A large row counts as several, so that a scan plans no more than may be gathered at once."""
        catalog = self.store.catalog
        if self.pages is None:
            return 1
        return math.ceil(SCAN_ROWS * catalog.weight / (GATHERED * catalog.format.budget * catalog.rows))

    def read(self, positions: Positions) -> Block:
        if self.pages is not None and len(positions.numbers) > (step := max(1, SCAN_ROWS // self.span)):
            return Deferred(self.store, positions.numbers, step)
        return _gathered(self.store, positions.numbers)

    def column(self) -> Column | None:
        return self._column

    @cached_property
    def _column(self) -> Column | None:
        whole = self.store.all() if self.store.catalog.fits else None
        return None if whole is None or whole.faults else ordinary(whole.good)

    def options(self) -> Sequence[Any]:
        return (self.length(),)

    def stages(self) -> Sequence[Stage]:
        return (self.store.catalog.names,)

    def content(self) -> Any:
        return self.store.catalog.identity()


@node
class MappedFiles(Files):
    """Files that the system pages in as they are read, so that any order is cheap at any size."""

    @cached_property
    def pages(self) -> Pages | None:
        return None

    def read(self, positions: Positions) -> Block:
        names, numbers = self.store.catalog.names, positions.numbers
        parts = locate(numbers, names.file_edges)
        return scattered(
            [(Ready(self.store.mapped(home).take(rows), Origins(numbers[at], names)), at) for home, at, rows in parts]
        )

    def column(self) -> Column | None:
        return self.store.mapped(0) if len(self.store.catalog.files) == 1 else None
