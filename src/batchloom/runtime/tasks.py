"""A task, its outcome, and the interface of whatever runs one."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, MutableSequence, Sequence
from time import perf_counter
from typing import Any, NamedTuple

from batchloom.blocks.block import Block, Stage
from batchloom.blocks.scope import Scope
from batchloom.columns import memory
from batchloom.columns.failure import Failure
from batchloom.order.hashing import fold
from batchloom.plan.walk import Job


class Task(NamedTuple):
    """`job` on `block`, or with no job the block's rows. A pure function of these, so it may be run again."""

    job: Job | None
    block: Block
    key: int
    numbers: range
    """With `key`, what seeds a worker's global generators for each row."""

    def describe(self) -> str:
        return f"the task that starts with {self.block.origins._replace(grouped=False).name(0)}"


class Outcome(NamedTuple):
    value: Any
    error: Exception | None
    """What stopped the task. The rows before it are still in `value`."""
    skipped: list[tuple[Failure, int | None]]
    size: int
    seconds: float
    stages: Mapping[str, float] = {}
    """The seconds by stage."""


def perform(task: Task, trail: MutableSequence[int], reseed: Callable[[int], None] | None = None) -> Outcome:
    skipped: list[tuple[Failure, int | None]] = []
    scope, start = Scope(lambda failure, limit: skipped.append((failure, limit)), trail), perf_counter()
    value: Any = []
    error, size = None, 0
    try:
        if task.job is not None:
            if reseed is not None:
                reseed(fold(task.key, task.numbers[0]))
            value = task.job(task.block, scope)
        elif reseed is None:
            value.extend(task.block.rows(scope))
        else:
            reseed(fold(task.key, task.numbers[0]))
            for number, row in zip([*task.numbers[1:], None], task.block.rows(scope), strict=True):
                value.append(row)
                if number is not None:
                    reseed(fold(task.key, number))
        size = memory.weight(value) if task.job is None else 0
    except Exception as caught:
        error = caught
    trail[0] = 0
    return Outcome(value, error, skipped, max(size, scope.peak_bytes), perf_counter() - start, dict(scope.seconds))


class Ticket(ABC):
    @abstractmethod
    def wait(self, seconds: float) -> Outcome | None:
        """The outcome, or None if it takes longer."""

    @abstractmethod
    def whereabouts(self) -> str:
        """The stage and the sample that the task is waiting on."""


class Session(ABC):
    """One pass's use of an executor."""

    @abstractmethod
    def submit(self, task: Task) -> Ticket: ...

    @abstractmethod
    def close(self) -> None:
        """Drop the tasks that have not run. It may be called at any time, by the garbage collector too."""


class Executor(ABC):
    shares_interpreter = False

    def __init__(self, workers: int) -> None:
        self.workers = workers

    @abstractmethod
    def open(self, stages: Sequence[Stage]) -> Session:
        """Start a pass whose tasks refer to `stages`, as they are now."""

    @abstractmethod
    def close(self) -> None:
        """Stop the workers. A later session starts new ones."""


MAX_DEATHS = 3


def killed_workers(where: str, cause: str) -> RuntimeError:
    return RuntimeError(
        f"a worker died {MAX_DEATHS} times in a row in {where} ({cause}). "
        "Read that sample with num_workers=0 to see why, or leave it out."
    )
