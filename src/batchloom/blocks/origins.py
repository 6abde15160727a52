"""Which sample of which source each row came from, for messages."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from batchloom.columns.column import Rows, pick
from batchloom.columns.failure import Failure
from batchloom.columns.forms import Array


class Origins(NamedTuple):
    numbers: Array
    describe: Callable[[int], str | None] | Array | None = None
    """A source's own words for one of its samples, such as a file and a line; or such a function for each row."""
    grouped: bool = False
    """Whether each row is a group of samples, known by its first."""

    def take(self, rows: Rows) -> "Origins":
        numbers, describe, grouped = self
        describe = pick(describe, rows) if type(describe) is np.ndarray else describe
        return tuple.__new__(Origins, (pick(numbers, rows), describe, grouped))  # twice as quick, and once a batch

    def name(self, row: int) -> str:
        number = int(self.numbers[row])
        describe = self.describe[row] if isinstance(self.describe, np.ndarray) else self.describe
        where = describe and describe(number)
        name = f"sample {number} ({where})" if where else f"sample {number}"
        return f"the batch that starts with {name}" if self.grouped else name

    def failure(self, row: int, error: BaseException, stage: str) -> Failure:
        return Failure(error, stage, int(self.numbers[row]), self.name(row))


def join_origins(parts: Sequence[Origins]) -> Origins:
    describe = parts[0].describe
    if isinstance(describe, np.ndarray) or any(part.describe is not describe for part in parts):
        describe = np.concatenate([np.full(len(part.numbers), part.describe, object) for part in parts])
    return Origins(np.concatenate([part.numbers for part in parts]), describe, parts[0].grouped)
