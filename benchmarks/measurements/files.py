"""Files ten times the budget: memory, what a resume reads, and how well a shuffle mixes sorted classes."""

import json
import os
import tempfile
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np

from benchmarks.harness import memory
from benchmarks.harness.definitions import BATCHLOOM, Measurement, figure
from benchmarks.harness.remote import Remote
from benchmarks.workloads.files import made

TOKENS, CLASSES, BATCH = 120, 100, 256
ROW_BYTES = 1000
"""About what a row weighs once decoded."""


def parts(size, step):
    """Rows sorted by class, ten budgets of `size` bytes in all."""
    import pyarrow as pa

    rows, rng = 10 * size // ROW_BYTES, np.random.default_rng(0)
    for start in range(0, rows, step):
        numbers = np.arange(start, min(rows, start + step))
        values = rng.integers(1, 30_000, len(numbers) * TOKENS)
        ids = pa.ListArray.from_arrays(np.arange(len(numbers) + 1, dtype=np.int32) * TOKENS, values)
        yield pa.table({"ids": ids, "label": numbers * CLASSES // rows})


def write_parquet(path, size, groups):
    import pyarrow.parquet as pq

    with pq.ParquetWriter(path, next(parts(size, 1)).schema) as writer:
        for part in parts(size, -(-10 * size // ROW_BYTES // groups)):
            writer.write_table(part, len(part))


def write_jsonl(path, size):
    with path.open("w") as output:
        for part in parts(size, 10_000):
            output.writelines(json.dumps(row, separators=(",", ":")) + "\n" for row in part.to_pylist())


def _loader(path, budget, cache):
    import batchloom as bl

    os.environ["BATCHLOOM_CACHE"] = cache
    return bl.DataLoader(bl.read(path, budget=budget).shuffle(seed=0).padded_batch(BATCH))


def _counter(file, name):
    return next(int(line.split()[1]) for line in Path("/proc/self", file).read_text().splitlines() if name in line)


def _warm_up(small, cache):
    """Loads the libraries and the compiled kernels, which are no part of a budget."""
    import batchloom as bl

    list(_loader(small, 1 << 16, cache))
    for _ in bl.ArrayDataset([[1], [2, 3]]).repeat(20_000).padded_batch(BATCH):
        pass


def epoch(path, small, budget, cache):
    """The growth of peak memory, and a state from nine tenths of the way."""
    _warm_up(small, cache)
    before = memory.resident()
    Path("/proc/self/clear_refs").write_text("5")
    loader = _loader(path, budget, cache)
    batches = iter(loader)
    for _ in islice(batches, len(loader) * 9 // 10):
        pass
    state, checksum = loader.state_dict(), int(next(batches)["ids"].sum())
    for _ in batches:
        pass
    return _counter("status", "VmHWM") * 1024 / memory.MB - before, state, checksum


def resumed(path, small, budget, cache, state):
    _warm_up(small, cache)
    before = _counter("io", "rchar")
    loader = _loader(path, budget, cache)
    loader.load_state_dict(state)
    checksum = int(next(iter(loader))["ids"].sum())
    return _counter("io", "rchar") - before, checksum


def in_a_new_process(function, *arguments):
    remote = Remote(BATCHLOOM.environment)
    try:
        return remote.call(function, *arguments)
    finally:
        remote.close()


def large_files(size):
    for name, write in ("200.parquet", partial(write_parquet, groups=200)), ("jsonl", write_jsonl):
        path, small = (made(f"sorted.{name}", write, each) for each in (size, 100_000))
        with tempfile.TemporaryDirectory() as cache:
            grown, state, expected = in_a_new_process(epoch, path, small, size, cache)
            read, checksum = in_a_new_process(resumed, path, small, size, cache, state)
        name = name.rpartition(".")[2]
        if checksum != expected:
            raise ValueError(f"the {name} file resumed at another batch")
        yield figure(f"{name}: peak memory of a shuffled epoch over ten budgets", grown, "MB", at_most=size / memory.MB)
        yield figure(
            f"{name}: read to resume at 90%, in a new process", 100 * read / os.path.getsize(path), "%", at_most=7
        )


def mixing(size):
    import batchloom as bl

    def classes(dataset):
        batches = dataset.shuffle(seed=0).batch(BATCH, last_batch="discard")
        return np.mean([len(np.unique(batch["label"])) for batch in batches])

    files = {f"Parquet, {n} row groups": (f"{n}.parquet", partial(write_parquet, groups=n)) for n in (2000, 200, 20)}
    with tempfile.TemporaryDirectory() as os.environ["BATCHLOOM_CACHE"]:
        for label, (name, write) in {"JSON Lines": ("jsonl", write_jsonl), **files}.items():
            path = made(f"sorted.{name}", write, size)
            yield figure(f"classes of {CLASSES} in a batch of {BATCH}: {label}", classes(bl.read(path, budget=size)))
    labels = np.arange(rows := 10 * size // ROW_BYTES) * CLASSES // rows
    yield figure("the same under a full shuffle", classes(bl.Dataset.from_tensor_slices({"label": labels})))


CASES = [
    Measurement("large-files", 128 << 20, [BATCHLOOM.side(large_files)]),
    Measurement("file-mixing", 128 << 20, [BATCHLOOM.side(mixing)]),
]
