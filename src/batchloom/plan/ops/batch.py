"""batch and padded_batch."""

from collections.abc import Iterator, Sequence
from dataclasses import field
from functools import partial
from typing import Any

import numpy as np

from batchloom.blocks.block import Block, Stage
from batchloom.blocks.grouped import Grouped
from batchloom.blocks.stages.collate import Collate
from batchloom.columns.forms import Array
from batchloom.columns.kernels import offsets_of, run_indices
from batchloom.order.arguments import choice, whole
from batchloom.plan.chunks import Chunk, Cursor, Locator, Tape
from batchloom.plan.facts import Access, By, Facts, Gives, Neighbours
from batchloom.plan.graph import skips
from batchloom.plan.node import FREE_IF_LAST, VALUES_ONLY, Batching, Length, Node, Unary, count_of, node
from batchloom.plan.paging import Pages, grouped_pages
from batchloom.plan.positions import Positions
from batchloom.plan.walk import Walk

LAST_BATCH = ("keep", "discard", "pad")


@node
class Batch(Unary, Batching):
    """Runs of `size` rows. As a stream its cursor is its parent's, so it counts rows and not batches."""

    kind = "batch"
    size: int = field(metadata=FREE_IF_LAST)
    last_batch: str
    stage: Collate = field(metadata=VALUES_ONLY)

    @property
    def facts(self) -> Facts:
        return Facts(Access.AT_RANDOM, Gives.BATCHES, By.POSITION, Neighbours.KEPT, False, self._pages, None)

    def _pages(self, pages: Pages) -> Pages:
        return grouped_pages(count_of(self), pages)

    @property
    def collate(self) -> Collate:
        return self.stage

    def batched_rows(self) -> int | None:
        if self.stage.fn is not None or not isinstance(count := self.length(), int) or skips(self):
            return None
        return count_of(self.parent) if self.last_batch == "keep" else count * self.size

    @property
    def source_rows(self) -> int:
        return self.size * self.parent.source_rows

    def length(self) -> Length:
        length = self.parent.length()
        if not isinstance(length, int):
            return length
        return length // self.size if self.last_batch == "discard" else -(-length // self.size)

    def read(self, positions: Positions) -> Block:
        starts, length = positions.numbers * self.size, self.parent.length()
        sizes = np.minimum(length - starts, self.size) if isinstance(length, int) else np.full(len(starts), self.size)
        rows = self.parent.read(positions.runs(sizes, run_indices(starts, sizes)))
        return self._grouped(rows, offsets_of(sizes))

    def chunks(self, walk: Walk, cursor: Cursor) -> Iterator[Chunk]:
        size = self.size
        inner = walk._replace(size=walk.size * size, by_column=self.stage.fn is None)
        tape = Tape(partial(self.parent.chunks, inner), cursor)
        while buffered := tape.fill(size):
            if buffered < size and self.last_batch == "discard":
                return
            count = buffered // size * size or buffered
            chunk = tape.take(count)
            bounds = np.arange(0, count + size, size)
            bounds[-1] = count
            yield Chunk(self._grouped(chunk.block, bounds), _by_batch(chunk.places(), size, count))

    def _grouped(self, rows: Block, bounds: Array) -> Block:
        slots = np.full(len(bounds) - 1, self.size) if self.last_batch == "pad" else None
        return Grouped(self.stage, rows, bounds, slots)

    def stages(self) -> Sequence[Stage]:
        return (self.stage,)


def batched(parent: Node, name: str, size: int, last_batch: str, pad: Any, collate_fn: Any) -> Batch:
    size = whole("the batch size", size, 1)
    return Batch(
        parent, size, choice("last_batch", last_batch, LAST_BATCH), Collate(name, last_batch, size, pad, collate_fn)
    )


def in_batches_of_one(parent: Node, stage: Collate) -> Batch:
    return Batch(parent, 1, stage.last_batch, stage)


def _by_batch(places: Locator, size: int, count: int) -> Locator:
    return lambda batch: places(min(batch * size, count))
