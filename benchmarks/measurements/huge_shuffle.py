"""A full shuffle of more positions than fit in memory."""

from benchmarks.harness import memory
from benchmarks.harness.definitions import BATCHLOOM, Measurement, figure
from benchmarks.harness.stopwatch import timed


def huge_shuffle(size):
    import batchloom as bl

    def first_batch():
        return next(iter(bl.DataLoader(bl.Dataset.range(size).shuffle().batch(256))))

    before = memory.resident()
    _, seconds = timed(first_batch)
    grown = max(memory.resident() - before, memory.peak_allocated(first_batch))
    yield figure(f"first batch of {size:,} shuffled positions", seconds * 1000, "ms", at_most=1000)
    yield figure("memory for it, beyond the import", grown, "MB", at_most=50)


CASES = [Measurement("huge-shuffle", 10**10, [BATCHLOOM.side(huge_shuffle)])]
