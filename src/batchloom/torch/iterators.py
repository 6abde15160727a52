"""One epoch of the drop-in, drawing from every generator just when torch's own iterators do."""

import warnings
from collections.abc import Callable, Iterator
from typing import Any, NoReturn, Self

from torch.utils.data import BatchSampler

from batchloom.columns.failure import Failure
from batchloom.order.hashing import fold
from batchloom.torch import pinning, pipes
from batchloom.torch.bookmarks import Bookmarked
from batchloom.torch.fetch import IndexFetcher, StreamFetcher, fingerprint, read_again
from batchloom.torch.order import NEVER, Drawn, Order, Streamed, drawn_seed, order_of
from batchloom.torch.progress import Position, Progress
from batchloom.torch.randomness import Randomness, Snapshot
from batchloom.torch.record import Record
from batchloom.torch.turns import IndexTurns, StreamTurns


class Epoch:
    """A resumed epoch begins at its first `next`, so that an iterator that is thrown away uses nothing up."""

    def __init__(self, loader: Any, lookahead: int) -> None:
        self.loader, self.record = loader, Record(Progress(), lookahead)
        self.progress = self.record.progress
        self.pins, self.begun = pinning.pins(loader), False
        self.batches: Any = None
        self.turns: IndexTurns | StreamTurns | None = None
        self.recording: Randomness | None = None
        """Every generator, if the user's code runs in this process for batches that a framework reads ahead."""

    def __iter__(self) -> Self:
        return self

    def __len__(self) -> int:
        return len(self.loader)

    def __getstate__(self) -> NoReturn:
        raise NotImplementedError("the iterator of a DataLoader cannot be pickled. Save the loader's state_dict().")

    def __next__(self) -> Any:
        loader = self.loader
        if not self.begun:
            loader._start(self)
        record, progress = self.record, self.progress
        if loader._record is not record and not record.over and loader._loaded is None:
            loader._record = record  # of several iterators, a state describes the one that was used last
        step = progress.step
        if step is None or record.over:
            raise StopIteration
        try:
            batch = self._noted(step) if record.lookahead or progress.undone else self._next(step)
        except StopIteration:
            record.over = True
            if self.turns is not None and not loader.persistent_workers:
                self.turns.workers.close()
            raise
        progress.step = step + 1
        if type(batch) is not Failure:
            return batch
        try:
            raise batch.to_raise()
        finally:
            del batch  # a cycle through the traceback would keep the workers

    def _noted(self, step: int) -> Any:
        """The next batch, with a note of how things stood before it."""
        if undone := self.progress.undone:  # it was made in the saved run, before that run's last training step
            randomness, self.progress.undone = self.loader._randomness(), undone[1:]
            with randomness.kept():
                randomness.restore(undone[0])
                return self._with_note(step)
        return self._with_note(step)

    def _with_note(self, step: int) -> Any:
        note = self.record.note(self.recording)
        batch = self._next(step)
        self.record.notes.append(note)
        return batch

    def _next(self, step: int) -> Any:
        raise NotImplementedError

    def adopt(self, progress: Progress) -> None:
        self.progress = self.record.progress = progress

    def _inline(self, bookmarked: Bookmarked) -> None:
        if self.record.lookahead:
            self.recording = self.loader._randomness()
        self.record.dataset = bookmarked if bookmarked.stateful else None

    def _workers(self, resumed: bool) -> Any:
        """The loader's workers, and in `progress` where each is to begin."""
        progress, count = self.progress, self.loader.num_workers
        if len(progress.positions) != count:
            if resumed or progress.reused:  # from their seed, they would repeat the draws of earlier batches
                progress.seed = (
                    int(fold(fold(fold(progress.seed, progress.reused), progress.step or 0), self.loader._rank())) >> 1
                )
            progress.positions = (Position(),) * count
        return self.loader._workers_for(progress.seed, self.pins)


def _recorded(randomness: Randomness, draw: Callable[[], Any]) -> Snapshot:
    before = randomness.snapshot()
    draw()
    return randomness.changed_since(before)


