"""Hashes of data, the same in every process."""

import hashlib
import os
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from batchloom.columns.column import Column, Dense, Jagged, Objects, Struct, slices
from batchloom.columns.forms import is_array_type, to_numpy
from batchloom.columns.layout import layout_of
from batchloom.files.store.values import form_to_json

PIECE_BYTES = 1 << 24
MAX_DEPTH = 32


Other = Callable[[Any], Iterable[Any]]


def digest(value: Any, other: Other) -> str:
    """`other` gives the parts of whatever is neither data nor a structure of it."""
    total = hashlib.sha256()
    for piece in _pieces(value, other, 0):
        total.update(b"%d:" % len(piece))
        total.update(piece)
    return total.hexdigest()


def _pieces(value: Any, other: Other, depth: int) -> Iterator[Any]:
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        yield f"{value.dtype.str}{value.shape}".encode()
        yield np.ascontiguousarray(value).reshape(-1).view(np.uint8).data
    elif isinstance(value, bytes):
        yield value
    elif (
        value is None
        or isinstance(value, str | int | float | complex | np.generic | np.dtype | range)
        or (type(value) is list and set(map(type, value)) <= {str, int, float})
    ):
        yield ascii(value).encode()
    elif depth < MAX_DEPTH:
        yield b"("
        for part in _parts(value, other):
            yield from _pieces(part, other, depth + 1)
        yield b")"


def _parts(value: Any, other: Other) -> Any:
    if isinstance(value, Column):
        return _column_parts(value)
    if isinstance(value, list):
        return value
    if type(value) in (tuple, dict):
        return value if type(value) is tuple else value.items()
    if isinstance(value, set | frozenset):
        return sorted(digest(item, other) for item in value)
    return other(value)


def data_parts(value: Any) -> Iterable[Any] | None:
    """Those of a record, of any library's array or of a path."""
    if (layout := layout_of(value)) is not None and not callable(value):
        return zip(layout.keys, layout.values(value), strict=True)
    if is_array_type(type(value)):
        array, form = to_numpy(value)
        return form_to_json(form), (array.shape, array.ravel().tolist()) if array.dtype.hasobject else array
    return (os.fspath(value),) if isinstance(value, os.PathLike) else None


def _column_parts(column: Column) -> Iterator[Any]:
    if isinstance(column, Struct):
        yield from zip(column.layout.keys, column.fields, strict=True)
        return
    for rows in slices([*range(0, len(column), max(1, PIECE_BYTES // column.row_bytes())), len(column)]):
        piece = column.take(rows)
        if isinstance(piece, Dense):
            yield form_to_json(piece.form), piece.view()
        elif isinstance(piece, Jagged):
            yield form_to_json(piece.form), *piece.gather()
        else:
            yield list(piece.items if isinstance(piece, Objects) else piece.samples())
