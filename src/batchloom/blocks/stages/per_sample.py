"""User code that takes one sample at a call."""

from collections.abc import Hashable, Iterable, Iterator
from functools import partial
from time import perf_counter
from typing import Any

from batchloom.blocks.block import Block, Effort, Mapped, RowStage
from batchloom.blocks.scope import Scope
from batchloom.blocks.stages.calls import Function, different_fields, merging, on_field, unpacking
from batchloom.columns.column import Column, Objects, Struct, struct
from batchloom.columns.failure import Failure
from batchloom.columns.forms import Array

QUICK, STRIDE = 1e-5, 32
"""The time of a call this quick stands for that of so many, so that the clock costs next to nothing."""


class PerSample(RowStage):
    """`fn` on each sample, or on its `field`. With `merge` the result's keys join the sample's."""

    effort = Effort.PER_SAMPLE

    def __init__(
        self, name: str, fn: Function, field: Hashable = None, merge: bool = False, random: bool = False
    ) -> None:
        super().__init__(name)
        self.fn, self.field, self.merge = fn, field, merge
        self.on_value = self.on_sample = unpacking(fn, extra=random)
        if merge:
            self.on_sample = partial(merging, self.on_value, field)
        elif field is not None:
            self.on_sample = partial(on_field, self.on_value, field)

    def settings(self) -> Any:
        return self.fn, self.field, self.merge

    def leaves_alone(self, field: Hashable) -> bool:
        return not self.merge and different_fields(self.field, field)

    def rows(self, block: Mapped, scope: Scope) -> Iterator[Any]:
        return self.call(self.on_sample, block.child.rows(scope), block, scope, block.keys)

    def compute(self, block: Mapped, scope: Scope) -> Column:
        if self.field is None or self.merge:
            return super().compute(block, scope)
        column = block.child.compute(scope)
        if not isinstance(column, Struct):
            return Objects(list(self.call(self.on_sample, column.samples(), block, scope, block.keys)))
        fields, position = list(column.fields), column.layout.position(self.field)
        values = fields[position].samples()
        fields[position] = Objects(list(self.call(self.on_value, values, block, scope, block.keys)))
        return struct(column.layout, fields, len(column))

    def call(
        self, fn: Function, samples: Iterable[Any], block: Block, scope: Scope, keys: Array | None = None
    ) -> Iterator[Any]:
        origins, trail, tag, timed = block.origins, scope.trail, self.tag, 0
        if keys is not None:
            from batchloom.order.generators import generator, seed_words  # numpy.random is slow to import

            words = seed_words(keys)
        for row, (number, sample) in enumerate(zip(origins.numbers.tolist(), samples, strict=True)):
            if type(sample) is not Failure:
                trail[0] = tag
                trail[1] = number
                start = perf_counter() if row >= timed else 0
                try:
                    sample = fn(sample) if keys is None else fn(sample, generator(words[row]))
                except Exception as error:
                    sample = origins.failure(row, error, self.name)
                if start:
                    seconds = perf_counter() - start
                    timed = min(row + (STRIDE if seconds < QUICK else 1), len(origins.numbers))
                    scope.charge(self.name, seconds * (timed - row))
            yield sample
