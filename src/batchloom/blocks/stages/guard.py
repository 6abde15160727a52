"""Turning failed samples into holes."""

from collections.abc import Hashable, Iterator
from dataclasses import replace
from typing import Any

from batchloom.blocks.block import Block, Mapped, RowStage
from batchloom.blocks.scope import Scope
from batchloom.columns.column import Column, Objects
from batchloom.columns.failure import Failure


class Guard(RowStage):
    skips = True

    def __init__(self, limit: int | None, retries: int = 0) -> None:
        super().__init__("skip_errors")
        self.limit, self.retries = limit, retries

    def leaves_alone(self, field: Hashable) -> bool:
        return True

    def for_field(self, field: Hashable) -> RowStage:
        return self

    def compute(self, block: Mapped, scope: Scope) -> Column:
        column = block.child.compute(scope)
        return Objects(list(self._guarded(block.child, column.samples(), scope))) if column.failures() else column

    def rows(self, block: Mapped, scope: Scope) -> Iterator[Any]:
        return self._guarded(block.child, block.child.rows(scope), scope)

    def _guarded(self, child: Block, samples: Iterator[Any], scope: Scope) -> Iterator[Any]:
        for row, sample in enumerate(samples):
            tries = 0
            while type(sample) is Failure and not sample.skipped:
                if tries < self.retries:
                    sample = next(child.take(slice(row, row + 1)).rows(scope))
                    tries += 1
                else:
                    sample = replace(sample, skipped=True)
                    scope.skip(sample, self.limit)
            yield sample
