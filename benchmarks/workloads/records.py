"""A generator of small dicts, batched in order."""

from functools import partial

import numpy as np

from benchmarks.harness.content import dense_rows
from benchmarks.harness.definitions import BATCHLOOM, PEER, TENSORFLOW, TORCH, Workload

BATCH = 256
KEYS = "hp", "power", "speed"


def generator(size, number=int):
    low, high = number(10), number(1500)

    def records():
        for i in map(number, range(size)):
            yield {"hp": [i, high], "power": [low, i], "speed": [i, i]}

    return records


def ours(records):
    import batchloom as bl

    return bl.DataLoader(bl.Dataset.from_generator(records).batch(BATCH))


def torch_loader(samples, collate_fn=None):
    from torch.utils.data import DataLoader, IterableDataset

    class Records(IterableDataset):
        def __iter__(self):
            return samples()

    return DataLoader(Records(), BATCH, collate_fn=collate_fn)


def torch_lists(records):
    """The default collation turns each list of two numbers into two columns, which this puts side by side."""
    import torch

    return torch_loader(
        records,
        lambda batch: {k: torch.stack(v, 1) for k, v in torch.utils.data.default_collate(batch).items()},
    )


def torch_arrays(records):
    return torch_loader(lambda: ({key: np.array(value) for key, value in r.items()} for r in records()))


def tf_generator(records):
    import tensorflow as tf

    spec = tf.TensorSpec([2], np.asarray(next(records())["hp"]).dtype)
    return tf.data.Dataset.from_generator(records, output_signature=dict.fromkeys(KEYS, spec)).batch(BATCH)


LEADERS = [
    BATCHLOOM.side(ours),
    TORCH.side(torch_lists, "lists"),
    TORCH.side(torch_arrays, "an array for each list"),
]
SUMMARY = "a generator of dicts with three lists of two {}, batch 256"
CASES = [
    Workload(
        "records",
        SUMMARY.format("ints"),
        generator,
        20_000,
        dense_rows,
        [*LEADERS, TENSORFLOW.side(tf_generator)],
        {PEER: 7},
    ),
    Workload(
        "records-float",
        SUMMARY.format("floats"),
        partial(generator, number=float),
        50_021,
        dense_rows,
        LEADERS,
        {PEER: 7},
    ),
]
