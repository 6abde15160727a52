"""The loops that carry out a `Step`, with the filters and the sampling grid of Pillow."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import njit

from batchloom.columns.forms import Array
from batchloom.vision.compiling import INTEGER, kernel, reads, writes
from batchloom.vision.geometry import (
    BICUBIC,
    BILINEAR,
    CONSTANT,
    EDGE,
    HIGH,
    LENGTH,
    LOW,
    NEAREST,
    OFFSET,
    REFLECT,
    SCALED,
    SIZE,
    START,
    STEP,
)
from batchloom.vision.lanes import add_bytes, add_floats, store_bytes, store_floats, zeros

RUN = 32
"""The values of a row that are filtered down the image at once."""
PIXEL = 4
"""The most channels that are filtered along a row."""
BAND = 4
"""The rows that are filtered along at once, sharing their weights."""
FLOAT_BYTES = 4
PADDING = -1

part: Callable[[Callable[..., Any]], Callable[..., Any]] = njit(
    error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True
)
at = np.uint64  # an index that cannot be negative needs no check


@part
def _shown(axis: Array, mode: int, output: int) -> int:
    """Which of the stretched pixels an output pixel shows."""
    low, count = axis[LOW], axis[HIGH] - axis[LOW]
    place = axis[OFFSET] + axis[STEP] * output - low
    if 0 <= place < count:
        return low + place
    if mode == CONSTANT:
        return PADDING
    if mode == EDGE or count == 1:
        return low if place < 0 else low + count - 1
    period = 2 * count - (2 if mode == REFLECT else 0)
    place %= period
    return low + (place if place < count else period - place - (0 if mode == REFLECT else 1))


@part
def _weight(filter: int, distance: float) -> float:
    if distance >= filter:
        return 0.0
    if filter == BILINEAR:
        return 1 - distance
    if filter == BICUBIC:
        if distance < 1:
            return (1.5 * distance - 2.5) * distance * distance + 1
        return ((-0.5 * distance + 2.5) * distance - 4) * distance + 2
    angle = math.pi * distance
    return 3 * math.sin(angle) * math.sin(angle / 3) / (angle * angle) if angle else 1.0


@part
def _taps(axis: Array, mode: int, filter: int, factor: int, shift: int, extent: int) -> tuple[Array, Array]:
    """For each output pixel, the first source pixel that it takes in and the weights from there on.

    The source has `extent` pixels, each made by the decoder from `factor` of those that `axis` counts.
    """
    start, length = (axis[START] + shift) / factor, axis[LENGTH] / factor
    scale = length / axis[SCALED]
    stretch = max(scale, 1.0)
    low, high = min(int(start), extent - 1), min(math.ceil(start + length), extent)
    count = min(math.ceil(2 * filter * stretch), high - low)
    firsts, weights = np.empty(axis[SIZE], np.int64), np.empty((axis[SIZE], count), np.float32)
    for output in range(axis[SIZE]):
        centre = start + (max(_shown(axis, mode, output), 0) + 0.5) * scale
        firsts[output] = first = max(low, min(int(centre - filter * stretch + 0.5), high - count))
        total = 0.0
        for tap in range(count):
            weights[output, tap] = _weight(filter, abs(first + tap + 0.5 - centre) / stretch)
            total += weights[output, tap]
        for tap in range(count):
            weights[output, tap] *= 1 / total if total else 0.0
    return firsts, weights


@part
def _span(firsts: Array, weights: Array) -> tuple[int, int]:
    least = most = firsts[0]
    for first in firsts:
        least, most = min(least, first), max(most, first)
    return least, most + weights.shape[1] - least


@part
def _filter(image: Array, rows: tuple[Array, Array], columns: tuple[Array, Array], out: Array) -> None:
    """Down the image into a band of float rows, then along those."""
    (tops, down), (lefts, along) = rows, columns
    (top, height), (left, width) = _span(tops, down), _span(lefts, along)
    channels = image.shape[2]
    values, stride = max(width * channels, RUN), image.strides[0]
    source = np.int64(image.ctypes.data) + top * stride + left * channels
    usable = image.strides[1] == channels and (image.strides[2] == 1 or channels == 1) and width * channels >= RUN
    packed = np.empty((0 if usable else height, values), np.uint8)
    if not usable:
        for y in range(height):
            for channel in range(channels):
                for x in range(width):
                    packed[at(y), at(x * channels + channel)] = image[at(top + y), at(left + x), at(channel)]
        source, stride = np.int64(packed.ctypes.data), values
    band, done = np.empty((BAND, values + PIXEL), np.float32), np.empty((BAND, out.shape[1] + PIXEL), np.uint8)
    band.fill(0)
    floats, gap, results, pitch = np.int64(band.ctypes.data), band.strides[0], np.int64(done.ctypes.data), done.shape[1]
    for first in range(0, len(out), BAND):
        count = min(BAND, len(out) - first)
        for row in range(count):
            line = source + (tops[first + row] - top) * stride
            for run in range(0, values, RUN):
                x, total = min(run, values - RUN), zeros(RUN)
                for tap in range(down.shape[1]):
                    total = add_bytes(total, line + tap * stride + x, down[at(first + row), at(tap)])
                store_floats(floats + row * gap + x * FLOAT_BYTES, total)
        for x in range(len(lefts)):
            place = floats + (lefts[at(x)] - left) * channels * FLOAT_BYTES
            a = b = c = d = zeros(PIXEL)
            for tap in range(along.shape[1]):
                weight = along[at(x), at(tap)]
                a, b = add_floats(a, place, weight), add_floats(b, place + gap, weight)
                c, d = add_floats(c, place + 2 * gap, weight), add_floats(d, place + 3 * gap, weight)
                place += channels * FLOAT_BYTES
            place = results + x * channels  # the lanes beyond a pixel's channels are overwritten by the next pixel
            store_bytes(place, a)
            store_bytes(place + pitch, b)
            store_bytes(place + 2 * pitch, c)
            store_bytes(place + 3 * pitch, d)
        for row in range(count):
            for x in range(out.shape[1]):
                out[at(first + row), at(x)] = done[at(row), at(x)]
    packed[:0].fill(0)  # Numba frees an array after its last use by name
    band[:0].fill(0)


@part
def _nearest(axis: Array, mode: int, extent: int, sources: Array) -> None:
    scale = axis[LENGTH] / axis[SCALED]
    for output in range(len(sources)):
        sources[output] = min(axis[START] + int((max(_shown(axis, mode, output), 0) + 0.5) * scale), extent - 1)


@part
def _copy(image: Array, rows: Array, columns: Array, out: Array) -> None:
    channels = image.shape[2]
    for y in range(len(rows)):
        row = at(rows[y])
        if channels == 3:  # as a constant, it is several times faster
            for x in range(len(columns)):
                column = at(columns[x])
                red, green, blue = image[row, column, 0], image[row, column, 1], image[row, column, 2]
                out[y, at(3 * x)], out[y, at(3 * x + 1)], out[y, at(3 * x + 2)] = red, green, blue
        else:
            for channel in range(channels):
                for x in range(len(columns)):
                    out[y, at(x * channels + channel)] = image[row, at(columns[x]), channel]


@part
def _inside(axis: Array) -> tuple[int, int]:
    """The output pixels that are not padding."""
    start = axis[LOW] - axis[OFFSET] if axis[STEP] > 0 else axis[OFFSET] + 1 - axis[HIGH]
    return min(max(start, 0), axis[SIZE]), min(max(start + axis[HIGH] - axis[LOW], 0), axis[SIZE])


@part
def _fill_padding(axes: Array, line: Array, out: Array) -> None:
    (top, bottom), (left, right), channels = _inside(axes[0]), _inside(axes[1]), len(line) // axes[1, SIZE]
    for y in range(len(out)):
        for x in range(left * channels if top <= y < bottom else len(line)):
            out[y, at(x)] = line[at(x)]
        for x in range(right * channels, len(line)):
            out[y, at(x)] = line[at(x)]


@kernel(
    (
        reads("uint8", 4, "A"),
        reads("int64", 1),
        reads("int64", 3),
        reads("uint8", 1),
        *[INTEGER] * 5,
        writes("uint8", 4),
    )
)
def resample(
    images: Array,
    index: Array,
    axes: Array,
    fill: Array,
    filter: int,
    mode: int,
    factor: int,
    row_shift: int,
    column_shift: int,
    out: Array,
) -> None:
    """Makes each of `out` from the image at its `index`, by its `axes`. Only "nearest" takes over 4 channels."""
    count, height, width, channels = out.shape
    flat = out.reshape(count, height, width * channels)
    rows, columns, line = np.empty(height, np.int64), np.empty(width, np.int64), np.empty(width * channels, np.uint8)
    if mode == CONSTANT:
        for x in range(width):
            for channel in range(channels):
                line[x * channels + channel] = fill[min(channel, len(fill) - 1)]
    for number in range(count):
        image, down, along = images[index[number]], axes[number, 0], axes[number, 1]
        if filter == NEAREST or (down[LENGTH] == down[SCALED] and along[LENGTH] == along[SCALED]):
            _nearest(down, mode, image.shape[0], rows)
            _nearest(along, mode, image.shape[1], columns)
            _copy(image, rows, columns, flat[number])
        else:
            vertical = _taps(down, mode, filter, factor, row_shift, image.shape[0])
            _filter(image, vertical, _taps(along, mode, filter, factor, column_shift, image.shape[1]), flat[number])
        if mode == CONSTANT:
            _fill_padding(axes[number], line, flat[number])


@kernel(*[(reads("uint8", 4), reads(dtype, 2), writes(dtype, 4, "A")) for dtype in ("uint8", "float32")])
def look_up(images: Array, table: Array, out: Array) -> None:
    """Gives each value of `images` its channel's entry in `table`."""
    count, height, width, channels = images.shape
    for number in range(count):
        for y in range(height):
            for channel in range(channels):
                for x in range(width):
                    out[number, y, x, channel] = table[channel, images[number, y, x, channel]]
