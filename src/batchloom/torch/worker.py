"""The program of a worker, which to the user's code looks like one of torch's."""

import contextlib
import gc
import multiprocessing
import os
import random
import signal
import threading
import time
from collections.abc import Iterator
from queue import SimpleQueue
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils.data._utils import signal_handling
from torch.utils.data._utils import worker as theirs

from batchloom.blocks.scope import stage_tag
from batchloom.columns import memory
from batchloom.columns.failure import Failure
from batchloom.runtime.executors.channel import Channel
from batchloom.runtime.executors.shipping import loads
from batchloom.torch import pipes
from batchloom.torch.collation import quicken_for_good
from batchloom.torch.fetch import Batching, IndexFetcher, StreamFetcher, fingerprint, read_again
from batchloom.torch.progress import Position
from batchloom.torch.randomness import Randomness, Snapshot
from batchloom.torch.results import packed

HOLD_SECONDS = 0.01
"""How long a finished batch may wait for the rest of its block."""
QUICK_SECONDS = 0.001
"""A stream's `state_dict` that takes longer is called less often than once a batch."""


class Job(NamedTuple):
    batching: Batching
    worker_init_fn: Any
    workers: int
    persistent: bool


def serve(channel: Channel, job: Job, number: int, seed: int) -> None:
    gc.freeze()  # a collection would write to every object, and so copy the parent's memory
    signal_handling._set_worker_signal_handlers()
    signal.signal(signal.SIGINT, lambda *_: None)  # Ctrl-C is for the parent, which may go on after it
    torch.set_num_threads(1)
    memory.empty = channel.empty
    memory.settle_allocator()
    quicken_for_good()
    inbox: SimpleQueue[Any] = SimpleQueue()
    stopped = threading.Event()
    threading.Thread(target=_listen, args=(channel, inbox, stopped), daemon=True).start()
    threading.Thread(target=_die_with_parent, args=(os.getppid(),), daemon=True).start()
    maker, outbox = _Maker(job, number, seed, channel), _Outbox(channel)
    with contextlib.suppress(ConnectionError):
        channel.send([])  # it has imported its libraries
        while (message := inbox.get()) is not None and not stopped.is_set():
            kind, first, second = loads(message)
            if kind == "epoch":
                maker.begin(first, second)
            else:
                _answer(outbox, maker, first, second, stopped)


def _answer(outbox: "_Outbox", maker: "_Maker", tasks: list[Any], alone: bool, stopped: threading.Event) -> None:
    """Small batches go in one message. Large ones go at once, since the user's code may write to them again."""
    for left, task in zip(range(len(tasks) - 1, -1, -1), tasks, strict=True):
        if stopped.is_set() or maker.ended:
            return
        parts, changes = maker.make(task)
        maker.ended = changes.get("ended", False)
        outbox.add(parts, changes, now=alone or not left or maker.ended or len(parts) > 1)


class _Outbox:
    """Finished batches. A thread sends those that are held, since the next may be slow, or wait for the loop."""

    def __init__(self, channel: Channel) -> None:
        self.channel, self.lock, self.holding = channel, threading.Lock(), threading.Event()
        self.held: list[tuple[list[Any], dict[str, Any]]] = []
        threading.Thread(target=self._send_overdue, daemon=True).start()

    def add(self, parts: list[Any], changes: dict[str, Any], now: bool) -> None:
        with self.lock:
            self.held.append((parts, changes))
            if now:
                self._send()
            elif not self.holding.is_set():
                self.holding.set()

    def _send(self) -> None:
        held, self.held = self.held, []
        if held:
            buffers = [part for parts, _ in held for part in parts]
            self.channel.send([(len(parts), changes) for parts, changes in held], buffers)

    def _send_overdue(self) -> None:
        with contextlib.suppress(ConnectionError):
            while self.holding.wait():
                time.sleep(HOLD_SECONDS)
                with self.lock:
                    self.holding.clear()
                    self._send()


def _listen(channel: Channel, inbox: SimpleQueue[Any], stopped: threading.Event) -> None:
    """Always reading, so that the parent never blocks on a full pipe."""
    try:
        while buffers := channel.receive()[1]:
            inbox.put(bytes(buffers.pop()))
    except (EOFError, OSError):
        pass
    stopped.set()
    inbox.put(None)


def _die_with_parent(forker: int) -> None:
    """Other forks of the parent may keep its pipes open. With a fork server, the parent is not the one that forked."""
    parent: Any = multiprocessing.parent_process()
    with contextlib.suppress(ProcessLookupError):
        while parent.is_alive() and os.getppid() == forker:
            time.sleep(0.5)
            if os.name == "posix":
                os.kill(parent.pid, 0)
    os._exit(1)


