"""The header of the idx files in which MNIST and its relatives come. The values follow it, big-endian."""

import re
import struct

import numpy as np

DTYPES = {8: "u1", 9: "i1", 11: ">i2", 12: ">i4", 13: ">f4", 14: ">f8"}
NAME = re.compile(r"idx\d-u?(byte|short|int|float|double)(\.(gz|zst|bz2|xz))?$")


def is_idx(head: bytes) -> bool:
    return len(head) >= 4 and head[:2] == bytes(2) and head[2] in DTYPES and 0 < head[3] <= (len(head) - 4) // 4


def idx_header(head: bytes) -> tuple[tuple[int, ...], np.dtype[np.generic], int]:
    """The array's shape and dtype, and where its values begin."""
    return struct.unpack_from(f">{head[3]}I", head, 4), np.dtype(DTYPES[head[2]]), 4 + 4 * head[3]
