"""What Lightning's training loop does with a loader and does not tell it.

It ends an epoch without asking for the end, reads a loader with no length one batch ahead, and loads a loader's state
only from some checkpoints. Left at that, a resumed run would have an empty epoch, skip a batch, or repeat the orders
of its first epochs. It has no hook for a loader that says any of this, hence the look at the caller.
Where that finds something else than it expects, it is an error.
"""

import inspect
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any, NamedTuple

from batchloom.runtime.envelope import UnusableState

PACKAGES = "lightning.pytorch", "pytorch_lightning"
TESTED = "2.6"


class Consumer(NamedTuple):
    done: bool = False
    """Whether its next batch is to be the first of another epoch."""
    unused: int = 0
    """How many batches it has received and not trained on."""


def consumer() -> Consumer:
    """Lightning's loop, if that is saving a checkpoint; or else one that uses all that it receives."""
    loop = _calling_loop("fit_loop", "on_save_checkpoint")
    if loop is None:
        _refuse_unknown_caller()
        return Consumer()
    with _as_expected():
        fetcher = loop._data_fetcher  # it has none after training
        return Consumer(loop.epoch_loop.batch_progress.is_last_batch, 0 if fetcher is None else len(_held(fetcher)))


def _held(fetcher: Any) -> Any:
    """The fetcher for a step that takes the iterator itself reads nothing ahead."""
    return () if type(fetcher).__name__ == "_DataLoaderIterDataFetcher" else fetcher.batches


class Start(NamedTuple):
    epoch: int = 0
    """The epoch that Lightning has come to."""
    idle: bool = False
    """Whether it is resuming an epoch that has no batches left, so that the next must not begin yet."""


def catch_up(loader: Any) -> Start:
    """Called as `loader` is iterated. If Lightning is resuming and has kept its state from it, load that."""
    loop = _calling_loop("fit_loop", "setup_data")
    if loop is None:
        return Start()
    try:
        return _caught_up(loop, loader)
    except Exception:
        loop._data_fetcher = None  # half set up, it would fail in Lightning's teardown and hide this error
        raise


def _caught_up(loop: Any, loader: Any) -> Start:
    with _as_expected():
        given = loop._combined_loader.flattened if loop._combined_loader is not None else ()
        if not any(each is loader for each in given):
            return Start()
        states = loop._combined_loader_states_to_load if loop._loaded_from_state_dict else ()
        batches, epochs = loop.epoch_loop.batch_progress, loop.epoch_progress.total
        finished = batches.is_last_batch and batches.total.completed == batches.total.processed
        start = Start(epochs.processed, bool(loop.restarting and finished and epochs.completed < epochs.started))
    stateful = (each for each in given if hasattr(each, "load_state_dict"))
    for each, state in zip(stateful, states, strict=False):
        if each is loader:
            _load(loader, state)
    return start


def _load(loader: Any, state: Any) -> None:
    """Between epochs, Lightning lets a run go on with other data or another loader. A damaged state is neither."""
    try:
        loader.load_state_dict(state)
    except UnusableState:
        raise
    except ValueError as error:
        warnings.warn(f"The loader starts anew and not from the checkpoint, since {error}", stacklevel=2)


def begins_an_epoch() -> bool:
    """Whether Lightning has trained on the last pass, however short that was, and now asks for the next."""
    return _calling_loop("training_epoch_loop", "on_run_start") is not None


def is_training() -> bool:
    """Whether Lightning's training loop is asking for an iterator."""
    return begins_an_epoch() or _calling_loop("fit_loop", "setup_data") is not None


@contextmanager
def _as_expected() -> Iterator[None]:
    try:
        yield
    except AttributeError as error:
        raise _unexpected(str(error)) from error


def _unexpected(cause: str) -> RuntimeError:
    return RuntimeError(
        f"Lightning's training loop is not as batchloom knows it ({cause}), so a resumed run could repeat or skip "
        f"batches. Use Lightning {TESTED}, or a newer batchloom."
    )


def _refuse_unknown_caller() -> None:
    """If Lightning itself asks for the state, and not from where it used to."""
    for frame in _frames():
        module = frame.f_globals.get("__name__", "")
        if module.startswith(PACKAGES):
            raise _unexpected(f"{module} saves the loader from another place")
        if not module.startswith("batchloom."):
            return


def _calling_loop(module: str, method: str) -> Any:
    names = [f"{package}.loops.{module}" for package in PACKAGES]
    for frame in _frames():
        if frame.f_globals.get("__name__") in names and (loop := frame.f_locals.get("self")) is not None:
            if not hasattr(loop, method):
                raise _unexpected(f"{type(loop).__name__} has no {method}")
            if frame.f_code.co_name == method:
                return loop
    return None


def _frames() -> Iterator[FrameType]:
    frame = inspect.currentframe() if any(package in sys.modules for package in PACKAGES) else None
    while frame := frame and frame.f_back:
        yield frame
