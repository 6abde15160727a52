"""Ordinary JPEG files, decoded by libjpeg-turbo no further down, and no finer, than is needed."""

import struct

import numpy as np
import simplejpeg

from batchloom.columns.forms import Array
from batchloom.vision import pillow_formats
from batchloom.vision.orientation import NO_TURN, TURNS, stated_orientation, upright
from batchloom.vision.pictures import Need, Picture, Pixels, check_size

SIGNATURE, END = b"\xff\xd8\xff", b"\xff\xd9"
SEQUENTIAL, PROGRESSIVE, SCAN, APP1 = (0xC0, 0xC1), 0xC2, 0xDA, 0xE1
SEGMENT, FRAME = struct.Struct(">BBH"), struct.Struct(">BHHB")
MAX_SEGMENTS = 1024
CONTEXT_ROWS = 3
"""The decoded rows below the last that is needed: colour is interpolated between rows, and a filter rounds up."""
LEAST_REDUCED_WIDTH = 64
"""Below it, several of the decoder's scales give the same size, so the size does not choose one."""
UNWRITTEN = b"\x00\xff\x17\xfe\x01\xa5\xff\x00\x5a\x03\xfc\x81"


class Jpeg(Picture):
    def __init__(self, data: bytes, frame: int, scan: int, orientation: int, exif: bool) -> None:
        self.data, self.held, self.frame, self.orientation, self.exif = data, len(data), frame, orientation, exif
        _, self.height, self.width, components = FRAME.unpack_from(data, frame + 4)
        check_size(self.height, self.width)
        self.turn = TURNS.get(orientation, NO_TURN)
        self.shape = (self.width, self.height, 3) if self.turn.transposed else (self.height, self.width, 3)
        # A file that is cut short must fail whichever rows are needed.
        self.can_stop = data[frame + 1] in SEQUENTIAL and data[scan + 4] == components and data.rfind(END, scan) > 0

    def pixels(self, need: Need) -> Pixels:
        turn, factor = self.turn, need.factor if self.width >= LEAST_REDUCED_WIDTH else 1
        first, last, backwards = (
            (need.left, need.right, turn.columns_reversed)
            if turn.transposed
            else (need.top, need.bottom, turn.rows_reversed)
        )
        rows = (self.height - first if backwards else last) + CONTEXT_ROWS * factor
        stored = np.empty((-(-self.height // factor), -(-self.width // factor), 3), np.uint8)
        if not self._decode(min(rows, self.height) if self.can_stop else self.height, factor, stored):
            return Pixels(pillow_formats.decoded(self.data, self.exif))  # it forgives more, and knows a cut file
        row_shift = -self.shape[0] % factor if turn.rows_reversed else 0
        column_shift = -self.shape[1] % factor if turn.columns_reversed else 0
        return Pixels(upright(stored, self.orientation), factor, row_shift, column_shift)

    def _decode(self, rows: int, factor: int, out: Array) -> bool:
        """Whether it could. A header that claims only `rows` rows makes the decoder stop there."""
        data: bytes | bytearray = self.data
        out = out[: -(-rows // factor)]
        ending = out.data.cast("B")[-len(UNWRITTEN) :]
        ending[:] = UNWRITTEN[: len(ending)]
        if rows < self.height:
            data = bytearray(data)
            struct.pack_into(">H", data, self.frame + 5, rows)
        try:
            image = simplejpeg.decode_jpeg(data, min_height=len(out), min_width=out.shape[1], buffer=out)
        except ValueError as error:
            # It complains of the rows that are left over, after writing the rest.
            return rows < self.height and "extraneous bytes" in str(error) and ending != UNWRITTEN[: len(ending)]
        return bool(image.shape == out.shape)


def opened(data: bytes, exif: bool) -> Jpeg | None:
    """None for what is left to Pillow: CMYK, rare codings, odd headers, and orientation that only XMP states."""
    place, frame, orientation, in_xmp = 2, 0, None, False
    try:
        for _ in range(MAX_SEGMENTS):
            mark, kind, length = SEGMENT.unpack_from(data, place)
            if mark != 0xFF or kind == 0xFF:
                return None
            if kind == SCAN:
                break
            stop = place + 2 + length
            if kind in SEQUENTIAL or kind == PROGRESSIVE:
                frame = frame or place
            elif kind == APP1 and exif and orientation is None:
                if data.startswith(b"Exif\0\0", place + 4):
                    orientation = stated_orientation(data[place + 10 : stop])
                else:
                    in_xmp |= data.find(b"tiff:Orientation", place, stop) > 0
            place = stop
        bits, height, width, components = FRAME.unpack_from(data, frame + 4)
        if kind != SCAN or not frame or not height * width or (in_xmp and orientation is None):
            return None
        return Jpeg(data, frame, place, orientation or 1, exif) if bits == 8 and components in (1, 3) else None
    except (struct.error, IndexError):
        return None
