"""Counting, passing over and tracing the steps of a pass, without making its elements."""

from contextlib import closing
from dataclasses import field

from batchloom.blocks.block import Block, Ready
from batchloom.blocks.origins import Origins
from batchloom.blocks.progress import progress
from batchloom.columns.column import Dense
from batchloom.plan.facts import Access, By, Gives, source_facts
from batchloom.plan.graph import is_map, over, skips
from batchloom.plan.node import UNSIGNED, Length, Node, Source, node
from batchloom.plan.positions import Positions
from batchloom.plan.tracing import Origin, origins_of, traced
from batchloom.runtime.passes import Pass
from batchloom.runtime.ranks import deal


@node
class _Blank(Source):
    kind = "blank"
    facts = source_facts(Access.AT_RANDOM)
    count: Length = field(metadata=UNSIGNED)

    def length(self) -> Length:
        return self.count

    def read(self, positions: Positions) -> Block:
        return Ready(Dense(positions.numbers), Origins(positions.numbers))


def _without_payload(plan: Node) -> Node:
    """A plan with the same cursors, in which nothing is read that decides none of them."""
    if plan.traits.indexed and not plan.traits.batched and not is_map(plan):
        return _Blank(plan.length())
    access, gives, order, *_ = plan.facts
    if access is Access.STORED or gives is Gives.NEW or By.DATA in order or (By.SEED in order and plan.traits.batched):
        return plan
    return over(plan, list(map(_without_payload, plan.parents)))


def pass_over(this: Pass, steps: int) -> int:
    """Take a pass that has not begun over `steps` elements. Returns how many there were, if it ends before."""
    with closing(this.runner), progress("Counting batches") as advance:
        for chunk in deal(_without_payload(this.plan), this.walk, this.start.cursor, this.ranks) if steps else ():
            this.chunk, this.earlier, this.taken = chunk, this.steps, min(len(chunk.block), steps - this.steps)
            advance(this.taken)
            if this.steps == steps:
                break
    return this.steps


def first_origins(this: Pass) -> list[Origin] | None:
    """The samples of the first element of a pass that has not begun, if it has one."""
    with closing(this.runner):
        plan, walk = traced(this.plan, this.walk)
        for chunk in deal(plan, walk, this.start.cursor, this.ranks):
            return origins_of(chunk.block.take(slice(0, 1)), computing=skips(plan))
    return None
