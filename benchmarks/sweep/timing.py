"""Times one side of one case, inside that side's process."""

import gc
import time
from functools import lru_cache
from itertools import islice

import numpy as np

from benchmarks.harness.definitions import Epochs
from benchmarks.sweep.cases import CASES
from benchmarks.sweep.data import leaves

WARM_UP, SECONDS = 0.1, 0.2


@lru_cache(maxsize=1)
def _data(make, size):
    return make(size)


def _side(name, side, size):
    case = CASES[name]
    data = _data(case.data, size)
    if side in case.others:
        return case.others[side](data)
    import batchloom as bl

    if side == "drop-in":
        from batchloom.torch import DataLoader

        return case.drop_in(DataLoader, data)
    ours = case.ours(bl, data)
    if side == "Dataset":
        return ours
    return Epochs(lambda: bl.DataLoader(ours.epoch())) if isinstance(ours, Epochs) else bl.DataLoader(ours)


def content(name, side):
    """The steps of an epoch over 1,000 rows, and the sum of its numbers and of its texts' lengths."""
    steps, total = 0, 0.0
    for batch in _side(name, side, 1000):
        steps += 1
        for leaf in map(np.asarray, leaves(batch)):
            total += sum(map(len, leaf.ravel())) if leaf.dtype.kind in "OUS" else float(leaf.sum(dtype=np.float64))
    return steps, total


def rate(name, side, size):
    """Steps a second in the steady state, and the seconds to build the side and get its first step."""
    _data(CASES[name].data, size)
    start = time.perf_counter()
    made = _side(name, side, size)
    batches = _endless(made)
    next(batches)
    first = time.perf_counter() - start
    if name.endswith("cold"):  # opening is most of the work, so only whole epochs count
        return max(_whole_epoch(made) for _ in range(3)), first
    gc.collect()
    gc.freeze()  # the data's own objects are no side's work
    _run(batches, WARM_UP)
    found = max(_run(batches, SECONDS / 2) for _ in range(2))
    gc.unfreeze()
    return found, first


def _whole_epoch(batches):
    start = time.perf_counter()
    return sum(1 for _ in batches) / (time.perf_counter() - start)


def _endless(epochs):
    while True:
        yield from epochs


def _run(batches, seconds):
    start, steps = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - start) < seconds:
        more = 1 + steps // 4
        next(islice(batches, more - 1, None))
        steps += more
    return steps / elapsed
