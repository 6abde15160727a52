"""A torch dataset on the engine's worker processes, or on torch's own where only a fork can reach it."""

import gc
import os
import random
import weakref
from collections.abc import Iterator, Sequence
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils.data._utils import worker

from batchloom.blocks.block import Effort, Mapped, Ready, RowStage, Stage
from batchloom.blocks.origins import Origins
from batchloom.blocks.scope import Scope
from batchloom.blocks.waiting import Patience
from batchloom.columns.column import Objects
from batchloom.columns.failure import Failure
from batchloom.order.hashing import fold
from batchloom.plan.chunks import Chunk, Cursor
from batchloom.plan.node import Node, Walk, node
from batchloom.runtime.executors.child import NUMBER
from batchloom.runtime.executors.processes import Processes
from batchloom.runtime.executors.shipping import is_generator
from batchloom.runtime.passes import Pass
from batchloom.runtime.placement import Placement
from batchloom.runtime.state import Place
from batchloom.runtime.tasks import Executor, Session, Task, Ticket
from batchloom.torch.fetch import BatchFetcher
from batchloom.torch.order import Order

START_SECONDS = 60.0
"""How long workers may take to import their libraries before `timeout` begins to count."""


class Failed(NamedTuple):
    """Keeps a failure from ending the pass, since torch's iterator goes on after an error."""

    failure: Failure


class Load(RowStage):
    """Makes a batch from each row of indices, in a process that looks like one of torch's workers."""

    effort = Effort.PER_SAMPLE

    def __init__(self, loader: Any, seed: int) -> None:
        self.fetch, self.init, self.count = BatchFetcher(loader), loader.worker_init_fn, loader.num_workers
        self.seed, self.dtype = seed, torch.get_default_dtype()
        self.info: Any = None
        super().__init__("the dataset, collate_fn and worker_init_fn")

    def enter_worker(self) -> Sequence[Any]:
        number, dataset = int(os.environ[NUMBER]), self.fetch.dataset
        seed = self.seed + number
        self.info = worker.WorkerInfo(id=number, num_workers=self.count, seed=seed, dataset=dataset)
        worker._worker_info = self.info
        torch.set_default_dtype(self.dtype)
        if self.init is None:
            return ()
        random.seed(seed)
        np.random.seed([seed & 0xFFFFFFFF, seed >> 32])  # noqa: NPY002
        torch.default_generator.manual_seed(seed)
        self.init(number)
        # Which worker makes a batch depends on timing, so a generator seeded by worker would make runs differ.
        return _generators_in(dataset)

    def rows(self, block: Mapped, scope: Scope) -> Iterator[Any]:
        self.fetch.trail, worker._worker_info = scope.trail, self.info
        for indices in block.child.rows(scope):
            batch = self.fetch(indices)
            yield Failed(batch) if type(batch) is Failure else batch


def _generators_in(root: Any) -> list[Any]:
    found: list[Any] = []
    seen, level = {id(root)}, [root]
    while level:
        found += filter(is_generator, level)
        inside = (each for each in gc.get_referents(*level) if gc.is_tracked(each) or is_generator(each))
        fresh = {id(each): each for each in inside if id(each) not in seen}
        seen.update(fresh)
        level = [each for each in fresh.values() if not isinstance(each, type | ModuleType | FunctionType)]
    return found


@node
class Steps(Node):
    kind = "steps"
    order: Order
    load: Load
    size: int

    @property
    def source_rows(self) -> int:
        return self.size

    def chunks(self, walk: Walk, cursor: Cursor) -> Iterator[Chunk]:
        step = cursor
        while batches := self.order.batches(step):
            origins = Origins(np.arange(step, step + len(batches)) * self.size, _counted)
            yield Chunk(Mapped(self.load, Ready(Objects(batches), origins)), int, step)
            step += len(batches)


def _counted(number: int) -> str:
    return "counted in the sampler's order"


class WorkerGroup(Executor, Session):
    """The workers with one copy of the dataset each. It lasts an epoch or, for persistent workers, many."""

    def __init__(self, pool: Processes, loader: Any, seed: int) -> None:
        super().__init__(pool.workers)
        self.depth = loader.prefetch_factor * pool.workers
        self.pool, self.load, self.timeout = pool, Load(loader, seed), loader.timeout or None
        self.size = loader.batch_size or 1
        self.session = pool.open([self.load])
        weakref.finalize(self, self.session.close)

    def open(self, stages: Sequence[Stage]) -> Session:
        return self

    def submit(self, task: Task) -> Ticket:
        return self.session.submit(task)

    def close(self) -> None:
        pass

    def batches(self, order: Order, step: int, key: int) -> Iterator[Any]:
        if self.timeout is not None:
            nothing = Task(None, Ready(Objects([None]), Origins(np.zeros(1, int))), 0, range(1))
            for ticket in [self.submit(nothing) for _ in range(self.workers)]:
                ticket.wait(START_SECONDS)
        # Under a timeout each batch is a task of its own, so that one that hangs holds no other back.
        placement = Placement(self, self.timeout and self.depth, Patience(timeout=self.timeout))
        steps = Pass(Steps(order, self.load, self.size), Place(0, step, 0, [step, None]), key, placement)
        try:
            for batch in steps.untimed():
                yield batch.failure if type(batch) is Failed else batch
        except TimeoutError as error:
            raise RuntimeError(f"DataLoader timed out after {self.timeout} seconds: {error}") from None


class Forked:
    """Torch's own workers, told which batches to make."""

    def __init__(self, loader: Any, seed: int) -> None:
        self.feed, self.generator = _Feed(), torch.Generator().manual_seed(seed)
        kept = (
            "num_workers collate_fn timeout worker_init_fn multiprocessing_context prefetch_factor persistent_workers"
        )
        options = {name: getattr(loader, name) for name in kept.split()}
        if loader.batch_sampler is None:
            options |= {"sampler": self.feed, "batch_size": None}
        else:
            options |= {"batch_sampler": self.feed}
        self.loader = torch.utils.data.DataLoader(loader.dataset, generator=self.generator, **options)

    def batches(self, order: Order, step: int, key: int) -> Iterator[Any]:
        self.feed.indices = order.one_by_one(step)
        self.generator.manual_seed(fold(key, step))
        batches = iter(self.loader)
        while True:
            try:
                yield next(batches)
            except StopIteration:
                return
            except Exception as error:
                yield Failure(error, "one of torch's workers", -1, f"step {step}")
            step += 1


class _Feed:
    indices: Iterator[Any]

    def __iter__(self) -> Iterator[Any]:
        return self.indices
