"""Times sides, inside their own process."""

import gc
import importlib
import itertools
import time
from collections import deque

from benchmarks.harness.catalogue import cases
from benchmarks.harness.content import digest

_loaders = {}


def timed(function, *arguments):
    """The function's result and the seconds it took."""
    start = time.perf_counter()
    result = function(*arguments)
    return result, time.perf_counter() - start


def drain(batches):
    deque(batches, maxlen=0)


def epoch_seconds(loader, at_least=0.25):
    """The mean time of as many whole epochs as fill `at_least` seconds."""
    start = time.perf_counter()
    for epochs in itertools.count(1):
        drain(loader)
        elapsed = time.perf_counter() - start
        if elapsed >= at_least:
            return elapsed / epochs


def _imported_side(name, index):
    side = cases()[name].sides[index]
    for module in side.library.imports:
        importlib.import_module(module)
    return side


def prepare(name, index, size):
    """Builds a side's loader, and reads one epoch for its content."""
    workload, side = cases()[name], _imported_side(name, index)
    loader, setup = timed(side.function, workload.data(size))
    batches, starting = timed(iter, loader)
    first, waiting = timed(next, batches)
    rows = map(side.rows or workload.rows, itertools.chain([first], batches))
    content = digest(itertools.chain.from_iterable(rows))
    _loaders[index] = loader
    return {"setup": setup, "first": starting + waiting, "content": content}


def run_round(index, at_least):
    return epoch_seconds(_loaders[index], at_least)


def release():
    _loaders.clear()
    gc.collect()


def measure(name, index, size):
    return list(_imported_side(name, index).function(size))
