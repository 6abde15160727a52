"""Padding one field of many batches."""

from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import chain, pairwise
from operator import attrgetter, sub
from typing import Any

import numpy as np

from batchloom.columns import memory
from batchloom.columns.casting import checked_cast
from batchloom.columns.column import Dense, Jagged, Objects, slices
from batchloom.columns.forms import Array, Form, to_numpy
from batchloom.columns.kernels import RunCopier
from batchloom.columns.layout import Path, field_name
from batchloom.columns.pad import Pad
from batchloom.columns.stacking import Namer, Uneven

PLAIN = Pad()
SMALL = 1024
"""Padded samples of fewer values are placed all at once through a mask, which is quicker than a copy for each."""


class Seen:
    """What other batches have shown of the fields, which one of like rows does not."""

    rounds = False
    """Whether it has `widths` of its own."""

    def __init__(self, varying: Iterable[str] = ()) -> None:
        self.varying = set(varying)
        """The names of those whose first axis varies."""

    def widths(self, path: Path, shortest: Array, longest: Array) -> Array:
        """The lengths to pad to, given each batch's shortest and longest row."""
        raise NotImplementedError


class Cuts:
    """How rows fall into batches, none of them empty."""

    __slots__ = ("bounds", "edges", "largest", "name", "seen")

    def __init__(self, bounds: Array, name: Namer, seen: Seen | None = None) -> None:
        self.bounds, self.name, self.seen = bounds, name, seen
        self.edges: list[int] = bounds.tolist()
        self.largest: int = max(map(sub, self.edges[1:], self.edges))

    def names(self, rows: slice) -> Namer:
        return lambda row: self.name(rows.start + row)


@lru_cache(maxsize=256, typed=True)
def _held(value: Any, dtype: np.dtype[Any]) -> Array:
    if dtype.kind in "UST" and value == 0:
        return np.zeros((), dtype)
    return checked_cast(np.array([value]), dtype).reshape(())


def pad_value(value: Any, dtype: np.dtype[Any], form: Form, path: Path) -> Array:
    try:
        return _held(form.constant(value), dtype)
    except ValueError:
        raise ValueError(
            f"cannot pad {field_name(path)} with {value!r}: its dtype, {dtype}, cannot hold that. "
            "Choose another value, or cast() the field first."
        ) from None


class Geometry:
    """Where the rows of a field lie along the first axis of their padded batches."""

    def __init__(self, lengths: Array, cuts: Cuts, pad: Pad, path: Path) -> None:
        if pad.to is not None and lengths.max() > pad.to:
            if not pad.truncate:
                row = int(np.argmax(lengths > pad.to))
                raise ValueError(
                    f"cannot pad {field_name(path)} to {pad.to}: {cuts.name(row)} has length {lengths[row]}. "
                    "Raise to=, or cut long samples with Pad(truncate=True)."
                )
            lengths = np.minimum(lengths, pad.to)
        firsts = cuts.bounds[:-1]
        longest = np.maximum.reduceat(lengths, firsts)
        if cuts.seen is not None and cuts.seen.rounds:
            longest = cuts.seen.widths(path, np.minimum.reduceat(lengths, firsts), longest)
        self.lengths, self.pad, self.bounds, self.widths = lengths, pad, cuts.bounds, pad.width(longest)

    def batches(self) -> Iterator[tuple[tuple[int, int], int]]:
        """The rows and the width of each."""
        return zip(pairwise(self.bounds.tolist()), self.widths.tolist(), strict=True)

    def pads(self) -> bool:
        return bool(np.dot(self.widths, np.diff(self.bounds)) != self.lengths.sum())

    def places(self) -> Array:
        """Where each row's values start in its flattened batch."""
        rows = np.arange(len(self.lengths))
        if len(self.widths) == 1:
            widths = self.widths
        else:
            sizes = self.bounds[1:] - self.bounds[:-1]
            widths = self.widths.repeat(sizes)
            rows -= self.bounds[:-1].repeat(sizes)
        rows *= widths
        return rows + widths - self.lengths if self.pad.side == "left" else rows

    def masks(self) -> Iterator[Array]:
        for (start, stop), width in self.batches():
            steps = np.arange(width)
            yield (steps if self.pad.side == "right" else steps[::-1]) < self.lengths[start:stop, None]

    def row_lengths(self) -> Iterator[Array]:
        return (self.lengths[start:stop].copy() for start, stop in pairwise(self.bounds.tolist()))


