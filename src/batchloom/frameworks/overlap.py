"""Copying the next batch while the loop works on this one."""

from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

T = TypeVar("T")


def overlapped(items: Iterator[T], copy: Callable[[T], Any]) -> Iterator[Any]:
    """`copy` of each item, run on a thread and one item ahead. The items are made in the calling thread."""
    with ThreadPoolExecutor(1, "batchloom-copy") as thread:
        held: Future[Any] | None = None
        try:
            for item in items:
                ready, held = held, thread.submit(copy, item)
                del item
                if ready is not None:
                    if ready.exception() is not None:
                        held = None
                    yield ready.result()
        except Exception:
            if held is not None:  # what came before the error is still delivered
                yield held.result()
            raise
        if held is not None:
            yield held.result()
