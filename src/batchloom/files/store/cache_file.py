"""The cache file: a signature, aligned buffers, a JSON index, and the index's length and checksum.

Rows of one schema form a part. There is one part, unless the samples' types vary.
"""

import json
import mmap
import os
import shutil
import struct
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from isal.isal_zlib import crc32

from batchloom.blocks.block import Block
from batchloom.blocks.combined import locate, scattered
from batchloom.blocks.origins import Origins
from batchloom.blocks.progress import progress
from batchloom.columns.column import Column
from batchloom.columns.forms import Array
from batchloom.columns.kernels import offsets_of, run_indices
from batchloom.files.store.buffers import Reader, flatten, reader

VERSION = 2
SIGNATURE = b"batchloom cache\n"
FOOTER = struct.Struct("<QI")
ALIGNMENT = 64
COPY_BYTES = 1 << 22


@dataclass
class _Part:
    number: int
    count: int = 0
    checksums: dict[int, int] = field(default_factory=dict)


class Writer:
    """Spills each buffer to a file of its own in `scratch`, adds the rest to the largest and renames that into place.

    Every spill starts as a cache file does, so the largest, which may be all the pixels, is written only once.
    """

    def __init__(self, scratch: Path) -> None:
        self.scratch = scratch
        self.parts: dict[str, _Part] = {}
        self.runs: list[list[int]] = []

    def append(self, column: Column) -> None:
        if not len(column):
            return
        buffers: list[list[Array]] = []
        part = self.parts.setdefault(json.dumps(flatten(column, buffers)), _Part(len(self.parts)))
        for number, pieces in enumerate(buffers):
            with self._spill(part, number).open("ab") as spill:
                if not spill.tell():
                    spill.write(SIGNATURE.ljust(ALIGNMENT, b"\0"))
                for piece in pieces:
                    data = np.ascontiguousarray(piece).reshape(-1).view(np.uint8).data
                    spill.write(data)
                    part.checksums[number] = crc32(data, part.checksums.get(number, 0))
        part.count += len(column)
        if not self.runs or self.runs[-1][0] != part.number:
            self.runs.append([part.number, 0])
        self.runs[-1][1] += len(column)

    def finish(self, path: Path, notes: dict[str, Any]) -> None:
        largest = max(self.scratch.iterdir(), key=lambda spill: spill.stat().st_size, default=self.scratch / "empty")
        with largest.open("ab") as whole:
            if not whole.tell():
                whole.write(SIGNATURE)
            places = {largest: [ALIGNMENT, whole.tell() - ALIGNMENT]}
            places.update((spill, _move(spill, whole)) for spill in sorted(self.scratch.iterdir()) if spill != largest)
            parts = [
                {
                    "schema": json.loads(schema),
                    "count": part.count,
                    "buffers": [[*places[self._spill(part, number)], crc] for number, crc in part.checksums.items()],
                }
                for schema, part in self.parts.items()
            ]
            index = json.dumps({"version": VERSION, "parts": parts, "runs": self.runs, **notes}).encode()
            whole.write(index + FOOTER.pack(len(index), crc32(index)))
            whole.flush()
            os.fsync(whole.fileno())
        largest.replace(path)

    def _spill(self, part: _Part, number: int) -> Path:
        return self.scratch / f"{part.number}.{number}"


def _move(spill: Path, whole: BinaryIO) -> list[int]:
    """Where its buffer starts in `whole`, and its size."""
    whole.write(bytes(-whole.tell() % ALIGNMENT))
    start = whole.tell()
    with spill.open("rb") as source:
        source.seek(ALIGNMENT)
        shutil.copyfileobj(source, whole, COPY_BYTES)
    spill.unlink()
    return [start, whole.tell() - start]


def read(path: Path, accept: Callable[[dict[str, Any]], bool]) -> tuple[dict[str, Any], Reader] | None:
    """The index of a file and the reader of its rows; None if it is missing, damaged or not accepted."""
    try:
        with path.open("rb") as file:
            mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
            size, checksum = FOOTER.unpack(mapped[-FOOTER.size :])
            text = mapped[-FOOTER.size - size : -FOOTER.size] if size < 1 << 30 else b""
            if mapped[: len(SIGNATURE)] != SIGNATURE or crc32(text) != checksum:
                return None
            index = json.loads(text)
            if index["version"] > VERSION or not accept(index):
                return None
            with progress("Checking the cache (MiB)", len(mapped) >> 20) as advance:
                if not all(_intact(file, advance, *place) for part in index["parts"] for place in part["buffers"]):
                    return None
        data = np.frombuffer(mapped, np.uint8)
        readers = [
            reader(part["schema"], (data[start : start + size] for start, size, _ in part["buffers"]), part["count"])
            for part in index["parts"]
        ]
    except (FileNotFoundError, ValueError, LookupError, TypeError, struct.error):
        return None
    return index, readers[0] if len(readers) == 1 else _across(readers, np.array(index["runs"]).reshape(-1, 2))


def _intact(file: BinaryIO, advance: Callable[[int], None], start: int, size: int, checksum: int) -> bool:
    file.seek(start)
    found = 0
    for offset in range(0, size, COPY_BYTES):
        found = crc32(file.read(min(COPY_BYTES, size - offset)), found)
        advance(min(COPY_BYTES, size - offset) >> 20)
    return found == checksum


def _across(readers: list[Reader], runs: Array) -> Reader:
    parts, counts = runs.astype(np.int64).T
    by_part = np.argsort(parts, kind="stable")
    starts = np.empty_like(counts)
    starts[by_part] = offsets_of(counts[by_part])[:-1]
    places, edges = run_indices(starts, counts), offsets_of(np.bincount(parts, counts).astype(np.int64))

    def read_rows(rows: Array, origins: Origins) -> Block:
        found = locate(places.take(rows), edges)
        return scattered([(readers[part](inner, origins.take(where)), where) for part, where, inner in found])

    return read_rows
