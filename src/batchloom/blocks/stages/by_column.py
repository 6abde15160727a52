"""Stages that take whole columns: the user's batched functions, and the library's own."""

from collections.abc import Hashable
from typing import Any

import numpy as np

from batchloom.blocks.block import Effort, Mapped, RowStage
from batchloom.blocks.origins import Origins
from batchloom.blocks.scope import Scope
from batchloom.blocks.stages.calls import Function, check_mergeable, different_fields, unpacking
from batchloom.blocks.stages.isolating import isolated
from batchloom.columns.column import Column, Objects, Struct, good_rows, slices, with_failures
from batchloom.columns.gaps import Gapped, as_batched
from batchloom.columns.joining import concatenate
from batchloom.columns.layout import FieldError, Layout
from batchloom.columns.stacking import split
from batchloom.columns.tables import from_tree, to_tree

PORTION_BYTES = 1 << 25


class ByColumn(RowStage):
    """A stage whose `apply` takes many rows. If that fails, the rows are halved to find which are at fault."""

    def apply(self, column: Column) -> Column:
        raise NotImplementedError

    def compute(self, block: Mapped, scope: Scope) -> Column:
        return self.over(block.child.compute(scope), block.origins, scope)

    def over(self, column: Column, origins: Origins, scope: Scope) -> Column:
        if failures := column.failures():
            good = good_rows(len(column), failures)
            return with_failures(self.over(column.take(good), origins.take(good), scope), failures)
        if not len(column):
            return column
        size = column.row_bytes()
        scope.peak_bytes = max(scope.peak_bytes, size * len(column))

        def make(rows: slice) -> Column:
            scope.trail[0], scope.trail[1] = self.tag, int(origins.numbers[rows.start])
            # Taken by index, the rows are copied on the way in, and so are intact for a second attempt.
            return self.apply(column.take(np.arange(rows.start, rows.stop) if self.effort > Effort.NATIVE else rows))

        portions = slices([*range(0, len(column), max(1, PORTION_BYTES // size)), len(column)])
        return concatenate([isolated(make, rows, origins, self.name) for rows in portions])


def fields_of(column: Column, field: Hashable) -> Struct:
    """`column` as one column for each field, because `field` is wanted."""
    column = as_batched(column) if isinstance(column, Gapped) else column
    column = split(column) if isinstance(column, Objects) else column
    if not isinstance(column, Struct):
        raise FieldError(f"there is no field {field!r}: the samples have no fields")
    return column


def field_of(column: Column, field: Hashable) -> Column:
    whole = fields_of(column, field)
    return whole.fields[whole.layout.position(field)]


class Batched(ByColumn):
    """A user's function of columns."""

    effort = Effort.BATCHED

    def __init__(self, name: str, fn: Function, field: Hashable = None, merge: bool = False) -> None:
        super().__init__(name)
        self.fn, self.call, self.field, self.merge = fn, unpacking(fn), field, merge

    def settings(self) -> Any:
        return self.fn, self.field, self.merge

    def leaves_alone(self, field: Hashable) -> bool:
        return not self.merge and different_fields(self.field, field)

    def apply(self, column: Column) -> Column:
        if self.field is None and not self.merge:
            return self._result(column)
        if self.merge:
            check_mergeable(type(next(column.take(slice(0, 1)).samples())), "the samples are")
        whole = fields_of(column, self.field)
        fields = dict(zip(whole.layout.keys, whole.fields, strict=True))
        key = None if self.field is None else whole.layout.keys[whole.layout.position(self.field)]
        result = self._result(column if self.field is None else fields[key])
        if not self.merge:
            return Struct(whole.layout, [*{**fields, key: result}.values()], len(whole))
        check_mergeable(result.layout.kind if isinstance(result, Struct) else list, "the function returned")
        assert isinstance(result, Struct)
        fields.update(zip(result.layout.keys, result.fields, strict=True))
        return Struct(Layout(dict, tuple(fields)), [*fields.values()], len(whole))

    def _result(self, column: Column) -> Column:
        result = from_tree(self.call(to_tree(column)), source=False)
        if len(result) != len(column):
            raise ValueError(
                f"a batched function must return one row for each of its {len(column)}, not {len(result)}. "
                "Use filter() or flat_map() to change the count."
            )
        return result
