"""A pass on its way to the loop, and how much of it the loop has received."""

import weakref
from collections.abc import Callable, Iterator
from typing import Any, Protocol

from batchloom.runtime.passes import Pass
from batchloom.runtime.state import Place


class Receiver(Protocol):
    """What turns elements into those of a framework."""

    ahead: bool

    def __call__(self, batch: Any) -> Any: ...

    def arrived(self, batch: Any) -> Any: ...


class Delivery:
    """Each element is handed over when it is asked for."""

    looped = False
    """Whether a `for` statement began it."""

    def __init__(self, source: Pass, handover: Receiver | None) -> None:
        self.source, self.handover = source, handover
        self._elements: Callable[[], Any] = lambda: None

    def begin(self) -> Iterator[Any]:
        """The elements. Their reader alone keeps them alive, so that the pass ends when it is dropped."""
        self._elements = weakref.ref(elements := iter(self))
        return elements

    def close(self) -> None:
        """End the pass between two elements, as if it had no more."""
        if (elements := self._elements()) is not None:
            elements.close()
        self.source.runner.close()

    @property
    def steps(self) -> int:
        return self.source.steps

    @property
    def closed(self) -> bool:
        return self.source.runner.closed

    def place(self, unused: int = 0) -> Place:
        """After what has been received or, if the last element is `unused`, before that."""
        source = self.source
        back = min(unused, source.taken)
        source.taken -= back
        try:
            return source.place()
        finally:
            source.taken += back

    def __iter__(self) -> Iterator[Any]:
        if self.handover is None:
            return iter(self.source)
        return self.source.runner.meter.timed(map(self.handover.__call__, self.source.untimed()))


class Ahead(Delivery):
    """Each element is copied to its device while the loop works on the one before, so the pass itself is ahead."""

    def __init__(self, source: Pass, handover: Receiver | None) -> None:
        super().__init__(source, handover)
        self.received, self.ended = 0, False
        self.places = source.start, source.start
        """After and before the last element that was received."""

    @property
    def steps(self) -> int:
        return self.received

    @property
    def closed(self) -> bool:
        return self.ended

    def place(self, unused: int = 0) -> Place:
        return self.places[bool(unused)]

    def __iter__(self) -> Iterator[Any]:
        return self.source.runner.meter.timed(self._copied())

    def _copied(self) -> Iterator[Any]:
        from batchloom.runtime.overlap import overlapped  # its threads are slow to import

        source, handover = self.source, self.handover
        assert handover is not None
        placed = ((element, source.place()) for element in source.untimed())
        try:
            for element, place in overlapped(placed, lambda pair: (handover(pair[0]), pair[1])):
                self.received, self.places = self.received + 1, (place, self.places[0])
                yield handover.arrived(element)
        finally:
            self.ended = True
            source.runner.close()
