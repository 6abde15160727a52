"""The node for files that are read piece by piece."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np

from batchloom.blocks.block import Block, Effort, Ready, Stage
from batchloom.blocks.combined import around_holes, join, locate, scattered
from batchloom.blocks.origins import Origins
from batchloom.blocks.scope import Scope
from batchloom.blocks.waiting import PATIENCE, Patience
from batchloom.columns.column import Column, Objects, Rows, pick
from batchloom.columns.forms import Array
from batchloom.files.catalog import Names
from batchloom.files.format import Decoded
from batchloom.files.piece_cache import POOL, PieceCache
from batchloom.plan.node import SCAN_ROWS, Length, Node, node
from batchloom.plan.paging import Paged, Pages
from batchloom.plan.positions import Positions

GATHERED = 1 / 64
"""The share of the budget that one read copies out of the open pieces."""


def as_block(decoded: Decoded, numbers: Array, names: Names) -> Block:
    origins = Origins(numbers, names)
    failures = {row: names.failure(int(numbers[row]), fault) for row, fault in decoded.faults.items()}
    return around_holes(partial(Ready, decoded.good), failures, origins)


def _gathered(cache: PieceCache, numbers: Array) -> Block:
    return as_block(cache.take(numbers), numbers, cache.catalog.names)


class Deferred(Block):
    """More rows than may be gathered at once. They are gathered here and sent, so that workers decode nothing."""

    __slots__ = ("cache", "numbers", "patience", "step")
    effort = Effort.GATHER

    def __init__(self, cache: PieceCache, numbers: Array, step: int, patience: Patience) -> None:
        self.cache, self.numbers, self.step, self.patience = cache, numbers, step, patience

    @property
    def origins(self) -> Origins:
        return Origins(self.numbers, self.cache.catalog.names)

    def __len__(self) -> int:
        return len(self.numbers)

    def take(self, rows: Rows) -> Deferred:
        return Deferred(self.cache, pick(self.numbers, rows), self.step, self.patience)

    def compute(self, scope: Scope) -> Column:
        return self.patience.applied(_gathered, self.cache, self.numbers).compute(scope) if len(self) else Objects([])

    def field(self, name: Hashable) -> Block | None:
        fields = []
        for start in range(0, len(self), self.step):
            if (
                field := self.patience.applied(_gathered, self.cache, self.numbers[start : start + self.step]).field(
                    name
                )
            ) is None:
                return None
            fields.append(field)
        return join(fields) if fields else None

    def merge_key(self) -> Hashable:
        return self.cache

    def merge(self, blocks: Sequence[Deferred]) -> Block:
        return Deferred(self.cache, np.concatenate([block.numbers for block in blocks]), self.step, self.patience)

    def __reduce__(self) -> tuple[Any, ...]:
        return Ready, (self.compute(Scope()), self.origins)


@node
class Files(Node, Paged):
    kind = "files"
    cache: PieceCache

    def length(self) -> Length:
        return self.cache.catalog.rows

    @cached_property
    def pages(self) -> Pages | None:
        catalog = self.cache.catalog
        if catalog.fits:
            return None
        budget = catalog.format.budget
        weights = np.array([piece.weight for piece in catalog.pieces]) / (POOL * budget)
        chained = np.array([piece.chained for piece in catalog.pieces])
        return Pages(catalog.edges, weights, chained, catalog.open_chains, self.cache.warm)

    @property
    def source_rows(self) -> int:
        """A large row counts as several, so that a scan plans no more than may be gathered at once."""
        catalog = self.cache.catalog
        if self.pages is None:
            return 1
        return math.ceil(SCAN_ROWS * catalog.weight / (GATHERED * catalog.format.budget * catalog.rows))

    def read(self, positions: Positions) -> Block:
        if self.pages is not None and len(positions.numbers) > (step := max(1, SCAN_ROWS // self.source_rows)):
            return Deferred(self.cache, positions.numbers, step, PATIENCE.get())
        return _gathered(self.cache, positions.numbers)

    def column(self) -> Column | None:
        return self._column

    @cached_property
    def _column(self) -> Column | None:
        whole = self.cache.all() if self.cache.catalog.fits else None
        return None if whole is None or whole.holes else whole.good

    def options(self) -> Sequence[Any]:
        return (self.length(),)

    def stages(self) -> Sequence[Stage]:
        return (self.cache.catalog.names,)

    def content(self) -> Any:
        return self.cache.catalog.identity()


@node
class MappedFiles(Files):
    """Files that the system pages in as they are read, so that any order is cheap at any size."""

    @cached_property
    def pages(self) -> Pages | None:
        return None

    def read(self, positions: Positions) -> Block:
        names, numbers = self.cache.catalog.names, positions.numbers
        parts = locate(numbers, names.file_edges)
        return scattered(
            [(Ready(self.cache.mapped(home).take(rows), Origins(numbers[at], names)), at) for home, at, rows in parts]
        )

    def column(self) -> Column | None:
        return self.cache.mapped(0) if len(self.cache.catalog.files) == 1 else None
