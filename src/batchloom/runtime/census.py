"""What Keras must know of a loader's batches before it asks for one."""

from contextlib import closing
from typing import Any

from batchloom.blocks.progress import progress
from batchloom.plan.batch import Batch, batched
from batchloom.plan.bucket import Bucket
from batchloom.plan.graph import rebuild
from batchloom.plan.node import Node, Walk
from batchloom.runtime.passes import Pass
from batchloom.runtime.ranks import deal
from batchloom.runtime.spec import element_spec

MOST_STEPS = 100_000
"""Counting stops here, since a generator may never end."""


def counted_steps(look: Pass) -> int:
    """The steps of a pass that has not begun. Only the stages that decide their number are run."""
    steps = 0
    with closing(look.runner), progress("Counting batches") as advance:
        for chunk in deal(look.plan, Walk(look.runner, look.start.epoch), None, look.ranks):
            steps += len(chunk.block)
            advance(len(chunk.block))
            if steps > MOST_STEPS:
                raise ValueError(
                    f"Keras needs the number of batches in an epoch, and this loader has no len() and more than "
                    f"{MOST_STEPS:,} of them. Pass it as as_keras(steps=...)."
                )
    return steps


def batch_spec(plan: Node) -> Any:
    """Judged by batches of single samples wherever they are padded, since neighbours may be padded alike."""

    def singly(each: Node) -> Node:
        if isinstance(each, Bucket):
            return batched(each.parent, "bucket_batch", 1, each.last_batch, each.pad, None)
        if isinstance(each, Batch) and (each.stage.pad is not None or each.stage.fn is not None):
            return Batch(each.parent, 1, each.stage)
        return each

    return element_spec(rebuild(plan, singly))
