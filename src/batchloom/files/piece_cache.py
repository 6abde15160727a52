"""Decoded rows, kept within the budget: all of them as one column if they fit, or else the pieces last used."""

import os
import warnings
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from itertools import islice
from threading import Event, RLock
from typing import Any

import numpy as np
import pyarrow as pa

from batchloom.blocks.combined import locate
from batchloom.blocks.waiting import PATIENCE
from batchloom.columns.column import Column, Objects
from batchloom.columns.forms import Array
from batchloom.columns.holes import Holes
from batchloom.columns.joining import joined_to_keep
from batchloom.files.catalog import Catalog
from batchloom.files.compact import detached, gapped, relocated, squared
from batchloom.files.format import Decoded, Fault
from batchloom.files.requests import thread_count
from batchloom.plan.paging import is_scan

POOL = 0.25
"""The share of the budget that a shuffle mixes at once. The next pool is decoded meanwhile."""
KEPT = 0.54
"""The share that holds decoded pieces. The rest is for decoding, rows on their way out, and allocators' slack."""
DECODING = 0.08
"""The share that is decoded at once, however many cores there are. Decoding takes a few times the result's size."""
RELEASE_BYTES = 1 << 22
SCATTERED = (
    "{} is read in random order, but is larger than its budget, so its blocks are decoded again and again. "
    "Call shuffle() on it before mix() or other steps, use cache(path), or pass read(budget={:_})."
)


class KeptPiece:
    def __init__(self, good: Column, faults: dict[int, Fault]) -> None:
        self.good, self.holes = good, Holes(faults)

    def take(self, rows: Array) -> Decoded:
        good, faults = self.holes.among(rows)
        return Decoded(self.good.take(good), faults)


