"""Crops, flips, padding and resizing as arithmetic on many images at once, before any pixel is touched."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from batchloom.columns.forms import Array

FILTERS = ("nearest", "bilinear", "bicubic", "lanczos")
"""A filter's position is also its radius, in pixels."""
NEAREST, BILINEAR, BICUBIC, LANCZOS = range(len(FILTERS))
PADDING_MODES = ("constant", "edge", "reflect", "symmetric")
CONSTANT, EDGE, REFLECT, SYMMETRIC = range(len(PADDING_MODES))
START, LENGTH, SCALED, OFFSET, STEP, SIZE, LOW, HIGH = range(8)
"""The fields of an `Axis`, for kernels."""


class Axis(NamedTuple):
    """Where the rows, or the columns, of each output come from.

    `length` source pixels from `start` are stretched to `scaled`. Output pixel `i`, of `size`, is number
    `offset + step * i` of those, and is padding unless that lies from `low` up to `high`.
    """

    start: Array
    length: Array
    scaled: Array
    offset: Array
    step: Array
    size: Array
    low: Array
    high: Array

    @staticmethod
    def whole(size: Array) -> Axis:
        zero = np.zeros_like(size)
        return Axis(zero, size, size, zero, zero + 1, size, zero, size)

    def first(self) -> Array:
        """The least of the stretched pixels that the output shows."""
        return np.where(self.step > 0, self.offset, self.offset - self.size + 1)

    def cropped(self, start: Array | int, size: Array | int) -> Axis:
        return self._replace(offset=self.offset + self.step * start, size=np.zeros_like(self.size) + size)

    def padded(self, before: Array | int, after: Array | int) -> Axis:
        low = self.first()
        return self._replace(low=low, high=low + self.size).cropped(-before, before + self.size + after)

    def flipped(self, which: Array) -> Axis:
        return self._replace(
            offset=self.offset + which * self.step * (self.size - 1), step=np.where(which, -self.step, self.step)
        )

    def resized(self, size: Array | int) -> Axis:
        """For an axis that is neither stretched nor padded yet."""
        new = Axis.whole(np.zeros_like(self.size) + size).flipped(self.step < 0)
        return new._replace(start=self.first(), length=self.size)

    def needed(self, radius: int) -> tuple[Array, Array]:
        """Bounds on the source pixels that a filter of this radius gives any weight."""
        first, scale = self.first(), self.length / self.scaled
        inside = (first >= self.low) & (first + self.size <= self.high)
        reach = radius * np.maximum(scale, 1)
        low = np.where(inside, np.maximum(first * scale - reach, 0), 0)
        high = np.where(inside, np.minimum((first + self.size) * scale + reach, self.length), self.length)
        return self.start + low.astype(np.int64), self.start + np.ceil(high).astype(np.int64)


class Resampling(NamedTuple):
    """What one run over the pixels can do: crop, resize once, pad once, crop and flip."""

    rows: Axis
    columns: Axis
    filter: int | None = None
    padding: int | None = None
    fill: tuple[int, ...] = (0,)

    def table(self) -> Array:
        """The axes, by image, axis and field."""
        return np.array([self.rows, self.columns]).transpose(2, 0, 1).copy()


class Route:
    """The steps from a number of images to their outputs. Where one step ends depends on the operations alone."""

    def __init__(self, heights: Array, widths: Array) -> None:
        self.steps = [Resampling(Axis.whole(heights), Axis.whole(widths))]

    @property
    def heights(self) -> Array:
        return self.steps[-1].rows.size

    @property
    def widths(self) -> Array:
        return self.steps[-1].columns.size

    def crop(self, top: Array, left: Array, height: Array | int, width: Array | int) -> None:
        step = self.steps.pop()
        self.steps.append(step._replace(rows=step.rows.cropped(top, height), columns=step.columns.cropped(left, width)))

    def flip(self, which: Array, vertical: bool) -> None:
        step = self.steps.pop()
        self.steps.append(
            step._replace(rows=step.rows.flipped(which))
            if vertical
            else step._replace(columns=step.columns.flipped(which))
        )

    def pad(self, rows: tuple[Array, Array], columns: tuple[Array, Array], mode: int, fill: tuple[int, ...]) -> None:
        step = self._reopen(self.steps[-1].padding is None)
        self.steps.append(Resampling(step.rows.padded(*rows), step.columns.padded(*columns), step.filter, mode, fill))

    def resize(self, height: Array | int, width: Array | int, filter: int) -> None:
        step = self._reopen(self.steps[-1].padding is None and self.steps[-1].filter is None)
        self.steps.append(Resampling(step.rows.resized(height), step.columns.resized(width), filter))

    def _reopen(self, has_room: bool) -> Resampling:
        return self.steps.pop() if has_room else Resampling(Axis.whole(self.heights), Axis.whole(self.widths))
