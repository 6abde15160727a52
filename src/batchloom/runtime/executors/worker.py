"""The program of a worker process."""

import contextlib
import gc
import mmap
import os
import sys
import threading
from multiprocessing import connection
from queue import SimpleQueue
from typing import Any

from batchloom.columns import memory
from batchloom.runtime.executors import shared_memory
from batchloom.runtime.executors.channel import BULK, Channel, receive_descriptors
from batchloom.runtime.executors.remote import RemotePass

COLLECT_BYTES = 1 << 23
"""Users' objects may hold shared arrays in cycles. From this size on, freeing them is worth a collection."""


def main(handle: int, mapping: int) -> None:
    _die_with_parent()
    link = connection.Connection(handle) if os.name == "posix" else connection.PipeConnection(handle)  # type: ignore[attr-defined]
    channel = Channel(link, mmap.mmap(mapping, 0) if mapping >= 0 else None, half=1)
    memory.empty = channel.empty
    inbox: SimpleQueue[tuple[Any, list[Any]]] = SimpleQueue()
    ended: set[int] = set()
    threading.Thread(target=_listen, args=(channel, inbox, ended), daemon=True).start()
    passes: dict[int, RemotePass] = {}
    while True:
        _serve(channel, passes, ended, *inbox.get())


def _serve(channel: Channel, passes: dict[int, RemotePass], ended: set[int], header: Any, buffers: list[Any]) -> None:
    kind, session, *details = header
    if kind == "end":
        ended.discard(session)
        if session in passes and passes.pop(session).shared_bytes > COLLECT_BYTES:
            gc.collect()
    elif kind == "stages":
        sys.path[:], folder = details[:2]
        with contextlib.suppress(OSError):
            os.chdir(folder)
        if session not in ended:
            passes[session] = RemotePass(buffers[0], buffers[1:])
    elif session in ended:
        channel.send(None)
    else:
        data, bulk = passes[session].run(buffers[0], buffers[1:], channel.trail, BULK)
        sys.stdout.flush()
        channel.send(None, [data, *bulk])


def _listen(channel: Channel, inbox: SimpleQueue[tuple[Any, list[Any]]], ended: set[int]) -> None:
    """Always reading, so that the parent never blocks on a full pipe, and so that its end is noticed."""
    try:
        while True:
            header, buffers = channel.receive()
            if header[0] == "end":
                ended.add(header[1])
            elif header[0] == "stages" and header[4]:
                buffers += shared_memory.attach(receive_descriptors(channel.connection, 1)[0], header[4])
            inbox.put((header, buffers))
            del buffers
    finally:
        os._exit(0)


def _die_with_parent() -> None:
    """The listener needs the interpreter lock to exit. On Linux, the end of standard input kills without it."""
    if sys.platform == "linux":
        import fcntl

        fcntl.fcntl(0, fcntl.F_SETOWN, os.getpid())
        fcntl.fcntl(0, fcntl.F_SETFL, os.O_ASYNC | os.O_NONBLOCK)
