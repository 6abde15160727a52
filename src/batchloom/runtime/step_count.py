"""The length of a pass that has no len(), which Keras must know before it asks for a batch."""

from contextlib import closing

from batchloom.blocks.progress import progress
from batchloom.plan.node import Walk
from batchloom.runtime.passes import Pass
from batchloom.runtime.ranks import deal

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
