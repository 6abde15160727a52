"""The few loops that NumPy cannot vectorise: plain Python that Numba compiles once it pays."""

from collections.abc import Callable
from functools import cache
from typing import Any, ClassVar

import numpy as np

from batchloom.columns.forms import Array

COMPILE_AFTER = 20_000
"""Rows that kernels handle uncompiled, so that small jobs never wait for Numba to load."""


class Kernel:
    rows_seen: ClassVar[int] = 0

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function

    def for_rows(self, count: int) -> Callable[..., Any]:
        """The function to call for a job of `count` rows."""
        Kernel.rows_seen += count
        return _compiled(self.function) if Kernel.rows_seen > COMPILE_AFTER else self.function


def _copy(target: Array, to: int, source: Array, start: int, count: int) -> None:
    target[to : to + count] = source[start : start + count]


@cache
def _numba() -> Any:
    import numba

    # Numba's slice assignment checks and broadcasts at every element; a loop on unsigned indices vectorises.
    def loop(target, to, source, start, count):  # type: ignore[no-untyped-def]
        to, start = np.uint64(to), np.uint64(start)
        for offset in range(np.uint64(count)):
            target[to + offset] = source[start + offset]

    numba.extending.overload(_copy)(lambda target, to, source, start, count: loop)
    return numba


@cache
def _compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    try:
        return _numba().njit(function, nogil=True, cache=True)
    except RuntimeError:  # no writable folder for the cache
        return _numba().njit(function, nogil=True)


@Kernel
def copy_runs(
    target: Array, places: Array, source: Array, starts: Array, lengths: Array, first: int, stop: int
) -> None:
    """Copy the runs from `first` to `stop` of `source` to their `places` in `target`."""
    flat = target.reshape(-1)
    for row in range(first, stop):
        _copy(flat, places[row], source, starts[row], lengths[row])


@Kernel
def best_fit(lengths: Array, capacity: int, room: Array, numbers: Array, bins: Array) -> int:
    """Put each length in the fullest open bin that takes it, or else close the fullest and open another.

    `room` and `numbers` describe the open bins, and start as zeros and -1. Writes each length's bin to
    `bins`, and returns how many bins there are.
    """
    count = 0
    for item in range(len(lengths)):
        best, best_room = -1, capacity + 1
        for slot in range(len(room)):
            if lengths[item] <= room[slot] < best_room:
                best, best_room = slot, room[slot]
        if best < 0:
            fullest = int(np.argmin(room))
            best, room[fullest], numbers[fullest] = fullest, capacity, count
            count += 1
        room[best] -= lengths[item]
        bins[item] = numbers[best]
    return count


class RunCopier:
    """Copies runs of rows out of `values`, whatever its dtype and trailing shape."""

    def __init__(self, values: Array, starts: Array, lengths: Array, places: Array) -> None:
        source = np.ascontiguousarray(values).reshape(-1)
        self.word: np.dtype[Any] | None = None
        self.copy = copy_runs.function
        scale = int(np.prod(values.shape[1:])) if values.ndim > 1 else 1
        if not values.dtype.hasobject:
            # As unsigned words, four compiled versions serve every dtype.
            self.word = np.dtype(f"u{min(8, values.itemsize & -values.itemsize)}")
            scale *= values.itemsize // self.word.itemsize
            source = source.view(self.word)
            self.copy = copy_runs.for_rows(len(lengths))
        source.flags.writeable = False
        self.source = source
        self.starts, self.lengths, self.places = starts * scale, lengths * scale, places * scale

    def into(self, target: Array, first: int, stop: int) -> Array:
        words = target if self.word is None else target.reshape(-1).view(self.word)
        self.copy(words, self.places, self.source, self.starts, self.lengths, first, stop)
        return target


def offsets_of(lengths: Array) -> Array:
    """0 and the running total."""
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def run_indices(starts: Array, lengths: Array) -> Array:
    """The indices of all the runs, one after another."""
    offsets = offsets_of(lengths)
    return np.arange(offsets[-1]) + np.repeat(starts - offsets[:-1], lengths)
