"""PNG files of 8-bit grey or colour, inflated by ISA-L no further down than is needed."""

import struct

import numpy as np
from isal import isal_zlib

from batchloom.columns.forms import Array
from batchloom.vision import pillow_formats
from batchloom.vision.compiling import INTEGER, at, kernel, part, reads, writes
from batchloom.vision.pictures import Need, Picture, Pixels, check_size

CHUNK, HEADER = struct.Struct(">I4s"), struct.Struct(">4sIIBB3s")
CHANNELS = {0: 1, 2: 3, 4: 2, 6: 4}
"""By colour type."""
TEXT_CHUNKS = (b"tEXt", b"zTXt", b"iTXt")
PLAIN, SUB, UP, AVERAGE, PAETH = range(5)


class Png(Picture):
    def __init__(self, data: bytes, pieces: list[memoryview], height: int, width: int, channels: int) -> None:
        self.data, self.nbytes, self.pieces = data, len(data), pieces
        self.shape, self.channels = (height, width, 3), channels

    def pixels(self, need: Need) -> Pixels:
        (height, width, _), channels = self.shape, self.channels
        size = need.bottom * (1 + width * channels)
        try:
            filtered = isal_zlib.decompressobj().decompress(b"".join(self.pieces), size)
        except isal_zlib.error:  # type: ignore[misc]
            filtered = b""
        # A row of zeros above the image and a pixel of zeros to its left spare the filters their edge cases.
        out = np.empty((1 + height, 1 + width, channels), np.uint8)
        lines = np.frombuffer(filtered, np.uint8)
        count, flat = min(need.right, width) * channels, out.reshape(1 + height, -1)
        if len(lines) < size or not _unfilter(lines.reshape(need.bottom, -1), count, channels, flat):
            return Pixels(pillow_formats.decoded(self.data, exif=False))  # which says what is wrong
        return Pixels(out[1:, 1:, :3] if channels >= 3 else np.broadcast_to(out[1:, 1:, :1], self.shape))


def opened(data: bytes) -> Png | None:
    """None for what is left to Pillow: other depths, palettes, interlacing, an orientation, and damage."""
    view, pieces, place = memoryview(data), [], 8
    try:
        kind, width, height, depth, colour, methods = HEADER.unpack_from(data, place + 4)
        if kind != b"IHDR":
            return None
        check_size(height, width)
        if depth != 8 or colour not in CHANNELS or any(methods):
            return None
        while kind != b"IEND":
            length, kind = CHUNK.unpack_from(data, place)
            start, stop = place + CHUNK.size, place + CHUNK.size + length
            if kind == b"IDAT":
                pieces.append(view[start:stop])
            elif kind == b"eXIf" or (kind in TEXT_CHUNKS and _may_orient(data[start:stop])):
                return None
            if struct.unpack_from(">I", data, stop)[0] != isal_zlib.crc32(view[place + 4 : stop]):
                return None
            place = stop + 4
    except struct.error:
        return None
    return Png(data, pieces, height, width, CHANNELS[colour])


def _may_orient(text: bytes) -> bool:
    return text.startswith(b"Raw profile type exif") or b"tiff:Orientation" in text


@part
def _paeth(left: int, up: int, corner: int) -> int:
    """Whichever is nearest to left + up - corner. It picks with masks, as no processor predicts these branches."""
    below = up - left & up - left >> 63
    low, high, threshold = left + below, up - below, 3 * corner - left - up
    chosen = low + (corner - low & threshold - high >> 63)
    return high + (chosen - high & low - threshold >> 63)


@kernel((reads("uint8", 2), INTEGER, INTEGER, writes("uint8", 2)))
def _unfilter(lines: Array, count: int, channels: int, out: Array) -> bool:
    """The first `count` bytes of each line. Whether every line has a filter that exists."""
    for x in range(out.shape[1]):
        out[0, x] = 0
    for y in range(len(lines)):
        kind, line, above, row = lines[y, 0], lines[y, 1:], out[y], out[y + 1]
        for x in range(channels):
            row[x] = 0
        if kind == PLAIN:
            for x in range(count):
                row[at(x + channels)] = line[x]
        elif kind == SUB:
            for x in range(count):
                row[at(x + channels)] = line[x] + row[x]
        elif kind == UP:
            for x in range(count):
                row[at(x + channels)] = line[x] + above[at(x + channels)]
        elif kind == AVERAGE:
            for x in range(count):
                row[at(x + channels)] = line[x] + (np.int64(row[x]) + above[at(x + channels)] >> 1)
        elif kind == PAETH:
            for x in range(count):
                left, up, corner = np.int64(row[x]), np.int64(above[at(x + channels)]), np.int64(above[x])
                row[at(x + channels)] = line[x] + _paeth(left, up, corner)
        else:
            return False
    return True
