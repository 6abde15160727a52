"""Padding one field of many batches."""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from itertools import chain, pairwise
from operator import attrgetter, sub
from typing import Any

import numpy as np

from batchloom.columns import memory
from batchloom.columns.casting import checked_cast
from batchloom.columns.column import Jagged
from batchloom.columns.forms import Array, Form, to_numpy
from batchloom.columns.kernels import RunCopier
from batchloom.columns.layout import Path, field_name
from batchloom.columns.pad import Pad
from batchloom.columns.stacking import Namer, Uneven

RoundUp = Callable[[Path, Array, Array], Array]
"""Given a field and each batch's shortest and longest row, the lengths to pad to."""
SMALL = 1024
"""Padded samples of fewer values are placed all at once through a mask, which is quicker than a copy for each."""


class Cuts:
    """How rows fall into batches, none of them empty."""

    __slots__ = ("bounds", "edges", "largest", "name", "round_up")

    def __init__(self, bounds: Array, name: Namer, round_up: RoundUp | None = None) -> None:
        self.bounds, self.name, self.round_up = bounds, name, round_up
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
        if cuts.round_up is not None:
            longest = cuts.round_up(path, np.minimum.reduceat(lengths, firsts), longest)
        self.lengths, self.pad, self.bounds, self.widths = lengths, pad, cuts.bounds, pad.width(longest)

    def batches(self) -> Iterator[tuple[tuple[int, int], int]]:
        """The rows and the width of each."""
        return zip(pairwise(self.bounds.tolist()), self.widths.tolist(), strict=True)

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
    fill = pad_value(geometry.pad.value, dtype, column.form, path)
    copier = RunCopier(column.values, column.starts, geometry.lengths, geometry.places(), fill)
    for (start, stop), width in geometry.batches():
        yield copier.into(memory.empty((stop - start, width, *tail), dtype), start, stop)


def shapes_of(column: Uneven, name: Namer, path: Path) -> Array:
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


def pad_uneven(column: Uneven, shapes: Array, geometry: Geometry, path: Path) -> Iterator[Array]:
    """One batch of samples that vary in several axes."""
    width, pad = int(geometry.widths[0]), geometry.pad
    batch = memory.empty((len(shapes), width, *shapes.max(axis=0)[1:].tolist()), column.dtype)
    batch.fill(pad_value(pad.value, column.dtype, column.form, path)[()])
    if batch[0].size < SMALL and not pad.truncate and set(map(type, column.items)) == {np.ndarray}:
        real = next(geometry.masks())
        for sizes, most in zip(shapes.T[1:], batch.shape[2:], strict=True):
            real = real[..., None] & np.expand_dims(np.arange(most) < sizes[:, None], tuple(range(1, real.ndim)))
        batch[real] = np.concatenate(column.items, axis=None, dtype=column.dtype, casting="unsafe")
    else:
        for target, item, length in zip(batch, column.items, geometry.lengths.tolist(), strict=True):
            _place(target[width - length :] if pad.side == "left" else target, item[:length])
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
        target[tuple(map(slice, array.shape))] = array