def pad_jagged(column: Jagged, geometry: Geometry, path: Path) -> Iterator[Array]:
    dtype, tail = column.values.dtype, column.values.shape[1:]
    fill = pad_value(geometry.pad.value, dtype, column.form, path) if geometry.pads() else None
    copier = RunCopier(column.values, column.starts, geometry.lengths, geometry.places(), fill)
    for (start, stop), width in geometry.batches():
        yield copier.into(memory.empty((stop - start, width, *tail), dtype), start, stop)


def shapes_of(column: Objects, name: Namer, path: Path) -> Array:
    """A row of sizes for each sample. An empty one may lack axes, which count as 0."""
    try:
        shapes = list(map(attrgetter("shape"), column.items))
    except AttributeError:
        shapes = list(map(extent, column.items))
    counts = set(map(len, shapes))
    axes = max(counts)
    if len(counts) > 1:
        deepest = list(map(len, shapes)).index(axes)
        for row, shape in enumerate(shapes):
            if len(shape) != axes and 0 not in shape:
                raise ValueError(
                    f"cannot pad {field_name(path)}: {name(row)} has shape {tuple(shape)}, but {name(deepest)} "
                    f"has {tuple(shapes[deepest])}. Give every sample the same number of axes."
                )
        shapes = [(*shape, *[0] * (axes - len(shape))) for shape in shapes]
    return np.fromiter(chain.from_iterable(shapes), np.int64, len(shapes) * axes).reshape(-1, axes)


def as_uneven(column: Dense | Jagged | Uneven) -> Uneven:
    if isinstance(column, Uneven):
        return column
    jagged = Jagged.of(column)
    runs = zip(jagged.starts.tolist(), (jagged.starts + jagged.lengths).tolist(), strict=True)
    return Uneven([jagged.values[start:stop] for start, stop in runs], jagged.values.dtype, column.form)


def is_rectangular(item: Any) -> bool:
    return not isinstance(item, list) or len(set(map(extent, item))) < 2


def masks_of(geometries: Iterable[Geometry]) -> Iterator[Array]:
    """For each batch, booleans that have an axis for each of `geometries`."""
    return map(_crossed, zip(*(geometry.masks() for geometry in geometries), strict=True))


def _crossed(masks: Sequence[Array]) -> Array:
    real = masks[0]
    for mask in masks[1:]:
        real = real[..., None] & np.expand_dims(mask, tuple(range(1, real.ndim)))
    return real


def pad_uneven(column: Uneven, shapes: Array, named: dict[int, Geometry], cuts: Cuts, path: Path) -> Iterator[Array]:
    """Batches of samples that may vary in any axis. Those that are not `named` are padded to their longest."""
    plain, pad = Cuts(cuts.bounds, cuts.name), next(iter(named.values())).pad
    axes = [named.get(axis) or Geometry(sizes, plain, PLAIN, path) for axis, sizes in enumerate(shapes.T)]
    fill, sizes = pad_value(pad.value, column.dtype, column.form, path)[()], np.array([each.lengths for each in axes]).T
    left = np.array([each.pad.side == "left" for each in axes])
    masks = zip(*(geometry.masks() for geometry in axes), strict=True)
    for rows, shape in zip(slices(cuts.edges), np.array([each.widths for each in axes]).T, strict=True):
        items, real = column.items[rows], next(masks)
        batch = memory.empty((len(items), *shape.tolist()), column.dtype)
        batch.fill(fill)
        if batch[0].size < SMALL and not pad.truncate and set(map(type, items)) == {np.ndarray}:
            batch[_crossed(real)] = np.concatenate(items, axis=None, dtype=column.dtype, casting="unsafe")
        else:
            starts = (shape - sizes[rows]) * left
            for target, item, first, stop in zip(
                batch, items, starts.tolist(), (starts + sizes[rows]).tolist(), strict=True
            ):
                _place(target[tuple(map(slice, first, stop))], item)
        yield batch


def extent(item: Any) -> tuple[int, ...]:
    """The smallest shape that holds an array, or lists that may be uneven."""
    if not isinstance(item, list):
        return tuple(getattr(item, "shape", ()))
    return (len(item), *_largest([extent(inner) for inner in item]))


def _largest(shapes: Sequence[tuple[int, ...]]) -> tuple[int, ...]:
    axes = range(max(map(len, shapes), default=0))
    return tuple(max(shape[axis] for shape in shapes if len(shape) > axis) for axis in axes)


def _place(target: Array, item: Any) -> None:
    if isinstance(item, list) and target.ndim > 1:
        for row, inner in zip(target, item, strict=False):
            _place(row, inner)
    elif (array := to_numpy(item)[0]).size:
        target[tuple(map(slice, array.shape))] = array[tuple(map(slice, target.shape))]
