"""From Arrow arrays to columns. Numbers and lists of them stay in Arrow's buffers.

A row comes out the same whatever the other rows of its array hold, since pieces are converted one by one.
"""

from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import types

from batchloom.columns.column import Column, Dense, Jagged, Objects, object_array
from batchloom.columns.forms import NUMPY, Array, Form
from batchloom.columns.gaps import with_missing
from batchloom.columns.joining import joined_to_keep
from batchloom.files.compact import record
from batchloom.files.format import OBJECT_BYTES


def numpy_view(array: Any) -> Array:
    """The values of a fixed-width array, whatever lies under its nulls. to_numpy() would import pandas."""
    if not len(array):
        return np.empty(0, dtype_of(array.type))
    if types.is_boolean(array.type):
        return _bits(array, 1)
    return np.frombuffer(array.buffers()[1], dtype_of(array.type), array.offset + len(array))[array.offset :]


def validity(array: Any) -> Array:
    return _bits(array, 0) if array.null_count else np.ones(len(array), bool)


def _bits(array: Any, buffer: int) -> Array:
    packed = np.frombuffer(array.buffers()[buffer], np.uint8)
    return np.unpackbits(packed, count=array.offset + len(array), bitorder="little")[array.offset :].view(bool)


def dtype_of(kind: Any) -> np.dtype[Any]:
    if types.is_timestamp(kind) or types.is_duration(kind):
        return np.dtype(f"{'M' if types.is_timestamp(kind) else 'm'}8[{kind.unit}]")
    if types.is_date(kind):
        return np.dtype("i4" if types.is_date32(kind) else "M8[ms]")
    if types.is_boolean(kind):
        return np.dtype(bool)
    return np.dtype(
        f"{'f' if types.is_floating(kind) else 'i' if types.is_signed_integer(kind) else 'u'}{kind.byte_width}"
    )


def is_number(kind: Any) -> bool:
    return bool(types.is_integer(kind) or types.is_floating(kind) or types.is_boolean(kind))


def is_list(kind: Any) -> bool:
    return bool(types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind))


def from_arrow(array: Any, form: Form = NUMPY) -> Column:
    kind = array.type
    if isinstance(array, pa.ChunkedArray):
        return joined_to_keep([from_arrow(chunk, form) for chunk in array.chunks if len(chunk)])
    if isinstance(kind, pa.FixedShapeTensorType):
        return _tensors(array, form)
    if isinstance(kind, pa.BaseExtensionType) and not isinstance(kind, pa.UuidType):
        return from_arrow(array.storage, form)
    if types.is_null(kind):
        return Objects([None] * len(array), kept=True)
    if array.null_count and not types.is_union(kind):
        return with_missing(from_arrow(_present(array), form), validity(array))
    if is_number(kind):
        return Dense(numpy_view(array), form)
    if types.is_timestamp(kind) or types.is_duration(kind) or types.is_date(kind):
        return Dense(numpy_view(array).astype("M8[D]") if types.is_date32(kind) else numpy_view(array))
    if types.is_dictionary(kind):
        array.validate(full=True)  # Parquet's reader does not check the indices
        if is_list(kind.value_type) or types.is_struct(kind.value_type) or len(array.dictionary) > len(array):
            return from_arrow(array.dictionary_decode(), form)
        rows = from_arrow(array.dictionary, form).take(numpy_view(array.indices).astype(np.int64))
        return Dense(rows.gather(), rows.form) if isinstance(rows, Dense) and rows.array.dtype != object else rows
    if types.is_struct(kind):
        fields = {field.name: from_arrow(child, form) for field, child in zip(kind, array.flatten(), strict=True)}
        return record(fields, len(array))
    if is_list(kind):
        return _lists(array, form)
    if types.is_nested(kind):
        return Objects(array.to_pylist(), kept=True)
    return Dense(object_array(array.to_pylist()))


def _present(array: Any) -> Any:
    if "_view" not in str(array.type):
        return array.drop_null()
    edges = np.flatnonzero(np.diff(validity(array), prepend=False, append=False))  # Arrow cannot filter views
    return pa.concat_arrays([array[:0], *(array[start:stop] for start, stop in edges.reshape(-1, 2).tolist())])


def _tensors(array: Any, form: Form) -> Column:
    flat = from_arrow(array.storage.drop_null(), form)
    if isinstance(flat, Dense):
        tensors = flat.array.reshape(len(flat), *array.type.shape)
        axes = [0, *(axis + 1 for axis in array.type.permutation or range(tensors.ndim - 1))]
        flat = Dense(np.ascontiguousarray(tensors.transpose(axes)), form)
    return with_missing(flat, validity(array.storage))


def _lists(array: Any, form: Form) -> Column:
    count = len(array)
    if fixed := types.is_fixed_size_list(array.type):
        offsets = (np.arange(count + 1) + array.offset) * array.type.list_size
    else:
        offsets = numpy_view(array.offsets).astype(np.int64) if count else np.zeros(1, np.int64)
    values = array.values.slice(offsets[0], offsets[-1] - offsets[0])
    offsets -= offsets[0]
    inner = from_arrow(values, form)
    if isinstance(inner, Dense) and inner.array.dtype != object:
        if fixed:
            return Dense(inner.array.reshape(count, array.type.list_size, *inner.array.shape[1:]), inner.form)
        return Jagged(inner.array, offsets[:-1], np.diff(offsets), inner.form)
    rows = runs(inner.samples(), offsets.tolist())
    if form is NUMPY and (dtype := _leaf_dtype(values.type)) is not None:  # those with no gap are arrays, as elsewhere
        return Objects([row if _has_gap(row) else np.array(row, dtype) for row in rows], kept=True)
    return Objects(rows, kept=True)


def runs(items: Iterable[Any], offsets: Sequence[int]) -> list[list[Any]]:
    flat = list(items)
    return [flat[start:stop] for start, stop in pairwise(offsets)]


def _leaf_dtype(kind: Any) -> np.dtype[Any] | None:
    while types.is_fixed_size_list(kind):
        kind = kind.value_type
    return dtype_of(kind) if is_number(kind) else None


def _has_gap(row: list[Any]) -> bool:
    return any(item is None or type(item) is list for item in row)


def weight(array: Any) -> int:
    """About how many bytes it takes as a column."""
    if isinstance(array, pa.ChunkedArray):
        return sum(map(weight, array.chunks))
    kind = array.type
    if isinstance(kind, pa.BaseExtensionType):
        return weight(array.storage)
    gaps = 4 * len(array) if array.null_count else 0
    if types.is_struct(kind):
        return gaps + sum(map(weight, array.flatten()))
    if is_list(kind):
        return gaps + len(array) * (16 if is_number(kind.value_type) else 2 * OBJECT_BYTES) + weight(array.flatten())
    if is_number(kind) or types.is_temporal(kind):
        return gaps + len(array) * max(1, kind.bit_width // 8)
    return _bytes(array) + OBJECT_BYTES * len(array)


def _bytes(array: Any) -> int:
    """Its `nbytes`, which PyArrow before 24 cannot tell where there are views."""
    if types.is_string_view(array.type) or types.is_binary_view(array.type):
        valid, _, *texts = array.buffers()
        bits = 0 if valid is None else (array.offset % 8 + len(array) + 7) // 8
        return int(bits + 16 * len(array) + sum(text.size for text in texts if text is not None))
    try:
        return int(array.nbytes)
    except pa.ArrowTypeError:
        return int(array.get_total_buffer_size())
