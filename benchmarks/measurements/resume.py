"""What it costs to save a loader's state, to resume from it, and to count its steps."""

import itertools
import json
import statistics

import numpy as np

from benchmarks.harness.definitions import BATCHLOOM, Measurement, figure
from benchmarks.harness.stopwatch import timed
from benchmarks.workloads import ragged


def costs(name, plan):
    import batchloom as bl

    def first_batch(state):
        loader = bl.DataLoader(plan)
        if state:
            loader.load_state_dict(state)
        return next(iter(loader))["ids"]

    steps = sum(1 for _ in bl.DataLoader(plan)) * 9 // 10
    loader = bl.DataLoader(plan)
    batches = iter(loader)
    saving = statistics.mean(timed(loader.state_dict)[1] for _ in itertools.islice(batches, steps))
    state = json.loads(json.dumps(loader.state_dict()))
    if not np.array_equal(first_batch(state), next(batches)["ids"]):
        raise ValueError(f"the {name} plan resumed at another batch")
    extra = statistics.median(timed(first_batch, state)[1] - timed(first_batch, None)[1] for _ in range(5))
    yield figure(f"{name}: resuming at 90%, beyond starting", extra * 1000, "ms", at_most=50)
    yield figure(f"{name}: saving the state, each step", saving * 1e6, "µs", at_most=50)


def resume(size):
    import batchloom as bl

    dense = bl.Dataset.from_tensor_slices({"ids": np.arange(size)}).shuffle(seed=0)
    uneven = bl.Dataset.from_tensor_slices({"ids": ragged.sequences(size, "int16")}).shuffle(seed=0)
    yield from costs("indexed", dense.batch(256))
    yield from costs("filtered", dense.filter(lambda rows: rows["ids"] % 3 > 0, batched=True).batch(256))
    yield from costs("bucketed", uneven.bucket_batch(max_tokens=4096, seed=0))
    yield from costs("packed", uneven.pack(1024).batch(8))
    bucketed = (
        bl.Dataset.from_tensor_slices({"ids": ragged.sequences(size, "int16")})
        .shuffle(seed=1)
        .bucket_batch(max_tokens=4096)
    )
    yield figure("bucketed: counting an epoch's steps", timed(bl.DataLoader(bucketed).steps)[1], "s", at_most=1)


CASES = [Measurement("resume", 1_000_000, [BATCHLOOM.side(resume)])]
