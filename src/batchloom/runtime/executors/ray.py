"""Workers on the user's Ray cluster. The library never starts one."""

import contextlib
import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from batchloom.blocks.block import Stage
from batchloom.blocks.scope import read_trail
from batchloom.runtime.executors.cargo import Cargo, Packer
from batchloom.runtime.executors.remote import RemotePass
from batchloom.runtime.executors.shipping import loads, pack_task
from batchloom.runtime.executors.surroundings import Surroundings, hash_seed
from batchloom.runtime.placement import FIRST_ENVIRONMENT
from batchloom.runtime.tasks import MAX_DEATHS, Executor, Outcome, Session, Task, Ticket, killed_workers

try:
    import ray
except ImportError as error:
    raise ImportError("worker_type='ray' needs Ray: pip install 'batchloom[ray]'") from error

RAYS_OWN = ("RAY_", "CUDA_VISIBLE_DEVICES")
_changed: set[str] = set()
_passes: dict[bytes, RemotePass] = {}
"""In a Ray worker: the passes that it has served last."""


class _Narrator(list[int]):
    """A trail that outlives its worker, at the price of a call for each sample. Only a last attempt uses it."""

    def __init__(self, witness: Any) -> None:
        super().__init__([0, 0])
        self.witness = witness

    def __setitem__(self, place: Any, value: Any) -> None:
        super().__setitem__(place, value)
        if place == 1:
            ray.get(self.witness.note.remote(list(self)))


@ray.remote(num_cpus=0)
class _Witness:
    trail: Sequence[int] = (0, 0)

    def note(self, trail: list[int] | None = None) -> Sequence[int]:
        self.trail = trail or self.trail
        return self.trail


@ray.remote(max_retries=0)  # type: ignore[untyped-decorator]
def _run(token: bytes, stored: list[Any], task: bytes, witness: Any) -> bytes:
    if token not in _passes:
        for old in list(_passes)[:-1]:
            del _passes[old]
        _passes[token] = RemotePass(*ray.get(stored))
    return _passes[token].run(task, (), [0, 0] if witness is None else _Narrator(witness), float("inf"))[0]


class Ray(Executor):
    def __init__(self, workers: int) -> None:
        super().__init__(workers)
        _check_running()
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        return Ray, (self.workers,)

    def open(self, stages: Sequence[Stage]) -> Session:
        _check_running()
        return _Session(stages, self.packer.pack(stages, Surroundings.here(_changes())))

    def close(self) -> None:
        self.packer = Packer(_store, same_machine=False)


def _store(buffers: list[Any]) -> Any:
    return ray.put([np.frombuffer(buffer, np.uint8) for buffer in buffers])


def _changes() -> dict[str, str | None]:
    """The environment variables that this process has changed. The rest describe this machine, not the cluster's."""
    _changed.update(name for name, _ in os.environ.items() ^ FIRST_ENVIRONMENT.items())
    return {name: os.environ.get(name) for name in _changed if not name.startswith(RAYS_OWN)}


def _check_running() -> None:
    if not ray.is_initialized():
        raise RuntimeError("worker_type='ray' runs on your Ray cluster, but none is connected. Call ray.init() first.")


class _Session(Session):
    def __init__(self, stages: Sequence[Stage], cargo: Cargo[Any]) -> None:
        self.stages, self.token, self.stored = stages, os.urandom(16), cargo.stored
        # Ray keeps apart the workers of each environment, so the user's other tasks see nothing of a pass.
        self.run = _run.options(runtime_env={"env_vars": {"PYTHONHASHSEED": hash_seed()}})
        self.running: set[Any] = set()

    def submit(self, task: Task) -> Ticket:
        return _Ticket(self, task)

    def close(self) -> None:
        while self.running and ray.is_initialized():
            with contextlib.suppress(Exception):
                ray.cancel(self.running.pop())


class _Ticket(Ticket):
    def __init__(self, session: _Session, task: Task) -> None:
        self.session, self.task, self.deaths = session, task, 0
        self.message = pack_task(task, session.stages, float("inf"))[0]
        self.witness: Any = None
        self._start()

    def _start(self) -> None:
        session = self.session
        self.result = session.run.remote(session.token, session.stored, self.message, self.witness)
        session.running.add(self.result)

    def wait(self, seconds: float) -> Outcome | None:
        while ray.wait([self.result], timeout=seconds)[0]:
            self.session.running.discard(self.result)
            try:
                return loads(ray.get(self.result), (), self.session.stages)
            except ray.exceptions.RayTaskError:
                raise
            except ray.exceptions.RayError as error:
                self.deaths += 1
                if self.deaths == MAX_DEATHS:
                    return Outcome([], killed_workers(self.whereabouts(), type(error).__name__), [], 0, 0.0)
            if self.deaths == MAX_DEATHS - 1:
                self.witness = _Witness.remote()  # type: ignore[attr-defined]
            self._start()
        return None

    def whereabouts(self) -> str:
        trail = (0, 0) if self.witness is None else ray.get(self.witness.note.remote())
        return read_trail(list(trail)) if trail[0] else self.task.describe()
