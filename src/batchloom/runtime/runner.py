"""Cuts chunks into tasks, has them run, and gives their results back in order."""

from collections import deque
from collections.abc import Iterator
from itertools import chain
from itertools import count as integers
from time import monotonic
from typing import Any

from batchloom.blocks.block import Effort
from batchloom.blocks.scope import Scope
from batchloom.blocks.threads import available_cores
from batchloom.columns import memory
from batchloom.order.hashing import fold
from batchloom.plan.chunks import Chunk
from batchloom.plan.graph import nodes
from batchloom.plan.node import Node
from batchloom.plan.walk import Job
from batchloom.runtime.meter import Meter
from batchloom.runtime.placement import Placement, executor
from batchloom.runtime.skipped import Skipped
from batchloom.runtime.tasks import Outcome, Session, Task, Ticket

TASK_BYTES = 1 << 23
TASK_SECONDS = 0.025
"""Long enough to hide the cost of sending a task, short enough to keep workers evenly loaded."""
TASK_SAMPLES = 4096
"""The most that user code is run on in one task."""
_numbers = integers()


class Sizer:
    """Tasks start at one row and grow, within limits on their bytes, their samples and, on workers, their time."""

    def __init__(self, source_rows: int, limit: int | None) -> None:
        self.source_rows, self.limit = source_rows, limit
        self.rows = 1

    def next(self, effort: Effort) -> int:
        if effort == Effort.GATHER:
            return self.rows
        rows = min(self.rows, max(1, TASK_SAMPLES // self.source_rows), self.limit or self.rows)
        return max(rows, 32 // self.source_rows) if effort == Effort.BATCHED and self.rows == 1 else rows

    def observe(self, effort: Effort, rows: int, size: int, seconds: float = 0.0) -> None:
        self.rows = TASK_BYTES * rows // max(size, rows)
        if effort > Effort.GATHER:
            self.rows = min(self.rows, 8 * rows, int(TASK_SECONDS * rows / seconds) if seconds else self.rows)
        self.rows = max(1, self.rows)


class TaskRunner:
    """The `Runner` of one pass. It must be closed."""

    def __init__(self, plan: Node, placement: Placement, key: int = 0, skipped_before: int = 0) -> None:
        self.plan, self.placement, self.key, self.number = plan, placement, key, next(_numbers)
        memory.settle_allocator()
        self.skipped, self.closed = Skipped(plan, skipped_before), False
        workers = placement.executor
        self.meter = Meter(plan, workers.workers, workers.shares_interpreter) if workers else Meter(plan)
        self._session: Session | None = None

    def scope(self, threads: int = 1) -> Scope:
        return Scope(self.skipped.add, None, self.meter.stages, threads)

    def close(self) -> None:
        session, self._session, self.closed = self._session, None, True
        if session is not None:
            session.close()

    def each(
        self, job: Job | None, chunks: Iterator[Chunk], source_rows: int, numbers: range = range(1 << 62)
    ) -> Iterator[tuple[Chunk, Any]]:
        """With no job, the results are iterables of rows. `numbers` are their places in the epoch."""
        workers, prefetch = self.placement.executor, self.placement.prefetch
        cores = available_cores()
        depth = 2 * (cores if workers is None else workers.workers)
        limit = None
        if prefetch is not None and job is None:
            depth, limit = min(depth, prefetch), max(1, prefetch // depth)
        sizer, key = Sizer(source_rows, limit), fold(self.key, 0 if job is None else job.tag)
        waiting: deque[tuple[Chunk, Effort, Ticket]] = deque()
        while True:
            try:
                chunk = self.placement.patience.applied(next, chunks, None)
            except Exception:
                yield from self._drain(waiting, 0, sizer, job)  # what came before the error is still delivered
                raise
            if chunk is None:
                break
            needed = chunk.block if job is None else job.needs(chunk.block)
            effort = needed.effort if job is None else max(needed.effort, job.effort)
            away = effort > Effort.GATHER if workers is not None else effort == Effort.NATIVE and depth > 2
            start, count = 0, len(needed)
            if not away:
                yield from self._drain(waiting, 0, sizer, job)
                if job is None and needed.lazy_rows:
                    yield chunk, needed.rows(self.scope())
                    start, numbers = count, numbers[count:]
            while start < count:
                stop = min(count, start + sizer.next(effort))
                piece = chunk.cut(start, stop)
                block = piece.block if needed is chunk.block else needed.take(slice(start, stop))
                if away:
                    task = Task(job, block, key, numbers[: stop - start])
                    waiting.append((piece, effort, self._open().submit(task)))
                    yield from self._drain(waiting, depth - 1, sizer, job)
                else:
                    scope = self.scope(cores)
                    if job is not None:
                        value, size = job(block, scope), 0
                    elif count > 1:
                        rows = block.rows(scope)
                        first = next(rows)
                        value, size = chain([first], rows), memory.weight(first) * (stop - start)
                        del first
                    else:
                        value, size = block.rows(scope), TASK_BYTES
                    sizer.observe(effort, stop - start, max(size, scope.peak_bytes))
                    yield piece, value
                numbers, start = numbers[stop - start :], stop
        yield from self._drain(waiting, 0, sizer, job)

    def _check_open(self) -> None:
        if self.closed:
            raise RuntimeError("the loader was closed during this pass. Iterate it again to start another.")

    def _open(self) -> Session:
        self._check_open()
        if self._session is None:
            workers = self.placement.executor or executor("thread", available_cores())
            self._session = workers.open([stage for each in nodes(self.plan, running=True) for stage in each.stages()])
        return self._session

    def _drain(
        self, waiting: deque[tuple[Chunk, Effort, Ticket]], keep: int, sizer: Sizer, job: Job | None
    ) -> Iterator[tuple[Chunk, Any]]:
        while len(waiting) > keep:
            piece, effort, ticket = waiting.popleft()
            outcome = self._wait(ticket)
            del ticket
            sizer.observe(effort, len(piece.block), outcome.size, outcome.seconds)
            for failure, limit in outcome.skipped:
                self.skipped.add(failure, limit)
            if outcome.error is None or job is None:
                yield piece, outcome.value
            if outcome.error is not None:
                raise outcome.error

    def _wait(self, ticket: Ticket) -> Outcome:
        self._check_open()
        start = monotonic()
        outcome = self.placement.patience.wait(ticket.wait, lambda: f"a worker, in {ticket.whereabouts()}")
        self.meter.idle += monotonic() - start
        self.meter.away += outcome.seconds
        for stage, seconds in outcome.stages.items():
            self.meter.stages[stage] += seconds
        return outcome
