"""One end of the link between a parent and a worker process: small messages by pipe, bulk by shared memory."""

import math
import mmap
import pickle
import weakref
from collections import deque
from collections.abc import MutableSequence, Sequence
from itertools import count
from multiprocessing.connection import Connection
from typing import Any

import numpy as np

from batchloom.columns.forms import Array
from batchloom.runtime.executors.shared_memory import Arena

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

    def send(self, header: Any, buffers: Sequence[Any] = ()) -> None:
        parts = [self._lend(memoryview(buffer)) for buffer in buffers]
        returned = [self.returned.popleft() for _ in range(len(self.returned))]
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
        return part

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        """An array that can be sent without a copy, if there is room."""
        size = math.prod(shape) * dtype.itemsize
        part = self.arena.allocate(size) if self.arena is not None and size >= BULK and not dtype.hasobject else None
        return np.empty(shape, dtype) if part is None else part.view(dtype).reshape(shape)
