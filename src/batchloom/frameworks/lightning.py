"""What Lightning's training loop does with a loader and does not tell it.

It ends an epoch without asking for the end, reads a loader with no length one batch ahead, and loads a loader's state
only from some checkpoints. Left at that, a resumed run would have an empty epoch, skip a batch, or repeat the orders
of its first epochs. It has no hook for a loader that says any of this, hence the look at the caller.
"""

import inspect
import sys
from contextlib import suppress
from typing import Any, NamedTuple

PACKAGES = "lightning.pytorch.loops", "pytorch_lightning.loops"


class Consumer(NamedTuple):
    done: bool = False
    """Whether its next batch is to be the first of another epoch."""
    unused: int = 0
    """How many batches it has received and not trained on."""


def consumer() -> Consumer:
    """Lightning's loop, if that is saving a checkpoint; or else one that uses all that it receives."""
    loop = _calling_loop("fit_loop", "on_save_checkpoint")
    if loop is None:
        return Consumer()
    return Consumer(loop.epoch_loop.batch_progress.is_last_batch, len(getattr(loop._data_fetcher, "batches", ())))


class Start(NamedTuple):
    epoch: int = 0
    """The epoch that Lightning has come to."""
    idle: bool = False
    """Whether it is resuming an epoch that has no batches left, so that the next must not begin yet."""


def catch_up(loader: Any) -> Start:
    """Called as `loader` is iterated. If Lightning is resuming and has kept its state from it, load that."""
    loop = _calling_loop("fit_loop", "setup_data")
    given = getattr(loop and loop._combined_loader, "flattened", ())
    if not any(each is loader for each in given):
        return Start()
    stateful = (each for each in given if hasattr(each, "load_state_dict"))
    for each, state in zip(stateful, getattr(loop, "_combined_loader_states_to_load", ()), strict=False):
        if each is loader and getattr(loop, "_loaded_from_state_dict", True):
            with suppress(ValueError):  # between epochs, Lightning lets a run go on with other data
                loader.load_state_dict(state)
    batches, epochs = loop.epoch_loop.batch_progress, loop.epoch_progress.total
    finished = batches.is_last_batch and batches.total.completed == batches.total.processed
    return Start(epochs.processed, bool(loop.restarting and finished and epochs.completed < epochs.started))


def begins_an_epoch() -> bool:
    """Whether Lightning has trained on the last pass, however short that was, and now asks for the next."""
    return _calling_loop("training_epoch_loop", "on_run_start") is not None


def _calling_loop(module: str, method: str) -> Any:
    names = [f"{package}.{module}" for package in PACKAGES if package in sys.modules]
    frame = inspect.currentframe() if names else None
    while frame := frame and frame.f_back:
        if frame.f_code.co_name == method and frame.f_globals.get("__name__") in names:
            return frame.f_locals["self"]
    return None
