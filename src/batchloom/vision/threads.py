"""Decoding on several cores beneath user code that runs in the calling thread."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import starmap
from typing import Any, TypeVar

R = TypeVar("R")


def threaded_map(function: Callable[..., R], items: Iterable[tuple[Any, ...]], threads: int) -> Iterator[R]:
    """As `starmap`, with a few calls under way ahead of the result that is asked for."""
    if threads <= 1:
        yield from starmap(function, items)
        return
    waiting: deque[Future[R]] = deque()
    with ThreadPoolExecutor(threads, "batchloom") as pool:
        for item in items:
            waiting.append(pool.submit(function, *item))
            if len(waiting) > 2 * threads:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
