"""The lengths of a column's sequences, without stacking them."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from batchloom.columns import memory
from batchloom.columns.collation import field_pads
from batchloom.columns.column import Column, Dense, Jagged, Objects, Struct
from batchloom.columns.forms import PYTHON, Array
from batchloom.columns.gaps import as_batched
from batchloom.columns.layout import Path
from batchloom.columns.padding import extent, shapes_of
from batchloom.columns.stacking import Namer, split


def leaves(column: Column, name: Namer, pad: Any = None, path: Path = ()) -> Iterator[tuple[Path, Column, Any]]:
    """Each field that has none of its own, with its part of the normalised `pad`."""
    if isinstance(column := as_batched(column), Objects):
        column = split(column, name, path)
    if not isinstance(column, Struct):
        yield path, column, pad
        return
    for key, field, own in zip(column.layout.keys, column.fields, field_pads(pad, column.layout), strict=True):
        yield from leaves(field, name, own, (*path, key))


def sequence_shapes(column: Column, name: Namer, path: Path) -> Array | None:
    """A row of sizes for each row, or None if none has several axes."""
    if isinstance(column, Objects):
        if not any(len(extent(item[:1] if type(item) is list else item)) > 1 for item in column.items):
            return None
        return shapes_of(Objects([item if extent(item) else [] for item in column.items]), name, path)
    if isinstance(column, Dense) and column.array.ndim > 2:
        return np.tile(column.array.shape[1:], (len(column), 1))
    if isinstance(column, Jagged) and column.values.ndim > 1:
        return np.column_stack([column.lengths, np.tile(column.values.shape[1:], (len(column), 1))])
    return None


def row_weights(column: Column) -> Array:
    """The `memory.weight` of each sample, which does not depend on the kind of column that holds it."""
    if isinstance(column, Struct):
        return sum(map(row_weights, column.fields), np.zeros(len(column), np.int64))
    if isinstance(column, Dense | Jagged):
        array = column.array if isinstance(column, Dense) else column.values
        if array.dtype.kind in "biufc" and all(array.shape[1:]):
            counts = np.ones(len(column), np.int64) if isinstance(column, Dense) else column.lengths
            values = counts * math.prod(array.shape[1:])
            return np.maximum(values, 1) * memory.WORD if column.form == PYTHON else values * array.itemsize
    return np.fromiter(map(memory.weight, column.items if isinstance(column, Objects) else column.samples()), np.int64)


def sequence_lengths(column: Column, text: bool = False) -> Array | None:
    """The first axis of each row, or None if no row is an array or a list (or, with `text`, a string)."""
    if isinstance(column, Jagged):
        return column.lengths
    if isinstance(column, Dense) and column.array.ndim > 1:
        return np.full(len(column), column.array.shape[1])
    if isinstance(column, Dense) and column.array.dtype.kind not in "OUST":
        return None
    items = column.items if isinstance(column, Objects) else list(column.samples())
    kinds = (list, str, bytes) if text else (list,)
    lengths = [len(item) if isinstance(item, kinds) or len(getattr(item, "shape", ())) > 0 else -1 for item in items]
    return np.maximum(lengths, 0) if max(lengths) >= 0 else None
