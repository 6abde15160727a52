"""From samples to columns."""

import math
from collections.abc import Callable, Sequence
from functools import reduce
from operator import attrgetter, iadd
from typing import Any, TypeAlias

import numpy as np

from batchloom.columns import memory
from batchloom.columns.casting import common_dtype, integer_dtype
from batchloom.columns.column import Column, Dense, Jagged, Objects, Struct, object_array
from batchloom.columns.forms import NUMPY, PYTHON, Array, Form, from_tensor, is_array_type, is_tensor_type, to_numpy
from batchloom.columns.layout import FieldError, Layout, Path, family, field_name, layout_of

Namer: TypeAlias = Callable[[int], str]
"""How messages speak of the sample in a row."""

PYTHON_DTYPES: dict[type, type] = {bool: np.bool_, int: np.int64, float: np.float64, complex: np.complex128}
NUMBERS = (int, float, complex, np.number, np.bool_)
LARGE = 1 << 16
_dtype, _shape = attrgetter("dtype"), attrgetter("shape")


class Uneven(Objects):
    """Arrays that differ in more than their first axis, or lists that are uneven inside."""

    __slots__ = ("dtype", "form")

    def __init__(self, items: Sequence[Any], dtype: np.dtype[Any], form: Form) -> None:
        super().__init__(items)
        self.dtype, self.form = dtype, form


def numbered(row: int) -> str:
    return f"sample {row}"


def split(column: Objects, name: Namer = numbered, path: Path = ()) -> Column:
    """A column for each field if the samples have fields; else `column` itself."""
    items = column.items
    layout = layout_of(items[0]) if items else None
    if layout is None:
        return column
    fields = _fields(items, layout)
    if fields is None:
        if any(item is None for item in items):
            return column
        raise _mismatch(items, layout, name, path)
    return Struct(layout, [Objects(field, column.kept) for field in fields], len(items))


def _fields(items: Sequence[Any], layout: Layout) -> list[Sequence[Any]] | None:
    group = family(layout.kind)
    if any(family(kind) is not group for kind in set(map(type, items))):
        return None
    try:
        if group is tuple:
            return list(zip(*items, strict=True))
        if layout.is_mapping and sum(map(len, items)) != len(items) * len(layout.keys):
            return None
        return [list(map(layout.getter(position), items)) for position in range(len(layout.keys))]
    except (KeyError, AttributeError, ValueError):
        return None


def _mismatch(items: Sequence[Any], layout: Layout, name: Namer, path: Path) -> Exception:
    where = f" in {field_name(path)}" if path else ""
    fix = "Give every sample the same fields, with map() if need be."
    for row, item in enumerate(items):
        other = layout_of(item)
        if other is None or family(other.kind) is not family(layout.kind):
            kinds = f"{name(row)} is a {type(item).__name__}{where}, but {name(0)} is a {layout.kind.__name__}"
            return TypeError(f"cannot batch: {kinds}. {fix}")
        for has, lacks, keys, present in ((0, row, layout.keys, other.keys), (row, 0, other.keys, layout.keys)):
            for key in keys:
                if key not in present:
                    lack = f"{name(lacks)} has no field {key!r}{where}, but {name(has)} has"
                    return FieldError(f"cannot batch: {lack}. {fix}")
    return FieldError(f"cannot batch samples whose fields differ{where}. {fix}")


def stack(column: Objects, name: Namer = numbered, path: Path = ()) -> Column:
    """One level of `column` in its natural form: fields, dense or jagged numbers, `Uneven`, or objects."""
    items = column.items
    kinds = set(map(type, items))
    kind = type(items[0])
    if len(kinds) == 1:
        if kind is np.ndarray:
            return _arrays(items, NUMPY)
        if kind in PYTHON_DTYPES:
            return _numbers(items, kinds)
        if kind is tuple or kind is dict:
            return split(column, name, path)
        if kind is list:
            return stack_lists(items) or _opaque(column)
        if kind is np.datetime64:
            return Dense(np.array(items), owned=True)
        if kind is str:
            return _opaque(column)
    if all(map(is_tensor_type, kinds)):
        return _tensors(items)
    if all(issubclass(each, NUMBERS) for each in kinds):
        return _numbers(items, kinds)
    if type(None) not in kinds and any(map(family, kinds)):
        if family(kind) is None:
            row = next(row for row, item in enumerate(items) if family(type(item)))
            raise _mismatch([items[row], items[0]], layout_of(items[row]), lambda r: name(0 if r else row), path)  # type: ignore[arg-type]
        return split(column, name, path)
    if all(is_array_type(each) or issubclass(each, (list, *NUMBERS)) for each in kinds):
        return _mixed(items) or _opaque(column)
    return _opaque(column)


def _opaque(column: Objects) -> Dense:
    items = list(column.samples()) if column.kept else column.items
    return Dense(object_array(items), owned=True)


