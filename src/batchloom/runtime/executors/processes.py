"""Worker processes. The parent runs no threads: it reads results when it waits for one."""

import contextlib
import os
import threading
import weakref
from collections import deque
from collections.abc import Iterator, Sequence
from itertools import count
from multiprocessing import connection
from time import monotonic
from typing import Any

from batchloom.blocks.block import Stage
from batchloom.blocks.scope import read_trail
from batchloom.runtime.executors.cargo import Cargo, Packer
from batchloom.runtime.executors.channel import BULK, send_descriptors
from batchloom.runtime.executors.child import Child
from batchloom.runtime.executors.shared_memory import Published
from batchloom.runtime.executors.shipping import loads, pack_task
from batchloom.runtime.executors.surroundings import Surroundings
from batchloom.runtime.tasks import MAX_DEATHS, Executor, Outcome, Session, Task, Ticket, killed_workers

ABANDONED_SECONDS = 1.0
"""How long a new pass waits for a worker to finish a task of an abandoned one, before replacing it."""


class _Worker(Child):
    def __init__(self, libraries: list[str]) -> None:
        super().__init__(libraries)
        self.tickets: deque[_Ticket] = deque()
        """In the order in which it will answer them."""
        self.sessions: set[int] = set()


class Processes(Executor):
    def __init__(self, workers: int) -> None:
        super().__init__(workers)
        self.numbers = count()
        self._reset()

    def _reset(self) -> None:
        self.pid, self.lock = os.getpid(), threading.Lock()
        self.running: list[_Worker] = []
        self.ended: deque[int] = deque()
        self.packer, self.libraries = Packer(Published, same_machine=True), list[str]()
        weakref.finalize(self, _stop_all, self.running, self.pid)

    def __reduce__(self) -> tuple[Any, ...]:
        return Processes, (self.workers,)

    def open(self, stages: Sequence[Stage]) -> Session:
        if self.pid != os.getpid():  # the workers are those of the process that this one was forked from
            self._reset()
        with self.exclusive():
            cargo = self.packer.pack(stages, Surroundings.here())
            self.libraries = cargo.libraries
            self.fill()
            deadline = monotonic() + ABANDONED_SECONDS
            while stuck := [worker for worker in self.running if worker.tickets and worker.tickets[0].session.closed]:
                if not self.pump(deadline - monotonic()):
                    for worker in stuck:
                        self.replace(worker)
        return _Session(self, next(self.numbers), stages, cargo)

    def close(self) -> None:
        _stop_all(self.running, self.pid)
        self.packer = Packer(Published, same_machine=True)

    @contextlib.contextmanager
    def exclusive(self) -> Iterator[None]:
        with self.lock:
            try:
                self.announce_ends()
                yield
            except BaseException:  # such as Ctrl-C, perhaps in the middle of a message
                self.close()
                raise

    def announce_ends(self) -> None:
        while self.ended:
            number = self.ended.popleft()
            for worker in self.running:
                if number in worker.sessions:
                    worker.sessions.remove(number)
                    with contextlib.suppress(OSError):
                        worker.channel.send(("end", number))

    def fill(self) -> None:
        while len(self.running) < self.workers:
            self.running.append(_Worker(self.libraries))

    def dispatch(self, ticket: "_Ticket") -> None:
        self.fill()
        worker = ticket.worker = min(self.running, key=lambda worker: len(worker.tickets))
        worker.tickets.append(ticket)
        with contextlib.suppress(OSError):  # it has died, which reading from it will show
            if ticket.session.number not in worker.sessions:
                worker.sessions.add(ticket.session.number)
                ticket.session.introduce(worker)
            worker.channel.send(("task", ticket.session.number), ticket.message)

    def pump(self, seconds: float) -> bool:
        """Take in what the workers have sent. False if nothing comes in time."""
        by_connection = {worker.channel.connection: worker for worker in self.running}
        # A dead worker's pipe stays open if a process that it forked lives on, so its status is asked too.
        ready = connection.wait(list(by_connection), max(0, min(seconds, 0.5)))
        for link, worker in by_connection.items():
            if link in ready:
                try:
                    imported, reply = worker.channel.receive()
                except (EOFError, OSError):
                    link.close()
                    self.replace(worker)
                else:
                    ticket = worker.tickets.popleft()
                    ticket.reply, ticket.worker = reply, None
                    if imported:
                        worker.has_imported(imported)
            elif not ready and seconds and worker.process.poll() is not None:
                self.replace(worker)
        return bool(ready) or seconds > 0.5

    def replace(self, worker: _Worker) -> None:
        """Hand a worker's tasks on. The one that it was running is given up after a few deaths."""
        self.running.remove(worker)
        cause, tickets = worker.stop(), list(worker.tickets)
        worker.tickets.clear()
        if tickets:
            first = tickets[0]
            first.deaths += 1
            if first.deaths >= MAX_DEATHS:
                first.outcome = Outcome([], killed_workers(first.whereabouts(), cause), [], 0, 0.0)
        for ticket in tickets:
            ticket.worker = None
            if ticket.outcome is None and not ticket.session.closed:
                self.dispatch(ticket)


def _stop_all(running: list[_Worker], pid: int) -> None:
    while running and pid == os.getpid():
        worker = running.pop()
        worker.stop()
        for ticket in worker.tickets:
            ticket.worker = None
        worker.tickets.clear()


class _Session(Session):
    def __init__(self, executor: Processes, number: int, stages: Sequence[Stage], cargo: Cargo[Published]) -> None:
        self.pool, self.number, self.stages, self.closed = weakref.proxy(executor), number, stages, False
        self.stored, self.mappings = cargo.stored, [cargo.mappings]

    def introduce(self, worker: _Worker) -> None:
        stored = self.stored
        header = "stages", self.number, [(each.places, len(each.loose)) for each in stored]
        worker.channel.send(header, [buffer for each in stored for buffer in each.loose])
        for each in stored:
            if each.places:
                send_descriptors(worker.channel.connection, [each.descriptor])

    def submit(self, task: Task) -> Ticket:
        ticket = _Ticket(self, task, pack_task(task, self.stages, BULK))
        with self.pool.exclusive():
            self.pool.pump(0)
            self.pool.dispatch(ticket)
        return ticket

    def close(self) -> None:
        self.closed = True
        self.stages, self.stored, self.mappings = (), [], []
        with contextlib.suppress(ReferenceError):
            pool = self.pool
            pool.ended.append(self.number)
            if pool.pid == os.getpid() and pool.lock.acquire(blocking=False):
                try:
                    pool.announce_ends()
                finally:
                    pool.lock.release()


class _Ticket(Ticket):
    def __init__(self, session: _Session, task: Task, message: list[Any]) -> None:
        self.session, self.task, self.message, self.deaths = session, task, message, 0
        self.worker: _Worker | None = None
        self.reply: list[Any] | None = None
        self.outcome: Outcome | None = None

    def wait(self, seconds: float) -> Outcome | None:
        pool, deadline = self.session.pool, monotonic() + seconds
        while self.reply is None and self.outcome is None:
            with pool.exclusive():
                if self.worker is None and self.reply is None:  # the workers were stopped meanwhile
                    pool.dispatch(self)
                if self.reply is None and not pool.pump(deadline - monotonic()) and self.outcome is None:
                    return None
        if self.reply is not None:
            return loads(self.reply[0], self.reply[1:], self.session.stages)
        return self.outcome

    def whereabouts(self) -> str:
        trail = None if self.worker is None else self.worker.channel.trail
        return read_trail(trail) if trail is not None and trail[0] else self.task.describe()
