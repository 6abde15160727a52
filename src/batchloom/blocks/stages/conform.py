"""Casting fields to dtypes, and checking their shapes."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from batchloom.blocks.stages.by_column import ByColumn
from batchloom.columns.casting import checked_cast
from batchloom.columns.column import Column, Dense, Jagged, Objects, Promoted, Struct
from batchloom.columns.forms import NUMPY, Array, Form, TensorForm, is_array_type, to_numpy
from batchloom.columns.gaps import FILL, MARKED, Gapped, as_batched, without_gaps
from batchloom.columns.layout import Path, field_name, spread
from batchloom.columns.padding import extent
from batchloom.columns.stacking import Uneven, split, stack


class Conform(ByColumn):
    """Casts to a tree of `dtypes`, and checks a tree of `shapes`, in which None is any size."""

    def __init__(self, name: str, dtypes: Any, shapes: Any = None) -> None:
        super().__init__(name)
        self.dtypes, self.shapes = _dtypes(dtypes), shapes

    def settings(self) -> Any:
        return self.dtypes, self.shapes

    def apply(self, column: Column) -> Column:
        return _conform(column, self.dtypes, self.shapes, ())


def _dtypes(spec: Any) -> Any:
    if isinstance(spec, Mapping):
        return {key: _dtypes(value) for key, value in spec.items()}
    if isinstance(spec, tuple | list):
        return tuple(map(_dtypes, spec))
    if spec is None:
        return None
    dtype = numpy_dtype(spec)
    return None if dtype.kind in "OUS" else dtype  # text stays as it is


def numpy_dtype(spec: Any) -> np.dtype[Any]:
    """That of NumPy's, torch's or TensorFlow's."""
    spec = str(spec).removeprefix("torch.") if type(spec).__module__ == "torch" else spec
    return np.dtype(getattr(spec, "as_numpy_dtype", spec))


def _is_shape(spec: Any) -> bool:
    return isinstance(spec, tuple | list) and all(size is None or isinstance(size, int) for size in spec)


def _conform(column: Column, dtypes: Any, shapes: Any, path: Path) -> Column:
    if dtypes is None and shapes is None:
        return column
    if isinstance(column, Gapped) and dtypes is not None and not isinstance(dtypes, dict | tuple):
        batched = without_gaps(column, f"cast {field_name(path)}")
        if dtypes.kind not in MARKED and not column.valid.all():
            raise ValueError(f"cannot cast {field_name(path)}: {dtypes} has no value for a missing one. {FILL}.")
        return Gapped(_conform(batched, dtypes, shapes, path), column.valid, False)
    column = column.given if isinstance(column, Promoted) else as_batched(column)
    if isinstance(column, Objects):
        # A tuple of numbers is a vector if it is given one dtype and a shape.
        if type(column.items[0]) is tuple and _is_shape(shapes) and any(size is not None for size in shapes):
            column = Objects(list(map(list, column.items)))
        column = split(column, lambda row: "the sample" if row else "another", path)
    if isinstance(column, Struct):
        layout = column.layout
        specs = zip(spread(dtypes, layout, "dtypes"), spread(shapes, layout, "shapes"), strict=True)
        parts = zip(column.fields, specs, layout.keys, strict=True)
        return Struct(layout, [_conform(part, *spec, (*path, key)) for part, spec, key in parts], len(column))
    if isinstance(dtypes, dict | tuple) or not (shapes is None or _is_shape(shapes)):
        raise ValueError(f"dtypes or shapes name fields inside {field_name(path)}, but there are none")
    by_item = isinstance(column, Objects) and is_array_type(type(column.items[0]))
    stacked = stack(column) if isinstance(column, Objects) and not by_item else column
    if shapes is not None:
        _check_shapes(stacked, tuple(shapes), path)
    if dtypes is None:
        return column
    stacked = without_gaps(stacked, f"cast {field_name(path)}") if dtypes.kind not in "mM" else stacked
    try:
        return _cast(stacked, dtypes)
    except ValueError as error:
        raise ValueError(f"cannot cast {field_name(path)}: {error}. Choose a dtype that can.") from None


def _check_shapes(column: Column, expected: tuple[int | None, ...], path: Path) -> None:
    if isinstance(column, Dense) and column.array.dtype != object:
        shapes = {column.array.shape[1:]}
    elif isinstance(column, Jagged):
        shapes = {(length, *column.values.shape[1:]) for length in set(column.lengths.tolist())}
    else:
        shapes = set(map(extent, column.items if isinstance(column, Objects) else column.samples()))
    for shape in shapes:
        if len(shape) != len(expected) or any(
            size not in (None, -1, real) for size, real in zip(expected, shape, strict=True)
        ):
            raise ValueError(
                f"{field_name(path)} has shape {shape}, but shapes= says {expected}. "
                "Fix the sample, or write None for an axis that varies."
            )


def _cast(column: Column, dtype: np.dtype[Any]) -> Column:
    if isinstance(column, Dense):
        array, form = _cast_array(column.gather(), column.form, dtype)
        return Dense(array, form, owned=True)
    if isinstance(column, Jagged):
        values, form = _cast_array(column.gather()[0], column.form, dtype)
        return Jagged.packed(values, column.lengths, form)
    assert isinstance(column, Objects | Uneven)
    return Objects([_cast_item(item, dtype) for item in column.samples()])


def _cast_item(item: Any, dtype: np.dtype[Any]) -> Any:
    if isinstance(item, list) and isinstance(stack(Objects([item])), Uneven):
        return [_cast_item(inner, dtype) for inner in item]
    array, form = _cast_array(*to_numpy(item), dtype)
    return form.sample(array)


def _cast_array(array: Array, form: Form, dtype: np.dtype[Any]) -> tuple[Array, Form]:
    if isinstance(form, TensorForm) and form.dtype is not None:
        array = to_numpy(form.batch(array).float())[0]
    return checked_cast(array, dtype), form.plain() if isinstance(form, TensorForm) else NUMPY
