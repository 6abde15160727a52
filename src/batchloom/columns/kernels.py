"""The few loops that NumPy cannot vectorise: plain Python that Numba compiles once it pays."""

import math
from collections.abc import Callable
from functools import cache
from typing import Any, ClassVar

import numpy as np

from batchloom.columns.forms import Array

COMPILE_AFTER = 20_000
"""Rows that kernels handle uncompiled, so that small jobs never wait for Numba to load."""
AHEAD = 4


class Kernel:
    rows_seen: ClassVar[int] = 0

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function

    def for_rows(self, count: int) -> Callable[..., Any]:
        """The function to call for a job of `count` rows."""
        Kernel.rows_seen += count
        return jit(self.function) if Kernel.rows_seen > COMPILE_AFTER else self.function


def copy(target: Array, to: int, source: Array, start: int, count: int) -> None:
    target[to : to + count] = source[start : start + count]


def fill(target: Array, start: int, stop: int, value: Any) -> None:
    if start < stop:
        target[start:stop] = value


def prefetch(source: Array, start: int, count: int) -> None:
    """Compiled, it asks the processor to start loading this run."""


@cache
def _numba() -> Any:
    import numba

    from batchloom.columns import compiled

    for plain, fast in ((copy, compiled.copy), (fill, compiled.fill), (prefetch, compiled.prefetch)):
        numba.extending.overload(plain, strict=False)(_giving(fast))
    return numba


def _giving(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *types: function


@cache
def jit(function: Callable[..., Any]) -> Callable[..., Any]:
    try:
        return _numba().njit(function, nogil=True, cache=True)
    except RuntimeError:  # no writable folder for the cache
        return _numba().njit(function, nogil=True)


@Kernel
def copy_runs(target: Array, gap: Any, source: Array, runs: Array, first: int, stop: int) -> None:
    """Copy the runs from `first` to `stop`, and fill the rest of `target` with `gap`.

    The rows of `runs` are their starts in `source`, their lengths, and their ascending places in `target`.
    """
    end = 0
    for run in range(first, stop):
        if run + AHEAD < runs.shape[1]:
            prefetch(source, runs[0, run + AHEAD], runs[1, run + AHEAD])
        start, length, place = runs[0, run], runs[1, run], runs[2, run]
        fill(target, end, place, gap)
        copy(target, place, source, start, length)
        end = place + length
    fill(target, end, len(target), gap)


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
    """Copies runs of rows out of `values`, whatever its dtype and trailing shape, with `gap` between them."""

    def __init__(self, values: Array, starts: Array, lengths: Array, places: Array, gap: Array | None = None) -> None:
        self.may_compile = values.itemsize in (1, 2, 4, 8) and not values.dtype.hasobject
        # As unsigned words, four compiled versions serve every dtype.
        self.word, self.copy = np.dtype(f"u{values.itemsize}") if self.may_compile else values.dtype, copy_runs.function
        self.source = np.ascontiguousarray(values).reshape(-1).view(self.word)
        self.source.flags.writeable = False
        self.gap = (np.zeros((), values.dtype) if gap is None else gap).view(self.word)[()]
        self.runs = np.array([starts, lengths, places], np.int64)
        if values.ndim > 1:
            self.runs *= math.prod(values.shape[1:])

    def into(self, target: Array, first: int, stop: int) -> Array:
        if self.may_compile:  # counted as they are copied, so that a first batch does not wait for Numba
            self.copy = copy_runs.for_rows(stop - first)
            self.may_compile = self.copy is copy_runs.function
        self.copy(target.ravel().view(self.word), self.gap, self.source, self.runs, first, stop)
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
