"""The settings of the calling process that a worker takes over with each pass."""

import contextlib
import importlib
import multiprocessing
import os
import sys
from typing import Any, NamedTuple, Self

import numpy as np

from batchloom.blocks import threads

THREAD_POOLS = (
    "OMP_NUM_THREADS",
    "MKL_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "NUMEXPR_NUM_THREADS",
    "NUMBA_NUM_THREADS",
    "RAYON_NUM_THREADS",
    "POLARS_MAX_THREADS",
    "OPENCV_FOR_THREADS_NUM",
    threads.VARIABLE,
)


def search_path() -> list[str]:
    return [os.path.abspath(folder) for folder in sys.path]


def worker_environment() -> dict[str, str]:
    return {**os.environ, **dict.fromkeys(THREAD_POOLS, "1")}


def hash_seed() -> str:
    """The caller's own, where it has one. A fixed one otherwise, so that all workers of all runs hash alike."""
    seed = os.environ.get("PYTHONHASHSEED", "")
    return seed if seed.isdigit() else "1"


class Surroundings(NamedTuple):
    environment: dict[str, str | None]
    """None stands for a variable that is not set."""
    argv: list[str]
    recursion_limit: int
    float_errors: Any
    torch_dtype: str | None
    authkey: bytes
    """What the caller's `multiprocessing` managers ask of their clients."""
    local: tuple[list[str], str] | None
    """The search path and the folder, for a worker on this machine. `environment` is then all there is."""

    @classmethod
    def here(cls, changes: dict[str, str | None] | None = None) -> Self:
        """A worker on another machine has paths and an environment of its own, and takes only `changes` to it."""
        torch, folder = sys.modules.get("torch"), ""
        with contextlib.suppress(FileNotFoundError):
            folder = os.getcwd()
        return cls(
            dict(worker_environment()) if changes is None else changes,
            list(sys.argv),
            sys.getrecursionlimit(),
            np.geterr(),
            None if torch is None else str(torch.get_default_dtype()).removeprefix("torch."),
            bytes(multiprocessing.current_process().authkey),
            (search_path(), folder) if changes is None else None,
        )

    def adopt(self) -> None:
        wanted = self.environment
        if self.local is not None:
            wanted = dict.fromkeys(_adopted or os.environ) | wanted
            sys.path[:], folder = self.local
            importlib.invalidate_caches()
            with contextlib.suppress(OSError):
                os.chdir(folder)
        for name, value in wanted.items() - _adopted.items():  # what the worker's own code has set stays
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
        _adopted.update(wanted)
        sys.argv[:] = self.argv
        sys.setrecursionlimit(self.recursion_limit)
        np.seterr(**self.float_errors)
        multiprocessing.current_process().authkey = self.authkey
        if self.torch_dtype is not None and (self.torch_dtype != "float32" or "torch" in sys.modules):
            torch = importlib.import_module("torch")
            torch.set_default_dtype(getattr(torch, self.torch_dtype))


_adopted: dict[str, str | None] = {}
