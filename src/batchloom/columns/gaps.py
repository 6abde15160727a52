"""Columns in which some values are missing. Samples have None there."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from batchloom.columns.column import Column, Dense, Objects, Promoted, Rows, Struct, each_field, pick

MARKED = "fcmM"
"""The kinds of dtype that have a value for a gap: NaN or NaT."""
FILL = "Replace the missing values with fill(), or leave out their rows with filter()"


class Gapped(Column):
    """The rows of `values` where `valid`, and None elsewhere.

    A `typed` one is a source's field, and has the batches of a field with gaps also where it has none.
    """

    __slots__ = ("typed", "valid", "values")

    def __init__(self, values: Column, valid: np.ndarray[Any, Any], typed: bool = True) -> None:
        self.values, self.valid, self.typed = values, valid, typed

    def __len__(self) -> int:
        return len(self.valid)

    def take(self, rows: Rows) -> Gapped:
        return Gapped(self.values.take(rows), pick(self.valid, rows), self.typed)

    def samples(self) -> Iterator[Any]:
        pairs = zip(self.values.samples(), self.valid.tolist(), strict=True)
        return (value if valid else None for value, valid in pairs)

    def row_bytes(self) -> int:
        return self.values.row_bytes()

    @property
    def numbers(self) -> Dense | None:
        """Its values, if each is a single one."""
        values = as_batched(self.values)
        return values if isinstance(values, Dense) and values.array.ndim == 1 else None

    @property
    def has_one_dtype(self) -> bool:
        """Whether the batches of all its parts have the same."""
        numbers = self.numbers
        return numbers is not None and (self.typed or numbers.array.dtype.kind in MARKED or bool(self.valid.all()))


def as_batched(column: Column) -> Column:
    """The values that batches of `column` have. A gap is NaN or NaT if the dtype has one, and else an object's None."""
    if isinstance(column, Promoted):
        return column.stacked
    if not isinstance(column, Gapped):
        return column
    values, valid = column.numbers, column.valid
    if values is None or (not column.typed and valid.all()):
        return as_batched(column.values) if valid.all() else Objects(list(column.samples()))
    kind = values.array.dtype.kind
    if kind not in MARKED:
        return Dense(np.where(valid, values.view().astype(object), None), owned=True)  # type: ignore[call-overload]
    gap = np.array("NaT" if kind in "mM" else np.nan, values.array.dtype)
    return Dense(np.where(valid, values.view(), gap), values.form, owned=True)


def without_gaps(column: Column, what: str) -> Column:
    """`column` for code that computes on its batches, which NaN does not hinder but None does."""
    batched = as_batched(column)
    values = batched.items if isinstance(batched, Objects) else ()
    if isinstance(batched, Dense) and batched.array.dtype == object and batched.array.ndim == 1:
        values = [None] if isinstance(column, Gapped) else batched.view().tolist()
    if type(None) in set(map(type, values)):
        raise ValueError(f"cannot {what}: it has missing values. {FILL}.")
    return batched


def has_gaps(column: Column) -> bool:
    if isinstance(column, Struct):
        return any(map(has_gaps, column.fields))
    return isinstance(column, Gapped)


def loosened(column: Column) -> Column:
    """`column` once rows may have been dropped for their gaps, so that only those that remain count."""
    return each_field(lambda each: Gapped(each.values, each.valid, False) if isinstance(each, Gapped) else each, column)


def with_missing(present: Column, valid: np.ndarray[Any, Any], elsewhere: bool = False) -> Column:
    """The rows of `present` where `valid`, and None between them.

    A source that has gaps `elsewhere` in this field says so, and its integers then have one dtype in all batches.
    """
    dense = present if isinstance(present, Dense) else None
    if dense is not None and dense.array.dtype == object and dense.array.ndim == 1:
        if len(present) == len(valid):
            return present
        items = np.full(len(valid), None)
        items[valid] = dense.view()
        return Dense(items)
    if len(present) == len(valid):
        return Gapped(present, valid) if elsewhere else present
    if dense is not None and dense.array.ndim == 1:
        values = np.zeros(len(valid), dense.array.dtype)
        values[valid] = dense.view()
        return Gapped(Dense(values, dense.form), valid)
    if not len(present):
        return Objects([None] * len(valid), kept=True)
    return Gapped(present.take(np.maximum(valid.cumsum() - 1, 0)), valid)
