"""The drop-in DataLoader."""

import warnings
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any, TypeVar

from torch.utils import data

from batchloom.frameworks.lightning import catch_up, consumer
from batchloom.runtime.executors.processes import Processes
from batchloom.runtime.launch import detect
from batchloom.torch import progress
from batchloom.torch.iterators import Indexed, Streaming
from batchloom.torch.order import is_drawn_at_once
from batchloom.torch.progress import Progress
from batchloom.torch.randomness import Randomness
from batchloom.torch.tensors import TensorColumns, table_of
from batchloom.torch.workers import Forked, WorkerGroup

T_co = TypeVar("T_co", covariant=True)


class DataLoader(data.DataLoader[T_co]):  # type: ignore[misc]
    """Torch's DataLoader with the same arguments and, under the same seed, the same batches.

    >>> import torch
    >>> list(DataLoader(data.TensorDataset(torch.arange(3)), batch_size=2))
    [[tensor([0, 1])], [tensor([2])]]

    It adds `state_dict` and `load_state_dict`, replaces workers that die, and names the sample in errors.
    docs/frameworks.md lists the differences.
    """

    # There is no __init__, because Lightning and others rebuild a loader from the signature of its class.
    _progress: Progress | None = None
    _loaded = _loaded_here = False
    """Whether the next epoch is to go on from a loaded state, and whether this rank saved it."""
    _pool: Processes | None = None
    _team: WorkerGroup | Forked | None = None
    """Persistent workers."""
    _forks = False

    def __iter__(self) -> Iterator[Any]:
        if catch_up(self).idle:
            return iter(())
        if self.timeout and not self.num_workers:
            raise AssertionError("_SingleProcessDataLoaderIter requires timeout == 0")
        if self.num_workers:
            self.check_worker_number_rationality()
            if not self.prefetch_factor:
                raise AssertionError("prefetch_factor must be greater than 0 for MultiProcessingDataLoaderIter")
        epoch: Indexed | Streaming
        if isinstance(self.dataset, data.IterableDataset):
            theirs = self.num_workers or isinstance(self.dataset, data.IterDataPipe)
            epoch = Streaming(self, self._randomness(), Progress(), super().__iter__ if theirs else None)
        else:
            epoch = Indexed(self, self._randomness(order_only=True), Progress(), self._table())
        # Workers would read the sampler at once, and after a restart Lightning only later tells it the epoch.
        if not (self._loaded and self._progress and (self._progress.step is not None or self.num_workers)):
            self._resume(epoch)
        return epoch

    def _resume(self, epoch: Indexed | Streaming) -> None:
        """Start `epoch` from the loaded state, or else as the next."""
        last, loaded = self._progress, self._loaded
        self._loaded = False
        if loaded and last is not None and last.step is not None:
            epoch.progress = replace(last)
            epoch.replay(self._loaded_here)
        elif self.persistent_workers and last is not None and last.seed:
            epoch.progress = Progress(last.seed, last.reused + 1)
            epoch.begin(reused=True)
        else:
            epoch.begin(reused=False)
        self._progress = epoch.progress
        if self.num_workers and isinstance(epoch, Indexed) and epoch.table is None:
            epoch.team = self._team or self._new_team(epoch.progress.seed)
            self._team = epoch.team if self.persistent_workers else None

    def _new_team(self, seed: int) -> WorkerGroup | Forked:
        context = self.multiprocessing_context
        if not self._forks and (context is None or context.get_start_method() != "fork"):
            if self._pool is None or self._pool.workers != self.num_workers:
                self._pool = Processes(self.num_workers)
            try:
                return WorkerGroup(self._pool, self, seed)
            except TypeError as error:
                self._forks = True
                cause = str(error).partition(". Open such things")[0]
                warnings.warn(
                    f"{cause}. Torch's own workers are used, which are not replaced if they die. "
                    "Pass multiprocessing_context='fork' to choose them without this warning.",
                    stacklevel=4,
                )
        return Forked(self, seed)

    def _table(self) -> TensorColumns | None:
        return None if self.num_workers and self.worker_init_fn is not None else table_of(self)

    def _randomness(self, order_only: bool = False) -> Randomness:
        if isinstance(self.dataset, data.IterableDataset):
            return Randomness({"dataset": self.dataset}, self.generator, with_globals=True)
        sampler = self._index_sampler
        if order_only or self.num_workers:
            return Randomness({"sampler": sampler}, self.generator, with_globals=not is_drawn_at_once(sampler))
        return Randomness({"sampler": sampler, "dataset": self.dataset}, self.generator, with_globals=True)

    def _signature(self) -> str:
        """What decides the batches."""
        facts = {"batch_size": self.batch_size, "drop_last": self.drop_last}
        if isinstance(self.dataset, data.IterableDataset):
            facts["num_workers"] = self.num_workers
        else:
            facts["sampler"] = type(self.sampler if self.batch_size else self._index_sampler).__name__
            facts["replicas"] = getattr(self.sampler, "num_replicas", 1)
            facts["generator"] = self.generator is not None
            with suppress(TypeError):
                facts["samples"] = len(self.dataset)
        return ", ".join(f"{name}={value}" for name, value in facts.items())

    def state_dict(self) -> dict[str, Any]:
        """What has been received so far and the generators that decide the rest, as JSON."""
        made, (done, unused) = self._progress or Progress(), consumer()
        if made.step and not self._loaded:
            made = replace(made, step=None if done else made.step - unused)
        if made.step is None:
            made = Progress(made.seed, made.reused)
        return progress.save(self._signature(), detect()[0], made, self._randomness().snapshot())

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Make the next epoch go on from `state`, and put the generators back as they were, torch's global one too."""
        rank, self._progress, generators = progress.load(state, self._signature())
        self._loaded, self._loaded_here, self._team = True, rank == detect()[0], None
        if not self._loaded_here:  # ranks that shared their global generators would draw the same dropout
            generators = {name: each for name, each in generators.items() if name not in ("torch", "random", "numpy")}
        self._randomness().restore(generators)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("_pool", "_team")}
