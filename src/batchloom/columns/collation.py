"""From columns to batches."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, pairwise
from typing import Any

import numpy as np

from batchloom.columns.column import GATHER_BYTES, Column, Dense, Jagged, Objects, Struct, slices
from batchloom.columns.forms import PYTHON, Array, Form, is_array_type, to_numpy
from batchloom.columns.gaps import Gapped, as_batched
from batchloom.columns.layout import FieldError, Layout, Path, family, field_name, spread, tuple_layout
from batchloom.columns.pad import AsList, Pad, Ragged, Unset, which_axis
from batchloom.columns.padding import (
    Cuts,
    Geometry,
    Seen,
    as_uneven,
    extent,
    is_rectangular,
    masks_of,
    pad_jagged,
    pad_uneven,
    shapes_of,
)
from batchloom.columns.stacking import Namer, Uneven, stack
from batchloom.columns.tables import from_samples

UNSET = Unset()


@dataclass(slots=True)
class Field:
    """One field of a run of batches, and the fields that its `Pad` adds."""

    batches: Iterator[Any]
    geometries: Sequence[Geometry] = ()
    """Those of the axes that its `Pad` means."""
    added: list[tuple[Any, Iterator[Any]]] = field(default_factory=list)

    def alone(self) -> Iterator[Any]:
        return zip(self.batches, *(more for _, more in self.added), strict=True) if self.added else self.batches


def batches(column: Column, cuts: Cuts, pad: Any = None) -> Iterator[Any]:
    """The batches of `column`, each made when it is asked for. `pad` is normalised, or None to only stack."""
    return _field(column, cuts, pad, ()).alone()


def batch(column: Column, name: Namer, pad: Any = None, seen: Seen | None = None) -> Any:
    """All of `column` as one batch."""
    if isinstance(column, Objects):
        if type(column.items[0]) is list:
            _refuse_fields_in_a_list(column.items[0], name)
        if len(column.items) > 1 and type(None) in (kinds := set(map(type, column.items))):
            _refuse_none(column.items, kinds, name)
    if pad is None:
        return _stacked(column, name, ())
    return next(batches(column, Cuts(np.array([0, len(column)]), name, seen), pad))


def _refuse_fields_in_a_list(sample: list[Any], name: Namer) -> None:
    """As rows of an object array, `x, y = batch` would quietly give two samples."""
    if len(sample) <= 8 and any(getattr(item, "ndim", 0) for item in sample):
        if any(isinstance(item, str | int | float) or getattr(item, "ndim", None) == 0 for item in sample):
            raise TypeError(
                f"cannot batch {name(0)}: it is a list of arrays and single values, and a list is one field. "
                "Return a tuple or a dict, or add map(tuple)."
            )


def _refuse_none(samples: Sequence[Any], kinds: set[type], name: Namer) -> None:
    if any(family(kind) or is_array_type(kind) for kind in kinds):
        row = next(row for row, sample in enumerate(samples) if sample is None)
        raise TypeError(
            f"cannot batch {name(row)}: it is None, unlike the others. Leave such samples out with filter(), or raise "
            "an error for them and use skip_errors()."
        )


def _natural(column: Objects, name: Namer, path: Path) -> Column:
    """Its rows stacked, with NaN for the gaps among floats."""
    stacked = stack(column, name, path)
    if type(stacked) is Dense and stacked.array.dtype.hasobject and type(column.items[0]) is not str:
        if any(issubclass(kind, float | np.floating) for kind in set(map(type, column.items))):
            if isinstance(gapped := from_samples(column.items, source=True), Gapped):
                return as_batched(gapped)
    return stacked


def _stacked(column: Column, name: Namer, path: Path) -> Any:
    if isinstance(column, Objects) or isinstance(column := as_batched(column), Objects):
        column = _natural(column, name, path)
    if isinstance(column, Dense):
        return column.form.batch(column.gather())
    if isinstance(column, Struct):
        pairs = zip(column.layout.keys, column.fields, strict=True)
        return column.layout.build([_stacked(part, name, (*path, key)) for key, part in pairs])
    if isinstance(column, Jagged):
        if (column.lengths == column.lengths[0]).all():
            shape = (len(column), column.lengths[0], *column.values.shape[1:])
            return column.form.batch(column.gather()[0].reshape(shape))
        shapes = [(length, *column.values.shape[1:]) for length in column.lengths.tolist()]
    else:
        shapes = [extent(item) for item in column.samples()]
    row = next((row for row, shape in enumerate(shapes) if shape != shapes[0]), None)
    cause = "its lists are uneven inside"
    if row is not None:
        cause = f"{name(row)} has shape {shapes[row]}, but {name(0)} has {shapes[0]}"
    fix = "Use padded_batch() to pad it"
    if len(shapes[0]) == 3:
        fix += ", or map_images(Resize((height, width))) to give images one size"
    raise ValueError(f"cannot stack {field_name(path)}: {cause}.\n{fix}.")


def _field(column: Column, cuts: Cuts, pad: Any, path: Path) -> Field:
    column = as_batched(column)
    if isinstance(column, Objects):
        column = _natural(column, cuts.name, path)
    if isinstance(column, Struct):
        return Field(_struct(column, cuts, pad, path))
    if pad is None:
        if isinstance(column, Dense):
            return Field(_dense(column, cuts))
        return Field(_stacked(column.take(rows), cuts.names(rows), path) for rows in slices(cuts.edges))
    if isinstance(pad, dict | tuple):
        raise ValueError(f"pad= gives several values for {field_name(path)}, which has no fields. Give one.")
    if isinstance(column, Dense) and column.array.ndim == 1:
        text = isinstance(pad, Pad) and isinstance(pad.value, str | bytes)
        if pad is AsList and column.array.dtype == object:
            return Field(array.tolist() for array in _dense(column, cuts))
        if not (text and isinstance(column.view()[0], list)):
            return Field(_dense(column, cuts))
        lists = column.view()
        column = Jagged.packed(np.fromiter(chain(*lists), object), np.array([len(row) for row in lists]))
    assert isinstance(column, Dense | Jagged | Uneven)
    if pad is AsList:
        return Field(_as_lists(column, cuts))
    if pad is Ragged:
        if isinstance(column, Uneven):
            raise ValueError(f"{field_name(path)} varies in more than its first axis, so it cannot be Ragged")
        return Field(_as_ragged(Jagged.of(column), cuts))
    return _padded(column, cuts, pad, path)


def holds_samples(column: Column) -> bool:
    """Whether any part of `column` is still samples. Those go to `batch`, so that no batch affects another."""
    if isinstance(column, Gapped):
        return not column.has_one_dtype
    return isinstance(column, Objects) or (isinstance(column, Struct) and any(map(holds_samples, column.fields)))


def is_dense(column: Column) -> bool:
    return isinstance(column, Dense) or (isinstance(column, Struct) and all(map(is_dense, column.fields)))


def _dense(column: Dense, cuts: Cuts) -> Iterator[Any]:
    return column.form.batches(chain.from_iterable(_gathered(column, cuts.edges, cuts.largest)))


def _gathered(column: Dense, edges: list[int], size: int) -> Iterator[Iterable[Array]]:
    """Several batches of at most `size` rows at a time, as views of one gather."""
    count, step = len(edges) - 1, GATHER_BYTES // (size * column.row_bytes()) or 1
    for first in range(0, count, step):
        stop = min(first + step, count)
        start = edges[first]
        rows = column.gather(start, edges[stop])
        if stop - first == 1:
            yield (rows,)
        elif len(rows) == (stop - first) * size:
            yield rows.reshape(stop - first, size, *rows.shape[1:])
        else:
            yield [rows[low - start : high - start] for low, high in pairwise(edges[first : stop + 1])]


def _padded(column: Dense | Jagged | Uneven, cuts: Cuts, pad: Pad, path: Path) -> Field:
    form, axes = column.form, 0
    if not isinstance(column, Uneven):
        axes = column.values.ndim if isinstance(column, Jagged) else column.array.ndim - 1
    if isinstance(column, Uneven) or list(pads := pad.along(axes, path)) != [0]:
        shapes = shapes_of(column := as_uneven(column), cuts.name, path)
        _check_axis(column, shapes, cuts, pad, path)
        pads = pad.along(shapes.shape[1], path)
        named = {axis: Geometry(shapes[:, axis].copy(), cuts, own, path) for axis, own in pads.items()}
        padded = form.batches(pad_uneven(column, shapes, named, cuts, path))
    elif isinstance(column, Jagged):
        named = {0: Geometry(column.lengths, cuts, pads[0], path)}
        padded = form.batches(pad_jagged(column, named[0], path))
    else:
        length = column.array.shape[1]
        named = {0: Geometry(np.full(len(column), length), cuts, pads[0], path)}
        if (named[0].widths == length).all() and named[0].lengths[0] == length:
            padded = _dense(column, cuts)
        else:
            if length == 0 and form == PYTHON:  # empty lists have no dtype to keep
                column = Dense(np.empty((len(column), 0), np.result_type(np.int64, np.asarray(pad.value))))
            padded = form.batches(pad_jagged(Jagged.of(column), named[0], path))
    result = Field(padded, list(named.values()))
    if pad.mask is not None:
        result.added.append((pad.mask, form.plain().batches(masks_of(named[axis] for axis in sorted(named)))))
    if pad.lengths is not None:
        lengths = [geometry.row_lengths() for geometry in named.values()]
        rows = map(np.column_stack, zip(*lengths, strict=True)) if isinstance(pad.axis, tuple) else lengths[0]
        result.added.append((pad.lengths, form.plain().batches(rows)))
    return result


def _check_axis(column: Uneven, shapes: Array, cuts: Cuts, pad: Pad, path: Path) -> None:
    if pad.axis is None and pad.has_options:
        name, varying = field_name(path), set() if cuts.seen is None else cuts.seen.varying
        if (shapes[:, 0] != shapes[0, 0]).any():
            varying.add(name)
        if name not in varying and all(map(is_rectangular, column.items)):
            raise which_axis(name, shapes[0].tolist(), shapes[(shapes != shapes[0]).any(axis=1).argmax()].tolist())


def _as_lists(column: Dense | Jagged | Uneven, cuts: Cuts) -> Iterator[list[Any]]:
    form: Form = column.form
    if isinstance(column, Uneven):
        yield [form.batch(to_numpy(item)[0].copy()) if hasattr(item, "shape") else item for item in column.items]
        return
    jagged = Jagged.of(column)
    for rows in slices(cuts.edges):
        values, offsets = jagged.take(rows).gather()
        yield [form.batch(values[row]) for row in slices(offsets.tolist())]


def _as_ragged(column: Jagged, cuts: Cuts) -> Iterator[Ragged]:
    for rows in slices(cuts.edges):
        values, offsets = column.take(rows).gather()
        yield Ragged(column.form.batch(values), column.form.plain().batch(offsets))


def field_pads(pad: Any, layout: Layout) -> list[Any]:
    return [None] * len(layout.keys) if pad is None else spread(pad, layout, "pad", UNSET)


def _struct(column: Struct, cuts: Cuts, pad: Any, path: Path) -> Iterator[Any]:
    layout, count = column.layout, len(cuts.bounds) - 1
    triples = zip(layout.keys, column.fields, field_pads(pad, layout), strict=True)
    fields = [_field(part, cuts, own, (*path, key)) for key, part, own in triples]
    if pad is not None and layout.is_mapping:
        geometries = {key: part.geometries for key, part in zip(layout.keys, fields, strict=True) if part.geometries}
        if "labels" in geometries or (isinstance(pad, Pad) and pad.value != 0):
            check_pad_values(pad, [key for key, axes in geometries.items() if any(map(Geometry.pads, axes))])
    if not any(part.added for part in fields):
        return layout.build_all([part.batches for part in fields], count)
    if issubclass(layout.kind, tuple):
        flat = [each for part in fields for each in (part.batches, *(more for _, more in part.added))]
        return tuple_layout(len(flat)).build_all(flat, count)
    named = {key: part.batches for key, part in zip(layout.keys, fields, strict=True)}
    _add_named(named, layout, fields)
    return Layout(layout.kind if layout.is_mapping else dict, tuple(named)).build_all([*named.values()], count)


def check_pad_values(pad: Any, ragged: Sequence[Any]) -> None:
    """Refuse the two ways in which a dict's `ragged` fields come to be padded with a value that means something."""
    shared = isinstance(pad, Pad)
    if shared and pad.value != 0 and len(ragged) > 1:
        example = ", ".join(f"{key!r}: ..." for key in ragged)
        raise ValueError(
            f"pad={pad.value!r} would pad several fields with one value. Give each its own: pad={{{example}}}."
        )
    if "labels" in ragged and (pad.value == 0 if shared else isinstance(pad, dict) and "labels" not in pad):
        raise ValueError(
            "field 'labels' needs a pad value of its own, because 0 is usually a real class. "
            "Pass pad={'labels': -100}, or the value that your loss ignores."
        )


def _add_named(named: dict[Any, Iterator[Any]], layout: Layout, fields: list[Field]) -> None:
    makers: dict[Any, tuple[Any, Array]] = {}
    for key, part in zip(layout.keys, fields, strict=True):
        for name, more in part.added:
            own = np.array([geometry.lengths for geometry in part.geometries])
            if name in layout.keys:
                raise FieldError(f"Pad would add the field {name!r}, but the samples have one. Choose another name.")
            other, lengths = makers.setdefault(name, (key, own))
            if not np.array_equal(lengths, own):
                raise ValueError(
                    f"fields {other!r} and {key!r} differ in length, so they cannot share the field {name!r}. "
                    f"Say which it is for: pad={{{key!r}: Pad(...)}}."
                )
            named.setdefault(name, more)
