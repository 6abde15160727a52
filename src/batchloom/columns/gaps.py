"""Columns in which some values are missing. Samples have None there."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from batchloom.columns.column import Column, Dense, Objects, Promoted, Rows, pick


class Gapped(Column):
    """The rows of `values` where `valid`, and None elsewhere. It stays gapped in a part that has no gap."""

    __slots__ = ("valid", "values")

    def __init__(self, values: Column, valid: np.ndarray[Any, Any]) -> None:
        self.values, self.valid = values, valid

    def __len__(self) -> int:
        return len(self.valid)

    def take(self, rows: Rows) -> Gapped:
        return Gapped(self.values.take(rows), pick(self.valid, rows))

    def samples(self) -> Iterator[Any]:
        pairs = zip(self.values.samples(), self.valid.tolist(), strict=True)
        return (value if valid else None for value, valid in pairs)

    def row_bytes(self) -> int:
        return self.values.row_bytes()

    @property
    def is_scalar(self) -> bool:
        return isinstance(self.values, Dense) and self.values.array.ndim == 1


def as_batched(column: Column) -> Column:
    """The values that batches of `column` have. A gap is NaN or NaT if the dtype has one, and else an object's None."""
    if isinstance(column, Promoted):
        return column.stacked
    if not isinstance(column, Gapped):
        return column
    values, valid = column.values, column.valid
    if not (isinstance(values, Dense) and column.is_scalar):
        return as_batched(values) if valid.all() else Objects(list(column.samples()))
    kind = values.array.dtype.kind
    if kind not in "fcmM":
        return Dense(np.where(valid, values.view().astype(object), None), owned=True)  # type: ignore[call-overload]
    gap = np.array("NaT" if kind in "mM" else np.nan, values.array.dtype)
    return Dense(np.where(valid, values.view(), gap), values.form, owned=True)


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
