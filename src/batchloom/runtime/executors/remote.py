"""A pass as a worker in another process sees it."""

import contextlib
import importlib
import random
import sys
from collections.abc import Callable, Iterable, Mapping, MutableSequence, Sequence
from typing import Any

import numpy as np
from numpy.random import Generator, RandomState

from batchloom.order.hashing import MASK, fold
from batchloom.runtime.executors.adoption import ADOPTION
from batchloom.runtime.executors.cargo import unpack
from batchloom.runtime.executors.holdings import unpack_stages
from batchloom.runtime.executors.reach import value_at
from batchloom.runtime.executors.shipping import Pickler, culprit, is_generator, loads
from batchloom.runtime.tasks import Outcome, perform


class RemotePass:
    def __init__(self, own: Sequence[Any], kept: Sequence[Any], cached: Mapping[Any, Any] = {}) -> None:
        self.shared_bytes = sum(memoryview(buffer).nbytes for buffer in own)
        self.error: Exception | None = None
        self.script: dict[str, Any] = {}
        self.digests: dict[str, tuple[int, ...]] = {}
        try:
            surroundings, values, addresses, self.digests, (data, *buffers) = unpack(own, kept)
            surroundings.adopt()
            ADOPTION.adopt(values)
            self.stages, generators, self.script = unpack_stages(data, buffers)
            self.script.update((key[0], cached[key]) for key in self.digests.items() if key in cached)
            for address in addresses:
                with contextlib.suppress(ImportError):  # it was sent by value, with its generators
                    importlib.import_module(address[0])
            generators += filter(is_generator, map(value_at, addresses))
            self.reseed = reseeder(generators)
        except Exception as error:
            error.add_note("Raised in a worker, while it unpickled and set up the plan's functions and datasets.")
            self.stages, self.error = [], error

    def cached(self) -> dict[Any, Any]:
        """What the main script's globals have come to hold here. The next pass brings a new copy of them."""
        return {key: self.script[key[0]] for key in self.digests.items() if key[0] in self.script}

    def run(
        self, task: Any, buffers: Iterable[Any], trail: MutableSequence[int], outside: float
    ) -> tuple[bytes, list[memoryview]]:
        """The pickled outcome of a pickled task."""
        outcome = Outcome([], self.error, [], 0, 0.0)
        if self.error is None:
            try:
                outcome = perform(loads(task, buffers, self.stages), trail, self.reseed)
            except Exception as error:
                outcome = outcome._replace(error=error)
        try:
            pickler = Pickler(self.stages, outside)
            return pickler.dumps(outcome), pickler.buffers
        except Exception as error:
            message = f"a worker cannot send its results back: {culprit({'results': outcome.value})} cannot be pickled"
            refusal = TypeError(f"{message} ({error}). Return plain data, or use worker_type='thread'.")
            return Pickler().dumps(Outcome([], refusal, [], 0, 0.0)), []


def reseeder(generators: Sequence[Any]) -> Callable[[int], None]:
    """Seeds the global generators of a worker process, and those that the user's objects hold."""

    def reseed(key: int) -> None:
        random.seed(fold(key, MASK - 1))
        np.random.seed([key & 0xFFFFFFFF, key >> 32])  # noqa: NPY002
        if (torch := sys.modules.get("torch")) is not None:
            torch.default_generator.manual_seed(fold(key, 0))
        for place, generator in enumerate(generators, 1):
            own = fold(key, place)
            if isinstance(generator, Generator):
                generator.bit_generator.state = type(generator.bit_generator)(own).state
            elif isinstance(generator, RandomState):
                generator.seed([own & 0xFFFFFFFF, own >> 32])
            else:
                getattr(generator, "manual_seed", generator.seed)(own)

    return reseed
