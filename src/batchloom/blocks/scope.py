"""What a running piece of work leaves behind besides its rows."""

import zlib
from collections import defaultdict
from collections.abc import Callable, MutableSequence
from time import perf_counter
from typing import Any

from batchloom.columns.column import Column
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
    __slots__ = ("charged", "peak_bytes", "seconds", "skip", "threads", "trail")

    def __init__(
        self,
        skip: Callable[[Failure, int | None], object] = lambda failure, limit: None,
        trail: MutableSequence[int] | None = None,
        seconds: defaultdict[str, float] | None = None,
        threads: int = 1,
    ) -> None:
        self.skip = skip
        """Told of each skipped sample, and of how many its stage allows."""
        self.trail = [0, 0] if trail is None else trail
        """The tag of the running stage and its sample: where to look if the worker dies or stalls."""
        self.peak_bytes = 0
        """Bytes of input that a stage held at once. They bound the size of later tasks."""
        self.seconds = defaultdict(float) if seconds is None else seconds
        self.charged = 0.0
        self.threads = threads
        """How many threads a stage may start. More than one only where no workers share the cores."""

    def charge(self, stage: str, seconds: float) -> None:
        self.seconds[stage] += seconds
        self.charged += seconds

    def timed(self, stage: Any, block: Any) -> Column:
        """`stage.compute`, charged with the time that the stages before it have not been."""
        start = perf_counter() - self.charged
        column = stage.compute(block, self)
        self.seconds[stage.name] += (seconds := perf_counter() - self.charged - start)
        self.charged += seconds
        return column
