"""The drop-in under Accelerate, which has no public way to keep a loader: `prepare` builds torch's in its place.

So Accelerate's own wrapper still shards and places, and the loader inside it is exchanged for ours. This is the one
module that knows the inside of that wrapper.
"""

import inspect
import json
import warnings
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from torch.utils.data import IterableDataset

from batchloom.runtime.envelope import Envelope
from batchloom.torch.loader import DataLoader

ENVELOPE = Envelope("batchloom.torch.prepared", 1, "loader from batchloom.torch.prepare")
EXPECTED = "base_dataloader", "iteration", "end_of_dataloader", "_update_state_dict"


def prepare(accelerator: Any, loader: Any) -> Any:
    """What `accelerator.prepare(loader)` gives, with the drop-in's speed and state.

    `accelerator.save_state` and `load_state` include it, so a resumed run needs no `skip_first_batches`.
    """
    if isinstance(loader, _Prepared):
        return loader
    theirs = accelerator.prepare(loader)
    if not all(hasattr(theirs, name) for name in EXPECTED) or "base_dataloader" not in vars(theirs):
        raise TypeError(
            f"batchloom.torch.prepare cannot use the {type(theirs).__name__} that Accelerate gives. It takes a loader "
            "of torch or the drop-in, with Accelerate 1.x and not on XLA. A bl.DataLoader needs only shard='auto'."
        )
    prepared: Any = object.__new__(type(type(theirs).__name__, (_Prepared, type(theirs)), {}))
    vars(prepared).update(vars(theirs), use_stateful_dataloader=False, _is_accelerate_prepared=True)
    prepared.base_dataloader = _rebuilt(theirs.base_dataloader)
    # With `dispatch_batches`, the main process reads a batch for every process in each step.
    dispatches = hasattr(theirs, "_fetch_batches") and not (theirs.split_batches or theirs.submesh_tp)
    prepared.per_step = prepared.base_dataloader._lookahead = accelerator.num_processes if dispatches else 1
    number = vars(accelerator)["batchloom_loaders"] = vars(accelerator).get("batchloom_loaders", -1) + 1
    name = f"batchloom_loader_{number}_{{}}.json"
    accelerator.register_save_state_pre_hook(partial(_save, prepared, name.format(accelerator.process_index)))
    accelerator.register_load_state_pre_hook(
        partial(_load, prepared, [name.format(accelerator.process_index), name.format(0)])
    )
    return prepared


class _Inner(DataLoader[Any]):
    def __iter__(self) -> Iterator[Any]:
        """A process to which batches are dispatched never asks for one, and its epoch must begin all the same."""
        epoch: Any = super().__iter__()
        if not epoch.begun:
            self._start(epoch)
        return epoch


def _rebuilt(theirs: Any) -> _Inner:
    options = {name: getattr(theirs, name) for name in inspect.signature(DataLoader).parameters if name != "shuffle"}
    if isinstance(theirs.dataset, IterableDataset):
        del options["sampler"], options["batch_sampler"]
    elif theirs.batch_size is None and theirs.batch_sampler is not None:
        del options["sampler"], options["batch_size"], options["drop_last"]
    else:
        del options["batch_sampler"]
    return _Inner(**options)


class _Prepared:
    """Accelerate reads one step ahead, to know which is the last. A state leaves that step out."""

    base_dataloader: _Inner
    iteration: int
    end_of_dataloader: bool
    per_step: int
    used: int | None = None
    """How many of the inner loader's batches the loop has received of the epoch under way."""
    spent = False
    """Whether the loop has received the last batch of an epoch, and has not yet asked for more."""

    def __iter__(self) -> Iterator[Any]:
        if self.spent and self.base_dataloader._loaded is not None:
            self.spent, self.iteration = False, self.iteration + 1
            return
        loaded = self.base_dataloader._loaded
        self.used, self.spent = (loaded and loaded.step) or 0, False
        for batch in super().__iter__():  # type: ignore[misc]
            self.used, self.spent = self.used + self.per_step, self.end_of_dataloader
            yield batch
        self.used, self.spent = None, False

    def _update_state_dict(self) -> None:
        """Accelerate would take a whole state in every step."""

    def state_dict(self) -> dict[str, Any]:
        inner, unused = self.base_dataloader, 0
        if inner._record is not None and self.used is not None and not self.spent:
            unused = max(0, (inner._record.progress.step or 0) - self.used)
        state = inner._state(self.spent or self.used is None, unused)
        return ENVELOPE.sealed({"iteration": self.iteration, "spent": self.spent, "loader": state})

    def load_state_dict(self, state: dict[str, Any]) -> None:
        values = ENVELOPE.opened(state)
        self.base_dataloader.load_state_dict(values["loader"])
        self.iteration, self.spent, self.used = values["iteration"], values["spent"], None

    @property
    def worker_init_fn(self) -> Any:
        """`skip_first_batches` reads this to build another loader, which is the only sign that it gives."""
        loaded = self.base_dataloader._loaded
        if loaded is not None and (loaded.step or self.spent):
            raise RuntimeError(
                "this loader already goes on from the loaded state. Iterate it as it is, without skip_first_batches."
            )
        return self.base_dataloader.worker_init_fn


def _save(prepared: _Prepared, name: str, models: Any, weights: Any, folder: str) -> None:
    Path(folder, name).write_text(json.dumps(prepared.state_dict()))


def _load(prepared: _Prepared, names: list[str], models: Any, folder: str) -> None:
    path = next((Path(folder, name) for name in names if Path(folder, name).exists()), None)
    if path is None:
        warnings.warn(f"{folder} has no {names[0]}, so that loader starts anew.", stacklevel=3)
    else:
        prepared.load_state_dict(json.loads(path.read_text()))
