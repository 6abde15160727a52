"""Reduces batches to their real values, so that sides can be compared whatever their order."""

import zlib
from collections.abc import Mapping

import numpy as np


def as_array(column):
    return column.asnumpy() if hasattr(column, "asnumpy") else np.asarray(column)


def columns(batch):
    if isinstance(batch, Mapping):
        batch = [batch[key] for key in sorted(batch)]
    return [as_array(column) for column in (batch if isinstance(batch, tuple | list) else [batch])]


def dense_rows(batch):
    """Each row's fields, joined."""
    flat = [np.ascontiguousarray(column).reshape(len(column), -1).view(np.uint8) for column in columns(batch)]
    return np.concatenate(flat, axis=1)


def unpadded_rows(batch, pads=(0,)):
    """Each row's fields without their padding, for data that never holds its pad value."""
    for row in zip(*columns(batch), strict=True):
        yield b"|".join(field[field != pad].tobytes() for field, pad in zip(row, pads, strict=True))


def digest(rows):
    """The number of rows, and a checksum that ignores their order."""
    checksums = [zlib.crc32(row) for row in rows]
    return [len(checksums), sum(checksums)]
