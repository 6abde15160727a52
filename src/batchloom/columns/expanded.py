"""Rows that are kept in a shorter form than their samples have."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any

from batchloom.columns import memory
from batchloom.columns.column import Column, Objects, Rows
from batchloom.columns.failure import Failure


class Expanded(Objects):
    """The samples of `short`, each passed through `expand` with its `shape` on its way out."""

    def __init__(self, short: Column, expand: Callable[[Any, Any], Any], shape: Any) -> None:
        self.short, self.expand, self.shape, self.kept = short, expand, shape, True

    @cached_property
    def items(self) -> Sequence[Any]:  # type: ignore[override]
        return list(self.samples())

    def __len__(self) -> int:
        return len(self.short)

    def take(self, rows: Rows) -> Expanded:
        return Expanded(self.short.take(rows), self.expand, self.shape)

    def samples(self) -> Iterator[Any]:
        return (self.expand(self.shape, sample) for sample in self.short.samples())

    def row_bytes(self) -> int:
        return 1 + memory.weight(self.sample(0)) if len(self) else 1

    def failures(self) -> dict[int, Failure]:
        return {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Expanded, (self.short, self.expand, self.shape)
