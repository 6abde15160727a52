"""The workers of one epoch or, if they are persistent, of many. They take batches in the turn that torch's do."""

import os
import weakref
from collections import deque
from concurrent.futures import Future
from multiprocessing import connection
from time import monotonic
from typing import Any, NamedTuple

from batchloom.blocks.scope import read_trail, stage_tag
from batchloom.blocks.waiting import Patience
from batchloom.columns.failure import Failure
from batchloom.runtime.executors.child import cause_of
from batchloom.runtime.tasks import MAX_DEATHS
from batchloom.torch import pinning
from batchloom.torch.launching import WorkerProcess, stop
from batchloom.torch.progress import Position
from batchloom.torch.results import pickled, unpacked
from batchloom.torch.worker import Job

START_SECONDS = 60.0
"""How long a new interpreter may take to import its libraries before `timeout` begins to count."""


class Answer(NamedTuple):
    step: int
    content: Any
    """The parts of a pickled batch, a future of a pinned one, or a failure. Empty at the end of a stream."""
    position: Position
    """Where it left its worker."""

    def batch(self) -> Any:
        content = self.content
        return unpacked(content) if type(content) is list else content.result() if type(content) is Future else content


class Seat:
    """The work of one worker, which goes on in another process if that dies."""

    def __init__(self, number: int) -> None:
        self.number, self.deaths, self.fresh = number, 0, True
        self.process: WorkerProcess | None = None
        self.tasks: deque[tuple[int, Any]] = deque()
        """The steps and indices that it has yet to answer."""
        self.answers: deque[Answer] = deque()
        self.position = Position()
        """After its latest answer."""

    def load(self) -> int:
        return len(self.tasks) + len(self.answers)


