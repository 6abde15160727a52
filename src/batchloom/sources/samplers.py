"""A user's sampler as a stream of positions."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice

import numpy as np

from batchloom.blocks.block import Stage
from batchloom.blocks.grouped import Grouped
from batchloom.blocks.stages.collate import Collate
from batchloom.columns.forms import Array
from batchloom.columns.kernels import offsets_of
from batchloom.columns.snapshot import snapshot
from batchloom.plan.chunks import Chunk, Cursor, stream_too_short
from batchloom.plan.node import Length, Unary, Walk, count_of, node
from batchloom.plan.ops.select import checked_indices
from batchloom.plan.positions import Positions
from batchloom.sources.generators import Replayable

REPLAYED = 1024
MODULUS = 2**31 - 1


@node
class Sampled(Unary):
    """The rows that a user's sampler asks for or, with a `stage`, the batches that a batch sampler does.

    The sampler runs in the calling process, and is replayed on resume.
    """

    kind = "sampler"
    sampler: Replayable
    stage: Collate | None = None

    @property
    def indexed(self) -> bool:
        return False

    @property
    def seekable(self) -> bool:
        return False

    @property
    def batched(self) -> bool:
        return self.stage is not None or self.parent.batched

    def length(self) -> Length:
        return self.sampler.length()

    def chunks(self, walk: Walk, cursor: Cursor) -> Iterator[Chunk]:
        resume, _, expected = cursor or (0, 0, 0)
        items, length = map(snapshot, self.sampler.lend(walk, 0)), count_of(self.parent)
        start = drawn = checksum = 0
        while group := list(islice(items, min(resume - start, REPLAYED) if start < resume else walk.size)):
            lists = [group] if self.stage is None else [list(batch) for batch in group]
            if not all(lists):
                raise ValueError(f"the batch sampler gave an empty batch, at step {start + lists.index([])}")
            numbers = checked_indices([index for each in lists for index in each], length, "the sampler")
            draws = np.arange(drawn, drawn + len(numbers))
            sums = checksum + offsets_of((numbers + 1) * (draws % 65521 + 1) % MODULUS)
            if start >= resume:
                block = self.parent.read(Positions(draws, walk.epoch).redrawn(numbers))
                bounds = np.arange(len(group) + 1)
                if self.stage is not None:
                    bounds = offsets_of(np.array([len(each) for each in lists]))
                    block = Grouped(self.stage, block, bounds)
                yield Chunk(block, partial(_cursor, start, drawn, bounds, sums))
            start, drawn, checksum = start + len(group), drawn + len(numbers), int(sums[-1]) % MODULUS
            if start == resume and checksum != expected:
                raise ValueError(
                    "cannot resume: the sampler gives other indices than it did in the saved epoch, so samples would "
                    "be lost and repeated. Give it a seed and a set_epoch(), or use shuffle=True or sample()."
                )
        if start < resume:
            raise stream_too_short()

    def stages(self) -> Sequence[Stage]:
        return () if self.stage is None else (self.stage,)


def _cursor(start: int, drawn: int, bounds: Array, sums: Array, row: int) -> Cursor:
    return [start + row, drawn + int(bounds[row]), int(sums[bounds[row]]) % MODULUS]
