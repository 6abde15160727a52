"""EXIF orientation: how a stored image is turned upright."""

import struct
from typing import Any, NamedTuple

from batchloom.columns.forms import Array

ORIENTATION_TAG = 0x0112
SHORT, LONG = 3, 4
ENTRY_BYTES = 12


class Turn(NamedTuple):
    """Rows and columns change places, and then either is reversed."""

    transposed: bool = False
    rows_reversed: bool = False
    columns_reversed: bool = False


TURNS = {
    2: Turn(columns_reversed=True),
    3: Turn(rows_reversed=True, columns_reversed=True),
    4: Turn(rows_reversed=True),
    5: Turn(transposed=True),
    6: Turn(transposed=True, columns_reversed=True),
    7: Turn(transposed=True, rows_reversed=True, columns_reversed=True),
    8: Turn(transposed=True, rows_reversed=True),
}
NO_TURN = Turn()
INVERSES = {6: 8, 8: 6}
"""Every other turn undoes itself."""


def upright(array: Array, orientation: Any) -> Array:
    """A view."""
    if (turn := TURNS.get(orientation)) is None:
        return array
    array = array.swapaxes(0, 1) if turn.transposed else array
    return array[:: -1 if turn.rows_reversed else 1, :: -1 if turn.columns_reversed else 1]


def stated_orientation(tiff: bytes) -> int | None:
    """The tag's value in the first directory of EXIF data. Pillow's parser costs a tenth of decoding a photo."""
    order = "<" if tiff.startswith(b"II") else ">"
    try:
        (start,) = struct.unpack_from(f"{order}I", tiff, 4)
        (count,) = struct.unpack_from(f"{order}H", tiff, start)
        for entry in range(start + 2, start + 2 + count * ENTRY_BYTES, ENTRY_BYTES):
            tag, kind = struct.unpack_from(f"{order}HH", tiff, entry)
            if tag == ORIENTATION_TAG and kind in (SHORT, LONG):
                return struct.unpack_from(order + ("H" if kind == SHORT else "I"), tiff, entry + 8)[0]
    except struct.error:
        pass
    return None
