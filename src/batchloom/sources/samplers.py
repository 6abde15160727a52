"""A user's sampler as a stream of positions."""

from collections.abc import Iterator, Sequence
from dataclasses import field
from functools import partial
from itertools import islice
from typing import Any

import numpy as np

from batchloom.blocks.block import Block, Stage
from batchloom.blocks.grouped import Grouped
from batchloom.blocks.stages.collate import Collate
from batchloom.columns.forms import Array
from batchloom.columns.kernels import offsets_of
from batchloom.columns.snapshot import snapshot
from batchloom.plan.chunks import Chunk, Cursor, stream_too_short
from batchloom.plan.facts import Access, By, Facts, Gives, Neighbours
from batchloom.plan.node import UNSIGNED, VALUES_ONLY, Batching, Length, Unary, count_of, node
from batchloom.plan.ops.select import checked_indices
from batchloom.plan.positions import Positions
from batchloom.plan.walk import Walk
from batchloom.sources.replaying import Replayable

REPLAYED = 1024
MODULUS = 2**31 - 1


@node
class Sampled(Unary):
    """The rows that a user's sampler asks for. It runs in the calling process, and is replayed on resume."""

    kind = "sampler"
    sampler: Replayable = field(metadata=UNSIGNED)

    @property
    def facts(self) -> Facts:
        sampler, order = self.sampler.sized, By.POSITION
        while sampler is not None:
            torchs = any(base.__module__ == "torch.utils.data.sampler" for base in type(sampler).__mro__)
            order |= By.RANK if getattr(sampler, "num_replicas", 1) > 1 else By.POSITION
            order |= By.CHANCE if torchs and getattr(sampler, "generator", True) is None else By.POSITION
            sampler = getattr(sampler, "sampler", None)
        return Facts(Access.FROM_THE_START, Gives.SAME, order, Neighbours.NEW, True, None, None)

    def length(self) -> Length:
        return self.sampler.length()

    def chunks(self, walk: Walk, cursor: Cursor) -> Iterator[Chunk]:
        resume, _, expected, epoch = cursor or (0, 0, 0, None)
        items, epoch = self.sampler.lend(walk, epoch)
        items, length = map(snapshot, items), count_of(self.parent)
        start = drawn = checksum = 0
        while group := list(islice(items, min(resume - start, REPLAYED) if start < resume else walk.size)):
            lists = self._indices(group)
            if not all(lists):
                raise ValueError(f"the batch sampler gave an empty batch, at step {start + lists.index([])}")
            numbers = checked_indices([index for each in lists for index in each], length, "the sampler")
            draws = np.arange(drawn, drawn + len(numbers))
            sums = checksum + offsets_of((numbers + 1) * (draws % 65521 + 1) % MODULUS)
            if start >= resume:
                block, bounds = self._elements(self.parent.read(Positions(draws, walk.epoch).redrawn(numbers)), lists)
                yield Chunk(block, partial(_cursor, start, drawn, bounds, sums, epoch))
            start, drawn, checksum = start + len(group), drawn + len(numbers), int(sums[-1]) % MODULUS
            if start == resume and checksum != expected:
                raise ValueError(
                    "cannot resume: the sampler gives other indices than it did in the saved epoch, so samples would "
                    "be lost and repeated. Give it a seed and a set_epoch(), or use shuffle=True or sample()."
                )
        if start < resume:
            raise stream_too_short()

    def _indices(self, items: list[Any]) -> list[list[Any]]:
        return [items]

    def _elements(self, rows: Block, indices: list[list[Any]]) -> tuple[Block, Array]:
        """The elements, and where the rows of each begin."""
        return rows, np.arange(len(rows) + 1)


@node
class SampledBatches(Sampled, Batching):
    stage: Collate = field(metadata=VALUES_ONLY)

    @property
    def facts(self) -> Facts:
        return super().facts._replace(gives=Gives.BATCHES)

    @property
    def collate(self) -> Collate:
        return self.stage

    def stages(self) -> Sequence[Stage]:
        return (self.stage,)

    def _indices(self, items: list[Any]) -> list[list[Any]]:
        return list(map(list, items))

    def _elements(self, rows: Block, indices: list[list[Any]]) -> tuple[Block, Array]:
        bounds = offsets_of(np.array(list(map(len, indices))))
        return Grouped(self.stage, rows, bounds), bounds


def _cursor(start: int, drawn: int, bounds: Array, sums: Array, epoch: int | None, row: int) -> Cursor:
    return [start + row, drawn + int(bounds[row]), int(sums[bounds[row]]) % MODULUS, epoch]
