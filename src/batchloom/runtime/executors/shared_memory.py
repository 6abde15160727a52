"""Memory that a parent and its workers share. It has no name, so nothing is left however they end."""

import contextlib
import ctypes
import mmap
import os
import tempfile
import threading
import weakref
from bisect import bisect_left
from collections import deque
from collections.abc import Sequence
from typing import Any

import numpy as np

from batchloom.columns.forms import Array

AVAILABLE = os.name == "posix"
"""Whether descriptors can be passed to workers. Where they cannot, everything is copied through pipes."""
ALIGNMENT = 64
PUBLISHED_BYTES = 1 << 15
IDLE_BYTES, IDLE_PARTS = 1 << 25, 4
"""An arena keeps free pages for so many bytes and so many of its recent parts: new ones cost more than a copy."""

MFD_CLOEXEC = 1
memfd_create = getattr(ctypes.CDLL(None), "memfd_create", None) if AVAILABLE else None
"""From the C library, since builds of Python for old systems, such as conda-forge's, lack `os.memfd_create`."""


def anonymous_file() -> int:
    """A descriptor. Where the system has memfd, the size of /dev/shm does not limit it."""
    if memfd_create is not None and (descriptor := memfd_create(b"batchloom", MFD_CLOEXEC)) >= 0:
        return descriptor
    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())


class Published:
    """Buffers in one file that workers map or, where that cannot be made, to be sent to each."""

    def __init__(self, buffers: Sequence[Any]) -> None:
        self.descriptor, self.places, self.loose = -1, list[tuple[int, int]](), list(buffers)
        if AVAILABLE and sum(map(len, buffers)) >= PUBLISHED_BYTES:
            with contextlib.suppress(OSError):
                self.descriptor = anonymous_file()
                weakref.finalize(self, os.close, self.descriptor).atexit = False
                self.places, self.loose = _write(self.descriptor, buffers), []


def _write(descriptor: int, buffers: Sequence[Any]) -> list[tuple[int, int]]:
    places = []
    with open(descriptor, "wb", closefd=False) as file:
        for buffer in buffers:
            file.write(bytes(-file.tell() % ALIGNMENT))
            places.append((file.tell(), len(buffer)))
            file.write(buffer)
    return places


def attach(descriptor: int, places: Sequence[tuple[int, int]]) -> list[memoryview]:
    """What was published. A worker that writes to it gets private copies of the pages that it changes."""
    whole = memoryview(mmap.mmap(descriptor, 0, access=mmap.ACCESS_COPY))
    os.close(descriptor)
    return [whole[start : start + size] for start, size in places]


def give_back(memory: mmap.mmap, start: int, stop: int) -> None:
    """Let the system have the pages that lie wholly in this range, where it can take them. They then read as zeros."""
    start, stop = whole_pages(start), stop - stop % mmap.PAGESIZE
    if start < stop:
        with contextlib.suppress(AttributeError, OSError):
            memory.madvise(mmap.MADV_REMOVE, start, stop - start)


def whole_pages(size: int) -> int:
    return size + -size % mmap.PAGESIZE


class Arena:
    """Hands out parts of a mapping, each as low as it fits. A part is reused once the last view of it has died."""

    def __init__(self, memory: mmap.mmap, start: int, stop: int) -> None:
        self.memory, self.start, self.stop = memory, start, stop
        self.address = _address(memory)
        self.edges = [start, stop]
        """The start and the stop of each free stretch, in order."""
        self.dead: deque[tuple[int, int]] = deque()
        self.recent: deque[int] = deque(maxlen=32)
        self.idle = 0
        """About how many free bytes still have pages."""
        self.pid, self.lock = os.getpid(), threading.Lock()

    def allocate(self, size: int) -> Array | None:
        """`size` bytes, or None if the arena has run out or is that of the process from which this one was forked."""
        if self.pid != os.getpid():
            return None
        rounded, edges = whole_pages(size), self.edges
        with self.lock:
            self.recent.append(rounded)
            self._reclaim()
            place = next((at for at in range(0, len(edges), 2) if edges[at + 1] - edges[at] >= rounded), None)
            if place is None:
                return None
            offset = edges[place]
            self._toggle(offset, offset + rounded)
            self.idle = max(0, self.idle - rounded)
        part = np.frombuffer(self.memory, np.uint8, size, offset)
        weakref.finalize(part, self.dead.append, (offset, offset + rounded)).atexit = False
        return part

    def _reclaim(self) -> None:
        while self.dead:
            start, stop = self.dead.popleft()
            self._toggle(start, stop)
            self.idle += stop - start
        if self.idle > IDLE_BYTES + IDLE_PARTS * max(self.recent):
            self.idle = 0
            for start, stop in zip(self.edges[::2], self.edges[1::2], strict=True):
                give_back(self.memory, start, stop)

    def _toggle(self, *ends: int) -> None:
        """Free a stretch that is in use, or the reverse. Neighbours merge, since an edge that they share cancels."""
        for end in ends:
            place = bisect_left(self.edges, end)
            if self.edges[place : place + 1] == [end]:
                del self.edges[place]
            else:
                self.edges.insert(place, end)

    def offset(self, buffer: memoryview) -> int | None:
        """Where `buffer` starts, if it lies in this arena."""
        offset = _address(buffer) - self.address
        return offset if self.start <= offset < self.stop else None


def _address(buffer: mmap.mmap | memoryview) -> int:
    return int(np.frombuffer(buffer, np.uint8, 1).__array_interface__["data"][0])
