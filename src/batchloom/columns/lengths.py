"""The lengths of a column's sequences, without stacking them."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from batchloom.columns.collation import field_pads
from batchloom.columns.column import Column, Dense, Jagged, Objects, Struct
from batchloom.columns.forms import Array
from batchloom.columns.gaps import as_batched
from batchloom.columns.layout import Path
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
