"""Memory that a parent and its workers share. It has no name, so nothing is left however they end."""

import mmap
import os
import tempfile
import weakref
from collections import defaultdict, deque
from collections.abc import Sequence

import numpy as np

from batchloom.columns.forms import Array

AVAILABLE = os.name == "posix"
"""Whether descriptors can be passed to workers. Where they cannot, everything is copied through pipes."""
ALIGNMENT = 64


def anonymous_file() -> int:
    """A descriptor. Where the system has memfd, the size of /dev/shm does not limit it."""
    if hasattr(os, "memfd_create"):
        return os.memfd_create("batchloom")
    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())


def publish(buffers: Sequence[memoryview]) -> tuple[int, list[tuple[int, int]]]:
    """A descriptor of a file that holds `buffers`, and their places in it."""
    descriptor, places = anonymous_file(), []
    try:
        with open(descriptor, "wb", closefd=False) as file:
            for buffer in buffers:
                file.write(bytes(-file.tell() % ALIGNMENT))
                places.append((file.tell(), buffer.nbytes))
                file.write(buffer)
    except OSError:
        os.close(descriptor)
        raise
    return descriptor, places


def attach(descriptor: int, places: Sequence[tuple[int, int]]) -> list[memoryview]:
    """What was published. A worker that writes to it gets private copies of the pages that it changes."""
    whole = memoryview(mmap.mmap(descriptor, 0, access=mmap.ACCESS_COPY))
    os.close(descriptor)
    return [whole[start : start + size] for start, size in places]


class Arena:
    """Hands out parts of a mapping. A part is reused once the last view of it has died."""

    def __init__(self, memory: mmap.mmap, start: int, stop: int) -> None:
        self.memory, self.start, self.top, self.stop = memory, start, start, stop
        self.address = _address(memory)
        self.free: defaultdict[int, deque[int]] = defaultdict(deque)

    def allocate(self, size: int) -> Array | None:
        """`size` bytes, or None if the arena has run out."""
        step = max(mmap.PAGESIZE, 1 << size.bit_length() >> 3)
        rounded = -(-size // step) * step
        free = self.free[rounded]
        if free:
            offset = free.pop()
        elif self.top + rounded <= self.stop:
            offset, self.top = self.top, self.top + rounded
        else:
            return None
        part = np.frombuffer(self.memory, np.uint8, size, offset)
        weakref.finalize(part, free.append, offset).atexit = False
        return part

    def offset(self, buffer: memoryview) -> int | None:
        """Where `buffer` starts, if it lies in this arena."""
        offset = _address(buffer) - self.address
        return offset if self.start <= offset < self.stop else None


def _address(buffer: mmap.mmap | memoryview) -> int:
    return int(np.frombuffer(buffer, np.uint8, 1).__array_interface__["data"][0])
