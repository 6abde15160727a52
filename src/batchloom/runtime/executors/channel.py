"""One end of the link between a parent and a worker process: small messages by pipe, bulk by shared memory."""

import contextlib
import math
import mmap
import os
import pickle
import socket
import threading
import weakref
from collections import deque
from collections.abc import MutableSequence, Sequence
from itertools import count
from multiprocessing.connection import Connection, Pipe
from typing import Any

import numpy as np

from batchloom.columns.forms import Array
from batchloom.runtime.executors.shared_memory import AVAILABLE, Arena, anonymous_file, give_back

ARENA_BYTES = 1 << 31
"""Address space for each direction. Only the pages that are used cost memory."""
MAPPING_BYTES = mmap.ALLOCATIONGRANULARITY + 2 * ARENA_BYTES
BULK = 1 << 15
"""From this size on, a buffer goes by shared memory."""


class Channel:
    """Each end owns half of `memory`, and lends parts of it to the other until the last view there has died.

    With no memory, or when the arena has run out, buffers are copied through the pipe.
    """

    def __init__(self, connection: Connection, memory: mmap.mmap | None, half: int) -> None:
        self.connection, self.memory = connection, memory
        self.arena: Arena | None = None
        self.trail: MutableSequence[int] = [0, 0]
        if memory is not None:
            start = mmap.ALLOCATIONGRANULARITY + half * ARENA_BYTES
            self.arena = Arena(memory, start, start + ARENA_BYTES)
            self.trail = memoryview(memory)[:16].cast("q")  # type: ignore[assignment]
        self.lent: dict[int, memoryview] = {}
        self.returned: deque[int] = deque()
        self.tokens = count()
        self.borrowed: dict[int, tuple[int, int, weakref.ref[Array]]] = {}
        self.inherited: dict[Connection, list[Array | None]] = {}
        """The borrowed parts that forks of this process can see, by a pipe that ends when those forks have."""
        _channels.add(weakref.ref(self, _channels.discard))

    def send(self, header: Any, buffers: Sequence[Any] = ()) -> None:
        parts = [self._lend(memoryview(buffer)) for buffer in buffers]
        self._forget_ended_forks()
        returned = [self.returned.popleft() for _ in range(len(self.returned))]
        for token in returned:
            del self.borrowed[token]
        self.connection.send_bytes(pickle.dumps((header, parts, returned), protocol=5))

    def _lend(self, buffer: memoryview) -> Any:
        if self.arena is not None and buffer.nbytes >= BULK:
            offset = self.arena.offset(buffer)
            if offset is None and (part := self.arena.allocate(buffer.nbytes)) is not None:
                part[:] = np.frombuffer(buffer, np.uint8)
                buffer = part.data
                offset = self.arena.offset(buffer)
            if offset is not None:
                self.lent[token := next(self.tokens)] = buffer
                return token, offset, buffer.nbytes
        return bytearray(buffer)

    def receive(self) -> tuple[Any, list[Any]]:
        header, parts, returned = pickle.loads(self.connection.recv_bytes())
        for token in returned:
            del self.lent[token]
        return header, [self._borrow(*part) if isinstance(part, tuple) else part for part in parts]

    def _borrow(self, token: int, offset: int, size: int) -> Array:
        assert self.memory is not None
        part = np.frombuffer(self.memory, np.uint8, size, offset)
        weakref.finalize(part, self.returned.append, token).atexit = False
        self.borrowed[token] = offset, offset + size, weakref.ref(part)
        return part

    def _forget_ended_forks(self) -> None:
        for pipe in list(self.inherited):
            if pipe.poll():
                self.inherited.pop(pipe, None)

    def release(self) -> None:
        """Once the other end has ended: free all memory but the parts that are in use, which would keep the rest."""
        if self.memory is not None:
            start = mmap.ALLOCATIONGRANULARITY
            for stop, after in sorted(place[:2] for place in list(self.borrowed.values()) if place[2]() is not None):
                give_back(self.memory, start, stop)
                start = max(start, after)  # parts may be views of one array
            give_back(self.memory, start, len(self.memory))

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        """An array that can be sent without a copy, if there is room."""
        size = math.prod(shape) * dtype.itemsize
        part = self.arena.allocate(size) if self.arena is not None and size >= BULK and not dtype.hasobject else None
        return np.empty(shape, dtype) if part is None else part.view(dtype).reshape(shape)


def channel_memory(cleanup: contextlib.ExitStack) -> tuple[mmap.mmap | None, int]:
    """The memory for a new channel, and a descriptor of it that `cleanup` closes; or None and -1 if there is none."""
    if AVAILABLE:
        with contextlib.suppress(OSError):
            descriptor = anonymous_file()
            cleanup.callback(os.close, descriptor)
            os.ftruncate(descriptor, MAPPING_BYTES)
            return mmap.mmap(descriptor, 0), descriptor
    return None, -1


def send_descriptors(connection: Connection, descriptors: Sequence[int]) -> None:
    """Unlike `multiprocessing`, this waits for no acknowledgement, which other messages could overtake."""
    with socket.socket(fileno=os.dup(connection.fileno())) as link:
        link.setblocking(True)  # a default timeout would have changed that, for the connection too
        socket.send_fds(link, [b"."], descriptors)


def receive_descriptors(connection: Connection, most: int) -> list[int]:
    with socket.socket(fileno=os.dup(connection.fileno())) as link:
        link.setblocking(True)
        descriptors = socket.recv_fds(link, 1, most)[1]
    for descriptor in descriptors:
        os.set_inheritable(descriptor, False)
    return descriptors


_channels: set[weakref.ref[Channel]] = set()
_forking = threading.local()
_lifelines: list[Connection] = []


def _before_fork() -> None:
    """A fork sees the batches that are alive now, so their memory must not be used again while it runs."""
    _forking.ends = ()
    for channel in filter(None, [reference() for reference in _channels.copy()]):
        channel._forget_ended_forks()
        parts = [place[2]() for place in list(channel.borrowed.values())]
        if any(part is not None for part in parts):
            _forking.ends = _forking.ends or Pipe(duplex=False)
            channel.inherited[_forking.ends[0]] = parts


def _after_fork_in_child() -> None:
    _lifelines.extend(vars(_forking).pop("ends", ())[1:])


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork, after_in_parent=lambda: vars(_forking).clear(), after_in_child=_after_fork_in_child
    )
