"""Copying the next batch while the loop works on this one."""

from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

T = TypeVar("T")


def overlapped(items: Iterator[T], copy: Callable[[T], Any]) -> Iterator[Any]:
    """`copy` of each item, run on a thread and one item ahead.

    Items are made in the calling thread, and never during a copy: whatever makes them may reuse its buffers.
    """
    with ThreadPoolExecutor(1, "batchloom-copy") as thread:

        def start() -> Future[Any] | None:
            try:
                return next((thread.submit(copy, item) for item in items), None)
            except Exception as error:  # raised in its turn, after the item before it
                failed: Future[Any] = Future()
                failed.set_exception(error)
                return failed

        coming = start()
        while coming is not None:
            ready = coming.result()
            coming = start()
            yield ready
