"""Making one batch from its indices, or from a stream, as torch does. It is the same in a worker as in the caller."""

import zlib
from collections.abc import Iterator, Mapping, MutableSequence
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import torch

from batchloom.blocks.scope import stage_tag
from batchloom.blocks.stages.calls import function_name
from batchloom.columns.failure import Failure
from batchloom.columns.forms import from_tensor, is_plain_tensor
from batchloom.sources.torch_datasets import batched_read
from batchloom.torch.bookmarks import Bookmarked
from batchloom.torch.collation import quickened
from batchloom.torch.tensors import table_of

INTEGERS = (int, np.signedinteger)


class Batching(NamedTuple):
    """What a fetcher needs to know of a loader."""

    dataset: Any
    collate_fn: Any
    batched: bool
    """Whether the loader groups samples itself. If not, an index goes to the dataset as it is."""
    batch_size: int | None
    drop_last: bool

    @property
    def streams(self) -> bool:
        return isinstance(self.dataset, torch.utils.data.IterableDataset)

    def stages(self) -> tuple[str, str]:
        method = "__iter__" if self.streams else "__getitem__"
        return f"{type(self.dataset).__name__}.{method}", function_name("collate_fn", self.collate_fn)


class IndexFetcher:
    """Gives a batch, or the `Failure` that names the sample at fault."""

    def __init__(self, batching: Batching, trail: MutableSequence[int] | None = None) -> None:
        self.dataset, self.batched = batching.dataset, batching.batched
        self.bookmarked = Bookmarked(self.dataset)
        # The one place for a kind of dataset whose batches we can make whole, without its `__getitem__`.
        self.whole = table_of(self.dataset, batching.collate_fn, self.batched)
        self.reads_many = batched_read(self.dataset) is not None
        self.collate = quickened(batching.collate_fn)
        self.reading, self.collating = batching.stages()
        self.tags = stage_tag(self.reading), stage_tag(self.collating)
        self.trail = trail
        """Where to look if a worker dies or stalls."""

    def __call__(self, indices: Any) -> Any:
        if self.whole is not None and (batch := self.whole.batch(indices)) is not None:
            return batch
        if not self.batched:
            samples = self._each([indices])
            samples = samples if type(samples) is Failure else samples[0]
        elif self.reads_many:
            samples = self._all(indices)
        else:
            samples = self._each(indices)
        if type(samples) is Failure:
            return samples
        if self.trail is not None and self.trail[0]:
            self.trail[0] = self.tags[1]
        try:
            return self.collate(samples)
        except Exception as error:
            return Failure(error, self.collating, -1, self.describe(indices))

    def describe(self, indices: Any) -> str:
        return f"the batch of samples {indices!r}" if self.batched else f"sample {indices!r}"

    def _each(self, indices: Any) -> Any:
        dataset, samples = self.dataset, []
        for index in indices if self.trail is None else _traced(indices, self.trail, self.tags[0]):
            try:
                samples.append(dataset[index])
            except Exception as error:
                return Failure(error, self.reading, -1, f"sample {index!r}")
        return samples

    def _all(self, indices: Any) -> Any:
        if self.trail is not None:
            self.trail[0] = 0
        try:
            return self.dataset.__getitems__(indices)
        except Exception as error:
            # Read one by one, the sample at fault shows itself. If none does, the fault is the whole call's.
            alone = self._each(indices)
            same = type(alone) is Failure and type(alone.error) is type(error)
            return alone if same else Failure(error, f"{self.reading[:-2]}s__", -1, self.describe(indices))


def _traced(indices: Any, trail: MutableSequence[int], tag: int) -> Iterator[Any]:
    for index in indices:
        fits = isinstance(index, INTEGERS) and -(1 << 63) <= index < 1 << 63
        trail[0], trail[1] = (tag, index) if fits else (0, 0)
        yield index


class StreamFetcher:
    """The batches of an IterableDataset, or the failures to make them."""

    def __init__(self, batching: Batching) -> None:
        self.batching, self.bookmarked = batching, Bookmarked(batching.dataset)

    def batches(self, step: int = 0, bookmark: Any = None) -> Iterator[Any]:
        """Open the dataset now: at its start, or at `bookmark`, which was taken after `step` batches."""
        self.bookmarked.resumed = bookmark
        return self._batches(self.bookmarked.open(), step * (self.batching.batch_size or 1))

    def _batches(self, stream: Iterator[Any], position: int) -> Iterator[Any]:
        _, collate_fn, batched, size, drop_last = self.batching
        collate, size, (reading, collating) = quickened(collate_fn), size or 1, self.batching.stages()
        bookmarked, stream = self.bookmarked, _iterable(stream)
        while not bookmarked.ended:
            samples: list[Any] = []
            start = position
            try:
                samples.extend(islice(stream, size))
            except Exception as error:
                position += len(samples) + 1
                yield Failure(error, reading, -1, f"sample {position - 1}")
                continue
            position += len(samples)
            bookmarked.ended = len(samples) < size
            if not samples or (drop_last and bookmarked.ended):
                return
            try:
                batch = collate(samples if batched else samples[0])
            except Exception as error:
                batch = Failure(error, collating, -1, f"the batch that starts with sample {start}")
            yield batch


def _iterable(iterator: Any) -> Iterator[Any]:
    """Torch only calls `next`. An iterator of the user's may lack `__iter__`, or start again in it."""
    if type(iterator).__module__ in ("builtins", "itertools"):
        return iterator
    return map(next, iter(lambda: iterator, None))


def fingerprint(batch: Any) -> int:
    """Tells whether a stream that is read again begins as it did.

    Where there are integers or text, such as labels, they alone count: augmentation may draw from a generator
    that cannot be restored, and the samples are still the same.
    """
    leaves = list(islice(_leaves(batch), 64))
    labels = [leaf for leaf in leaves if leaf.dtype.kind in "iUS"]
    return zlib.crc32(b"".join(leaf.flat[:1024].tobytes() for leaf in labels or leaves))


def _leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, Mapping | list | tuple):
        for each in value.values() if isinstance(value, Mapping) else value:
            yield from _leaves(each)
    elif is_plain_tensor(value):
        yield from_tensor(value)[0]
    elif isinstance(value, np.ndarray | np.generic | int | float | str | bytes):
        leaf = np.asarray(value[:256] if isinstance(value, str | bytes) else value)
        if not leaf.dtype.hasobject:
            yield leaf


def read_again(batches: Iterator[Any], count: int, first: int | None) -> None:
    """Pass over the batches that were received before. `first` is the fingerprint that the first one had."""
    for step in range(count):
        batch = next(batches, batches)
        if batch is batches:
            raise ValueError("cannot resume: the data ends before the saved position. Is it that of the saved run?")
        if not step and first is not None and fingerprint(batch) != first:
            raise ValueError(
                "cannot resume: read again, the IterableDataset does not begin as it did. Let it shuffle by a global "
                "generator or one that it holds, without changing itself, or give it state_dict and load_state_dict."
            )
