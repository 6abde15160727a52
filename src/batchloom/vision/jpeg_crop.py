"""Cuts a rectangle of blocks out of a JPEG's scan without decoding them, as `jpegtran -crop` does.

Most of a decoder's time goes into Huffman codes, which it must read up to the last block that is wanted.
Only finding where each block ends is several times faster, and the decoder is then given just the crop.
Where the picture will be reduced, each block is also ended before the fine detail that would be filtered away.
"""

import numpy as np

from batchloom.columns.forms import Array
from batchloom.vision.bits import SLACK, copy, leading, load, peek, put, store
from batchloom.vision.compiling import INTEGER, at, kernel, part, reads, writes
from batchloom.vision.huffman import CODES, COEFFICIENTS, DC_SIZES, LENGTHS, MAX_BLOCK_BYTES, first_symbol, skip

MARK, RESTART, END = 0xFF, 0xD0, 0xD9
ONES, HIGHS = at(0x0101010101010101), at(0x8080808080808080)
COMPONENT, DC_TABLE, AC_TABLE, KEPT = range(4)
"""What is known of each block of a unit, which is the blocks of all components that cover the same pixels."""
MAX_COMPONENTS = 4
FAILED = -1


@part
def _has_mark(word: np.uint64) -> bool:
    return (~word - ONES) & word & HIGHS != 0


@part
def _unstuff(scan: Array, out: Array, starts: Array) -> bool:
    """Drops the 0 after each 0xFF, and notes the bit at which each interval starts. Whether the scan is whole."""
    place = size = interval = starts[0] = 0
    while place + 1 < len(scan):
        if place + 8 <= len(scan) and not _has_mark(load(scan, place)):
            store(out, size, load(scan, place))
            place, size = place + 8, size + 8
            continue
        while place + 2 < len(scan) and scan[at(place)] != MARK:
            out[at(size)] = scan[at(place)]
            place, size = place + 1, size + 1
        if scan[at(place)] != MARK:
            break
        kind, place = scan[at(place + 1)], place + 2
        if not kind:
            out[at(size)], size = MARK, size + 1
            continue
        last = interval + 2 == len(starts)
        if kind != (END if last else RESTART + interval % 8):
            break
        interval += 1
        starts[interval] = 8 * size
        if last:
            return True
    return False


@part
def _stuff(data: Array, size: int, out: Array) -> int:
    place = length = 0
    while place < size:
        if place + 8 <= size and not _has_mark(load(data, place)):
            store(out, length, load(data, place))
            place, length = place + 8, length + 8
            continue
        stop = min(place + 8, size)
        for each in range(place, stop):
            out[at(length)], out[at(length + 1)] = data[at(each)], 0
            length += 1 + (data[at(each)] == MARK)
        place = stop
    out[length], out[length + 1] = MARK, END
    return length + 2


@part
def _put_dc(tables: Array, row: int, difference: int, out: Array, bit: int) -> int:
    size = 0
    while abs(difference) >> size:
        size += 1
    if size >= DC_SIZES:
        return FAILED
    value = difference if difference >= 0 else difference + (1 << size) - 1
    return put(out, bit, np.int64(tables[row, CODES + size]) << size | value, tables[row, LENGTHS + size] + size)


@part
def _cut(
    data: Array, starts: Array, interval: int, tables: Array, blocks: Array, across: int, box: Array, out: Array
) -> int:
    """The bits of the units in `box`. A block's DC value is coded against the one before, so some are coded anew."""
    top, bottom, left, right = box
    read, written = np.zeros(MAX_COMPONENTS, np.int64), np.zeros(MAX_COMPONENTS, np.int64)
    unit = bit = limit = end = 0
    for row in range(top, bottom):
        first, stop = row * across + left, row * across + right
        while unit < stop:
            if first - first % interval > unit or not unit % interval:  # a restart spares reading what lies before it
                unit = max(unit, first - first % interval)
                bit, limit = starts[unit // interval], starts[unit // interval + 1]
                read[:] = 0
            wanted, pending = unit >= first, bit
            until = min(stop if wanted else first, unit - unit % interval + interval)
            for _ in range(until - unit):
                for block in range(len(blocks)):
                    component, word = at(blocks[block, COMPONENT]), peek(data, bit)
                    length, size = first_symbol(tables, blocks[block, DC_TABLE], word)
                    if not length or size >= DC_SIZES:
                        return FAILED
                    value = leading(word << at(length) >> at(1), size + 1)
                    value += read[component] - ((1 << size) - 1) * (2 * value < 1 << size)
                    start, codes, coefficient = bit, blocks[block, AC_TABLE], 1
                    bit += length + size
                    if wanted:
                        if end + bit - pending > 8 * (len(out) - 2 * MAX_BLOCK_BYTES):
                            return FAILED
                        if read[component] != written[component]:
                            end, pending = copy(data, pending, start, out, end), bit
                            end = _put_dc(tables, blocks[block, DC_TABLE], value - written[component], out, end)
                            if end == FAILED:
                                return FAILED
                        written[component] = value
                        kept = blocks[block, KEPT] if tables[codes, LENGTHS] else COEFFICIENTS
                        bit, coefficient = skip(tables, codes, data, bit, coefficient, kept)
                    read[component] = value
                    if coefficient < COEFFICIENTS:
                        if wanted:
                            end = put(
                                out, copy(data, pending, bit, out, end), tables[codes, CODES], tables[codes, LENGTHS]
                            )
                        bit, coefficient = skip(tables, codes, data, bit, coefficient, COEFFICIENTS)
                        pending = bit
                    if bit == FAILED or bit > limit:
                        return FAILED
            if wanted:
                end = copy(data, pending, bit, out, end)
            unit = until
    return put(out, end, 0xFF, 8) - 1 >> 3


@kernel(
    (reads("uint8", 1), reads("uint16", 2), reads("int64", 2), *[INTEGER] * 3, reads("int64", 1), writes("uint8", 1))
)
def crop(
    scan: Array, tables: Array, blocks: Array, down: int, across: int, interval: int, box: Array, out: Array
) -> int:
    """Writes the scan of the units in `box` (top, bottom, left, right) and gives its length, or FAILED.

    The image has `down` by `across` units, and a restart after each `interval`. `out` takes `room(scan)` bytes.
    """
    if down * across > interval * len(scan):
        return FAILED
    data, cut = np.empty(len(scan) + MAX_BLOCK_BYTES + 2 * SLACK, np.uint8), np.empty(len(out) // 2 - SLACK, np.uint8)
    starts = np.empty((down * across - 1) // interval + 2, np.int64)
    if not _unstuff(scan, data, starts):
        return FAILED
    size = _cut(data, starts, interval, tables, blocks, across, box, cut)
    return FAILED if size == FAILED else _stuff(cut, size, out)


def room(scan: Array) -> int:
    """Stuffing can double a scan."""
    return 2 * (len(scan) + 6 * MAX_BLOCK_BYTES)