def _numbers(items: Sequence[Any], kinds: set[type]) -> Dense:
    if not kinds <= PYTHON_DTYPES.keys():
        if len(kinds) == 1:
            return Dense(np.array(items), owned=True)
        if any(issubclass(kind, float | complex | np.inexact) for kind in kinds):
            return Dense(np.array(items), owned=True)
        return _arrays(list(map(np.asarray, items)), NUMPY)  # type: ignore[return-value]
    widest = max(kinds, key=list(PYTHON_DTYPES).index) if len(kinds) > 1 else next(iter(kinds), int)
    try:
        array: Array = np.fromiter(items, PYTHON_DTYPES[widest], len(items))
    except OverflowError:
        array = np.array(items, integer_dtype(min(items), max(items)) if widest is int else object)
    return Dense(array, PYTHON, owned=True)


def stack_lists(items: Sequence[list[Any]], exact: bool = False) -> Column | None:
    """Lists of numbers, at any depth, as one array. None if they hold anything else or, if `exact`, several types."""
    flat: list[Any] = reduce(iadd, items, [])
    kinds = set(map(type, flat))
    if exact and (len(kinds) > 1 or not kinds <= {list, *PYTHON_DTYPES}):
        return None
    if all(issubclass(kind, NUMBERS) for kind in kinds):
        inner: Column | None = _numbers(flat, kinds)
    elif kinds == {list}:
        inner = stack_lists(flat, exact)
    elif all(map(is_tensor_type, kinds)):
        inner = _tensors(flat)
    elif all(is_array_type(kind) or kind is list for kind in kinds):
        inner = _mixed(flat)
    else:
        return None
    if isinstance(inner, Dense):
        lengths = set(map(len, items))
        if len(lengths) == 1:
            shape = (len(items), lengths.pop(), *inner.array.shape[1:])
            return Dense(inner.array.reshape(shape), inner.form, owned=True)
        return Jagged.packed(inner.array, _lengths(items), inner.form)
    if isinstance(inner, Jagged):
        return Uneven(items, inner.values.dtype, inner.form)
    return Uneven(items, inner.dtype, inner.form) if isinstance(inner, Uneven) else None


def _lengths(items: Sequence[Any]) -> Array:
    return np.fromiter(map(len, items), np.int64, len(items))


def _mixed(items: Sequence[Any]) -> Column | None:
    """Arrays of several libraries, lists and numbers together."""
    arrays, forms = [], set()
    for item in items:
        if isinstance(item, list):
            one = stack_lists([item])
            if not isinstance(one, Dense):
                return None
            arrays.append(one.array[0])
        else:
            array, form = to_numpy(item)
            arrays.append(array)
            forms.add(form)
    return _arrays(arrays, forms.pop() if len(forms) == 1 else NUMPY)


def _arrays(items: Sequence[Array], form: Form) -> Column:
    first = items[0]
    if len(items) == 1 and first.nbytes < LARGE:
        return Dense(np.array(first[None], order="C"), form, owned=True)
    dtypes = set(map(_dtype, items))
    dtype = first.dtype if len(dtypes) == 1 else common_dtype(list(items))
    shapes = set(map(_shape, items))
    if len(shapes) == 1:
        if first.nbytes * len(items) < LARGE and len(dtypes) == 1 and not dtype.hasobject:
            return Dense(np.array(items, dtype), form, owned=True)
        stacked = memory.empty((len(items), *first.shape), dtype)
        if first.ndim:
            rows = stacked.reshape(len(items) * len(first), *first.shape[1:])
            np.concatenate(items, out=rows, casting="unsafe")
        else:
            np.stack(items, out=stacked, casting="unsafe")
        return Dense(stacked, form, owned=True)
    # A plain empty array, such as that of an image with no boxes, fits any trailing shape.
    tails = {shape[1:] for shape in shapes if shape != (0,)}
    if len(tails) > 1 or () in shapes:
        return Uneven(items, dtype, form)
    filled = [item for item in items if item.shape != (0,)] if (0,) in shapes else items
    values = np.ascontiguousarray(np.concatenate(filled, dtype=dtype, casting="unsafe"))
    return Jagged.packed(values, _lengths(items), form)


def _tensors(items: Sequence[Any]) -> Column:
    import torch

    first = items[0]
    dtypes = set(map(_dtype, items))
    if len(dtypes) == 1 and math.prod(first.shape) < LARGE // 16:
        try:
            array, form = from_tensor(torch.stack(tuple(items)))
            return Dense(np.ascontiguousarray(array), form, owned=True)
        except RuntimeError:  # the shapes differ
            pass
    if len(dtypes) > 1:
        dtype = reduce(torch.promote_types, {item.dtype for item in items if item.numel()} or dtypes)
        if dtype.is_floating_point and torch.int64 in dtypes:
            dtype = torch.float64
        items = [item.to(dtype) for item in items]
    return _arrays([from_tensor(item)[0] for item in items], from_tensor(items[0])[1])
