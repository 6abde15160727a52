"""All the pieces of all the files of a dataset, and the words for any of their rows."""

import warnings
from collections.abc import Callable, Sequence
from threading import Lock
from typing import Any

import numpy as np

from batchloom.blocks.block import Stage
from batchloom.blocks.progress import progress
from batchloom.blocks.threads import threaded_map
from batchloom.columns.failure import Failure
from batchloom.columns.kernels import offsets_of
from batchloom.files import index_cache
from batchloom.files.file import File
from batchloom.files.format import Decoded, Fault, Format, Index, Scanned
from batchloom.files.limits import FileError
from batchloom.files.requests import REQUESTS

MAX_OPEN_CHAINS, CHAINS = 16, 0.2
"""How many chains a shuffle keeps open, and the share of the budget that they may hold."""
Parsed = dict[tuple[int, int], Scanned]
"""What a scan has parsed already, by file and by where the piece starts. A scan may begin again."""


class Names(Stage):
    """Says where a row lies. As a stage, it is sent to workers once a pass and not with each task."""

    def __init__(self, format: Format, files: Sequence[File], indexes: Sequence[Index]) -> None:
        super().__init__(f"read_{format.name}")
        self.unit, self.files = format.unit, [file.name for file in files]
        pieces = [piece for index in indexes for piece in index.pieces]
        self.edges = offsets_of(np.array([piece.rows for piece in pieces], np.int64))
        marks = np.array([mark for piece in pieces for mark in piece.marks], np.int64).reshape(-1, 2)
        self.marked = marks[:, 0] + self.edges[:-1].repeat([len(piece.marks) for piece in pieces])
        self.places = marks[:, 1].copy()
        self.file_edges = self.edges[offsets_of(np.array([len(index.pieces) for index in indexes], np.int64))]

    def __call__(self, number: int, place: int | None = None) -> str:
        file = int(self.file_edges.searchsorted(number, "right")) - 1
        piece = int(self.edges.searchsorted(number, "right")) - 1
        mark = int(self.marked.searchsorted(number, "right")) - 1
        if place is None and mark >= 0 and self.marked[mark] >= self.edges[piece]:
            place = int(self.places[mark] + number - self.marked[mark])
        if place is None:
            return (
                f"{self.files[file]}, {'row' if self.unit == 'row' else 'record'} {number - self.file_edges[file] + 1}"
            )
        return f"{self.files[file]}, {self.unit} {place}" if place >= 0 else self.files[file]

    def failure(self, number: int, fault: Fault) -> Failure:
        where = self(number, fault.place)
        return Failure(FileError(f"{where}: {fault.cause}"), self.name, number, f"sample {number} ({where})")


class Catalog:
    def __init__(self, format: Format, files: Sequence[File], indexes: Sequence[Index]) -> None:
        indexes = format.agreed(indexes)
        self.weight = sum(piece.weight for index in indexes for piece in index.pieces)
        self.fits = self.weight <= format.budget
        indexes = indexes if self.fits else list(map(format.divided, indexes))
        self.format, self.files, self.indexes = format, files, indexes
        self.pieces = [piece for index in indexes for piece in index.pieces]
        self.homes = [(file, piece) for file, index in enumerate(indexes) for piece in range(len(index.pieces))]
        self.chains = np.cumsum([not piece.chained for piece in self.pieces])
        self.names = Names(format, files, indexes)
        self.edges = self.names.edges
        self.rows = int(self.edges[-1])
        self.open_chains = max(
            1, min(MAX_OPEN_CHAINS, int(CHAINS * format.budget / max(map(format.chain_bytes, indexes))))
        )
        self.local = all(file.local for file in files)
        known = [(file, index.schema) for file, index in zip(files, indexes, strict=True) if index.schema is not None]
        if not known and self.pieces and (fault := self.pieces[0].fault) is not None:
            raise self.names.failure(0, Fault(None, fault)).error
        self.schema = format.unify(known) if known else None
        self.gaps = format.gaps(indexes, self.schema) if known else set()

    def identity(self) -> Any:
        return repr(self.format), [(file.name, file.size, file.version) for file in self.files]


def indexed(format: Format, files: Sequence[File]) -> tuple[Catalog, dict[int, Callable[[], Decoded]]]:
    """The catalog, and those of its pieces that need not be parsed again."""
    total = sum(file.size for file in files)
    parsed: Parsed = {}
    room, lock = format.budget if total <= format.budget else -1, Lock()
    fresh: set[int] = set()

    def index(number: int, file: File) -> Index:
        if format.scans and (found := index_cache.load(format, file)) is not None:
            with lock:
                advance(file.size)
            return found
        shown = 0

        def seen(scanned: Scanned) -> None:
            nonlocal shown, room
            with lock:
                room -= scanned.piece.weight
                if room < 0:
                    parsed.clear()
                elif scanned.decode is not None:
                    parsed[number, scanned.piece.start] = scanned
                reached = min(scanned.piece.stop, file.size)
                advance(reached - shown)
                shown = reached

        try:
            found = format.index(file, seen)
        except MemoryError as error:
            raise file.out_of_memory(error) from None
        if format.scans:
            file.check_unchanged()
        with lock:
            advance(file.size - shown)
        if format.scans and room < 0:  # saved at once, so that a long scan that is stopped is not lost
            index_cache.save(format, file, found)
        elif format.scans:
            fresh.add(number)
        return found

    # A large file is parsed on all cores. Small, compressed and remote ones are better taken side by side.
    threads = 2 if all(file.local for file in files) else REQUESTS
    with progress(f"Indexing {files[0].base if len(files) == 1 else f'{len(files):,} files'}", total) as advance:
        indexes = list(threaded_map(index, enumerate(files), threads))
    catalog = Catalog(format, files, indexes)
    for remark in format.remarks(files, indexes, catalog.schema):
        warnings.warn(remark, stacklevel=1)
    if not catalog.fits:
        for number in fresh:
            index_cache.save(format, files[number], indexes[number])
        return catalog, {}
    usable = {home: each.decode for home, each in parsed.items() if repr(each.schema) == repr(catalog.schema)}
    homes = [(file, piece.start) for (file, _), piece in zip(catalog.homes, catalog.pieces, strict=True)]
    return catalog, {piece: call for piece, home in enumerate(homes) if (call := usable.get(home))}
