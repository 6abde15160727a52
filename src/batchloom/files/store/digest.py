"""Hashes of data and of functions' own code, the same in every process."""

import dis
import hashlib
import inspect
import os
from collections.abc import Iterator
from functools import partial
from types import CodeType, FunctionType, MethodType
from typing import Any

import numpy as np

from batchloom.columns.column import Column, Dense, Jagged, Objects, Struct, slices
from batchloom.columns.forms import is_array_type, to_numpy
from batchloom.columns.layout import layout_of
from batchloom.files.store.values import form_to_json

PIECE_BYTES = 1 << 24
MAX_DEPTH = 32


def digest(value: Any, *, code: bool = True) -> str:
    """With `code=False`, functions and classes all count as the same."""
    total = hashlib.sha256()
    for piece in _pieces(value, code, 0):
        total.update(b"%d:" % len(piece))
        total.update(piece)
    return total.hexdigest()


def _pieces(value: Any, code: bool, depth: int) -> Iterator[Any]:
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
        for part in _parts(value, code):
            yield from _pieces(part, code, depth + 1)
        yield b")"


def _parts(value: Any, code: bool) -> Any:
    if isinstance(value, Column):
        return _column_parts(value)
    if isinstance(value, list):
        return value
    if (layout := layout_of(value)) is not None and not callable(value):
        return zip(layout.keys, layout.values(value), strict=True) if type(value) is not tuple else value
    if is_array_type(type(value)):
        array, form = to_numpy(value)
        return form_to_json(form), (array.shape, array.ravel().tolist()) if array.dtype.hasobject else array
    if isinstance(value, os.PathLike):
        return (os.fspath(value),)
    if isinstance(value, set | frozenset):
        return sorted(digest(item, code=code) for item in value)
    if isinstance(value, CodeType):
        return value.co_code, value.co_consts, value.co_names
    if callable(value):
        return _code_parts(value) if code else ()
    text = repr(value)
    return type(value).__name__, getattr(value, "__dict__", None) if " at 0x" in text else text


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


def _code_parts(fn: Any) -> Any:
    if isinstance(fn, partial):
        return fn.func, _settings(fn.args), _settings(fn.keywords.values()), list(fn.keywords)
    if isinstance(fn, MethodType):
        return (fn.__func__,)
    if isinstance(fn, type):
        methods = (
            inspect.getattr_static(fn, name, None) for name in ("__call__", "__getitem__", "__iter__", "forward")
        )
        return fn.__name__, [method for method in methods if isinstance(method, FunctionType)]
    if not isinstance(fn, FunctionType):
        return getattr(fn, "__name__", None), type(fn), getattr(fn, "__wrapped__", None)
    # Numbers that it reads from outside are settings, such as a threshold. Those that it writes are counters.
    written = {each.argval for each in dis.get_instructions(fn) if each.opname in ("STORE_DEREF", "STORE_GLOBAL")}
    outside = {name: fn.__globals__.get(name) for name in fn.__code__.co_names}
    outside.update(zip(fn.__code__.co_freevars, map(_contents, fn.__closure__ or ()), strict=True))
    numbers = [each for name, each in outside.items() if name not in written and isinstance(each, int | float)]
    defaults = _settings([*(fn.__defaults__ or ()), *(fn.__kwdefaults__ or {}).values()])
    return fn.__code__, defaults, numbers, getattr(fn, "__wrapped__", None)


def _contents(cell: Any) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return None


def _settings(values: Any) -> list[Any]:
    """Of the arguments bound to a function, those that are plain values or functions."""
    plain = (str, bytes, int, float, tuple, FunctionType, partial, np.ndarray)
    return [value if isinstance(value, plain) else None for value in values]
