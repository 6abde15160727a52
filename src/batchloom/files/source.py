"""The node for files that are read piece by piece."""

from __future__ import annotations

import math
import os
import zlib
from collections.abc import Hashable, Sequence
from dataclasses import field
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from batchloom.blocks.block import Block, Effort, Ready, Stage
from batchloom.blocks.combined import around_holes, join, locate, scattered
from batchloom.blocks.origins import Origins
from batchloom.blocks.scope import Scope
from batchloom.blocks.waiting import PATIENCE, Patience
from batchloom.columns.column import Column, Objects, Rows, pick
from batchloom.columns.forms import Array
from batchloom.files.catalog import Catalog, Names
from batchloom.files.format import Decoded
from batchloom.files.piece_cache import POOL, PieceCache
from batchloom.files.streams import read_range
from batchloom.plan.alignment import LINES
from batchloom.plan.facts import Access, Facts, Pairing, source_facts
from batchloom.plan.node import SCAN_ROWS, UNSIGNED, VALUES_ONLY, Length, Source, Unknown, node
from batchloom.plan.paging import Pages
from batchloom.plan.positions import Positions

HEAD = 4096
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
            part = self.patience.applied(_gathered, self.cache, self.numbers[start : start + self.step])
            if (alone := part.field(name)) is None:
                return None
            fields.append(alone)
        return join(fields) if fields else None

    def merge_key(self) -> Hashable:
        return self.cache

    def merge(self, blocks: Sequence[Deferred]) -> Block:
        return Deferred(self.cache, np.concatenate([block.numbers for block in blocks]), self.step, self.patience)

    def __reduce__(self) -> tuple[Any, ...]:
        return Ready, (self.compute(Scope()), self.origins)


@node
class FileSource(Source):
    """What every way to read files has in common."""

    kind = "files"
    catalog: Catalog = field(metadata=UNSIGNED)
    files: str
    """Tells these files in this order from others, wherever their folder lies."""
    columns: tuple[str, ...] | None = field(metadata=VALUES_ONLY)

    @classmethod
    def of(cls, catalog: Catalog, reader: Any) -> Self:
        folder = len(os.path.commonprefix([file.name for file in catalog.files]).rpartition("/")[0])  # noqa: RUF071
        names = [(file.name[folder:].lstrip("/"), file.size) for file in catalog.files]
        mark = zlib.crc32(read_range(catalog.files[0], 0, HEAD) + ascii(names).encode())
        others = f" and {len(names) - 1} more" * (len(names) > 1)
        return cls(catalog, f"{names[0][0]}{others} {mark:08x}", catalog.format.columns, reader)  # type: ignore[call-arg]

    @cached_property
    def facts(self) -> Facts:
        left_out = self.catalog.format.left_out(self.catalog.indexes)
        return source_facts(Access.AT_RANDOM, self.pages, left_out and Pairing(LINES, left_out))

    @property
    def pages(self) -> Pages | None:
        return None

    def length(self) -> Length:
        return self.catalog.rows

    def content(self) -> Any:
        versioned = all(file.version for file in self.catalog.files)
        return self.catalog.identity() if versioned else Unknown(self.catalog.identity(), "a file has no version")

    def identity(self) -> Hashable:
        return tuple(file.name for file in self.catalog.files)


@node
class Files(FileSource):
    cache: PieceCache = field(metadata=UNSIGNED)

    @cached_property
    def pages(self) -> Pages | None:
        catalog = self.catalog
        if catalog.fits:
            return None
        budget = catalog.format.budget
        weights = np.array([piece.weight for piece in catalog.pieces]) / (POOL * budget)
        chained = np.array([piece.chained for piece in catalog.pieces])
        return Pages(catalog.edges, weights, chained, catalog.open_chains, self.cache.warm)

    @property
    def source_rows(self) -> int:
        """A large row counts as several, so that a scan plans no more than may be gathered at once."""
        catalog = self.catalog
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
        whole = self.cache.all() if self.catalog.fits else None
        return None if whole is None or whole.holes else whole.good

    def stages(self) -> Sequence[Stage]:
        return (self.catalog.names,)


@node
class MappedFiles(Files):
    """Files that the system pages in as they are read, so that any order is cheap at any size."""

    @cached_property
    def pages(self) -> Pages | None:
        return None

    def read(self, positions: Positions) -> Block:
        names, numbers = self.catalog.names, positions.numbers
        parts = locate(numbers, names.file_edges)
        return scattered(
            [(Ready(self.cache.mapped(home).take(rows), Origins(numbers[at], names)), at) for home, at, rows in parts]
        )

    def column(self) -> Column | None:
        return self.cache.mapped(0) if len(self.catalog.files) == 1 else None
