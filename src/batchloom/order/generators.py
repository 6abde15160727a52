"""NumPy generators from keys."""

from typing import Any

import numpy as np
from numpy.random import PCG64, Generator
from numpy.random.bit_generator import ISeedSequence

from batchloom.order.hashing import Words, fold


class _State(ISeedSequence):
    """Seed words that are already well mixed. NumPy's own mixing would cost ten times the generator."""

    def __init__(self, words: Words) -> None:
        self.words = words

    def generate_state(self, n_words: int, dtype: Any = np.uint32) -> Any:
        return self.words


def seed_words(keys: Words) -> Words:
    """One row of words for each key, to pass to `generator`."""
    return fold(keys[:, None], np.arange(4))


def generator(words: Words) -> Generator:
    return Generator(PCG64(_State(words)))  # type: ignore[arg-type]
