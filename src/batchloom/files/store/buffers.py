"""Columns as a JSON schema and flat buffers, which can be appended to and memory-mapped."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from batchloom.blocks.block import Block, Mapped, Ready, RowStage
from batchloom.blocks.combined import Zipped
from batchloom.blocks.origins import Origins
from batchloom.blocks.scope import Scope
from batchloom.columns.column import Column, Dense, Jagged, Objects, Struct, slices
from batchloom.columns.forms import NUMPY, Array, Form, is_array_type, to_numpy
from batchloom.columns.gaps import Gapped
from batchloom.columns.layout import Path, field_name, tuple_layout
from batchloom.columns.tables import uniform
from batchloom.files.store.values import decode, encode, form_from_json, form_to_json, layout_from_json, layout_to_json

Reader = Callable[[Array, Origins], Block]


def flatten(column: Column, buffers: list[list[Array]], path: Path = ()) -> Any:
    """The schema of `column`. Each leaf adds two buffers, in pieces: its rows' shapes and its values."""
    if isinstance(column, Struct):
        pairs = zip(column.layout.keys, column.fields, strict=True)
        fields = [flatten(field, buffers, (*path, key)) for key, field in pairs]
        return {"layout": layout_to_json(column.layout), "fields": fields}
    if isinstance(column, Gapped) and isinstance(column.values, Dense):
        return {
            "typed": column.typed,
            "gapped": [flatten(each, buffers, path) for each in (column.values, Dense(column.valid))],
        }
    shapes, values, form = _as_arrays(column)
    if values and not values[0].dtype.hasobject and not values[0].dtype.fields:
        buffers += [shapes], values
        return {"dtype": values[0].dtype.str, "axes": shapes.shape[1], "form": form_to_json(form)}
    try:
        encoded = list(map(encode, column.items if isinstance(column, Objects) else column.samples()))
    except TypeError as error:
        raise TypeError(f"cannot cache {field_name(path)}: {error}") from None
    buffers += [np.array(list(map(len, encoded)), np.int64)], [np.frombuffer(b"".join(encoded), np.uint8)]
    return "encoded"


def _as_arrays(column: Column) -> tuple[Array, list[Array], Form]:
    if isinstance(column, Dense):
        return (np.tile(np.array(column.array.shape[1:], np.int64), (len(column), 1)), [column.view()], column.form)
    if isinstance(column, Jagged):
        shapes = np.tile(np.array(column.values.shape, np.int64), (len(column), 1))
        shapes[:, 0] = column.lengths
        return shapes, [column.gather()[0]], column.form
    if isinstance(column, Objects) and is_array_type(type(column.items[0])):
        if uniform(column.items, set(map(type, column.items))):
            arrays = [to_numpy(item)[0] for item in column.items]
            return np.array([array.shape for array in arrays], np.int64), arrays, to_numpy(column.items[0])[1]
    return np.empty(0), [], Form()


def reader(schema: Any, buffers: Iterator[Array], count: int) -> Reader:
    """What reads rows, by index, from the bytes of buffers that `flatten` made."""
    if schema != "encoded" and "layout" in schema:
        layout = layout_from_json(schema["layout"])
        fields = [reader(field, buffers, count) for field in schema["fields"]]
        return lambda rows, origins: _side_by_side(layout, [field(rows, origins) for field in fields], origins)
    if schema != "encoded" and "gapped" in schema:
        none = np.arange(0)
        numbers, valid = (
            reader(each, buffers, count)(none, Origins(none)).compute(Scope()) for each in schema["gapped"]
        )
        assert isinstance(numbers, Dense) and isinstance(valid, Dense)
        gapped = Gapped(Dense(numbers.array, numbers.form), valid.array, schema["typed"])
        return lambda rows, origins: Ready(gapped.take(rows), origins)
    shapes, data = next(buffers).view(np.int64), next(buffers)
    if schema == "encoded":
        encoded = Jagged.packed(data, shapes)
        return lambda rows, origins: Mapped(DECODE, Ready(encoded.take(rows), origins))
    shapes, values = shapes.reshape(count, schema["axes"]), data.view(schema["dtype"])
    form, same = form_from_json(schema["form"]), (shapes == shapes[0]).all(axis=0)
    column: Column
    if same.all():
        column = Dense(values.reshape(count, *shapes[0]), form)
    elif same[1:].all():
        column = Jagged.packed(values.reshape(shapes[:, 0].sum(), *shapes[0, 1:]), shapes[:, 0].copy(), form)
    else:
        column = Struct(tuple_layout(2), [Jagged.packed(values, shapes.prod(axis=1), form), Dense(shapes)], count)
        return lambda rows, origins: Mapped(RESHAPE, Ready(column.take(rows), origins))
    return lambda rows, origins: Ready(column.take(rows), origins)


def _side_by_side(layout: Any, fields: list[Block], origins: Origins) -> Block:
    columns = [field.column for field in fields if isinstance(field, Ready)]
    if len(columns) < len(fields):
        return Zipped(layout, fields)
    return Ready(Struct(layout, columns, len(origins.numbers)), origins)


class _Decode(RowStage):
    def compute(self, block: Mapped, scope: Scope) -> Column:
        column = block.child.compute(scope)
        assert isinstance(column, Jagged)
        values, offsets = column.gather()
        data = values.tobytes()
        return Objects([decode(data[row]) for row in slices(offsets.tolist())])


class _Reshape(RowStage):
    """Gives views of the file, so that a crop of a cached image reads only its own pages."""

    def compute(self, block: Mapped, scope: Scope) -> Column:
        column = block.child.compute(scope)
        assert isinstance(column, Struct)
        flat, shapes = column.fields
        assert isinstance(flat, Jagged)
        runs = zip(flat.starts.tolist(), (flat.starts + flat.lengths).tolist(), shapes.samples(), strict=True)
        views = [flat.values[start:stop].reshape(shape) for start, stop, shape in runs]
        return Objects(views, kept=True) if flat.form == NUMPY else Objects([flat.form.sample(v.copy()) for v in views])


DECODE, RESHAPE = _Decode("cache"), _Reshape("cache")
