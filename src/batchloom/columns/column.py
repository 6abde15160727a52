"""The kinds of column. Taking rows moves indices only; values are copied once, on the way out."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, pairwise, starmap
from typing import Any, TypeAlias

import numpy as np

from batchloom.columns import memory
from batchloom.columns.failure import Failure
from batchloom.columns.forms import NUMPY, Array, Form
from batchloom.columns.kernels import RunCopier, offsets_of
from batchloom.columns.layout import Layout
from batchloom.columns.snapshot import snapshot

Rows: TypeAlias = slice | Array
"""Which rows to take: a slice with both ends given and no step, or an array of valid indices."""

GATHER_BYTES = 1 << 18
"""How much is gathered at once: enough to spread the cost of a call, little enough to stay in cache."""


def pick(array: Array, rows: Rows) -> Array:
    return array[rows] if isinstance(rows, slice) else array.take(rows)


def count_of(rows: Rows) -> int:
    return rows.stop - rows.start if isinstance(rows, slice) else len(rows)


def object_array(items: Sequence[Any]) -> Array:
    return np.fromiter(items, object, len(items))


class Column(ABC):
    """The values of one field, or of whole samples, for a number of rows."""

    __slots__ = ()

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def take(self, rows: Rows) -> Column: ...

    @abstractmethod
    def samples(self) -> Iterator[Any]:
        """The rows one by one, safe for the receiver to change."""

    def sample(self, row: int) -> Any:
        return next(self.take(slice(row, row + 1)).samples())

    @abstractmethod
    def row_bytes(self) -> int:
        """About how large a row is."""

    def failures(self) -> dict[int, Failure]:
        """The rows that hold no sample."""
        return {}


class Dense(Column):
    """Rows of one shape: those of `array` at `index`, or all. An `owned` array may be handed out."""

    __slots__ = ("array", "form", "index", "owned")

    def __init__(self, array: Array, form: Form = NUMPY, index: Array | None = None, owned: bool = False) -> None:
        self.array, self.form, self.index, self.owned = array, form, index, owned

    def __len__(self) -> int:
        return len(self.array if self.index is None else self.index)

    def take(self, rows: Rows) -> Dense:
        if self.index is not None:
            return Dense(self.array, self.form, pick(self.index, rows))
        if isinstance(rows, slice):
            return Dense(self.array[rows], self.form, None, self.owned)
        return Dense(self.array, self.form, rows)

    @property
    def repeats(self) -> bool:
        """Whether it has more rows than values, as a file's column of categories has."""
        return self.index is not None and len(self.array) < len(self.index)

    def distinct(self) -> tuple[Dense, Array]:
        """Of a column that `repeats`: the rows of the array that it has, and which of them each of its own is."""
        assert self.index is not None
        used = np.zeros(len(self.array), bool)
        used[self.index] = True
        return Dense(self.array[used], self.form), (used.cumsum() - 1).take(self.index)

    def gather(self, start: int = 0, stop: int | None = None) -> Array:
        """These rows as a contiguous array that nothing else refers to."""
        array = self.array
        if self.index is None:
            return array[start:stop] if self.owned else array[start:stop].copy()
        if array.flags.c_contiguous and array.flags.aligned:
            return array.take(self.index[start:stop], axis=0)
        # take() would first copy the whole of such an array.
        return np.ascontiguousarray(array[self.index[start:stop]])

    def view(self) -> Array:
        """The rows, for reading only."""
        return self.array if self.index is None else self.gather()

    def samples(self) -> Iterator[Any]:
        step = max(1, GATHER_BYTES // self.row_bytes())
        pieces = (self.gather(start, start + step) for start in range(0, len(self), step))
        return chain.from_iterable(map(self.form.samples, pieces))

    def sample(self, row: int) -> Any:
        return next(iter(self.form.samples(self.gather(row, row + 1))))

    def row_bytes(self) -> int:
        return max(1, self.array.itemsize * math.prod(self.array.shape[1:]))

    def __reduce__(self) -> tuple[Any, ...]:
        return Dense, (np.ascontiguousarray(self.view()), self.form)


class Jagged(Column):
    """Rows that differ in their first axis: runs of `values`, which is contiguous."""

    __slots__ = ("form", "lengths", "starts", "values")

    def __init__(self, values: Array, starts: Array, lengths: Array, form: Form = NUMPY) -> None:
        self.values, self.starts, self.lengths, self.form = values, starts, lengths, form

    @staticmethod
    def packed(values: Array, lengths: Array, form: Form = NUMPY) -> Jagged:
        """Rows that lie one after another."""
        return Jagged(values, offsets_of(lengths)[:-1], lengths, form)

    @staticmethod
    def of(column: Dense | Jagged) -> Jagged:
        if isinstance(column, Jagged):
            return column
        array = np.ascontiguousarray(column.view())
        count, length, *rest = array.shape
        return Jagged.packed(array.reshape(count * length, *rest), np.full(count, length), column.form)

    def __len__(self) -> int:
        return len(self.lengths)

    def take(self, rows: Rows) -> Jagged:
        return Jagged(self.values, pick(self.starts, rows), pick(self.lengths, rows), self.form)

    def gather(self) -> tuple[Array, Array]:
        """A copy of the rows one after another, and their offsets in it."""
        offsets = offsets_of(self.lengths)
        values = np.empty((offsets[-1], *self.values.shape[1:]), self.values.dtype)
        return RunCopier(self.values, self.starts, self.lengths, offsets[:-1]).into(values, 0, len(self)), offsets

    def view(self) -> Array:
        """The rows' values one after another, for reading only."""
        offsets = offsets_of(self.lengths)
        if len(self) and np.array_equal(self.starts - self.starts[0], offsets[:-1]):
            return self.values[self.starts[0] : self.starts[0] + offsets[-1]]
        return self.gather()[0]

    def samples(self) -> Iterator[Any]:
        runs = zip(self.starts.tolist(), (self.starts + self.lengths).tolist(), strict=True)
        values = self.values
        return map(self.form.sample, (values[start:stop].copy() for start, stop in runs))

    def sample(self, row: int) -> Any:
        start = self.starts[row]
        return self.form.sample(self.values[start : start + self.lengths[row]].copy())

    def row_bytes(self) -> int:
        element = self.values.itemsize * math.prod(self.values.shape[1:])
        return 1 + element * int(self.lengths.sum()) // max(1, len(self))

    def __reduce__(self) -> tuple[Any, ...]:
        return Jagged.packed, (self.gather()[0], self.lengths, self.form)


class Objects(Column):
    """Samples as user code returned them. `kept` ones will be read again, so copies are handed out."""

    __slots__ = ("items", "kept")

    def __init__(self, items: Sequence[Any], kept: bool = False) -> None:
        self.items, self.kept = items, kept

    def __len__(self) -> int:
        return len(self.items)

    def take(self, rows: Rows) -> Objects:
        items = self.items
        return Objects(items[rows] if isinstance(rows, slice) else [items[row] for row in rows.tolist()], self.kept)

    def samples(self) -> Iterator[Any]:
        return map(snapshot, self.items) if self.kept else iter(self.items)

    def row_bytes(self) -> int:
        return 1 + memory.weight(self.items[0]) if self.items else 1

    def failures(self) -> dict[int, Failure]:
        if Failure not in set(map(type, self.items)):
            return {}
        return {row: item for row, item in enumerate(self.items) if type(item) is Failure}


class Promoted(Column):
    """A list of mixed numbers: samples are as `given`, while all batches share the dtype of `stacked`."""

    __slots__ = ("given", "stacked")

    def __init__(self, given: Column, stacked: Column) -> None:
        self.given, self.stacked = given, stacked

    def __len__(self) -> int:
        return len(self.given)

    def take(self, rows: Rows) -> Promoted:
        return Promoted(self.given.take(rows), self.stacked.take(rows))

    def samples(self) -> Iterator[Any]:
        return self.given.samples()

    def row_bytes(self) -> int:
        return self.stacked.row_bytes()


class Struct(Column):
    """One column for each field. No field holds a failure: see `struct`."""

    __slots__ = ("count", "fields", "layout")

    def __init__(self, layout: Layout, fields: Sequence[Column], count: int) -> None:
        self.layout, self.fields, self.count = layout, fields, count

    def __len__(self) -> int:
        return self.count

    def take(self, rows: Rows) -> Struct:
        return Struct(self.layout, [field.take(rows) for field in self.fields], count_of(rows))

    def samples(self) -> Iterator[Any]:
        return self.layout.build_all([field.samples() for field in self.fields], self.count)

    def sample(self, row: int) -> Any:
        return self.layout.build([field.sample(row) for field in self.fields])

    def row_bytes(self) -> int:
        return 1 + sum(field.row_bytes() for field in self.fields)


def struct(layout: Layout, fields: Sequence[Column], count: int) -> Column:
    """The fields side by side. A failure in any of them stands for its whole row."""
    whole = Struct(layout, fields, count)
    failures: dict[int, Failure] = {}
    for field in fields:
        for row, failure in field.failures().items():
            if row not in failures or failures[row].skipped:
                failures[row] = failure
    return Objects([failures.get(row, sample) for row, sample in enumerate(whole.samples())]) if failures else whole


def each_field(change: Callable[[Column], Column], column: Column) -> Column:
    """`column` with `change` applied to each field that has none of its own."""
    if not isinstance(column, Struct):
        return change(column)
    return Struct(column.layout, [each_field(change, field) for field in column.fields], len(column))


def good_rows(count: int, failures: Iterable[int]) -> Array:
    good = np.ones(count, bool)
    good[list(failures)] = False
    return np.flatnonzero(good)


def with_failures(good: Column, failures: dict[int, Failure]) -> Column:
    """The rows of `good`, with each failure put in at its row."""
    if not failures:
        return good
    samples = good.samples()
    return Objects([failures[row] if row in failures else next(samples) for row in range(len(good) + len(failures))])


def slices(bounds: Iterable[int]) -> Iterator[slice]:
    return starmap(slice, pairwise(bounds))
