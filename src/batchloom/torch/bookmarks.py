"""The `state_dict` of a user's dataset or sampler and of its iterator, used in the order that torchdata uses."""

from collections.abc import Iterator
from itertools import chain
from typing import Any

from batchloom.torch import hugging_face
from batchloom.torch.encoding import Frozen, frozen, thawed
from batchloom.torch.randomness import Randomness


def is_stateful(value: Any) -> bool:
    saves = hasattr(type(value), "state_dict") and hasattr(type(value), "load_state_dict")
    return saves and not hugging_face.has_shuffle_buffer(value)


class Bookmarked:
    """Stands for `source`, and keeps hold of its latest iterator."""

    def __init__(self, source: Any) -> None:
        self.source, self.ended = source, False
        self.iterator: Any = None
        self.resumed: Any = None
        """A bookmark from which the next iterator goes on."""

    def __iter__(self) -> Iterator[Any]:
        return chain(self.open(), iter(lambda: setattr(self, "ended", True), None))

    def open(self) -> Any:
        if self.resumed is None:
            hugging_face.unload(self.source)
            self.iterator, self.ended = iter(self.source), False
            return self.iterator
        bookmark, self.resumed = thawed(self.resumed), None
        if bookmark["ended"]:
            self.settle(bookmark)
            self.iterator, self.ended = iter(()), True
            return self.iterator
        (self.settle if bookmark["unread"] else self.load)(bookmark)
        with Randomness({}).kept():
            self.iterator, self.ended = iter(self.source), False
        if "iterator" in bookmark:
            self.iterator.load_state_dict(bookmark["iterator"])
        return self.iterator

    @property
    def stateful(self) -> bool:
        return is_stateful(self.source) or is_stateful(self.iterator)

    def bookmark(self, unread: bool = False) -> Frozen | Any:
        """None if there is no state, or only a `state_dict` that is meant for something else and fails."""
        if self.resumed is not None or not self.stateful:
            return self.resumed
        parts = {"source": self.source, "iterator": None if self.iterator is self.source else self.iterator}
        try:
            states = {name: part.state_dict() for name, part in parts.items() if is_stateful(part)}
            return frozen(states | {"ended": self.ended, "unread": unread})
        except Exception:
            return None

    def load(self, bookmark: Any) -> None:
        if "source" in (states := thawed(bookmark)):
            self.source.load_state_dict(states["source"])
            hugging_face.note_loaded(self.source)

    def settle(self, bookmark: Any) -> None:
        """Load a bookmark from the end of an epoch, so that the next is whole.

        Some sources then stand at the start of the next epoch. Others stand at the end of the last until an iterator
        has found that end. Only asking for an item tells them apart.
        """
        if is_stateful(self.source):
            self.load(bookmark)
            with Randomness({"dataset": self.source}).kept():
                begun = any(True for _ in self.source)
            if begun:
                self.load(bookmark)
