"""Columns in the form in which they are kept: compact, and safe to read again and again."""

import mmap
from collections.abc import Callable, Collection

import numpy as np

from batchloom.columns.column import Column, Dense, Jagged, Struct, each_field
from batchloom.columns.forms import Array
from batchloom.columns.gaps import Gapped
from batchloom.columns.layout import Layout

OWN_PAGES = 1 << 16


def record(fields: dict[str, Column], count: int) -> Struct:
    return Struct(Layout(dict, tuple(fields)), list(fields.values()), count)


def gapped(column: Column, gaps: Collection[tuple[str, ...]]) -> Column:
    """With the integers and booleans at these paths `Gapped`, so that they have one dtype in all batches."""
    if not gaps:
        return column
    if isinstance(column, Gapped):
        return Gapped(gapped(column.values, gaps), column.valid) if isinstance(column.values, Struct) else column
    if isinstance(column, Struct):
        pairs = zip(column.layout.keys, column.fields, strict=True)
        fields = [gapped(field, [path[1:] for path in gaps if path[:1] == (key,)]) for key, field in pairs]
        return Struct(column.layout, fields, len(column))
    if isinstance(column, Dense) and column.array.ndim == 1 and column.array.dtype.kind in "iub":
        return Gapped(column, np.ones(len(column), bool))
    return column


def detached(column: Column) -> Column:
    """Rows that have been taken, without a hold on the rest."""
    return _rewritten(column, lambda field: field.gather()[0] if isinstance(field, Jagged) else field.gather())


def relocated(column: Column) -> Column:
    """The same in pages of its own, which go back to the system with it.

    Allocators keep what a thread has freed for that thread, which would double the memory of a changing set of pieces.
    """
    return _rewritten(column, lambda field: _in_own_pages(field.view()))


def _rewritten(column: Column, values: Callable[[Dense | Jagged], Array]) -> Column:
    def rewrite(field: Column) -> Column:
        if isinstance(field, Gapped):
            return Gapped(_rewritten(field.values, values), field.valid)
        if isinstance(field, Jagged):
            return Jagged.packed(values(field), field.lengths, field.form)
        return Dense(values(field), field.form) if isinstance(field, Dense) else field

    return each_field(rewrite, column)


def _in_own_pages(array: Array) -> Array:
    if array.nbytes < OWN_PAGES or array.dtype.hasobject:
        return array
    copy = np.ndarray(array.shape, array.dtype, mmap.mmap(-1, array.nbytes, access=mmap.ACCESS_COPY))
    copy[...] = array
    return copy


def squared(column: Column) -> Column:
    """Lists that all have one length, such as embeddings, are gathered faster as the rows of an array."""
    return each_field(_squared, column)


def _squared(field: Column) -> Column:
    if isinstance(field, Jagged) and len(field.values) and (field.lengths == field.lengths[0]).all():
        return Dense(field.view().reshape(len(field), field.lengths[0], *field.values.shape[1:]), field.form)
    return field
