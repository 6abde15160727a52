"""One pass over a plan."""

from collections.abc import Iterator
from contextlib import closing
from functools import cached_property
from typing import Any

from batchloom.blocks.block import Block
from batchloom.blocks.scope import Scope
from batchloom.columns.failure import Failure
from batchloom.order.hashing import fold, stage_key
from batchloom.plan.chunks import Chunk
from batchloom.plan.graph import for_pass
from batchloom.plan.node import Node, Walk
from batchloom.runtime.placement import Placement
from batchloom.runtime.ranks import Ranks, deal, filler
from batchloom.runtime.runner import TaskRunner
from batchloom.runtime.state import Place, signature

INLINE, ALONE = Placement(), Ranks()


def prepare(plan: Node, placement: Placement = INLINE) -> Node:
    """`plan`, with its caches filled."""
    with closing(TaskRunner(plan, placement)) as runner:
        plan.prepare(runner)
    return plan


class Pass:
    """The elements of a plan whose seeds are bound, from `start` to the end of that epoch."""

    def __init__(
        self,
        plan: Node,
        start: Place,
        seed: int = 0,
        placement: Placement = INLINE,
        ranks: Ranks = ALONE,
        peeking: bool = False,
    ) -> None:
        self.plan, self.start, self.ranks = prepare(for_pass(plan), placement), start, ranks
        self.runner = TaskRunner(self.plan, placement, fold(stage_key("workers", seed), start.epoch), peeking)
        self.runner.skipped_before = start.skipped
        self.runner.needs_seeds = ranks.unseeded and ranks.world > 1
        self.chunk: Chunk | None = None
        self.earlier = self.taken = 0
        """The steps taken in earlier chunks, and in this one."""

    @property
    def steps(self) -> int:
        return self.earlier + self.taken

    @cached_property
    def signature(self) -> str:
        return signature(self.plan)

    def place(self) -> Place:
        if self.chunk is None:
            return self.start
        epoch, step, skipped, _ = self.start
        return Place(
            epoch, step + self.steps * self.ranks.world, skipped + len(self.runner.failures), self.chunk.at(self.taken)
        )

    def __iter__(self) -> Iterator[Any]:
        return self.runner.meter.timed(self.untimed())

    def untimed(self) -> Iterator[Any]:
        (epoch, step, _, cursor), (rank, world, *_), runner = self.start, self.ranks, self.runner
        chunks = deal(self.plan, Walk(runner, epoch), cursor, self.ranks)
        try:
            for chunk, rows in runner.each(None, chunks, self.plan.source_rows, range(step + rank, 1 << 62, world)):
                self.chunk, self.earlier, self.taken = chunk, self.steps, 0
                for self.taken, row in enumerate(rows, 1):
                    if type(row) is Failure:
                        self.taken -= 1
                        if not row.skipped:
                            raise row.to_raise()
                        if world > 1:
                            row = self._stand_in(row)
                        self.taken += 1
                        if world == 1:
                            continue
                    runner.failed_again = 0
                    yield row
        finally:
            runner.close()

    def _stand_in(self, hole: Failure) -> Any:
        """A batch with no valid row, for a rank all of whose samples in a step were skipped."""
        if self.ranks.last_batch == "pad" and self._filler is not None:
            return next(self._filler.rows(Scope()))
        error = hole.to_raise()
        error.add_note(
            "skip_errors() left nothing of this rank's step, and the ranks must stay in step. "
            "Use larger batches with last_batch='pad', or filter such samples out."
        )
        raise error

    @cached_property
    def _filler(self) -> Block | None:
        """The first batch of the epoch that has a sample, with every row marked invalid."""
        for chunk in self.plan.chunks(Walk(self.runner.for_peek(), self.start.epoch), None):
            for row in range(len(chunk.block)):
                block = filler(chunk.block.take(slice(row, row + 1)))
                if type(next(block.rows(Scope()))) is not Failure:
                    return block
        return None
