"""Ordinary JPEG files, of which libjpeg-turbo decodes no more, and no finer, than is needed."""

import struct
from functools import lru_cache

import numpy as np
import simplejpeg

from batchloom.columns.forms import Array
from batchloom.vision import pillow_formats
from batchloom.vision.orientation import NO_TURN, TURNS, stated_orientation, upright
from batchloom.vision.pictures import ImageError, Need, Picture, Pixels, check_size

SIGNATURE = b"\xff\xd8\xff"
SEQUENTIAL, PROGRESSIVE, HUFFMAN, SCAN, RESTARTS, APP1 = (0xC0, 0xC1), 0xC2, 0xC4, 0xDA, 0xDD, 0xE1
FOR_THE_DECODER = (0xDB, 0xE0, 0xEE)
"""The quantisation tables, and the JFIF and Adobe segments, which give the colour space."""
SEGMENT, FRAME = struct.Struct(">BBH"), struct.Struct(">BHHB")
MAX_SEGMENTS, MAX_UNIT_BLOCKS = 1024, 10
CONTEXT = 3
"""The decoded pixels beyond those that are needed: colour is interpolated, and a filter rounds outwards."""
LEAST_WIDTH = 64
"""Below it, several of the decoder's scales give the same size, so the size does not choose one."""
WORTH_CROPPING = 0.75
"""The share of the area above which cutting it out costs more than it saves."""
KEPT = {2: 15, 4: 6, 8: 1}
"""By reduction, the coefficients of a block that are worth decoding, given that a filter then halves it again."""