class Indexed(Epoch):
    """Of a map-style dataset."""

    order: Order

    def __init__(self, loader: Any, lookahead: int) -> None:
        super().__init__(loader, lookahead)
        self.randomness, self.sampler = loader._randomness(order_only=True), loader._index_sampler
        self.ahead = loader.num_workers * (loader.prefetch_factor or 0)

    def begin(self, reused: bool) -> None:
        """Open the sampler and draw the workers' seed, unless the last epoch's is `reused`."""
        progress = self.progress
        if not self.ahead:
            progress.at_iter = _recorded(self.randomness, self._open)
        elif not reused:
            iter(self.sampler)  # torch opens it twice
        if not reused:
            progress.seed = drawn_seed(self.loader.generator)
        progress.step = 0
        self._prepare(resumed=False)

    def resume(self, own_rank: bool) -> None:
        """Bring the sampler to where it was, and leave the generators as they are."""
        progress = self.progress
        if progress.sampler is not None:
            self.order = self.record.order = Streamed(self.sampler, progress.sampler)
            self.order.go_on(progress.pending, progress.pulled, progress.checksum)
        else:
            with self.randomness.kept():
                self.randomness.restore(progress.at_iter)
                self._open()
                self.order.forget((progress.step or 0) - len(progress.early))
                self.randomness.restore(progress.at_next)
                self.order.pull(progress.pulled)
            if own_rank and self.order.checksum != progress.checksum:
                raise ValueError(
                    f"cannot resume: the {type(self.sampler).__name__} does not give the indices that it gave in the "
                    "saved run. Have it draw its whole order at the start of an epoch, or from a generator that it "
                    "holds, or from a seed and its `epoch` attribute; or give it state_dict and load_state_dict."
                )
        self._prepare(resumed=True)

    def _prepare(self, resumed: bool) -> None:
        loader, progress = self.loader, self.progress
        self.fetcher = fetcher = IndexFetcher(loader._batching())
        gathered = fetcher.whole is not None and (fetcher.batched or type(self.sampler) is BatchSampler)
        workers = None
        if self.ahead and not (gathered and loader.worker_init_fn is None):
            workers = self._workers(resumed)
        else:
            pipes.shard(loader.dataset)
            if progress.dataset is not None:
                fetcher.bookmarked.load(progress.dataset)
            if not gathered:
                self._inline(fetcher.bookmarked)
            progress.positions = ()
        if self.ahead:
            if not resumed:
                progress.at_iter = _recorded(self.randomness, self._open)
            self._pull((progress.step or 0) + self.ahead)
        if workers is not None:
            self.turns = IndexTurns(workers, progress, loader.prefetch_factor, loader.in_order, self.order)
            self.turns.fill()

    def _open(self) -> None:
        self.order = order_of(self.sampler)
        self.record.order = self.order if isinstance(self.order, Streamed) else None

    def _pull(self, count: int) -> None:
        order, progress = self.order, self.progress
        if order.pulled:
            order.pull(count)
        elif type(order) is Drawn:
            progress.at_next = _recorded(self.randomness, lambda: order.pull(count))
        else:  # it may draw from any of them later
            progress.at_next = self.randomness.snapshot()
            order.pull(count)
        # To find its end, a sampler may draw too.
        progress.pulled = order.pulled + (type(order) is Streamed and order.due == NEVER)
        progress.checksum = order.checksum

    def _next(self, step: int) -> Any:
        order = self.order
        if order.due <= step + 1 + self.ahead:
            order.forget(
                step - len(self.progress.early) - self.record.lookahead - self.ahead * (not self.loader.in_order)
            )
            self._pull(step + 1 + self.ahead)
        if self.turns is not None:
            return next(self.turns)
        try:
            if self.batches is None:
                self.batches = self._batches(step)
            return next(self.batches)
        except BaseException:  # after Ctrl-C, the next call tries the same batch again
            self.batches = None
            raise

    def _batches(self, step: int) -> Iterator[Any]:
        order, fetcher, progress = self.order, self.fetcher, self.progress
        batches: Iterator[Any] | None = None
        if progress.early:
            batches = map(fetcher, self._left_out(step - len(progress.early)))
        elif fetcher.whole is not None and type(order) is Drawn:
            batches = fetcher.whole.batches(order.indices[step * order.size :], order.size)
        if batches is None:
            batches = map(fetcher, order.one_by_one(step))
        return map(pinning.pinned, batches) if self.pins else batches

    def _left_out(self, lowest: int) -> Iterator[Any]:
        """The rest of an epoch that workers began out of order."""
        progress, early = self.progress, self.progress.early
        for step, indices in enumerate(self.order.one_by_one(lowest), lowest):
            if step not in early:
                while step + 1 in early:
                    step += 1
                progress.early = tuple(each for each in early if each > step)
                yield indices


