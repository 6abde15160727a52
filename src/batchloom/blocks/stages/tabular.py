"""What turns the fields of a table into numbers, a column at a time: encode, fill and stack."""

from collections.abc import Hashable, Mapping, Sequence
from copy import copy
from itertools import chain, repeat
from typing import Any

import numpy as np

from batchloom.blocks.block import RowStage
from batchloom.blocks.stages.by_column import ByColumn, fields_of
from batchloom.blocks.stages.calls import different_fields
from batchloom.blocks.stages.conform import numpy_dtype
from batchloom.columns import memory
from batchloom.columns.casting import checked_cast
from batchloom.columns.column import Column, Dense, Jagged, Objects, Promoted, Struct
from batchloom.columns.forms import NUMPY, PYTHON, Array, TensorForm, is_array_type, to_numpy
from batchloom.columns.gaps import MARKED, Gapped, as_batched, without_gaps
from batchloom.columns.layout import FieldError, Layout, Path, field_name, layout_of, tuple_layout
from batchloom.columns.snapshot import snapshot
from batchloom.columns.stacking import split, stack

UNKNOWN, MISSING = -2, -1


class _ByField(ByColumn):
    """Changes each field that `values` has a value for, or with the key None the whole sample, by itself."""

    def __init__(self, name: str, values: Mapping[Hashable, Any]) -> None:
        super().__init__(name)
        self.values = values
        self.path: Path = ()
        """Where its rows lie in the samples, if it is given one field of them."""

    def settings(self) -> Any:
        return self.values

    def change(self, column: Column, value: Any, path: Path) -> Column:
        raise NotImplementedError

    def leaves_alone(self, field: Hashable) -> bool:
        return all(different_fields(own, field) for own in self.values)

    def for_field(self, field: Hashable) -> RowStage | None:
        if field not in self.values and None not in self.values:
            return None
        alone = copy(self)
        alone.values, alone.path = {None: self.values[field if field in self.values else None]}, (field,)
        return alone

    def apply(self, column: Column) -> Column:
        if None in self.values:
            return self.change(column, self.values[None], self.path)
        whole = fields_of(column, next(iter(self.values)))
        fields = list(whole.fields)
        for field, value in self.values.items():
            place = whole.layout.position(field)
            fields[place] = self.change(fields[place], value, (field,))
        return Struct(whole.layout, fields, len(whole))


def plain_labels(value: Any) -> Any:
    """An array as Python values. Times too fine for those stay NumPy's, since `tolist` would make them integers."""
    if isinstance(value, np.ndarray | np.generic) and value.dtype.name in ("datetime64[ns]", "timedelta64[ns]"):
        return list(value) if isinstance(value, np.ndarray) and value.ndim else value
    return value.tolist() if hasattr(value, "tolist") else value


def labels_in(column: Column) -> tuple[list[Any], Array | None]:
    """All the labels of a field as Python values and, if its rows are lists of them, how many each has."""
    if isinstance(column, Dense) and column.array.ndim == 1:
        return plain_labels(column.view()), None
    labels = list(as_batched(column).samples() if isinstance(column, Promoted) else column.samples())
    kinds = set(map(type, labels))
    if any(hasattr(kind, "tolist") for kind in kinds):
        labels = list(map(plain_labels, labels))
        kinds = set(map(type, labels))
    if list not in kinds:
        return labels, None
    rows = [row if type(row) is list else [] if row is None else [row] for row in labels]
    return labels_in(Objects(list(chain.from_iterable(rows))))[0], np.fromiter(map(len, rows), np.int64, len(rows))


class Encode(_ByField):
    """A field's value is its classes. A missing label stays a gap."""

    def __init__(self, field: Hashable, classes: Sequence[Any]) -> None:
        super().__init__("encode", {field: classes})
        self.numbers = {label: number for number, label in enumerate(classes)}
        if len(self.numbers) < len(classes):
            twice = next(label for number, label in enumerate(classes) if self.numbers[label] != number)
            raise ValueError(f"classes= names {twice!r} more than once")
        self.numbers.setdefault(None, MISSING)

    def change(self, column: Column, value: Any, path: Path) -> Column:
        if isinstance(column, Dense) and column.repeats:
            values, rows = column.distinct()
            return self.change(values, value, path).take(rows)
        labels, lengths = labels_in(column)
        numbers = np.fromiter(map(self.numbers.get, labels, repeat(UNKNOWN)), np.int64, len(labels))
        for row in np.flatnonzero(numbers == UNKNOWN if lengths is None else numbers < 0).tolist():
            if labels[row] == labels[row] or lengths is not None:
                known = ", ".join(map(repr, value[:10])) + ", ..." * (len(value) > 10)
                raise ValueError(
                    f"{field_name(path)} has the label {labels[row]!r}, which is not among the classes ({known}). "
                    "Add it to classes=, or leave such samples out with filter()."
                )
            numbers[row] = self.numbers[None]
        if lengths is not None:
            return Jagged.packed(numbers, lengths, PYTHON)
        typed = isinstance(column, Gapped) and column.typed and self.numbers[None] == MISSING
        encoded = Dense(numbers, PYTHON, owned=True)
        return Gapped(encoded, numbers >= 0, typed) if typed or (numbers < 0).any() else encoded


