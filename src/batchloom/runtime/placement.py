"""Where a loader's work runs, and how long it is waited for."""

import os
from typing import NamedTuple

from batchloom.blocks.waiting import Patience
from batchloom.order.arguments import choice, whole
from batchloom.runtime.tasks import Executor

FIRST_ENVIRONMENT = dict(os.environ)
"""As it was when batchloom was imported. Ray's workers are sent the changes since."""


class Placement(NamedTuple):
    executor: Executor | None = None
    prefetch: int | None = None
    patience: Patience = Patience()


def placed(workers: int, kind: str, prefetch: int | None, stall_after: float, timeout: float | None) -> Placement:
    choice("worker_type", kind, ("process", "thread", "ray"))
    for name, seconds in (("stall_after", stall_after), ("timeout", timeout)):
        if seconds is not None and not seconds > 0:
            raise ValueError(f"{name} must be a positive number of seconds, not {seconds!r}")
    if kind == "ray" and not workers:
        raise ValueError("worker_type='ray' needs num_workers=, the number of tasks to run at once")
    ahead = None if prefetch is None else whole("prefetch", prefetch, 1)
    return Placement(
        executor(kind, workers) if whole("num_workers", workers) else None, ahead, Patience(stall_after, timeout)
    )


def executor(kind: str, workers: int) -> Executor:
    """Each is imported only when it is used, to keep a first batch quick."""
    if kind == "thread":
        from batchloom.runtime.executors.threads import Threads

        return Threads(workers)
    if kind == "process":
        from batchloom.runtime.executors.processes import Processes

        return Processes(workers)
    from batchloom.runtime.executors.ray import Ray

    return Ray(workers)
