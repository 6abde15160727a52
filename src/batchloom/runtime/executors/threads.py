"""Worker threads."""

from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor

from batchloom.blocks.block import Stage
from batchloom.blocks.scope import read_trail
from batchloom.runtime.tasks import Executor, Outcome, Session, Task, Ticket, perform


class Threads(Executor):
    """Threads cost little to start, so each pass has its own and none outlives it."""

    shares_interpreter = True

    def open(self, stages: Sequence[Stage]) -> Session:
        return _Session(ThreadPoolExecutor(self.workers, "batchloom"))

    def close(self) -> None:
        pass


class _Session(Session):
    def __init__(self, pool: ThreadPoolExecutor) -> None:
        self.pool = pool

    def submit(self, task: Task) -> Ticket:
        trail = [0, 0]
        return _Ticket(self.pool.submit(perform, task, trail), trail)

    def close(self) -> None:
        self.pool.shutdown(wait=False, cancel_futures=True)


class _Ticket(Ticket):
    def __init__(self, future: Future[Outcome], trail: list[int]) -> None:
        self.future, self.trail = future, trail

    def wait(self, seconds: float) -> Outcome | None:
        try:
            return self.future.result(seconds)
        except TimeoutError:
            return None

    def whereabouts(self) -> str:
        return read_trail(self.trail)
