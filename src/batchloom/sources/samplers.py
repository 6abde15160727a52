"""A user's sampler as a stream of positions."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice

import numpy as np

from batchloom.blocks.block import Stage
from batchloom.blocks.grouped import Grouped
from batchloom.columns.forms import Array
from batchloom.columns.kernels import offsets_of
from batchloom.plan.chunks import Chunk, Cursor
from batchloom.plan.node import Length, Unary, Walk, count_of, node
from batchloom.plan.positions import Positions
from batchloom.plan.select import checked_indices
from batchloom.sources.generators import Replayable
from batchloom.stages.collate import Collate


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
        start, drawn = cursor or (0, 0)
        items = self.sampler.open(walk, start)
        length = count_of(self.parent)
        while group := list(islice(items, walk.size)):
            lists = [group] if self.stage is None else [list(batch) for batch in group]
            if not all(lists):
                raise ValueError(f"the batch sampler gave an empty batch, at step {start + lists.index([])}")
            numbers = checked_indices([index for each in lists for index in each], length, "the sampler")
            block = self.parent.read(Positions(np.arange(drawn, drawn + len(numbers)), walk.epoch).redrawn(numbers))
            bounds = np.arange(len(group) + 1)
            if self.stage is not None:
                bounds = offsets_of(np.array([len(each) for each in lists]))
                block = Grouped(self.stage, block, bounds)
            yield Chunk(block, partial(_cursor, start, drawn, bounds))
            start, drawn = start + len(group), drawn + len(numbers)

    def stages(self) -> Sequence[Stage]:
        return () if self.stage is None else (self.stage,)


def _cursor(start: int, drawn: int, bounds: Array, row: int) -> Cursor:
    return [start + row, drawn + int(bounds[row])]
