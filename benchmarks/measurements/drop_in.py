"""What the drop-in's workers cost to start and to keep, beside torch's in the same process."""

import importlib
import statistics

from benchmarks.harness import memory
from benchmarks.harness.definitions import Library, Measurement, figure
from benchmarks.harness.environments import OWN
from benchmarks.harness.stopwatch import drain, timed

MODULES = {"the drop-in": "batchloom.torch", "torch": "torch.utils.data"}
BOTH = Library("batchloom", OWN, (*MODULES.values(), "torchvision"), "batchloom")


class Items:
    def __init__(self, items):
        self.items = items

    def __len__(self):
        return len(self.items)

    def __getitem__(self, index):
        return len(self.items[index])


def paths(size):
    return [f"datasets/photographs/train/class_{i % 1000:04}/photograph_{i:09}.jpg" for i in range(size)]


def new_loader(module, dataset, workers):
    loader = importlib.import_module(module).DataLoader
    return loader(dataset, 256, shuffle=True, num_workers=workers, persistent_workers=True)


def first_batch(module, dataset, workers):
    loader = new_loader(module, dataset, workers)
    next(iter(loader))
    return loader


def tree_memory(module, dataset, workers):
    """After an epoch, with the workers still there."""
    drain(loader := new_loader(module, dataset, workers))
    total = memory.total()
    del loader
    return total


def compared(label, unit, values):
    for name, value in zip(MODULES, values, strict=True):
        yield figure(f"{label}: {name}", value, unit)
    yield figure(f"{label}: the drop-in over torch", values[0] / values[1], "x", at_most=1.1)


def start(size):
    dataset = Items([(path, index % 1000) for index, path in enumerate(paths(size))])
    for workers in 2, 4:
        rounds = [[timed(first_batch, module, dataset, workers)[1] for module in MODULES.values()] for _ in range(7)]
        times = [1000 * statistics.median(each) for each in zip(*rounds, strict=True)]
        yield from compared(f"a new loader to its first batch, {workers} workers", "ms", times)
        totals = [tree_memory(module, dataset, workers) for module in MODULES.values()]
        yield from compared(f"PSS of all processes with {size:,} tuples, {workers} workers", "MB", totals)


def held_paths(size):
    little = tree_memory(MODULES["the drop-in"], Items(paths(2048)), 4)
    before = memory.resident()
    dataset = Items(paths(size))
    data = memory.resident() - before
    totals = [tree_memory(module, dataset, 4) for module in MODULES.values()]
    yield from compared(f"PSS of all processes with {size:,} paths in a list, 4 workers", "MB", totals)
    yield figure(f"copies of the {data:,.0f} MB in all processes", (totals[0] - little) / max(data, 1), at_most=1.5)


CASES = [
    Measurement("drop-in-start", 1_000_000, [BOTH.side(start)]),
    Measurement("drop-in-paths", 1_000_000, [BOTH.side(held_paths)]),
]
