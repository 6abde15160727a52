"""What a running piece of work leaves behind besides its rows."""

import zlib
from collections.abc import Callable, MutableSequence

from batchloom.columns.failure import Failure

_names: dict[int, str] = {}


def stage_tag(name: str) -> int:
    """A number that stands for a stage's name in a trail."""
    tag = zlib.crc32(name.encode(errors="replace")) + 1
    _names[tag] = name
    return tag


def read_trail(trail: MutableSequence[int]) -> str:
    tag, number = trail[0], trail[1]
    return f"{_names.get(tag, 'a stage')}, at sample {number}" if tag else "the library's own code"


class Scope:
    __slots__ = ("held", "skip", "trail")

    def __init__(
        self,
        skip: Callable[[Failure, int | None], object] = lambda failure, limit: None,
        trail: MutableSequence[int] | None = None,
    ) -> None:
        self.skip = skip
        """Told of each skipped sample, and of how many its stage allows."""
        self.trail = [0, 0] if trail is None else trail
        """The tag of the running stage and its sample: where to look if the worker dies or stalls."""
        self.held = 0
        """Bytes of input that a stage held at once. They bound the size of later tasks."""
