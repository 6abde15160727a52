"""Threads for the library's own decoding and reading. They end with their work, so none outlives a pass."""

import math
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cache
from itertools import chain, islice, starmap
from typing import Any, TypeVar

T = TypeVar("T")
VARIABLE = "BATCHLOOM_THREADS"


def available_cores() -> int:
    if VARIABLE in os.environ:
        return max(1, int(os.environ[VARIABLE]))
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min([cores, *_quotas()])


@cache
def _quotas(groups: str = "/proc/self/cgroup", root: str = "/sys/fs/cgroup") -> list[int]:
    """The cores' worth of time that this process's control groups allow it, as a container's does."""
    quotas = []
    for _, controllers, path in (line.split(":", 2) for line in _text(groups).splitlines()):
        steps = path.strip("/").split("/") if not controllers or "cpu" in controllers.split(",") else ()
        for folder in (os.path.join(root, controllers, *steps[:depth]) for depth in range(len(steps) + bool(steps))):
            names = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
            numbers = " ".join(_text(os.path.join(folder, name)) for name in names).split()
            if numbers and numbers[0].isdigit():  # no limit is written "max" or "-1"
                quotas.append(math.ceil(int(numbers[0]) / int(numbers[1])))
    return quotas


def _text(path: str) -> str:
    with suppress(OSError), open(path) as file:
        return file.read()
    return ""


def threaded_map(function: Callable[..., T], arguments: Iterable[tuple[Any, ...]], threads: int) -> Iterator[T]:
    """As `starmap`, with a few calls under way ahead of the result that is asked for."""
    arguments = iter(arguments)
    first = list(islice(arguments, 2 if threads > 1 else 0))
    if len(first) < 2:
        yield from starmap(function, chain(first, arguments))
        return
    from concurrent.futures import ThreadPoolExecutor  # it is slow to import

    pool, finished = ThreadPoolExecutor(threads, "batchloom"), False
    try:
        waiting = deque(pool.submit(function, *each) for each in first)
        del first
        for each in arguments:
            waiting.append(pool.submit(function, *each))
            if len(waiting) > 2 * threads:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
        finished = True
    finally:
        pool.shutdown(wait=finished, cancel_futures=True)
