"""A long list of a user's object, as one buffer that all workers read."""

import marshal
from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import chain
from pathlib import PurePath
from typing import Any

import numpy as np

from batchloom.columns.forms import Array

LONG = 100_000
ATOMS = frozenset({str, bytes, int, float, bool, type(None)})
STEP = 1 << 14


def immutable(items: list[Any]) -> bool:
    """Whether they are all strings, numbers and the like, or flat tuples of those."""
    kinds = set(map(type, items))
    return kinds <= ATOMS or (kinds == {tuple} and ATOMS.issuperset(map(type, chain.from_iterable(items))))


class Packed:
    """Is pickled as a `SharedList`."""

    def __init__(self, items: list[Any], path_type: type | None) -> None:
        ends, data = np.zeros(len(items) + 1, np.int64), bytearray()
        for start in range(0, len(items), STEP):
            some = items[start : start + STEP]
            parts = list(map(marshal.dumps, some if path_type is None else map(str, some)))
            ends[start + 1 : start + 1 + STEP] = list(map(len, parts))
            data += b"".join(parts)
        self.arguments = np.frombuffer(data, np.uint8), ends.cumsum(), path_type

    def __reduce__(self) -> tuple[Any, ...]:
        return SharedList, self.arguments


def packed(items: list[Any]) -> Any:
    """What to pickle for `items`. An item that can be changed in place must stay one object, so its list is copied."""
    if isinstance(items[0], PurePath) and len(set(map(type, items))) == 1:
        return Packed(items, type(items[0]))
    return Packed(items, None) if immutable(items) else items


class SharedList:
    """Decodes an item when it is asked for. Any other use first makes a list of this worker's own.

    It passes `isinstance(..., list)` but is no subclass, since C code would read the empty list inside one.
    """

    def __init__(self, data: Array, ends: Array, path_type: type | None) -> None:
        self._bytes, self._path_type = data.data, path_type
        self._starts, self._stops = ends[:-1].data, ends[1:].data
        self._bulk = 0

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return list

    @cached_property
    def data(self) -> list[Any]:
        return self._decoded(range(len(self._starts)))

    def _decoded(self, places: range) -> list[Any]:
        return list(map(self.__getitem__, places))

    def _worth_a_copy(self, count: int) -> bool:
        """A list that is sliced or iterated for each sample, as one of tokens is, would be slow to decode."""
        self._bulk += count
        return self._bulk > 2 * len(self) or "data" in self.__dict__

    def __len__(self) -> int:
        return len(self.data if "data" in self.__dict__ else self._starts)

    def __getitem__(self, index: Any) -> Any:
        if "data" in self.__dict__:
            return self.data[index]
        if type(index) is slice:
            places = range(len(self))[index]
            return self.data[index] if self._worth_a_copy(len(places)) else self._decoded(places)
        try:
            item = marshal.loads(self._bytes[self._starts[index] : self._stops[index]])
        except IndexError:
            raise IndexError("list index out of range") from None
        return item if self._path_type is None else self._path_type(item)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.data) if self._worth_a_copy(len(self)) else map(self.__getitem__, range(len(self)))

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        return list, (self[:],)

    def __getattr__(self, name: str) -> Any:
        getattr([], name)  # NumPy and others ask for many attributes, which is no reason for a copy
        return getattr(self.data, name)

    def __radd__(self, other: Any) -> Any:
        return other + self[:]

    __hash__ = None  # type: ignore[assignment]


def _forwarded(name: str) -> Callable[..., Any]:
    def method(self: SharedList, *arguments: Any) -> Any:
        return getattr(self.data, name)(*(each.data if type(each) is SharedList else each for each in arguments))

    return method


for _name in "add iadd mul rmul imul eq ne lt le gt ge contains setitem delitem repr".split():  # noqa: SIM905
    setattr(SharedList, f"__{_name}__", _forwarded(f"__{_name}__"))