class _Maker:
    """Makes batches, and says after each what has changed of all that a replacement would need to go on from there."""

    def __init__(self, job: Job, number: int, seed: int, channel: Channel) -> None:
        self.job, self.number, self.seed, self.trail = job, number, seed, channel.trail
        self.streams, self.dataset = job.batching.streams, job.batching.dataset
        self.fetcher: Any = None
        self.failure: Failure | None = None
        self.known: Snapshot = {}
        self.pause = 0.0

    def _start(self, pipe_seed: int) -> None:
        job, seed = self.job, self.seed + self.number
        random.seed(seed)
        torch.manual_seed(seed)
        np.random.seed(theirs._generate_state(self.seed, self.number))  # noqa: NPY002
        pipes.seed(self.dataset, pipe_seed)
        theirs._worker_info = theirs.WorkerInfo(
            id=self.number, num_workers=job.workers, seed=seed, dataset=self.dataset
        )
        if job.worker_init_fn is not None:
            job.worker_init_fn(self.number)
        self.randomness = Randomness({"dataset": self.dataset, "collate_fn": job.batching.collate_fn})
        self.constants = {name: state for name, state in self._snapshot().items() if type(state) is int}
        self.fetcher = StreamFetcher(job.batching) if self.streams else IndexFetcher(job.batching, self.trail)

    def _snapshot(self) -> Snapshot:
        """A stream may count its epochs under any name."""
        attributes = self.randomness.attributes["dataset"] if self.streams else {}
        counters = {f"dataset.{name}": value for name, value in attributes.items() if type(value) is int}
        return self.randomness.snapshot() | counters

    def _own(self) -> Snapshot:
        """Without the integers that the worker has not changed, which are the parent's to set."""
        return {name: state for name, state in self._snapshot().items() if state != self.constants.get(name)}

    def begin(self, pipe_seed: int, position: Position | None) -> None:
        """Begin an epoch: from `position`, or else from where the last one has left this worker."""
        self.trail[0], self.known, self.failure, stage = 0, {}, None, "worker_init_fn"
        self.changes: dict[str, Any] = {}
        self.ended = False
        try:
            if self.fetcher is None:
                self._start(pipe_seed)
            else:
                pipes.seed(self.dataset, pipe_seed)
            stage = "the start of the epoch"
            if self.streams:
                self._open(position or Position())
            elif position is not None:
                self.randomness.restore(position.generators)
                if position.bookmark is not None:
                    self.fetcher.bookmarked.load(position.bookmark)
        except Exception as error:
            self.failure = Failure(error, stage, -1, f"worker {self.number}")

    def _open(self, position: Position) -> None:
        fetcher, self.given, self.behind = self.fetcher, position.given, 0
        self.tag = stage_tag(self.job.batching.stages()[0])
        if position.ended or not position.given:
            self.randomness.restore(position.generators)
            if position.bookmark is not None:
                fetcher.bookmarked.settle(position.bookmark)
            self.changes = {} if position.ended else {"started": self._own()}
            self.batches: Iterator[Any] = iter(()) if position.ended else fetcher.batches()
        elif position.bookmark is None:
            self.randomness.restore(position.started)
            self.batches = fetcher.batches()
            read_again(self.batches, position.given, position.first)
        else:
            self.randomness.restore({name: each for name, each in position.generators.items() if type(each) is not int})
            self.batches, self.behind = (
                fetcher.batches(position.given - position.behind, position.bookmark),
                position.behind,
            )
            read_again(self.batches, position.behind, None)

    def make(self, task: Any) -> tuple[list[Any], dict[str, Any]]:
        """The pickled batch, or no parts at the end of a stream; and the fields of its `Position` that have changed."""
        if self.failure is not None:
            return packed(self.failure), {"ended": self.streams}
        changes, self.changes = self.changes, {}
        if not self.streams:
            parts = packed(self.fetcher(task))
            return parts, self._marked(changes)
        self.trail[0], self.trail[1] = self.tag, self.given * (self.job.batching.batch_size or 1)
        batch = next(self.batches, self)
        if batch is self:
            parts, changes["ended"] = [], True
        else:
            parts = packed(batch)
            if not self.given:
                changes["first"] = fingerprint(batch)
            self.given += 1
        # A stream without a bookmark is read again from its start. Only the next epoch of this worker needs more.
        if self.job.persistent or (self.fetcher.bookmarked.stateful and (start := time.monotonic()) >= self.pause):
            self.behind, changes = 0, self._marked(changes)
            if not self.job.persistent and (took := time.thread_time() - self.clock) > QUICK_SECONDS:
                self.pause = start + 10 * took
        else:
            self.behind += 1
        return parts, changes | {"behind": self.behind}

    def _marked(self, changes: dict[str, Any]) -> dict[str, Any]:
        now, known, self.clock = self._own(), self.known, time.thread_time()
        if drawn := {name: state for name, state in now.items() if state != known.get(name)}:
            changes["generators"], self.known = drawn, now
        if self.fetcher.bookmarked.stateful:
            changes["bookmark"] = self.fetcher.bookmarked.bookmark()
        return changes
