"""The loops that carry out a `Resampling`, with the filters and the sampling grid of Pillow."""

import math

import numpy as np

from batchloom.columns.compiled import CACHE_LINE, PREFETCHED_LINES
from batchloom.columns.forms import Array
from batchloom.columns.kernels import prefetch
from batchloom.vision.compiling import INTEGER, at, kernel, part, reads, writes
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
from batchloom.vision.simd import LANES, TILE, add, halves, store, transpose

PADDING = -1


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
def _blend(source: int, stride: int, weights: Array, row: int, target: int, length: int) -> None:
    """The weighted sum of lines of at least `LANES` bytes."""
    for run in range(0, length, LANES):
        x, sums = min(run, length - LANES), halves()
        for tap in range(weights.shape[1]):
            sums = add(sums, source + tap * stride + x, weights[at(row), at(tap)])
        store(target + x, sums)


@part
def _filter(image: Array, rows: tuple[Array, Array], columns: tuple[Array, Array], out: Array) -> None:
    """Down the image into a band of rows, which is transposed so that filtering along it is the same job."""
    (tops, down), (lefts, along) = rows, columns
    (top, height), (left, width) = _span(tops, down), _span(lefts, along)
    channels = image.shape[2]
    values, stride = max(width * channels, LANES), image.strides[0]
    source = np.int64(image.ctypes.data) + top * stride + left * channels
    usable = image.strides[1] == channels and (image.strides[2] == 1 or channels == 1) and width * channels >= LANES
    packed = np.empty((0 if usable else height, values), np.uint8)
    if not usable:
        _copy(image, _run(top, height), _run(left, width), packed)
        source, stride = np.int64(packed.ctypes.data), values
    # An odd number of cache lines, so that the rows of a band do not compete for one set of the cache.
    pitch = (max(values, out.shape[1]) + CACHE_LINE - 1) // CACHE_LINE * CACHE_LINE | CACHE_LINE
    scratch = np.empty(3 * LANES * pitch + CACHE_LINE, np.uint8)
    start = -np.int64(scratch.ctypes.data) % CACHE_LINE
    band = np.int64(scratch.ctypes.data) + start
    turned, blended, pixel = band + LANES * pitch, band + 2 * LANES * pitch, channels * LANES
    for first in range(0, len(out), LANES):
        count = min(LANES, len(out) - first)
        for row in range(count):
            _blend(source + (tops[first + row] - top) * stride, stride, down, first + row, band + row * pitch, values)
        for x in range(0, values, TILE):
            for y in range(0, count, TILE):
                transpose(band + y * pitch + x, pitch, turned + x * LANES + y, LANES)
        ahead, last = tops[min(first + LANES, len(out) - 1)], tops[min(first + 2 * LANES, len(out) - 1)]
        for x in range(len(lefts)):
            if usable and x < abs(last - ahead):  # a cached image lies in slow memory, and this loop reads none of it
                for run in range(0, values, PREFETCHED_LINES * CACHE_LINE):
                    prefetch(image, (min(ahead, last) + x) * stride + left * channels + run, values - run)
            _blend(turned + (lefts[at(x)] - left) * pixel, pixel, along, x, blended + x * pixel, pixel)
        for x in range(0, out.shape[1], TILE):
            for y in range(0, count, TILE):
                transpose(blended + x * LANES + y, LANES, band + y * pitch + x, pitch)
        for row in range(count):
            for x in range(out.shape[1]):
                out[at(first + row), at(x)] = scratch[at(start + row * pitch + x)]
    packed[:0].fill(0)  # Numba frees an array after its last use by name


@part
def _run(start: int, count: int) -> Array:
    numbers = np.empty(count, np.int64)
    for each in range(count):
        numbers[each] = start + each
    return numbers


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
    """Makes each of `out` from the image at its `index`, by its `axes`."""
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
