"""Samplers that stand alone: iterables of indices."""

from collections.abc import Iterable, Iterator, Sized
from itertools import chain, islice

import numpy as np

from batchloom.order.arguments import choice, whole
from batchloom.order.hashing import checked_seed, fold, fresh_seed, stage_key
from batchloom.order.permutation import permute

STEP = 16384


def _length(length: int | Sized) -> int:
    return len(length) if isinstance(length, Sized) else whole("length", length)


class SequentialSampler:
    """The indices of a length, or of anything that has one, in order.

    >>> list(SequentialSampler(3))
    [0, 1, 2]
    """

    def __init__(self, length: int | Sized) -> None:
        self.length = _length(length)

    def __len__(self) -> int:
        return self.length

    def __iter__(self) -> Iterator[int]:
        return iter(range(self.length))


class RandomSampler:
    """The indices of a length in a new order on each pass: those of `Dataset.shuffle` with this seed.

    >>> sorted(RandomSampler(3, seed=0))
    [0, 1, 2]
    """

    def __init__(self, length: int | Sized, seed: int | None = None) -> None:
        self.length = _length(length)
        self.seed = checked_seed(seed)
        self._key = stage_key("shuffle", fresh_seed() if self.seed is None else self.seed)
        self._epoch = 0
        self._told: int | None = None

    def set_epoch(self, epoch: int) -> None:
        """Make the next pass give the order of pass `epoch`."""
        self._epoch = self._told = whole("epoch", epoch)

    def __len__(self) -> int:
        return self.length

    def __iter__(self) -> Iterator[int]:
        key = fold(self._key, self._epoch)
        self._epoch, self._told = self._epoch + 1, None
        return chain.from_iterable(
            permute(np.arange(start, min(start + STEP, self.length)), self.length, key).tolist()
            for start in range(0, self.length, STEP)
        )


class BatchSampler:
    """Lists of `batch_size` indices from `sampler`.

    `last_batch` keeps a short last list, discards it, or with "rollover" starts the next pass with it.

    >>> list(BatchSampler(SequentialSampler(5), 2))
    [[0, 1], [2, 3], [4]]
    """

    def __init__(self, sampler: Iterable[int], batch_size: int, last_batch: str = "keep") -> None:
        self.sampler = sampler
        self.batch_size = whole("batch_size", batch_size, 1)
        self.last_batch = choice("last_batch", last_batch, ("keep", "discard", "rollover"))
        self._rolled: list[int] = []

    def set_epoch(self, epoch: int) -> None:
        """Make the next pass that of `epoch`, as far as the inner sampler can be told."""
        set_epoch = getattr(self.sampler, "set_epoch", lambda epoch: None)
        if self.last_batch == "rollover" and isinstance(self.sampler, SequentialSampler | RandomSampler):
            # What rolls in is the end of the passes before; a sampler shorter than a batch needs several.
            count, self._rolled = epoch * len(self.sampler) % self.batch_size, []
            for earlier in reversed(range(epoch)):
                if len(self._rolled) == count:
                    break
                set_epoch(earlier)
                self._rolled = [*self.sampler, *self._rolled][-count:]
        set_epoch(epoch)

    def __len__(self) -> int:
        if not isinstance(self.sampler, Sized):
            raise TypeError(f"the sampler, a {type(self.sampler).__name__}, has no length")
        full, rest = divmod(len(self.sampler) + len(self._rolled), self.batch_size)
        return full + (rest > 0 and self.last_batch == "keep")

    def __iter__(self) -> Iterator[list[int]]:
        indices = chain(self._rolled, map(int, self.sampler))
        self._rolled = []
        while batch := list(islice(indices, self.batch_size)):
            if len(batch) == self.batch_size or self.last_batch == "keep":
                yield batch
            elif self.last_batch == "rollover":
                self._rolled = batch


def told_epoch(sampler: object) -> int | None:
    """The epoch that a `RandomSampler` has been set to and has not used, for a loader that does its arithmetic."""
    if isinstance(sampler, BatchSampler):
        return told_epoch(sampler.sampler)
    if not isinstance(sampler, RandomSampler):
        return None
    told, sampler._told = sampler._told, None
    return told
