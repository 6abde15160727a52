"""Data that lies in memory as columns, and ranges."""

from collections.abc import Sequence
from typing import Any

from batchloom.blocks.block import Block, Ready
from batchloom.blocks.origins import Origins
from batchloom.columns.column import Column, Dense
from batchloom.columns.forms import PYTHON
from batchloom.plan.node import ENDLESS, Length, Node, node
from batchloom.plan.positions import Positions


@node
class Arrays(Node):
    kind = "source"
    data: Column

    def length(self) -> Length:
        return len(self.data)

    def read(self, positions: Positions) -> Block:
        return Ready(self.data.take(positions.numbers), Origins(positions.numbers))

    def column(self) -> Column:
        return self.data

    def options(self) -> Sequence[Any]:
        return (len(self.data),)

    def content(self) -> Any:
        return self.data


@node
class Range(Node):
    """`count` integers, or endless ones."""

    kind = "range"
    count: int | None
    start: int = 0
    step: int = 1

    def length(self) -> Length:
        return ENDLESS if self.count is None else self.count

    def read(self, positions: Positions) -> Block:
        numbers = positions.numbers
        values = numbers if (self.start, self.step) == (0, 1) else numbers * self.step + self.start
        return Ready(Dense(values, PYTHON), Origins(numbers))

    def options(self) -> Sequence[Any]:
        return self.count, self.start, self.step
