"""Users' objects with `__len__` and `__getitem__`, read live."""

import operator
import threading
from collections.abc import Callable, Hashable, Sequence
from copy import copy
from dataclasses import field, replace
from functools import cache, partial
from os import urandom
from typing import Any, Self

import numpy as np

from batchloom.blocks.block import Block, Mapped, Ready, Stage
from batchloom.blocks.origins import Origins
from batchloom.blocks.stages.calls import function_name
from batchloom.columns.column import Dense, Objects
from batchloom.columns.forms import is_tensor_type
from batchloom.columns.tables import from_tree
from batchloom.order.hashing import fold
from batchloom.plan.facts import Access, source_facts
from batchloom.plan.node import UNSIGNED, Length, Node, Source, node
from batchloom.plan.positions import Positions
from batchloom.sources.arrays import Arrays
from batchloom.sources.fetching import Fetch
from batchloom.sources.torch_datasets import tensor_columns


class Given:
    def __init__(self, dataset: Any) -> None:
        self.dataset = dataset

    def __call__(self) -> Any:
        return self.dataset

    def code(self) -> Callable[..., Any]:
        return partial(operator.getitem, self.dataset)


class Factory:
    """Opens its object once in each thread of each process."""

    def __init__(self, open_fn: Callable[[], Any], token: bytes | None = None) -> None:
        self.fn, self.token = open_fn, token or urandom(16)
        self.local = threading.local() if token is None else _worker_local(token)

    def __call__(self) -> Any:
        if not hasattr(self.local, "opened"):
            self.local.opened = checked_sequence(self.fn())
        return self.local.opened

    def code(self) -> Callable[..., Any]:
        return self.fn

    def __reduce__(self) -> tuple[Any, ...]:
        return Factory, (self.fn, self.token)


@cache
def _worker_local(token: bytes) -> threading.local:
    """Outlives the copy of a factory that each pass sends."""
    return threading.local()


@node
class Live(Source):
    """A source whose length is read anew for each pass."""

    kind = "source"
    facts = source_facts(Access.AT_RANDOM)
    opened: Callable[[], Any] = field(metadata=UNSIGNED)
    fetch: Fetch | None = field(metadata=UNSIGNED)
    """None for a plain list, which runs no user code and so is read where it lies."""
    count: int | None = field(default=None, metadata=UNSIGNED)

    def length(self) -> Length:
        return len(self.opened()) if self.count is None else self.count

    def for_pass(self, seed: int) -> Self:
        if (fetch := copy(self.fetch)) is not None:
            fetch.seed = seed
        return replace(self, fetch=fetch, count=len(self.opened()))

    def identity(self) -> Hashable:
        return id(self.opened.dataset if isinstance(self.opened, Given) else self.opened)

    def read(self, positions: Positions) -> Block:
        numbers = positions.numbers
        if self.fetch is None:
            return Ready(Objects(list(map(self.opened().__getitem__, numbers.tolist()))), Origins(numbers))
        uses = numbers.astype(np.uint64) + fold(fold(0, positions.epoch), positions.draw)
        return Mapped(self.fetch, Ready(Dense(uses), Origins(numbers)))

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
