"""Data that lies in memory as columns, and ranges."""

from collections.abc import Hashable
from dataclasses import field
from typing import Any

from batchloom.blocks.block import Block, Ready
from batchloom.blocks.origins import Origins
from batchloom.columns.column import Column, Dense, each_field
from batchloom.columns.forms import PYTHON
from batchloom.plan.facts import Access, source_facts
from batchloom.plan.node import ENDLESS, UNSIGNED, Length, Source, node
from batchloom.plan.positions import Positions


@node
class Arrays(Source):
    kind = "source"
    facts = source_facts(Access.AT_RANDOM)
    data: Column = field(metadata=UNSIGNED)

    def length(self) -> Length:
        return len(self.data)

    def read(self, positions: Positions) -> Block:
        return Ready(self.data.take(positions.numbers), Origins(positions.numbers))

    def column(self) -> Column:
        return self.data

    def content(self) -> Any:
        return self.data

    def identity(self) -> Hashable:
        """Datasets that were made of the same arrays have the same samples."""
        places: list[Any] = []
        each_field(lambda each: places.append(_place(each)) or each, self.data)  # type: ignore[func-returns-value]
        return tuple(places)


def _place(column: Column) -> Hashable:
    if isinstance(column, Dense) and column.index is None:
        return column.array.ctypes.data, column.array.shape, column.array.strides
    return id(column)


@node
class Range(Source):
    """`count` integers, or endless ones."""

    kind = "range"
    facts = source_facts(Access.AT_RANDOM)
    count: int | None = field(metadata=UNSIGNED)
    start: int = 0
    step: int = 1

    def length(self) -> Length:
        return ENDLESS if self.count is None else self.count

    def read(self, positions: Positions) -> Block:
        numbers = positions.numbers
        values = numbers if (self.start, self.step) == (0, 1) else numbers * self.step + self.start
        return Ready(Dense(values, PYTHON), Origins(numbers))
