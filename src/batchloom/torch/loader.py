"""The drop-in DataLoader."""

import os
import weakref
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any, TypeVar

import torch
from torch.utils import data

from batchloom.frameworks.lightning import catch_up, consumer, is_training
from batchloom.runtime.launch import detect
from batchloom.torch import pipes, progress
from batchloom.torch.bookmarks import Bookmarked
from batchloom.torch.fetch import Batching
from batchloom.torch.iterators import Epoch, Indexed, Streaming
from batchloom.torch.order import is_drawn_at_once, users_sampler
from batchloom.torch.progress import Position, Progress, State
from batchloom.torch.randomness import GLOBALS, Randomness
from batchloom.torch.record import Record
from batchloom.torch.turns import Turns
from batchloom.torch.worker import Job
from batchloom.torch.workers import Workers

T_co = TypeVar("T_co", covariant=True)
RUNNING = "_record", "_epoch", "_turns", "_group"
"""The attributes that a copy of a loader goes without."""


class DataLoader(data.DataLoader[T_co]):  # type: ignore[misc]
    """Torch's DataLoader with the same arguments and, under the same seed, the same batches.

    >>> import torch
    >>> list(DataLoader(data.TensorDataset(torch.arange(3)), batch_size=2))
    [[tensor([0, 1])], [tensor([2])]]

    It adds `state_dict` and `load_state_dict`, replaces workers that die, and names the sample in errors.
    docs/frameworks.md lists the differences.
    """

    # There is no __init__, because Lightning and others rebuild a loader from the signature of its class.
    _record: Record | None = None
    _loaded: Progress | None = None
    """What the next epoch is to go on from."""
    _own_rank = True
    """Whether this rank saved that."""
    _turns: Turns | None = None
    _epoch: "weakref.ref[Epoch] | None" = None
    """With persistent workers, the latest epoch and its iterator."""
    _group: Any = None
    _lookahead = 0
    _replaced = False
    """Whether Accelerate has made another loader to run in place of this one."""

    def __iter__(self) -> Iterator[Any]:
        if catch_up(self).idle:
            return iter(())
        if self.timeout and not self.num_workers:
            raise AssertionError("_SingleProcessDataLoaderIter requires timeout == 0")
        if self.num_workers:
            self.check_worker_number_rationality()
            if not self.prefetch_factor:
                raise AssertionError("prefetch_factor must be greater than 0 for MultiProcessingDataLoaderIter")
        kind = Streaming if self._batching().streams else Indexed
        lightning = is_training()
        # Persistent workers have one iterator, as in torch.
        last = None if self._epoch is None else self._epoch()
        epoch: Any = kind.__new__(kind) if last is None else last
        epoch.__init__(self, self._lookahead or int(lightning and not self._has_length()))
        self._epoch, self._replaced = weakref.ref(epoch) if self.persistent_workers else None, False
        # Workers would read the sampler at once, and after a restart Lightning only later tells it the epoch.
        if self._loaded is None or (self._loaded.step is None and not (lightning and self.num_workers)):
            self._start(epoch)
        return epoch

    def _start(self, epoch: Indexed | Streaming) -> None:
        """Start `epoch` from the loaded state, or else as the next."""
        if (kept := self._turns) and (kept.workers.parent != os.getpid() or len(kept.seats) != self.num_workers):
            self._turns = None  # they are those of the process that this one was forked from, or too few or many
        last = self._loaded or (self._between_epochs() if self.persistent_workers else Progress())
        if last.step is not None:
            epoch.adopt(replace(last))
            epoch.resume(self._own_rank)
        else:
            reused = bool(self.persistent_workers and self.num_workers and last.seed)
            epoch.adopt(Progress(last.seed, last.reused + 1, positions=last.positions) if reused else Progress())
            epoch.begin(reused)
        self._loaded, self._record, epoch.begun = None, epoch.record, True
        self._turns = epoch.turns if self.persistent_workers else None

    def _between_epochs(self) -> Progress:
        """What the next epoch takes over, if the latest goes no further."""
        if self._record is None:
            return Progress()
        made, positions = self._record.progress, () if self._turns is None else self._turns.closing()
        return Progress(made.seed, made.reused, positions=positions)

    def _workers_for(self, seed: int, pins: bool) -> Workers:
        if self._turns is not None:
            return self._turns.workers
        job = Job(self._batching(), pipes.worker_init_fn(self), self.num_workers, self.persistent_workers)
        return Workers(job, self.multiprocessing_context or torch.multiprocessing, seed, self.timeout, pins)

    def _batching(self) -> Batching:
        return Batching(self.dataset, self.collate_fn, self.batch_sampler is not None, self.batch_size, self.drop_last)

    def _has_length(self) -> bool:
        return hasattr(self.dataset if self._batching().streams else users_sampler(self._index_sampler), "__len__")

    def _rank(self) -> int:
        return detect()[0]

    def _randomness(self, order_only: bool = False) -> Randomness:
        streams, sampler = self._batching().streams, self._index_sampler
        holders = {} if streams else {"sampler": sampler}
        if order_only or self.num_workers:
            return Randomness(holders, self.generator, with_globals=streams or not is_drawn_at_once(sampler))
        return Randomness(holders | {"dataset": self.dataset, "collate_fn": self.collate_fn}, self.generator)

    def _signature(self, version: int = progress.ENVELOPE.version) -> str:
        """What decides the batches."""
        facts = {"batch_size": self.batch_size, "drop_last": self.drop_last}
        if self._batching().streams:
            facts["num_workers"] = self.num_workers
        else:
            facts["sampler"] = type(self.sampler if self.batch_size else self._index_sampler).__name__
            facts["replicas"] = getattr(self.sampler, "num_replicas", 1)
            facts["generator"] = self.generator is not None
            with suppress(TypeError):
                facts["samples"] = len(self.dataset)
        if version > 1:
            facts["dataset"] = type(self.dataset).__name__
            for name in () if self.batch_size else ("batch_size", "num_processes"):
                if type(value := getattr(self._index_sampler, name, None)) is int:
                    facts[f"sampler.{name}"] = value
        return ", ".join(f"{name}={value}" for name, value in facts.items())

    def state_dict(self) -> dict[str, Any]:
        """What has been received so far and the generators that decide the rest, as JSON."""
        if self._replaced:
            raise RuntimeError(
                "this loader has no state, because Accelerate runs another in its place. Use the one that "
                "batchloom.torch.prepare(accelerator, loader) returns, which accelerator.save_state() also saves."
            )
        return self._state(*consumer())

    def _state(self, done: bool, unused: int) -> dict[str, Any]:
        record, made = self._record, self._loaded or Progress()
        if record is not None and self._loaded is None:
            made = record.received(0 if done else unused)
            if done or (record.over and not unused):
                made = replace(self._between_epochs(), sampler=made.sampler, dataset=made.dataset)
        generators = self._randomness().snapshot()
        return progress.save(State(self._signature(), self._rank(), torch.initial_seed(), made, generators))

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Make the next epoch go on from `state`, and put the generators back as they were, torch's global one too."""
        loader, rank, initial_seed, made, generators = progress.load(state)
        if loader != (ours := self._signature(state["version"])):
            raise ValueError(f"the state is of another loader, or of other data.\nSaved: {loader}\nHere:  {ours}")
        self._own_rank = rank == self._rank()
        if not self._own_rank:
            # Ranks that shared their global generators would draw the same dropout, and bookmarks are of other data.
            generators = {name: each for name, each in generators.items() if name not in GLOBALS}
            alike = initial_seed == torch.initial_seed() or self._batching().streams
            positions = tuple(Position(each.generators, started=each.started) for each in made.positions if alike)
            made = replace(made, sampler=None, dataset=None, undone=[], positions=positions)
        replayed = made.step is not None and (
            made.dataset is None if self._batching().streams else made.sampler is None
        )
        randomness = self._randomness()
        randomness.restore(generators, adding=False)
        # What is read again makes its own generators again, and must find none.
        root = "dataset." if self._batching().streams else "sampler."
        randomness.restore(
            {name: each for name, each in generators.items() if not (replayed and name.startswith(root))}
        )
        if made.step is None:  # at once, so that a later `set_epoch` has the last word
            self._settle(made)
        self._loaded, self._record, self._turns, self._epoch = made, None, None, None

    def _settle(self, made: Progress) -> None:
        if made.sampler is not None:
            Bookmarked(users_sampler(self._index_sampler)).settle(made.sampler)
        if made.dataset is not None:
            dataset = Bookmarked(self.dataset)
            (dataset.settle if self._batching().streams else dataset.load)(made.dataset)

    def __getattr__(self, name: str) -> Any:
        if name == "_is_accelerate_prepared":  # asking this is the only sign that Accelerate gives
            self._replaced = True
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in RUNNING}
