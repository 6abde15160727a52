"""One pass over a plan."""

from collections.abc import Iterator
from contextlib import closing
from functools import cached_property
from typing import Any

from batchloom.blocks.block import Block
from batchloom.blocks.scope import Scope
from batchloom.columns.failure import Failure
from batchloom.order.hashing import fold, stage_key
from batchloom.plan import version_1
from batchloom.plan.chunks import Chunk
from batchloom.plan.graph import bind, for_pass
from batchloom.plan.node import Node
from batchloom.plan.signature import signature
from batchloom.plan.traps import check_same_on_every_rank
from batchloom.plan.walk import Aside, Walk
from batchloom.runtime.placement import Placement
from batchloom.runtime.ranks import Ranks, deal, filler
from batchloom.runtime.runner import TaskRunner
from batchloom.runtime.state import Place

INLINE, ALONE = Placement(), Ranks()


def prepare(plan: Node, placement: Placement = INLINE) -> Node:
    """`plan`, with its caches filled."""
    with closing(TaskRunner(plan, placement)) as runner:
        plan.prepare(Walk(runner, bind))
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
        self.plan, self.start, self.ranks = prepare(for_pass(plan, seed), placement), start, ranks
        self.runner = TaskRunner(self.plan, placement, fold(stage_key("workers", seed), start.epoch), start.skipped)
        self.walk = Walk(self.runner, bind if start.begun > 1 else version_1.bind, start.epoch, peeking=peeking)
        if ranks.unseeded and ranks.world > 1:
            self.walk = self.walk.checking(check_same_on_every_rank)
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
        epoch, step, _, _, begun = self.start
        step += self.steps * self.ranks.world
        return Place(epoch, step, self.runner.skipped.count, self.chunk.at(self.taken), begun)

    def __iter__(self) -> Iterator[Any]:
        return self.runner.meter.timed(self.untimed())

    def untimed(self) -> Iterator[Any]:
        step, (rank, world, *_), runner, skipped = self.start.step, self.ranks, self.runner, self.runner.skipped
        chunks = deal(self.plan, self.walk, self.start.cursor, self.ranks)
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
                    skipped.failed_again = 0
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
        for chunk in self.plan.chunks(self.walk._replace(runner=Aside(), peeking=True), None):
            for row in range(len(chunk.block)):
                block = filler(chunk.block.take(slice(row, row + 1)))
                if type(next(block.rows(Scope()))) is not Failure:
                    return block
        return None
