"""A number for a sample that is the same in every process."""

import zlib
from contextlib import suppress
from os import PathLike
from typing import Any

import numpy as np

from batchloom.columns.forms import is_array_type, to_numpy
from batchloom.columns.layout import layout_of
from batchloom.columns.snapshot import ATOMS


def checksum(sample: Any, start: int = 0) -> int:
    """Plain values, arrays, images and their structures count; of another object, those among its attributes."""
    kind = type(sample)
    if kind is bytes:
        return zlib.crc32(sample, start)
    if kind in ATOMS or isinstance(sample, PathLike) or (kind is list and ATOMS.issuperset(map(type, sample))):
        return zlib.crc32(str(sample).encode(errors="surrogatepass"), start)
    if kind is dict or kind is list or kind is tuple:
        parts = sample.values() if kind is dict else sample
    elif (layout := layout_of(sample)) is not None:
        parts = layout.values(sample)
    else:
        names = getattr(sample, "__dict__", None) or getattr(kind, "__slots__", ())
        values = (getattr(sample, name, None) for name in names if not name.startswith("_"))
        parts = [kind.__name__, *(value for value in values if _is_flat(value))]
        with suppress(TypeError):
            if is_array_type(kind) or hasattr(kind, "__array_interface__"):
                array = sample if kind is np.ndarray else to_numpy(sample)[0]
                parts = array.ravel().tolist() if array.dtype.hasobject else [array.tobytes()]
    for part in parts:
        start = checksum(part, start)
    return start


def _is_flat(value: Any) -> bool:
    return ATOMS.issuperset(map(type, value if type(value) is list else [value])) or is_array_type(type(value))
