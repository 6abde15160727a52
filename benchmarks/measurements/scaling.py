"""Bucketing and packing at ten times the benchmark's size."""

import statistics
from functools import partial

from benchmarks.harness import memory
from benchmarks.harness.definitions import BATCHLOOM, Measurement, figure
from benchmarks.harness.stopwatch import drain, epoch_seconds
from benchmarks.workloads import bucket, pack, ragged


def scaling(build, size):
    small, large = build(ragged.sequences(size)), build(ragged.sequences(10 * size))
    drain(small)  # loads the kernels, which is not a cost of size
    peaks = [memory.peak_allocated(drain, loader) for loader in (small, large)]
    growth = statistics.median(epoch_seconds(large) / epoch_seconds(small) for _ in range(3))
    data = ragged.lengths(10 * size).sum() * 8 / memory.MB
    yield figure("time of an epoch ten times as long", growth, "x", at_most=15)
    yield figure(f"memory beyond the data, {size:,} samples", peaks[0], "MB")
    yield figure(f"memory beyond the data, {10 * size:,} samples", peaks[1], "MB", at_most=data / 10)


CASES = [
    Measurement(f"{name}-scaling", 100_000, [BATCHLOOM.side(partial(scaling, build))])
    for name, build in [("bucket", bucket.ours), ("pack", pack.ours)]
]