class PieceCache:
    def __init__(self, catalog: Catalog, parsed: dict[int, Callable[[], Decoded]] | None = None) -> None:
        self.catalog, self.parsed = catalog, parsed or {}
        self.whole: KeptPiece | None = None
        self.maps: dict[int, Column] = {}
        self._reset()

    def _reset(self) -> None:
        self.process, self.lock, self.weight = os.getpid(), RLock(), 0
        self.pieces: OrderedDict[int, Future[KeptPiece]] = OrderedDict()
        self.readers: dict[int, tuple[int, Iterator[Decoded]]] = {}
        """For each open chain, the piece that it gives next and its reader."""
        self.turns: dict[int, Event] = {}
        """For each chain, what is set once the last piece that was asked of it has been loaded."""

    def __reduce__(self) -> tuple[Any, ...]:
        return PieceCache, (self.catalog,)

    def take(self, numbers: Array) -> Decoded:
        """These rows, in a column that keeps no evicted piece alive."""
        if self.whole is not None:
            return self.whole.take(numbers)
        catalog, groups = self.catalog, list(locate(numbers, self.catalog.edges))
        scanning = is_scan(numbers)
        scattered = len(groups) > 1 and not scanning
        if catalog.fits and (scattered or len({*self.pieces, *self.parsed, groups[0][0]}) == len(catalog.pieces)):
            return self.all().take(numbers)
        touched = [catalog.pieces[piece] for piece, _, _ in groups]
        sparse = scattered and len(touched) > 2 and 4 * len(numbers) < sum(piece.rows for piece in touched)
        if sparse and sum(piece.weight for piece in touched) > catalog.format.budget:
            warnings.warn(SCATTERED.format(catalog.files[0].name, catalog.weight), RuntimeWarning, stacklevel=2)
        good, places, faults = [], [], dict[int, Fault]()
        for (_, where, inner), kept in zip(groups, self._each([piece for piece, _, _ in groups]), strict=True):
            part = kept.take(inner)
            faults |= {int(where[row]): fault for row, fault in part.faults.items()}
            if len(part.good):
                good.append(detached(part.good))
                places.append(np.delete(where, list(part.faults)) if part.faults else where)
        if scanning:
            after = groups[-1][0] + 1
            self.warm(self._within(range(after, len(catalog.pieces))[: thread_count(catalog.local)], POOL))
        column = joined_to_keep(good)
        if scattered and good:
            column = column.take(np.argsort(np.concatenate(places)))
        return Decoded(column, dict(sorted(faults.items())))

    def mapped(self, home: int) -> Column:
        file = self.catalog.files[home]
        file.check_unchanged()  # reading a map past the end of a file that has shrunk would kill the process
        if home not in self.maps:
            self.maps[home] = self.catalog.format.mapped(file, self.catalog.indexes[home])
        return self.maps[home]

    def all(self) -> KeptPiece:
        """Every row, of data that fits the budget."""
        if self.whole is None:
            edges, good, faults = self.catalog.edges.tolist(), [], dict[int, Fault]()
            for start, kept in zip(edges, self._each(range(len(edges) - 1)), strict=False):
                good.append(kept.good)
                faults |= {start + row: fault for row, fault in kept.holes.causes.items()}
            self.whole = KeptPiece(squared(joined_to_keep(good)), faults)
            self._reset()
        return self.whole

    def _within(self, pieces: Sequence[int], share: float) -> Sequence[int]:
        """As many of `pieces` as that share of the budget holds."""
        weights = np.cumsum([self.catalog.pieces[piece].weight for piece in pieces])
        return pieces[: int(weights.searchsorted(share * self.catalog.format.budget, "right"))]

    def _each(self, pieces: Sequence[int]) -> Iterator[KeptPiece]:
        while pieces:
            some = pieces if self.catalog.fits else self._within(pieces, KEPT) or pieces[:1]
            yield from (future.result() for future in self.warm(some, now=len(some) == 1))
            pieces = pieces[len(some) :]

    def warm(self, pieces: Iterable[int], now: bool = False) -> list[Future[KeptPiece]]:
        """Start decoding those of `pieces` that are not held."""
        if self.process != os.getpid():  # a fork has none of the threads that were at work
            self._reset()
        pieces, catalog = list(pieces), self.catalog
        with self.lock:
            for piece in pieces:
                if piece in self.pieces:
                    self.pieces.move_to_end(piece)
                    if self.pieces[piece].done() and self.pieces[piece].exception():  # it may have been an outage
                        self._drop(piece)
            if new := sorted(set(pieces) - self.pieces.keys()):
                room = KEPT * catalog.format.budget - sum(catalog.pieces[piece].weight for piece in new)
                spare = len(self.pieces) - (len(pieces) - len(new))
                while spare and not catalog.fits and self.weight > room:
                    self._drop(next(iter(self.pieces)))
                    spare -= 1
                self._start(new, now)
            return [self.pieces[piece] for piece in pieces]

    def _drop(self, piece: int) -> None:
        del self.pieces[piece]
        self.weight -= self.catalog.pieces[piece].weight

    def _start(self, pieces: Sequence[int], now: bool) -> None:
        catalog = self.catalog
        threads = thread_count(catalog.local) if catalog.fits else len(self._within(pieces, DECODING))
        pool = ThreadPoolExecutor(max(1, min(threads, thread_count(catalog.local))), "batchloom-read")
        for piece in pieces:
            chain = int(catalog.chains[piece])
            before, done = self.turns.get(chain), Event()
            if any(each.chained for each in catalog.pieces[piece : piece + 2]):
                self.turns[chain] = done
            load = partial(PATIENCE.get().applied, self._in_turn, piece, before, done)
            if now:  # a thread of its own would also have memory of its own, which is slow to touch the first time
                future: Future[KeptPiece] = Future()
                future.set_result(load())
            else:
                future = pool.submit(load)
            self.pieces[piece] = future
            self.weight += catalog.pieces[piece].weight
        pool.shutdown(wait=False)

    def _in_turn(self, number: int, before: Event | None, done: Event) -> KeptPiece:
        """The pieces of a chain share a reader, so they are loaded in the order in which they were asked for."""
        try:
            if (fault := self.catalog.pieces[number].fault) is not None:
                return KeptPiece(Objects([]), {0: Fault(None, fault)})
            if (decode := self.parsed.pop(number, None)) is not None:
                return self._kept(*decode())
            if before is not None:
                before.wait()
            return self._load(number)
        finally:
            if before is not None:
                before.wait()
            done.set()

    def _load(self, number: int) -> KeptPiece:
        catalog, chain = self.catalog, int(self.catalog.chains[number])
        (home, first), piece = catalog.homes[number], catalog.pieces[number]
        file = catalog.files[home]
        next_piece, reader = self.readers.pop(chain, (number, None))
        if reader is None or next_piece > number:
            next_piece, reader = number, catalog.format.decode(file, catalog.indexes[home], catalog.schema, first)
        skipped = sum(each.fault is None for each in catalog.pieces[next_piece:number])
        try:
            good, faults = next(islice(reader, skipped, None))
        except (ConnectionError, TimeoutError):
            raise
        except Exception as error:
            file.check_unchanged()  # a change explains any error better
            if isinstance(error, MemoryError):
                raise file.out_of_memory(error) from None
            raise
        file.check_unchanged()  # afterwards, so that no change can slip between
        if len(good) + len(faults) != piece.rows:
            raise file.changed()
        if number + 1 < len(catalog.pieces) and catalog.pieces[number + 1].chained:
            self.readers[chain] = number + 1, reader
        for stale in list(self.readers)[: -2 * catalog.open_chains]:
            self.readers.pop(stale, None)
        if not catalog.fits:
            good = relocated(good)
            if piece.weight > RELEASE_BYTES:
                pa.default_memory_pool().release_unused()
        return self._kept(good, faults)

    def _kept(self, good: Column, faults: dict[int, Fault]) -> KeptPiece:
        return KeptPiece(gapped(good, self.catalog.gaps), faults)
