"""The indices of one epoch's batches.

Samplers share generators with the training loop, so when they draw matters as much as what. `pull(count)` leaves
every generator as torch's loader does once it has asked its sampler for `count` batches.
"""

import copy
import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch.utils.data import (
    BatchSampler,
    DistributedSampler,
    RandomSampler,
    SequentialSampler,
    SubsetRandomSampler,
    WeightedRandomSampler,
)

from batchloom.torch.bookmarks import Bookmarked

NEVER = 1 << 62
LISTED = 4096
"""How many indices are made Python's integers at a time."""
DRAW_AT_ONCE = (SequentialSampler, SubsetRandomSampler, WeightedRandomSampler, DistributedSampler)


class Order(ABC):
    due = 1
    """The least count for which `pull` has something to do."""
    pulled = 0
    checksum = 0
    """Of the batches that have been pulled, to tell whether a resumed sampler gives them again."""

    @abstractmethod
    def pull(self, count: int) -> None: ...

    @abstractmethod
    def between(self, start: int, stop: int) -> list[Any]:
        """The indices of those batches in this range that are known without drawing."""

    @abstractmethod
    def one_by_one(self, step: int) -> Iterator[Any]: ...

    def forget(self, step: int) -> None:  # noqa: B027
        """The batches before `step` will not be asked for again."""


class Streamed(Order):
    """Any sampler, asked for no batch earlier than torch would ask."""

    def __init__(self, sampler: Any, bookmark: Any = None) -> None:
        self.bookmarked = Bookmarked(users_sampler(sampler))
        self.bookmarked.resumed = bookmark
        if type(sampler) is BatchSampler:
            sampler = copy.copy(sampler)
            sampler.sampler = self.bookmarked
        else:
            sampler = self.bookmarked
        self.source = iter(sampler)
        self.held: dict[int, Any] = {}
        self.first = 0

    def go_on(self, pending: list[Any], pulled: int, checksum: int) -> None:
        """After a bookmark, which was taken when these batches had been pulled and not yet received."""
        self.pulled, self.due, self.checksum, self.first = pulled, pulled + 1, checksum, pulled - len(pending)
        self.held = dict(enumerate(pending, self.first))

    def pull(self, count: int) -> None:
        while self.due <= count:
            try:
                indices = next(self.source)
            except StopIteration:
                self.due = NEVER
                return
            if self.pulled >= self.first:
                self.held[self.pulled] = indices.copy() if type(indices) is list else indices
            self.checksum = zlib.crc32(_mark(indices), self.checksum)
            self.pulled, self.due = self.due, self.due + 1

    def between(self, start: int, stop: int) -> list[Any]:
        return [self.held[step] for step in range(start, min(stop, self.pulled))]

    def one_by_one(self, step: int) -> Iterator[Any]:
        while step < self.pulled:
            yield self.held[step]
            step += 1

    def forget(self, step: int) -> None:
        while self.first < step:
            self.held.pop(self.first, None)
            self.first += 1


class Drawn(Order):
    """Batches of one of torch's own samplers, whose whole order is settled by its first index."""

    def __init__(self, batch_sampler: Any) -> None:
        self.sampler, self.size = batch_sampler.sampler, batch_sampler.batch_size
        self.drop_last = batch_sampler.drop_last
        self.indices: Any = ()
        """A range, a list or an array."""

    def pull(self, count: int) -> None:
        sampler = self.sampler
        if count and not self.pulled:
            indices = _drawn(sampler)
            full = len(indices) // self.size
            self.indices = indices[: full * self.size] if self.drop_last else indices
            head = indices[:32]
            marks = head.astype("<i8").tobytes() if type(head) is np.ndarray else b"".join(map(_mark, head))
            self.checksum = zlib.crc32(marks)
            self.pulled = 1
            self.due = full + 1 if type(sampler) is RandomSampler and sampler.generator is not None else NEVER
        if self.due <= count:  # at its end, RandomSampler draws one more permutation and uses none of it
            torch.randperm(len(sampler), generator=sampler.generator)
            self.pulled, self.due = self.due, NEVER

    def between(self, start: int, stop: int) -> list[Any]:
        size = self.size
        part = self.indices[start * size : stop * size]
        part = part.tolist() if hasattr(part, "tolist") else list(part)
        return [part[first : first + size] for first in range(0, len(part), size)]

    def one_by_one(self, step: int) -> Iterator[Any]:
        while batches := self.between(step, step + max(1, LISTED // self.size)):
            yield from batches
            step += len(batches)


def users_sampler(index_sampler: Any) -> Any:
    return index_sampler.sampler if type(index_sampler) is BatchSampler else index_sampler


def is_drawn_at_once(index_sampler: Any) -> bool:
    if type(index_sampler) is not BatchSampler:
        return False
    sampler = index_sampler.sampler
    if type(sampler) is RandomSampler:
        return not sampler.replacement and sampler.num_samples == len(sampler.data_source)
    return type(sampler) in DRAW_AT_ONCE


def order_of(index_sampler: Any) -> Order:
    return Drawn(index_sampler) if is_drawn_at_once(index_sampler) else Streamed(index_sampler)


def _drawn(sampler: Any) -> Any:
    if type(sampler) is SequentialSampler:
        return range(len(sampler))
    if type(sampler) is not RandomSampler:
        return list(sampler)
    generator = sampler.generator
    if generator is None:
        generator = torch.Generator().manual_seed(drawn_seed(None))
    return torch.randperm(len(sampler), generator=generator).numpy(force=True)


def drawn_seed(generator: Any) -> int:
    return int(torch.empty((), dtype=torch.int64).random_(generator=generator).item())


def _mark(indices: Any) -> bytes:
    """Something of an index, or of a batch's first, that is the same in every process."""
    if type(indices) is int:
        return b"%d," % indices
    while isinstance(indices, list | tuple) and indices:
        indices = indices[0]
    if isinstance(indices, np.generic | np.ndarray | torch.Tensor):
        return _mark(indices.tolist())
    return f"{indices},".encode(errors="replace") if isinstance(indices, int | str) else b","
