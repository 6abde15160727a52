"""Padding one field of many batches."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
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


@dataclass(slots=True)
class Cuts:
    """How rows fall into batches, none of them empty."""

    bounds: Array
    name: Namer
    round_up: RoundUp | None = None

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


def pad_uneven(column: Uneven, geometry: Geometry, cuts: Cuts, path: Path) -> Iterator[Array]:
    """One batch of samples that vary in several axes."""
    shapes = [extent(item) for item in column.items]
    deepest = max(range(len(shapes)), key=lambda row: len(shapes[row]))
    for row, shape in enumerate(shapes):
        if len(shape) != len(shapes[deepest]) and 0 not in shape:
            raise ValueError(
                f"cannot pad {field_name(path)}: {cuts.name(row)} has shape {shape}, but {cuts.name(deepest)} "
                f"has {shapes[deepest]}. Give every sample the same number of axes."
            )
    width = int(geometry.widths[0])
    batch = memory.empty((len(shapes), width, *_largest(shapes)[1:]), column.dtype)
    batch.fill(pad_value(geometry.pad.value, column.dtype, column.form, path)[()])
    for target, item, length in zip(batch, column.items, geometry.lengths.tolist(), strict=True):
        _place(target[width - length :] if geometry.pad.side == "left" else target, item[:length])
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
