"""Opening a user's iterable for each pass, and noticing when that does not start it again."""

import gc
from collections.abc import Callable, Iterable, Iterator, Sized
from contextlib import suppress
from functools import partial
from itertools import chain, islice
from types import FunctionType
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from batchloom.columns.checksum import checksum
from batchloom.columns.snapshot import snapshot
from batchloom.plan.node import Length, NoLength
from batchloom.plan.walk import Walk

REMEMBERED = 1024
"""A peek that reads more items than this keeps them only if they cannot be had again."""


class Replayable:
    """Opens `fn()` for each pass."""

    def __init__(self, name: str, fn: Callable[[], Iterable[Any]], sized: Any = None) -> None:
        self.name, self.fn, self.sized = name, fn, sized
        self.last: Iterator[Any] | None = None
        self.wrapped: dict[int, Any] = {}
        """The iterators that `last` had within reach when it was made."""
        self.first: int | None = None
        """The checksum of the first item of the last pass."""
        self.unread: list[Any] | None = None
        """What has been taken from `last`, if only peeks have."""
        self.marks: dict[int, int] = {}
        """What earlier passes had at some places, if their reader relies on one order."""

    @staticmethod
    def of(iterable: Iterable[Any]) -> "Replayable":
        return Replayable(f"{type(iterable).__name__}.__iter__", partial(_same, iterable), iterable)

    def length(self) -> Length:
        try:
            return len(self.sized)
        except TypeError:
            return NoLength(f"{self.name} does not say how much it yields")

    def __reduce__(self) -> tuple[Any, ...]:
        return Replayable, (self.name, self.fn, self.sized)

    def lend(self, walk: Walk, epoch: int | None = None) -> tuple[Iterator[Any], int | None]:
        """The items, each good only until the next is asked for; and the `epoch` that the iterable was told."""
        iterable = self.fn()
        epoch = _tell(iterable, walk, epoch) if hasattr(iterable, "set_epoch") else None
        before = _attributes(iterable)
        iterator = iter(iterable)
        may_go_on = iterator is self.last and _same_attributes(before, _attributes(iterable))
        earlier, self.wrapped = self.wrapped, _iterators_in(iterator)
        if self.unread is not None and self.last not in (None, iterator) and earlier.keys() & self.wrapped.keys():
            iterator, may_go_on = self.last, True  # a new wrapper would lack what the peek took from under it
        return chain.from_iterable(self._items(iterator, may_go_on, walk.peeking)), epoch

    def _items(self, iterator: Iterator[Any], may_go_on: bool, peeking: bool) -> Iterator[Iterable[Any]]:
        items, earlier = chain(iterator), []  # a chain never asks again after the end, at which some iterators rewind
        head = list(islice(items, 1))
        first = checksum(head[0]) if head else None
        # An __iter__ of the user's may rewind something that it holds, which only the first item shows.
        rewound = first == self.first and isinstance(type(iterator).__iter__, FunctionType)
        if may_go_on and not rewound and self.unread is not None:
            earlier, first = self.unread, self.first
        elif self.first is not None and (not head or (may_go_on and not rewound)):
            raise RuntimeError(
                f"this {type(iterator).__name__} was used by an earlier pass, and cannot start again. Pass a function "
                "that makes it anew, with all that it reads from, to Dataset.from_generator()."
            )
        self.last, self.first, self.unread = iterator, first, earlier + list(map(snapshot, head)) if peeking else None
        yield [*map(snapshot, earlier), *head]
        yield items if self.unread is None else self._remembered(items, self.unread)

    def _remembered(self, items: Iterator[Any], unread: list[Any]) -> Iterator[Any]:
        for item in items:
            unread.append(snapshot(item))
            if len(unread) == REMEMBERED and self.fn() is not self.last:
                self.unread = None
                unread.clear()
                yield item
                yield from items
                return
            yield item


def _same(value: Any) -> Any:
    return value


def _iterators_in(iterator: Any) -> dict[int, Any]:
    """By id: those that it holds, or that a generator names, itself or as attributes of its arguments."""
    if (frame := getattr(iterator, "gi_frame", None)) is None:
        held = gc.get_referents(iterator)
    else:
        held = [*frame.f_locals.values(), *map(frame.f_globals.get, frame.f_code.co_names)]
    held += [value for each in held if not callable(each) for value in getattr(each, "__dict__", {}).values()]
    held += [value for each in held if type(each) is tuple and len(each) < 10 for value in each]  # as map() has them
    return {id(each): each for each in held if hasattr(type(each), "__next__")}


def _attributes(iterable: Any) -> list[tuple[Any, int]]:
    values = getattr(iterable, "__dict__", {}).values()
    return [
        (value, len(value) if isinstance(value, Sized) and type(value).__module__ in SIZED else 0) for value in values
    ]


SIZED = ("builtins", "collections")


def _same_attributes(before: list[tuple[Any, int]], after: list[tuple[Any, int]]) -> bool:
    return [(id(value), size) for value, size in before] == [(id(value), size) for value, size in after]


class _Told(NamedTuple):
    epoch: int = 0
    """What an iterable was last told by a pass."""
    users: int | None = None
    """What the user has told it, if anything."""
    runner: int = 0
    start: int = 0
    """The pass that told it, and the epoch in which that first opened it."""
    first: int = 0
    """Where its own count of epochs begins."""


_told: WeakKeyDictionary[Any, _Told] = WeakKeyDictionary()


def _tell(iterable: Any, walk: Walk, saved: int | None) -> int:
    """Call its `set_epoch`. An epoch that the user has set is kept: only the passes of a `repeat` move on from it."""
    told, now = _Told(), getattr(iterable, "epoch", None)
    with suppress(TypeError):  # it cannot be a key
        told = _told.get(iterable, _Told(1, first=1) if now == 1 else told)
        users = int(now) if hasattr(now, "__index__") and now not in (told.epoch, -1) else told.users  # type: ignore[arg-type]
        same_pass = told.runner == walk.runner.number and users == told.users
        told = _Told(0, users, walk.runner.number, told.start if same_pass else walk.epoch, told.first)
    epoch = walk.epoch + (told.first if told.users is None else told.users - told.start)
    iterable.set_epoch(epoch := epoch & (2**31 - 1) if saved is None else saved)
    with suppress(TypeError):
        _told[iterable] = told._replace(epoch=epoch)
    return epoch
