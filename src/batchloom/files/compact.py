"""Columns in the form in which they are kept: compact, and safe to read again and again."""

import mmap
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from batchloom.columns.column import Column, Dense, Jagged, Objects, Rows, Struct, object_array, pick
from batchloom.columns.forms import Array
from batchloom.columns.joining import all_are, concatenate
from batchloom.columns.layout import Layout

OWN_PAGES = 1 << 16


class Gapped(Column):
    """Rows of which some are None. Those that are taken from it come as an ordinary column."""

    __slots__ = ("present", "ranks")

    def __init__(self, present: Column, valid: Array) -> None:
        self.present = present
        self.ranks = np.where(valid, valid.cumsum(dtype=np.min_scalar_type(-len(valid) - 1)) - 1, -1)

    def __len__(self) -> int:
        return len(self.ranks)

    def take(self, rows: Rows) -> Column:
        ranks = pick(self.ranks, rows)
        valid = ranks >= 0
        present = self.present.take(ranks[valid].astype(np.int64))
        return present if valid.all() else Objects(_spread(object_array(list(present.samples())), valid).tolist(), True)

    def samples(self) -> Iterator[Any]:
        return self.take(slice(0, len(self))).samples()

    def row_bytes(self) -> int:
        return self.present.row_bytes()


def _spread(present: Array, valid: Array) -> Array:
    items = np.full(len(valid), None)
    items[valid] = present
    return items


def with_missing(present: Column, valid: Array) -> Column:
    """The rows of `present` where `valid`, and None between them."""
    if len(present) == len(valid):
        return present
    if isinstance(present, Dense) and present.array.dtype == object and present.array.ndim == 1:
        return Dense(_spread(present.view(), valid))
    return Gapped(present, valid)


def record(fields: dict[str, Column], count: int) -> Struct:
    return Struct(Layout(dict, tuple(fields)), list(fields.values()), count)


def ordinary(column: Column) -> Column:
    """The whole of a kept column, as the rest of the library knows columns."""
    return column.take(slice(0, len(column)))


def detached(column: Column) -> Column:
    """Rows that have been taken, without a hold on the rest."""
    if isinstance(column, Struct):
        return Struct(column.layout, list(map(detached, column.fields)), len(column))
    if isinstance(column, Jagged):
        return Jagged.packed(column.gather()[0], column.lengths, column.form)
    return Dense(column.gather(), column.form) if isinstance(column, Dense) else column


def relocated(column: Column) -> Column:
    """The same in pages of its own, which go back to the system with it.

    Allocators keep what a thread has freed for that thread, which would double the memory of a changing set of pieces.
    """
    if isinstance(column, Struct):
        return Struct(column.layout, list(map(relocated, column.fields)), len(column))
    if isinstance(column, Jagged):
        return Jagged(_in_own_pages(column.values), column.starts, column.lengths, column.form)
    if isinstance(column, Gapped):
        return Gapped(relocated(column.present), column.ranks >= 0)
    return Dense(_in_own_pages(column.view()), column.form) if isinstance(column, Dense) else column


def _in_own_pages(array: Array) -> Array:
    if array.nbytes < OWN_PAGES or array.dtype.hasobject:
        return array
    copy = np.ndarray(array.shape, array.dtype, mmap.mmap(-1, array.nbytes, access=mmap.ACCESS_COPY))
    copy[...] = array
    return copy


def end_to_end(columns: Sequence[Column]) -> Column:
    """As `concatenate`, for columns of one schema whose runs are packed."""
    columns = [column for column in columns if len(column)]
    if len(columns) < 2:
        return columns[0] if columns else Objects([], kept=True)
    if any(isinstance(column, Gapped) for column in columns):
        present = end_to_end([each.present if isinstance(each, Gapped) else each for each in columns])
        valid = [each.ranks >= 0 if isinstance(each, Gapped) else np.ones(len(each), bool) for each in columns]
        return Gapped(present, np.concatenate(valid))
    if all_are(columns, Struct):
        fields = zip(*(column.fields for column in columns), strict=True)
        return Struct(columns[0].layout, list(map(end_to_end, fields)), sum(map(len, columns)))
    if all_are(columns, Jagged):
        values = np.concatenate([column.values for column in columns])
        return Jagged.packed(values, np.concatenate([column.lengths for column in columns]), columns[0].form)
    whole = concatenate(columns)
    if isinstance(whole, Objects):
        return Objects(whole.items, kept=True)
    return Dense(whole.array, whole.form, whole.index) if isinstance(whole, Dense) else whole


def squared(column: Column) -> Column:
    """Lists that all have one length, such as embeddings, are gathered faster as the rows of an array."""
    if isinstance(column, Struct):
        return Struct(column.layout, list(map(squared, column.fields)), len(column))
    if isinstance(column, Jagged) and len(column.values) and (column.lengths == column.lengths[0]).all():
        return Dense(column.values.reshape(len(column), column.lengths[0], *column.values.shape[1:]), column.form)
    return column
