"""The program of a worker process."""

import gc
import mmap
import os
import sys
import threading
import time
from itertools import islice
from multiprocessing import connection
from queue import SimpleQueue
from typing import Any

from batchloom.columns import memory
from batchloom.runtime.executors import shared_memory
from batchloom.runtime.executors.channel import BULK, Channel, receive_descriptors
from batchloom.runtime.executors.reach import is_library
from batchloom.runtime.executors.remote import RemotePass

COLLECT_BYTES = 1 << 23
"""Users' objects may hold shared arrays in cycles. From this size on, freeing them is worth a collection."""


def main(handle: int, mapping: int = -1) -> None:
    """For a worker that no template has made."""
    threading.Thread(target=_watch, args=(os.getppid(),), daemon=True).start()
    serve(handle, mapping)


def _watch(parent: int) -> None:
    """The link stays open after the parent's death, if a fork of the parent lives on."""
    while os.getppid() == parent:
        time.sleep(0.5)
    os._exit(0)


def serve(handle: int, mapping: int) -> None:
    link = connection.Connection(handle) if os.name == "posix" else connection.PipeConnection(handle)  # type: ignore[attr-defined]
    channel = Channel(link, mmap.mmap(mapping, 0) if mapping >= 0 else None, half=1)
    memory.empty = channel.empty
    if os.name == "posix":
        os.set_inheritable(handle, False)
    if mapping >= 0:
        os.close(mapping)
    inbox: SimpleQueue[tuple[Any, list[Any]]] = SimpleQueue()
    passes = _Passes(channel)
    threading.Thread(target=_listen, args=(channel, inbox, passes.ended), daemon=True).start()
    while True:
        passes.handle(*inbox.get())


class _Passes:
    def __init__(self, channel: Channel) -> None:
        self.channel, self.modules = channel, set(sys.modules)
        self.running: dict[int, RemotePass] = {}
        self.ended: set[int] = set()
        self.cached: dict[Any, Any] = {}

    def handle(self, header: Any, buffers: list[Any]) -> None:
        kind, session, *_ = header
        if kind == "end":
            self.ended.discard(session)
            if session in self.running:
                self.cached = self.running[session].cached()
                if self.running.pop(session).shared_bytes > COLLECT_BYTES:
                    gc.collect()
        elif kind == "stages":
            if session not in self.ended:
                self.running[session] = RemotePass(buffers[0], buffers[1], self.cached)
        elif session in self.ended:
            self.channel.send([])
        else:
            data, bulk = self.running[session].run(buffers[0], buffers[1:], self.channel.trail, BULK)
            sys.stdout.flush()
            self.channel.send(self.new_libraries(), [data, *bulk])

    def new_libraries(self) -> list[str]:
        if len(sys.modules) == len(self.modules):
            return []
        new = [name for name in list(sys.modules) if name not in self.modules]
        self.modules = set(sys.modules)
        return list(filter(is_library, new))


def _listen(channel: Channel, inbox: SimpleQueue[tuple[Any, list[Any]]], ended: set[int]) -> None:
    """Always reading, so that the parent never blocks on a full pipe, and so that its end is noticed."""
    try:
        while True:
            header, buffers = channel.receive()
            if header[0] == "end":
                ended.add(header[1])
            elif header[0] == "stages":
                loose = iter(buffers)
                buffers = [_published(channel, places, list(islice(loose, count))) for places, count in header[2]]
                del loose
            inbox.put((header, buffers))
            del buffers
    finally:
        os._exit(0)


def _published(channel: Channel, places: list[tuple[int, int]], loose: list[Any]) -> list[Any]:
    return shared_memory.attach(receive_descriptors(channel.connection, 1)[0], places) if places else loose
