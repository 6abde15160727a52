"""Making one batch from its indices, or from a stream, as torch does."""

from collections.abc import Iterator, MutableSequence
from itertools import islice
from typing import Any

import numpy as np

from batchloom.blocks.scope import stage_tag
from batchloom.blocks.stages.calls import function_name
from batchloom.columns.failure import Failure
from batchloom.sources.torch_datasets import batched_read
from batchloom.torch.collation import quickened
from batchloom.torch.tensors import TensorColumns

INTEGERS = (int, np.signedinteger)


class BatchFetcher:
    """Gives a batch, or the `Failure` that names the sample at fault."""

    def __init__(self, loader: Any, table: TensorColumns | None = None) -> None:
        self.dataset, self.table, self.batched = loader.dataset, table, loader.batch_sampler is not None
        self.reads_many = batched_read(self.dataset) is not None
        self.collate = quickened(loader.collate_fn)
        self.reading = f"{type(self.dataset).__name__}.__getitem__"
        self.collating = function_name("collate_fn", loader.collate_fn)
        self.tags = stage_tag(self.reading), stage_tag(self.collating)
        self.trail: MutableSequence[int] | None = None
        """Where to look if a worker dies or stalls."""

    def __call__(self, indices: Any) -> Any:
        if self.table is not None and (batch := self.table.batch(indices)) is not None:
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


class StreamBatches:
    """The batches of an IterableDataset, or the failures to make them."""

    def __init__(self, loader: Any) -> None:
        self.samples: Iterator[Any] = iter(loader.dataset)
        self.size, self.drop_last = loader.batch_size, loader.drop_last
        self.collate = quickened(loader.collate_fn)
        self.reading = f"{type(loader.dataset).__name__}.__iter__"
        self.collating = function_name("collate_fn", loader.collate_fn)
        self.position = 0

    def __iter__(self) -> Iterator[Any]:
        size = self.size or 1
        while True:
            samples: list[Any] = []
            start = self.position
            try:
                samples.extend(islice(self.samples, size))
            except Exception as error:
                self.position += len(samples) + 1
                yield Failure(error, self.reading, -1, f"sample {self.position - 1}")
                continue
            self.position += len(samples)
            if not samples or (self.drop_last and len(samples) < size):
                return
            try:
                batch = self.collate(samples if self.size else samples[0])
            except Exception as error:
                batch = Failure(error, self.collating, -1, f"the batch that starts with sample {start}")
            yield batch
            if len(samples) < size:
                return
