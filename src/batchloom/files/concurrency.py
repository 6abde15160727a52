"""Threads for reading and decoding. They end with their work, so none outlives a pass."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain, islice
from typing import TypeVar

from batchloom.blocks.cores import available_cores

T = TypeVar("T")
REQUESTS = 8
"""Remote reads in flight at once."""


def thread_count(local: bool) -> int:
    return available_cores() if local else max(REQUESTS, available_cores())


def in_order(calls: Iterable[Callable[[], T]], threads: int) -> Iterator[T]:
    """The results of `calls`, of which a few run ahead."""
    calls = iter(calls)
    first = list(islice(calls, 2))
    if len(first) < 2 or threads < 2:
        yield from (call() for call in chain(first, calls))
        return
    pool = ThreadPoolExecutor(threads, "batchloom-read")
    try:
        waiting: deque[Future[T]] = deque(map(pool.submit, first))
        del first
        for call in calls:
            waiting.append(pool.submit(call))
            if len(waiting) > 2 * threads:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