class Streaming(Epoch):
    """Of an IterableDataset."""

    def __init__(self, loader: Any, lookahead: int) -> None:
        super().__init__(loader, lookahead)
        self.randomness = loader._randomness()

    def begin(self, reused: bool) -> None:
        self.progress.step = 0
        self.progress.at_iter = _recorded(self.randomness, lambda: self._open(reused))

    def _open(self, reused: bool) -> None:
        loader, progress = self.loader, self.progress
        progress.pipe_seed = pipes.shared_seed(loader)
        if not reused:
            progress.seed = drawn_seed(loader.generator)
            if loader.num_workers:
                pipes.shared_seed(loader)  # torch draws it twice
        self._read()

    def _read(self, bookmark: Any = None) -> None:
        loader, progress = self.loader, self.progress
        if loader.num_workers:
            progress.positions = progress.positions or (Position(),) * loader.num_workers
            self.batches = self.turns = StreamTurns(
                self._workers(False), progress, loader.prefetch_factor, loader.in_order
            )
            self.turns.fill()
        else:
            pipes.seed(loader.dataset, progress.pipe_seed)
            pipes.shard(loader.dataset)
            fetcher = StreamFetcher(loader._batching())
            self.batches = fetcher.batches(0 if bookmark is None else progress.step or 0, bookmark)
            self._inline(fetcher.bookmarked)

    def resume(self, own_rank: bool) -> None:
        progress = self.progress
        if (progress.positions and own_rank) or progress.dataset is not None:
            self._read(progress.dataset)
            return
        with self.randomness.kept():
            self.randomness.restore(progress.at_iter)
            if progress.reused:
                progress.positions, progress.turn = (
                    tuple(Position(each.started or each.generators) for each in progress.positions),
                    0,
                )
                self._read()
            else:
                progress.positions, progress.turn = (), 0
                self._open(False)
            self.randomness.restore(progress.at_next)
            read_again(self.batches, progress.step or 0, progress.first if own_rank else None)
        seedless = not progress.reused and not progress.at_iter.keys() & {"torch", "generator"}
        if seedless and any(each.generators != each.started for each in progress.positions):
            warnings.warn(
                "this state of version 1 lacks the generators of the persistent workers. If the IterableDataset "
                "shuffles by them, the rest of this epoch repeats some samples and leaves out others.",
                stacklevel=4,
            )

    def _next(self, step: int) -> Any:
        if self.turns is not None:
            batch = next(self.turns)
        else:
            if not step:
                self.progress.at_next = self.randomness.snapshot()
            batch = next(self.batches)
            if not step:
                self.progress.first = fingerprint(batch)
            if self.pins:
                batch = pinning.pinned(batch)
        if (length := self.loader._IterableDataset_len_called) is not None and step >= length:
            warnings.warn(
                f"Length of IterableDataset {self.loader.dataset} was reported to be {length}, but {step + 1} samples "
                "have been fetched. With workers, each must take its own part, by get_worker_info().",
                stacklevel=3,
            )
        return batch
