"""Columns end to end."""

from collections.abc import Sequence
from itertools import accumulate, chain
from typing import TypeGuard, TypeVar

import numpy as np

from batchloom.columns.column import Column, Dense, Jagged, Objects, Promoted, Struct, each_field
from batchloom.columns.expanded import Expanded
from batchloom.columns.forms import Array
from batchloom.columns.gaps import Gapped

C = TypeVar("C", bound=Column)


def all_are(columns: Sequence[Column], kind: type[C]) -> TypeGuard[Sequence[C]]:
    return all(isinstance(column, kind) for column in columns)


def concatenate(columns: Sequence[Column]) -> Column:
    """One column of all the rows. Columns that differ in kind become samples, for collation to reconcile."""
    columns = [column for column in columns if len(column)] or columns[:1] or [Objects([])]
    if len(columns) == 1:
        return columns[0]
    if (joined := concatenate_lazily(columns)) is not None:
        return joined
    if all_are(columns, Struct) and _alike(columns):
        fields = zip(*(column.fields for column in columns), strict=True)
        return Struct(columns[0].layout, [concatenate(parts) for parts in fields], sum(map(len, columns)))
    if any(isinstance(column, Gapped) for column in columns):
        gapped = [
            each if isinstance(each, Gapped) else Gapped(each, np.ones(len(each), bool), False) for each in columns
        ]
        if not isinstance(values := concatenate([each.values for each in gapped]), Objects):
            return Gapped(values, *_validity(gapped))
    if all_are(columns, Dense) and len({(c.array.dtype, c.array.shape[1:], c.form) for c in columns}) == 1:
        if not (columns[0].repeats and columns[0].array.dtype == object):
            return Dense(np.concatenate([column.view() for column in columns]), columns[0].form, owned=True)
        parts = [each.distinct() if each.repeats else (each, np.arange(len(each))) for each in columns]
        firsts = accumulate((len(values) for values, _ in parts), initial=0)
        index = np.concatenate([rows + first for (_, rows), first in zip(parts, firsts, strict=False)])
        return Dense(np.concatenate([values.view() for values, _ in parts]), columns[0].form, index)
    runs = [Jagged.of(c) for c in columns if isinstance(c, Jagged) or (isinstance(c, Dense) and c.array.ndim > 1)]
    if len(runs) == len(columns) and len({(c.values.dtype, c.values.shape[1:], c.form) for c in runs}) == 1:
        flat = np.concatenate([column.view() for column in runs])
        return Jagged.packed(flat, np.concatenate([column.lengths for column in runs]), runs[0].form)
    return _chained([each if isinstance(each, Objects) else Objects(list(each.samples())) for each in columns])


def joined_to_keep(columns: Sequence[Column]) -> Column:
    """The same in a form that can be read again and again."""
    return each_field(_kept, concatenate(columns))


def _kept(column: Column) -> Column:
    if isinstance(column, Gapped):
        return Gapped(each_field(_kept, column.values), column.valid, column.typed)
    if isinstance(column, Objects) and not column.kept:
        return Objects(column.items, kept=True)
    return Dense(column.array, column.form, column.index) if isinstance(column, Dense) else column


def _chained(columns: Sequence[Objects]) -> Objects:
    return Objects(list(chain.from_iterable(each.items for each in columns)), any(each.kept for each in columns))


def concatenate_lazily(columns: Sequence[Column]) -> Column | None:
    """The same if it takes no copy of any values, as for rows of one array; otherwise None."""
    if all_are(columns, Expanded) and all(column.shape is columns[0].shape for column in columns):
        return Expanded(concatenate([column.short for column in columns]), columns[0].expand, columns[0].shape)
    if all_are(columns, Objects):
        return _chained(columns)
    if all_are(columns, Dense):
        indices = [c.index for c in columns if c.index is not None and c.array is columns[0].array]
        if len(indices) == len(columns) and len({column.form for column in columns}) == 1:
            return Dense(columns[0].array, columns[0].form, np.concatenate(indices))
    elif all_are(columns, Jagged) and all(column.values is columns[0].values for column in columns):
        starts = np.concatenate([column.starts for column in columns])
        lengths = np.concatenate([column.lengths for column in columns])
        return Jagged(columns[0].values, starts, lengths, columns[0].form)
    elif all_are(columns, Gapped):
        if (values := concatenate_lazily([column.values for column in columns])) is not None:
            return Gapped(values, *_validity(columns))
    elif all_are(columns, Promoted):
        if (stacked := concatenate_lazily([column.stacked for column in columns])) is not None:
            return Promoted(concatenate([column.given for column in columns]), stacked)
    elif all_are(columns, Struct) and _alike(columns):
        fields = []
        for parts in zip(*(column.fields for column in columns), strict=True):
            if (field := concatenate_lazily(parts)) is None:
                return None
            fields.append(field)
        return Struct(columns[0].layout, fields, sum(map(len, columns)))
    return None


def _validity(columns: Sequence[Gapped]) -> tuple[Array, bool]:
    return np.concatenate([column.valid for column in columns]), any(column.typed for column in columns)


def _alike(columns: Sequence[Struct]) -> bool:
    return all(column.layout == columns[0].layout for column in columns)
