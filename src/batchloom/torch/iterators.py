"""One epoch of the drop-in, drawing from every generator just when torch's own iterators do."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import islice
from typing import Any, NoReturn, Self

import torch
from torch.utils.data._utils.pin_memory import pin_memory

from batchloom.columns.failure import Failure
from batchloom.order.hashing import fold
from batchloom.runtime.launch import detect
from batchloom.runtime.overlap import overlapped
from batchloom.torch.fetch import BatchFetcher, StreamBatches
from batchloom.torch.order import Drawn, Order, drawn_seed, order_of
from batchloom.torch.progress import Progress
from batchloom.torch.randomness import Randomness, Snapshot
from batchloom.torch.tensors import TensorColumns
from batchloom.torch.workers import Forked, WorkerGroup


class Epoch:
    """A resumed epoch begins at its first `next`, so that an iterator that is thrown away uses nothing up."""

    def __init__(self, loader: Any, randomness: Randomness, progress: Progress) -> None:
        self.loader, self.randomness, self.progress = loader, randomness, progress
        self.batches: Iterator[Any] | None = None

    def __iter__(self) -> Self:
        return self

    def __len__(self) -> int:
        return len(self.loader)

    def __getstate__(self) -> NoReturn:
        raise NotImplementedError("the iterator of a DataLoader cannot be pickled. Save the loader's state_dict().")

    def __next__(self) -> Any:
        raise NotImplementedError

    def _recorded(self, draw: Callable[[], Any]) -> Snapshot:
        before = self.randomness.snapshot()
        draw()
        return self.randomness.changed_since(before)

    @contextmanager
    def _replaying(self) -> Iterator[None]:
        now = self.randomness.snapshot()
        try:
            yield
        finally:
            self.randomness.restore(now)


class Indexed(Epoch):
    """Of a map-style dataset."""

    def __init__(self, loader: Any, randomness: Randomness, progress: Progress, table: TensorColumns | None) -> None:
        super().__init__(loader, randomness, progress)
        self.table, self.pins = table, _pins(loader)
        self.sampler = loader._index_sampler
        self.ahead = loader.num_workers * (loader.prefetch_factor or 0)
        self.order: Order | None = None
        self.team: WorkerGroup | Forked | None = None

    def begin(self, reused: bool) -> None:
        """Open the sampler and draw the workers' seed, unless the last epoch's is `reused`."""
        progress = self.progress
        if not self.ahead:
            progress.at_iter = self._recorded(self._open)
        elif not reused:
            iter(self.sampler)  # torch opens it twice
        if not reused:
            progress.seed, progress.reused = drawn_seed(self.loader.generator), 0
        if self.ahead:
            progress.at_iter = self._recorded(self._open)
            self._pull(self.ahead)
        progress.step = 0

    def replay(self, checked: bool) -> None:
        """Bring the sampler to where it was, and leave the generators as they are."""
        progress = self.progress
        with self._replaying():
            self.randomness.restore(progress.at_iter)
            order = self._open()
            order.forget(progress.step or 0)
            self.randomness.restore(progress.at_next)
            order.pull(progress.pulled)
        if checked and order.checksum != progress.checksum:
            self.order = None
            raise ValueError(
                f"cannot resume: the {type(self.sampler).__name__} does not give the indices that it gave in the saved "
                "run. Have it draw its whole order at the start of an epoch, or from a generator that it holds, or "
                "from a seed and its `epoch` attribute."
            )

    def _open(self) -> Order:
        self.order = order_of(self.sampler)
        return self.order

    def _pull(self, count: int) -> None:
        order, progress = self.order, self.progress
        assert order is not None
        if order.pulled:
            order.pull(count)
        elif type(order) is Drawn:
            progress.at_next = self._recorded(lambda: order.pull(count))
        else:  # it may draw from any of them later
            progress.at_next = self.randomness.snapshot()
            order.pull(count)
        progress.pulled, progress.checksum = order.pulled, order.checksum

    def __next__(self) -> Any:
        if self.order is None:
            self.loader._resume(self)
        order, progress = self.order, self.progress
        step = progress.step
        if step is None or order is None:
            raise StopIteration
        if order.due <= step + 1 + self.ahead:
            order.forget(step)
            self._pull(step + 1 + self.ahead)
        try:
            if self.batches is None:
                self.batches = self._batches(order, step)
            batch = next(self.batches)
        except BaseException as error:  # after a timeout or Ctrl-C, the next call tries the same batch again
            self.batches = None
            if type(error) is StopIteration:
                progress.step = self.team = None
            raise
        progress.step = step + 1
        if type(batch) is Failure:
            raise batch.to_raise()
        return batch

    def _batches(self, order: Order, step: int) -> Iterator[Any]:
        batches = None
        if self.team is not None:
            key = fold(fold(self.progress.seed, self.progress.reused), detect()[0])
            batches = self.team.batches(order, step, key)
        elif self.table is not None and type(order) is Drawn:
            batches = self.table.batches(order.indices[step * order.size :], order.size)
        if batches is None:
            batches = map(BatchFetcher(self.loader, self.table), order.one_by_one(step))
        if not self.pins:
            return batches
        return overlapped(batches, _pinner()) if self.ahead else map(_pinner(), batches)


class Streaming(Epoch):
    """Of an IterableDataset. `theirs` makes torch's own iterator, where that is the one to use."""

    def __init__(
        self, loader: Any, randomness: Randomness, progress: Progress, theirs: Callable[[], Iterator[Any]] | None
    ) -> None:
        super().__init__(loader, randomness, progress)
        self.theirs, self.pin = theirs, _pinner() if theirs is None and _pins(loader) else None

    def begin(self, reused: bool) -> None:
        self.progress.at_iter, self.progress.step = self._recorded(self._open), 0

    def replay(self, checked: bool) -> None:
        progress = self.progress
        with self._replaying():
            self.randomness.restore(progress.at_iter)
            batches = self._open()
            self.randomness.restore(progress.at_next)
            if sum(1 for _ in islice(batches, progress.step)) != progress.step:
                raise ValueError("cannot resume: the data ends before the saved position. Is it that of the saved run?")

    def _open(self) -> Iterator[Any]:
        if self.theirs is None:
            drawn_seed(self.loader.generator)
        self.batches = iter(StreamBatches(self.loader)) if self.theirs is None else self.theirs()
        return self.batches

    def __next__(self) -> Any:
        if self.batches is None:
            self.loader._resume(self)
        progress = self.progress
        if progress.step is None or self.batches is None:
            raise StopIteration
        if not progress.step and not self.loader.num_workers:
            progress.at_next = self.randomness.snapshot()
        try:
            batch = next(self.batches)
        except StopIteration:
            progress.step = None
            raise
        progress.step += 1
        if type(batch) is Failure:
            raise batch.to_raise()
        return batch if self.pin is None else self.pin(batch)


def _pins(loader: Any) -> bool:
    if not loader.pin_memory:
        return False
    if torch.accelerator.is_available() and torch.accelerator.current_accelerator().type != "mps":
        return True
    warnings.warn("'pin_memory' argument is set as true but no accelerator is found that can use it.", stacklevel=5)
    return False


def _pinner() -> Callable[[Any], Any]:
    device = torch.accelerator.current_device_index()

    def pinned(batch: Any) -> Any:
        if torch.accelerator.current_device_index() != device:  # on a new thread, pinning would claim device 0
            torch.accelerator.set_device_index(device)
        return batch if type(batch) is Failure else pin_memory(batch)

    return pinned
