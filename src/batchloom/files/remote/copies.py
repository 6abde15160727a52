"""Whole downloads of the files that a server does not give in ranges."""

import os
import shutil
import tempfile
import weakref
from collections import defaultdict
from threading import Lock
from typing import IO, Any


class Copies:
    """They lie end to end in a temporary file that has no name, so that none outlasts its process."""

    def __init__(self) -> None:
        self.places: dict[str, tuple[IO[bytes], int, int]] = {}
        self.stores: dict[int, IO[bytes]] = {}
        """By process, since a fork reads what its parent has kept but must not write there."""
        self.locks: defaultdict[tuple[int, str | None], Lock] = defaultdict(Lock)

    def __reduce__(self) -> tuple[Any, ...]:
        return Copies, ()

    def __contains__(self, path: str) -> bool:
        return path in self.places

    def turn(self, path: str | None) -> Lock:
        """To hold while a file may be coming whole, so that it comes once."""
        return self.locks[os.getpid(), path]

    def keep(self, path: str, download: IO[bytes]) -> None:
        with self.turn(None):
            if (store := self.stores.get(os.getpid())) is None:
                store = self.stores[os.getpid()] = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
                weakref.finalize(self, store.close)
            start = store.tell()
            download.seek(0)
            shutil.copyfileobj(download, store)
            self.places[path] = store, start, store.tell() - start

    def size(self, path: str) -> int:
        return self.places[path][2]

    def read(self, path: str, start: int, stop: int) -> bytes:
        store, offset, size = self.places[path]
        parts = range(start, min(stop, size), 1 << 30)  # the system reads at most 2 GB at a call
        return b"".join(os.pread(store.fileno(), min(stop, size, at + parts.step) - at, offset + at) for at in parts)