class Jpeg(Picture):
    def __init__(self, data: bytes, exif: bool) -> None:
        """Raises a ValueError or a struct.error for a header that is left to Pillow."""
        self.data, self.nbytes = data, len(data)
        self.kept, self.codes, self.frame, self.interval = [data[:2]], b"", b"", 0
        place, orientation, in_xmp = 2, None, False
        for _ in range(MAX_SEGMENTS):
            mark, kind, length = SEGMENT.unpack_from(data, place)
            start, place = place + SEGMENT.size, place + 2 + length
            if mark != 0xFF or kind in (0xFF, SCAN):
                break
            if kind in FOR_THE_DECODER:
                self.kept.append(data[start - SEGMENT.size : place])
            elif kind == HUFFMAN:
                self.codes += data[start:place]
            elif (kind in SEQUENTIAL or kind == PROGRESSIVE) and not self.frame:
                self.coding, self.frame = kind, data[start:place]
            elif kind == RESTARTS:
                self.interval = int.from_bytes(data[start:place][:2])
            elif kind == APP1 and exif and orientation is None:
                if data.startswith(b"Exif\0\0", start):
                    orientation = stated_orientation(data[start + 6 : place])
                else:
                    in_xmp |= data.find(b"tiff:Orientation", start, place) > 0
        bits, self.height, self.width, components = FRAME.unpack_from(self.frame)
        if (mark, kind, bits) != (0xFF, SCAN, 8) or components not in (1, 3) or (in_xmp and orientation is None):
            raise ValueError
        self.scan_header, self.scan, self.orientation = data[start:place], place, orientation or 1
        self.subsampled = len(set(self.frame[FRAME.size + 1 :: 3])) > 1
        self.turn = TURNS.get(self.orientation, NO_TURN)
        self.shape = (self.width, self.height, 3) if self.turn.transposed else (self.height, self.width, 3)

    def pixels(self, need: Need) -> Pixels:
        turn, factor = self.turn, need.factor if self.width >= LEAST_WIDTH else 1
        margin = CONTEXT * factor if factor > 1 or self.subsampled else 0
        rows = _stored(need.top, need.bottom, self.shape[0], turn.rows_reversed, margin)
        columns = _stored(need.left, need.right, self.shape[1], turn.columns_reversed, margin)
        stored = self._part(*((columns, rows) if turn.transposed else (rows, columns)), factor)
        if stored is None and (stored := _decoded(self.data, self.height, self.width, factor)) is None:
            stored, factor = pillow_formats.decoded(self.data, exif=False), 1  # it forgives more, and knows a cut file
            if stored.shape[:2] != (self.height, self.width):
                raise ImageError("it is damaged: its header gives several sizes")
        row_shift = -self.shape[0] % factor if turn.rows_reversed else 0
        column_shift = -self.shape[1] % factor if turn.columns_reversed else 0
        return Pixels(upright(stored, self.orientation), factor, row_shift, column_shift)

    def _part(self, rows: tuple[int, int], columns: tuple[int, int], factor: int) -> Array | None:
        """The image with only these decoded; None if it is better decoded whole."""
        (top, bottom), (left, right), height, width = rows, columns, self.height, self.width
        left, right = max(0, min(left, right - LEAST_WIDTH)), min(width, max(right, LEAST_WIDTH))
        if self.coding == PROGRESSIVE or (
            factor == 1 and (bottom - top) * (right - left) > WORTH_CROPPING * height * width
        ):
            return None
        from batchloom.vision import huffman, jpeg_crop  # they load Numba

        codes = huffman.codes(self.codes)
        if codes is None or (unit := _unit(self.frame[FRAME.size :], self.scan_header, codes.names, factor)) is None:
            return None
        blocks, tall, wide = unit
        down, across = -(-height // tall), -(-width // wide)
        box = top // tall, -(-bottom // tall), left // wide, -(-right // wide)
        top, left = box[0] * tall, box[2] * wide
        size = min(box[1] * tall, height) - top, min(box[3] * wide, width) - left
        frame = self.frame[:1] + struct.pack(">HH", *size) + self.frame[5:]
        segments = (self.coding, frame), (HUFFMAN, codes.definitions), (SCAN, self.scan_header)
        header = b"".join(self.kept + [SEGMENT.pack(0xFF, kind, 2 + len(body)) + body for kind, body in segments])
        scan = np.frombuffer(self.data, np.uint8)[self.scan :]
        file = np.empty(len(header) + jpeg_crop.room(scan), np.uint8)
        file.data[: len(header)] = header
        interval = self.interval or down * across
        length = jpeg_crop.crop(scan, codes.tables, blocks, down, across, interval, np.array(box), file[len(header) :])
        if length == jpeg_crop.FAILED or (part := _decoded(file[: len(header) + length], *size, factor)) is None:
            return None
        stored = np.empty((-(-height // factor), -(-width // factor), 3), np.uint8)
        stored[top // factor :, left // factor :][: len(part), : part.shape[1]] = part
        return stored


def opened(data: bytes, exif: bool) -> Jpeg | None:
    """None for what is left to Pillow: CMYK, rare codings, odd headers, and orientation that only XMP states."""
    try:
        jpeg = Jpeg(data, exif)
    except (struct.error, ValueError):
        return None
    check_size(jpeg.height, jpeg.width)
    return jpeg


def _stored(start: int, stop: int, size: int, reversed: bool, margin: int) -> tuple[int, int]:
    start, stop = (size - stop, size - start) if reversed else (start, stop)
    return max(start - margin, 0), min(stop + margin, size)


def _decoded(data: bytes | Array, height: int, width: int, factor: int) -> Array | None:
    """None if the decoder has any complaint."""
    out = np.empty((-(-height // factor), -(-width // factor), 3), np.uint8)
    try:
        image = simplejpeg.decode_jpeg(data, min_height=len(out), min_width=out.shape[1], buffer=out)
    except ValueError:
        return None
    return out if image.shape == out.shape else None


@lru_cache(16)
def _unit(components: bytes, scan: bytes, names: bytes, factor: int) -> tuple[Array, int, int] | None:
    """The blocks of a unit as `jpeg_crop` takes them, and its height and width; None unless there is one scan."""
    count = len(components) // 3
    if count not in (1, 3) or len(scan) != 2 * count + 4 or scan[1:-3:2] != components[::3]:
        return None
    shapes = [(each & 15, each >> 4) if count > 1 else (1, 1) for each in components[1::3]]
    down, across = map(max, *shapes, (1, 1))
    blocks = []
    for component, (tables, (tall, wide)) in enumerate(zip(scan[2:-3:2], shapes, strict=True)):
        kept = KEPT.get(min(factor * tall // down, factor * wide // across), 64)
        blocks += [(component, names.find(tables >> 4), names.find(0x10 | tables & 15), kept)] * (tall * wide)
    if not 0 < len(blocks) <= MAX_UNIT_BLOCKS or min(map(min, blocks)) < 0:
        return None
    return np.array(blocks), 8 * down, 8 * across
