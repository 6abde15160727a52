"""What Lightning has done with the batches that it has received, when it asks a loader for its state.

It ends an epoch without asking for the end, reads a loader with no length one batch ahead, and tells the loader of
neither. A state of what was received would resume with an empty epoch, or skip a batch. It has no hook for a loader
that says so, hence the look at the caller.
"""

import inspect
from typing import NamedTuple

FIT_LOOPS = ("lightning.pytorch.loops.fit_loop", "pytorch_lightning.loops.fit_loop")


class Consumer(NamedTuple):
    done: bool = False
    """Whether its next batch is to be the first of another epoch."""
    unused: int = 0
    """How many batches it has received and not trained on."""


def consumer() -> Consumer:
    """Lightning's training loop, if that is saving a checkpoint; or else one that uses all that it receives."""
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        if frame.f_code.co_name == "on_save_checkpoint" and frame.f_globals.get("__name__") in FIT_LOOPS:
            loop = frame.f_locals["self"]
            return Consumer(
                loop.epoch_loop.batch_progress.is_last_batch, len(getattr(loop._data_fetcher, "batches", ()))
            )
    return Consumer()
