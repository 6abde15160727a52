"""Which use of a sample the user's code is serving, so that a dataset which that code indexes can draw anew."""

from collections.abc import Callable
from contextvars import ContextVar

from batchloom.order.hashing import fold


class Use:
    last: int | None = None
    reads: dict[int, int]

    def __init__(self, seed: int, key: Callable[[], int]) -> None:
        self.seed, self.key = seed, key
        """The loader's seed, and what gives a number for the sample in hand that is new in each epoch."""

    def draw(self, dataset: int) -> int:
        """A number for this read of a dataset. It is the same for the first read of each, and so on."""
        if (key := self.key()) != self.last:
            self.last, self.reads = key, {}
        self.reads[dataset] = self.reads.get(dataset, 0) + 1
        return fold(key, self.reads[dataset])


USE: ContextVar[Use | None] = ContextVar("use", default=None)