class Fill(_ByField):
    """A gap is None, NaN or NaT. Integers with gaps become floats if their value is one."""

    def change(self, column: Column, value: Any, path: Path) -> Column:
        if isinstance(column, Objects) and _has_fields(column):
            column = split(column)
        if isinstance(column, Struct):
            pairs = zip(column.layout.keys, column.fields, strict=True)
            return Struct(column.layout, [self.change(field, value, (*path, key)) for key, field in pairs], len(column))
        if isinstance(column, Gapped) and (numbers := column.numbers) is not None:
            return Dense(_filled(numbers.view(), ~column.valid, value, path), numbers.form, owned=True)
        if isinstance(column, Promoted) and isinstance(column.stacked, Dense):
            column = column.stacked
        if isinstance(column, Dense | Jagged):
            array = column.array if isinstance(column, Dense) else column.values
            if array.dtype.kind not in f"{MARKED}O" or getattr(column.form, "dtype", None) is not None:
                return column
            if array.dtype != object:
                filled = _filled(column.view(), None, value, path)
                return (
                    Dense(filled, column.form)
                    if isinstance(column, Dense)
                    else Jagged.packed(filled, column.lengths, column.form)
                )
            if set(map(type, column.view().flat)) <= {str, bytes}:
                return column
        return Objects([_filled_sample(sample, value, path) for sample in column.samples()])


def _has_fields(column: Objects) -> bool:
    return all(layout_of(item) is not None for item in {type(item): item for item in column.items}.values())


def _filled_sample(sample: Any, value: Any, path: Path) -> Any:
    if sample is None or (isinstance(sample, float | np.generic) and sample != sample):
        return snapshot(value)
    if isinstance(sample, list):
        return [_filled_sample(item, value, path) for item in sample]
    if is_array_type(type(sample)) and (array := to_numpy(sample))[0].dtype.kind in MARKED:
        return array[1].sample(_filled(array[0], None, value, path))
    layout = layout_of(sample)
    return (
        sample if layout is None else layout.build(_filled_sample(item, value, path) for item in layout.values(sample))
    )


def _filled(array: Array, gaps: Array | None, value: Any, path: Path) -> Array:
    if array.dtype.kind in MARKED:
        gaps = array != array if gaps is None else gaps | (array != array)
        if not gaps.any():
            return array
    assert gaps is not None
    given, dtype = np.asarray(value), array.dtype
    if dtype.kind in "biu" and given.dtype.kind in "iuf" and not given.ndim:
        with np.errstate(invalid="ignore"):
            dtype = dtype if given.astype(dtype) == given else np.result_type(dtype, given.dtype)
    try:
        return np.where(gaps, checked_cast(given.reshape(1), dtype), array.astype(dtype, copy=False))
    except ValueError:
        raise ValueError(
            f"cannot fill {field_name(path)} with {value!r}: its dtype, {dtype}, cannot hold that. "
            "Give each field a value of its own, as in fill({'age': 0, 'city': ''})."
        ) from None


class StackFields(ByColumn):
    def __init__(self, fields: Sequence[Hashable], into: Hashable, dtype: Any) -> None:
        super().__init__("stack")
        self.fields, self.into, self.dtype = fields, into, numpy_dtype(dtype)

    def settings(self) -> Any:
        return self.fields, self.into, self.dtype

    def leaves_alone(self, field: Hashable) -> bool:
        return isinstance(field, str) and all(different_fields(own, field) for own in (*self.fields, self.into))

    def apply(self, column: Column) -> Column:
        whole = fields_of(column, self.fields[0])
        layout, count = whole.layout, len(whole)
        places = [layout.position(field) for field in self.fields]
        parts = [self._numbers(whole.fields[place], (field,)) for field, place in zip(self.fields, places, strict=True)]
        arrays = [part.array.reshape(count, -1) for part in parts]
        vectors = memory.empty((count, sum(array.shape[1] for array in arrays)), self.dtype)
        form = next((part.form.plain() for part in parts if isinstance(part.form, TensorForm)), NUMPY)
        stacked = Dense(np.concatenate(arrays, axis=1, out=vectors), form, owned=True)
        others = [
            (key, field)
            for place, (key, field) in enumerate(zip(layout.keys, whole.fields, strict=True))
            if place not in places
        ]
        if layout.kind is not tuple and self.into in dict(others):
            raise FieldError(
                f"stack() would add the field {self.into!r}, but the samples have one. Choose another name."
            )
        others.insert(min(places), (self.into, stacked))
        keys, fields = zip(*others, strict=True)
        return Struct(tuple_layout(len(keys)) if layout.kind is tuple else Layout(dict, keys), fields, count)

    def _numbers(self, column: Column, path: Path) -> Dense:
        what = f"stack {field_name(path)}"
        column = without_gaps(column, what)
        column = stack(column) if isinstance(column, Objects) else column
        if isinstance(column, Jagged) and (column.lengths == column.lengths[0]).all():
            column = Dense(column.view().reshape(len(column), -1), column.form)
        if not isinstance(column, Dense):
            raise ValueError(f"cannot {what}: its rows differ in shape. Use padded_batch() for sequences.")
        array = column.view()
        if getattr(column.form, "dtype", None) is not None:
            array = to_numpy(column.form.batch(array).float())[0]
        try:
            return Dense(checked_cast(array, self.dtype), column.form)
        except ValueError as error:
            raise ValueError(f"cannot {what}: {error}. Use encode() for labels, or another dtype=.") from None
