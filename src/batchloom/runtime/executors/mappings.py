"""Arrays that lie in a mapped file or in shared memory. A worker maps the same pages, in place of a copy."""

import contextlib
import mmap
import os
import re
from bisect import bisect
from functools import cached_property
from io import FileIO
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import byte_bounds

from batchloom.columns.forms import Array

MAPS = Path("/proc/self/maps")
SHARED = re.compile(rb"^(\w+)-(\w+) .(.).s (\w+) \S+ (\d+) +(/.*)$", re.MULTILINE)
LISTED = MAPS.exists()
DELETED = " (deleted)"


class _Region(NamedTuple):
    start: int
    stop: int
    writable: bool
    offset: int
    path: str
    inode: int = 0


class _File:
    """Pickled once for all the arrays in it."""

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __reduce__(self) -> tuple[Any, ...]:
        return _map, self.arguments


class Mappings:
    """This process's shared mappings. It holds open the files that have no name, for as long as it lives."""

    def __init__(self, same_machine: bool) -> None:
        self.same_machine = same_machine
        self.files: dict[tuple[str, int, int], _File | None] = {}
        self.held: list[FileIO] = []

    def __del__(self) -> None:
        for file in self.held:
            file.close()

    @cached_property
    def regions(self) -> list[_Region]:
        return [
            _Region(int(start, 16), int(stop, 16), write == b"w", int(offset, 16), os.fsdecode(path), int(inode))
            for start, stop, write, offset, inode, path in SHARED.findall(MAPS.read_bytes())
            if not path.startswith(b"/memfd:batchloom")  # batches, whose memory is used again
        ]

    def reduce(self, array: Array) -> Any:
        if array.base is None or not array.size or array.dtype.hasobject:
            return NotImplemented
        low, high = byte_bounds(array)
        region = self._region(array, low)
        if region is None or high > region.stop:
            return NotImplemented
        # A tensor counts as writable even where its pages are not.
        access = mmap.ACCESS_WRITE if region.writable else [mmap.ACCESS_READ, mmap.ACCESS_COPY][array.flags.writeable]
        key = region.path, region.inode, access
        if key not in self.files:
            path = self._path(region)
            self.files[key] = None if path is None else _File(path, access, region.inode)
        if self.files[key] is None:
            return NotImplemented
        offset = array.__array_interface__["data"][0] - region.start + region.offset
        names = {name: vars(array)[name] for name in ("filename", "offset", "mode")} if type(array) is np.memmap else {}
        return _view, (array.shape, array.dtype, self.files[key], offset, array.strides, array.flags.writeable, names)

    def _region(self, array: Any, address: int) -> _Region | None:
        if LISTED:
            place = bisect(self.regions, address, key=lambda region: region.start)
            return self.regions[place - 1] if place else None
        while isinstance(array.base, np.ndarray):  # where the system does not tell, NumPy knows of its own maps
            array = array.base
        if type(array) is np.memmap and isinstance(array.base, mmap.mmap) and array.mode != "c" and array.filename:
            return _Region(*byte_bounds(array), array.mode != "r", array.offset, str(array.filename))
        return None

    def _path(self, region: _Region) -> str | None:
        if not region.path.endswith(DELETED):
            elsewhere = not self.same_machine and region.path.startswith("/dev/shm/")
            return region.path if os.path.isfile(region.path) and not elsewhere else None
        for link in Path("/proc/self/fd").iterdir() if self.same_machine else ():
            with contextlib.suppress(OSError):
                if os.readlink(link) == region.path and link.stat().st_ino == region.inode:
                    self.held.append(FileIO(link))
                    return f"/proc/{os.getpid()}/fd/{self.held[-1].fileno()}"
        return None


def _map(path: str, access: int, inode: int) -> mmap.mmap:
    """`inode` only makes the pickles of two files differ, when they come to have the same path."""
    with open(path, "r+b" if access == mmap.ACCESS_WRITE else "rb") as file:
        return mmap.mmap(file.fileno(), 0, access=access)


def _view(shape: Any, dtype: Any, memory: mmap.mmap, offset: int, strides: Any, writable: bool, names: Any) -> Array:
    # An `np.memmap` that lies directly on a map is taken to start at its `offset`, which a view does not.
    whole: Any = np.ndarray(len(memory), np.uint8, memory)
    array: Array = np.ndarray.__new__(np.memmap if names else np.ndarray, shape, dtype, whole, offset, strides)
    array.flags.writeable = writable
    if names:
        vars(array).update(names, _mmap=memory)
    return array
