"""Users' objects with `__len__` and `__getitem__`, read live."""

import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from itertools import chain
from os import urandom
from typing import Any, Self

import numpy as np

from batchloom.blocks.block import Block, Mapped, Ready, Stage
from batchloom.blocks.origins import Origins
from batchloom.blocks.scope import Scope
from batchloom.blocks.stages.calls import function_name
from batchloom.blocks.stages.per_sample import PerSample
from batchloom.columns.column import Column, Dense, Objects, slices
from batchloom.columns.forms import PYTHON, is_tensor_type
from batchloom.columns.tables import from_tree
from batchloom.plan.node import Length, Node, node
from batchloom.plan.positions import Positions
from batchloom.sources.arrays import Arrays
from batchloom.sources.torch_datasets import batched_read, tensor_columns

READ_ROWS = 64
"""How many samples a batched read gives at once to code that takes them one by one."""


class Fetch(PerSample):
    """Reads samples by index from the object that `opened()` gives."""

    def __init__(self, name: str, opened: Callable[[], Any]) -> None:
        super().__init__(name, opened)

    def settings(self) -> Any:
        return type(self.fn()), getattr(self.fn, "fn", None)

    def rows(self, block: Mapped, scope: Scope) -> Iterator[Any]:
        count = len(block)
        if count == 1 or batched_read(self.fn()) is None:
            return self._singly(block, scope)
        parts = map(block.take, slices([*range(0, count, READ_ROWS), count]))
        return chain.from_iterable(part.compute(scope).samples() for part in parts)

    def _singly(self, block: Mapped, scope: Scope) -> Iterator[Any]:
        return self.call(self.fn().__getitem__, block.origins.numbers.tolist(), block, scope)

    def compute(self, block: Mapped, scope: Scope) -> Column:
        data, numbers = self.fn(), block.origins.numbers.tolist()
        if (read_many := batched_read(data)) is not None and numbers:
            scope.trail[0], scope.trail[1] = self.tag, numbers[0]
            try:
                samples = read_many(numbers)
            except Exception as error:
                # Read one by one, the sample at fault shows itself. If none does, the fault is the whole call's.
                column = Objects(list(self._singly(block, scope)))
                failed = (block.origins.failure(row, error, self.name) for row in range(len(numbers)))
                return column if column.failures() else Objects(list(failed))
            if isinstance(samples, list | tuple) and len(samples) == len(numbers):
                return Objects(samples)
        samples, trail = [], scope.trail
        trail[0] = self.tag
        for number in numbers:  # `call` without its generator, which would cost as much as a quick dataset
            trail[1] = number
            try:
                samples.append(data[number])
            except Exception as error:
                samples.append(block.origins.failure(len(samples), error, self.name))
        return Objects(samples)


class Given:
    def __init__(self, dataset: Any) -> None:
        self.dataset = dataset

    def __call__(self) -> Any:
        return self.dataset


class Factory:
    """Opens its object once in each thread of each process."""

    def __init__(self, open_fn: Callable[[], Any], token: bytes | None = None) -> None:
        self.fn, self.token = open_fn, token or urandom(16)
        self.local = threading.local() if token is None else _worker_local(token)

    def __call__(self) -> Any:
        if not hasattr(self.local, "opened"):
            self.local.opened = checked_sequence(self.fn())
        return self.local.opened

    def __reduce__(self) -> tuple[Any, ...]:
        return Factory, (self.fn, self.token)


@cache
def _worker_local(token: bytes) -> threading.local:
    """Outlives the copy of a factory that each pass sends."""
    return threading.local()


@node
class Live(Node):
    """A source whose length is read anew for each pass."""

    kind = "source"
    opened: Callable[[], Any]
    fetch: Fetch | None
    """None for a plain list, which runs no user code and so is read where it lies."""
    count: int | None = None

    def length(self) -> Length:
        return len(self.opened()) if self.count is None else self.count

    def for_pass(self) -> Self:
        return replace(self, count=len(self.opened()))

    def read(self, positions: Positions) -> Block:
        numbers = positions.numbers
        if self.fetch is None:
            return Ready(Objects(list(map(self.opened().__getitem__, numbers.tolist()))), Origins(numbers))
        return Mapped(self.fetch, Ready(Dense(numbers, PYTHON), Origins(numbers)))

    def options(self) -> Sequence[Any]:
        return (self.length(),)

    def stages(self) -> Sequence[Stage]:
        return () if self.fetch is None else (self.fetch,)

    def content(self) -> Any:
        return Objects(self.opened()) if self.fetch is None else getattr(self.opened(), "_fingerprint", None)


def is_sequence(data: Any) -> bool:
    return hasattr(type(data), "__len__") and hasattr(type(data), "__getitem__")


def checked_sequence(data: Any) -> Any:
    if not is_sequence(data):
        raise TypeError(f"a {type(data).__name__} has no __len__ and __getitem__. For a stream, use from_generator().")
    return data


def from_sequence(data: Any) -> Node:
    kind = type(checked_sequence(data))
    if isinstance(data, np.ndarray | range) or is_tensor_type(kind) or hasattr(kind, "iloc"):
        return Arrays(from_tree(data, source=True))
    if (columns := tensor_columns(data)) is not None:
        return Arrays(columns)
    if kind.__name__.endswith("DatasetDict"):
        raise TypeError(f"a {kind.__name__} holds several datasets. Pass one of them: {', '.join(map(str, data))}.")
    if isinstance(data, dict) and data and 0 not in data:
        raise TypeError("a dict is not a sequence of samples. For a dict of columns, use from_tensor_slices().")
    if isinstance(data, str | bytes):
        raise TypeError(f"a {kind.__name__} is not a dataset. To read a file, use read().")
    opened = Given(data)
    return Live(opened, None if kind in (list, tuple) else Fetch(f"{kind.__name__}.__getitem__", opened))


def from_factory(open_fn: Callable[[], Any]) -> Node:
    opened = Factory(open_fn)
    return Live(opened, Fetch(function_name("from_factory", open_fn), opened))
