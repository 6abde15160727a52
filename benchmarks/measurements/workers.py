"""How soon worker processes start, and how much memory they hold."""

import itertools
import os
import statistics
from functools import partial

import numpy as np

from benchmarks.harness import memory
from benchmarks.harness.definitions import BATCHLOOM, TORCH, Measurement, figure
from benchmarks.harness.stopwatch import drain, timed
from benchmarks.workloads.user_datasets import Samples


def start(size):
    import batchloom as bl

    plan = bl.Dataset.range(size).map(lambda _: os.getpid()).batch(64)
    with bl.DataLoader(plan, num_workers=2) as loader:
        _, seconds = timed(lambda: next(batch for batch in loader if batch[0] != os.getpid()))
        drain(loader)
        known = {process.pid for process in memory.family()}
        later = {pid for _ in range(2) for batch in loader for pid in batch.tolist()}
    yield figure("first batch from one of 2 new workers", seconds * 1000, "ms", at_most=1000)
    yield figure("workers started in later epochs", len(later - known), at_most=0)


class Tensors(Samples):
    def __getitem__(self, index):
        import torch

        features, label = super().__getitem__(index)
        return torch.from_numpy(features), label


def first_batches(loader_class, size):
    """The seconds from making a loader to its first batch, for the first loader and the median of five later ones."""
    import torch  # noqa: F401

    def first_batch():
        return next(batches := iter(loader_class(dataset, batch_size=64, num_workers=2))), batches

    dataset = Tensors(size)
    first, *later = (timed(first_batch)[1] for _ in range(6))
    return first, statistics.median(later)


def start_with_torch(size):
    import batchloom as bl

    yield from start(size)
    first, later = first_batches(bl.DataLoader, size)
    yield figure("first batch of the first loader whose dataset imports torch", first * 1000, "ms")
    yield figure("first batch of a later such loader", later * 1000, "ms", at_most=300)


def torchs_start(size):
    from torch.utils.data import DataLoader

    yield figure("first batch of a later such loader", first_batches(DataLoader, size)[1] * 1000, "ms")


class Reader:
    """A user's dataset that reads all of each item and returns little."""

    def __init__(self, items, summarise):
        self.items, self.summarise = items, summarise

    def __len__(self):
        return len(self.items)

    def __getitem__(self, index):
        return self.summarise(self.items[index])


def big_array(size):
    return Reader(np.ones((size, 2000), np.float32), np.sum)


def paths(size):
    return [f"datasets/photographs/train/class_{i % 1000:04}/photograph_{i:09}.jpg" for i in range(size)]


def held_paths(size):
    return Reader(paths(size), len)


def mapped_paths(size):
    import batchloom as bl

    return bl.ArrayDataset(paths(size)).map(len)


def footprint(dataset):
    """Late in an epoch on four workers: the largest worker's private memory, and all else that was added."""
    import batchloom as bl

    def outside_workers():
        return memory.total() - sum(map(memory.private, memory.family()[1:]))

    before = outside_workers()
    with bl.DataLoader(dataset, batch_size=256, shuffle=True, num_workers=4) as loader:
        batches = iter(loader)  # kept, since workers drop their data when the pass ends
        drain(itertools.islice(batches, len(loader) - 1))
        return max(map(memory.private, memory.family()[1:])), outside_workers() - before


def sharing(make, size):
    footprint(make(2048))  # starts the template, which stays
    idle, idle_shared = footprint(make(2048))
    before = memory.resident()
    dataset = make(size)
    data = memory.resident() - before
    each, shared = footprint(dataset)
    # Beside the one copy there are the order and the batches in flight.
    yield figure(f"copies of the {data:,.0f} MB added outside the workers", (shared - idle_shared) / data, at_most=1.1)
    yield figure("private to a worker, beyond one with little data", 100 * (each - idle) / data, "%", at_most=10)


def endless(steps):
    import batchloom as bl

    for workers in 0, 2:
        plan = bl.Dataset.from_sequence(Samples(5000)).shuffle().repeat().batch(64)
        with bl.DataLoader(plan, num_workers=workers) as loader:
            batches = iter(loader)
            drain(itertools.islice(batches, steps // 4))
            before = memory.total()
            drain(itertools.islice(batches, steps))
            grown = memory.total() - before
        yield figure(f"growth over {steps:,} steps with {workers} workers", grown, "MB", at_most=5)


CASES = [
    Measurement("worker-start", 20_000, [BATCHLOOM.side(start_with_torch), TORCH.side(torchs_start)]),
    Measurement("memory-array", 250_000, [BATCHLOOM.side(partial(sharing, big_array))]),
    Measurement("memory-paths", 1_000_000, [BATCHLOOM.side(partial(sharing, mapped_paths))]),
    Measurement("memory-held-paths", 1_000_000, [BATCHLOOM.side(partial(sharing, held_paths))]),
    Measurement("memory-endless", 20_000, [BATCHLOOM.side(endless)]),
]