class Workers:
    def __init__(self, job: Job, context: Any, seed: int, timeout: float, pins: bool) -> None:
        self.job, self.context, self.seed, self.timeout = job, context, seed, timeout or None
        self.seats = [Seat(number) for number in range(job.workers)]
        self.pin = pinning.pinning_thread() if pins else None
        self.pipe_seed = self.answer_bytes = 0
        self.parent = os.getpid()
        self.stuck: list[Seat] = []
        self.close = weakref.finalize(self, _close, self.seats, self.stuck, self.pin)
        for name in job.batching.stages():
            stage_tag(name)
        for seat in self.seats:  # now, as in torch: reading the sampler may change what the dataset holds
            seat.process = WorkerProcess(context, job, seat.number, seed)

    def begin(self, pipe_seed: int, positions: tuple[Position, ...]) -> None:
        """Start an epoch. The rest of the last is dropped, and a worker that is past its position goes back."""
        self.pipe_seed = pipe_seed
        for seat in self.seats:
            while seat.tasks:
                self.wait([seat], len(seat.answers) + 1)
        for seat, position in zip(self.seats, positions, strict=True):
            stays = seat.position.carried() == position
            seat.answers.clear()
            seat.position = position
            if seat.process is None:
                self._start(seat)
            else:
                self._send(seat, "epoch", pipe_seed, None if stays else position)

    def _start(self, seat: Seat) -> None:
        seat.process, seat.fresh = WorkerProcess(self.context, self.job, seat.number, self.seed), True
        self._send(seat, "epoch", self.pipe_seed, seat.position)
        if seat.tasks:
            self._send(seat, "make", [indices for _, indices in seat.tasks], True)

    def assign(self, seat: Seat, tasks: list[tuple[int, Any]]) -> None:
        if tasks and not seat.position.ended:
            seat.tasks += tasks
            self._send(seat, "make", [indices for _, indices in tasks], seat.deaths > 0)

    def _send(self, seat: Seat, *message: Any) -> None:
        if seat.process is not None:
            try:
                seat.process.channel.send(None, [pickled(message)])
            except OSError:  # it has died, which reading from it will show
                pass
            except BaseException:  # such as Ctrl-C, perhaps in the middle of the message
                _drop(seat, 0)
                raise

    def wait(self, seats: list[Seat], count: int = 1) -> Seat:
        """The first of `seats` that has `count` answers, or all that it will have."""
        for seat in seats:
            if len(seat.answers) >= count:
                return seat

        def poll(seconds: float) -> Seat | None:
            deadline = monotonic() + seconds
            while True:
                found = next((seat for seat in seats if len(seat.answers) >= count or not seat.tasks), None)
                if found is not None or (left := deadline - monotonic()) <= 0:
                    return found
                self.receive(min(0.5, left))

        if self.timeout and self.context.get_start_method() != "fork":
            deadline = monotonic() + START_SECONDS
            while any(seat.fresh and seat.tasks for seat in seats) and monotonic() < deadline:
                self.receive(0.5)
        try:
            found = Patience(timeout=self.timeout).wait(poll, lambda: _whereabouts(seats[0]))
        except TimeoutError as error:
            self.stuck[:] = seats
            raise RuntimeError(f"DataLoader timed out after {self.timeout} seconds: {error}") from None
        self.stuck.clear()
        return found

    def receive(self, seconds: float) -> None:
        """Take in what comes within `seconds`, and replace workers that have died."""
        busy = {}
        for seat in self.seats:
            if seat.tasks:
                if seat.process is None:
                    self._start(seat)
                assert seat.process is not None
                busy[seat.process.channel.connection] = seat, seat.process
        ready = connection.wait(list(busy), seconds) if busy else []
        for link, (seat, process) in busy.items():
            if link in ready:
                try:
                    self._take(seat, *process.channel.receive())
                except (EOFError, OSError):
                    self._bury(seat, process)
                except BaseException:
                    _drop(seat, 0)
                    raise
            # A dead worker's pipe stays open if a process that it forked lives on.
            elif seconds and not ready and not process.process.is_alive() and not link.poll():
                self._bury(seat, process)

    def _take(self, seat: Seat, answers: list[tuple[int, dict[str, Any]]], buffers: list[Any]) -> None:
        seat.fresh, start = False, 0
        if answers:
            seat.deaths, self.answer_bytes = 0, sum(map(len, buffers)) // len(answers)
        for count, changes in answers:
            content: Any = buffers[start : start + count]
            start += count
            if content and self.pin is not None:
                content = self.pin.submit(_pinned, content)
            self._answer(seat, content, changes)

    def _answer(self, seat: Seat, content: Any, changes: dict[str, Any]) -> None:
        seat.position = seat.position.after(bool(content), changes)
        seat.answers.append(Answer(seat.tasks.popleft()[0], content, seat.position))
        if seat.position.ended:  # the worker answers no more tasks of this epoch
            seat.tasks.clear()

    def _bury(self, seat: Seat, process: WorkerProcess) -> None:
        """Its tasks are left for a replacement. The one that it was at is given up after a few deaths."""
        where = _whereabouts(seat)
        _drop(seat, 1)
        seat.deaths += 1
        if seat.deaths >= MAX_DEATHS:
            cause = cause_of(process.process.exitcode)
            error = RuntimeError(
                f"DataLoader worker exited unexpectedly {seat.deaths} times in a row ({cause}), in {where}. "
                "Use num_workers=0 to see why."
            )
            seat.deaths = 0
            failure = Failure(error, f"worker {seat.number}", -1, f"its batch {seat.position.given}")
            self._answer(seat, failure, {"ended": self.job.batching.streams})


def _pinned(parts: list[Any]) -> Any:
    return pinning.pinned(unpacked(parts))


def _whereabouts(seat: Seat) -> str:
    if seat.process is not None and seat.process.channel.trail[0]:
        return read_trail(seat.process.channel.trail)
    indices = seat.tasks[0][1] if seat.tasks else None
    return f"worker {seat.number}" + ("" if indices is None else f", at or before samples {indices!r}")


def _drop(seat: Seat, seconds: float) -> None:
    process, seat.process = seat.process, None
    stop(filter(None, [process]), seconds)


def _close(seats: list[Seat], stuck: list[Seat], pin: Any) -> None:
    if pin is not None:
        pin.shutdown(wait=False, cancel_futures=True)
    for seat in seats:
        seat.answers.clear()
    for seat in stuck:
        _drop(seat, 0)
    stop(seat.process for seat in seats if seat.process is not None)
