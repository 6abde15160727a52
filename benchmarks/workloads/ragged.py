"""Sequences of uneven length, shuffled and padded to each batch's longest."""

from functools import partial

import numpy as np

from benchmarks.harness.content import unpadded_rows
from benchmarks.harness.definitions import (
    BATCHLOOM,
    BY_HAND,
    NUMPY,
    PEER,
    TENSORFLOW,
    TORCH,
    Epochs,
    Workload,
)
from benchmarks.workloads.arrays import shuffled_batches, tf_shuffled_indices

BATCH = 64
PADS = (0, -1)


def lengths(size):
    return np.random.default_rng(0).lognormal(4, 0.7, size).clip(2, 512).astype(np.int64)


def sequences(size, dtype="int64", seed=1):
    """Arrays of positive values, so that padding can be told from content."""
    ends = lengths(size).cumsum()
    return np.split(np.random.default_rng(seed).integers(1, 30_000, ends[-1]).astype(dtype), ends[:-1])


def pairs(size, dtypes=("int64", "int64")):
    return [sequences(size, dtype, seed) for seed, dtype in enumerate(dtypes, 1)]


def ours(fields):
    import batchloom as bl

    return bl.DataLoader(bl.ArrayDataset(*fields).shuffle().padded_batch(BATCH, pad=PADS))


def pad_pairs(pad_sequence, samples):
    fields = zip(*samples, strict=True)
    return tuple(pad_sequence(field, True, pad) for field, pad in zip(fields, PADS, strict=True))


def torch_collate(fields):
    import torch
    from torch.nn.utils.rnn import pad_sequence
    from torch.utils.data import DataLoader

    samples = list(zip(*(map(torch.from_numpy, field) for field in fields), strict=True))
    return DataLoader(samples, BATCH, shuffle=True, collate_fn=partial(pad_pairs, pad_sequence))


def tf_ragged(field):
    import tensorflow as tf

    return tf.RaggedTensor.from_row_lengths(np.concatenate(field), np.array([len(row) for row in field]))


def tf_gather(fields):
    import tensorflow as tf

    tensors = [tf_ragged(field) for field in fields]

    def pad(ix):
        return tuple(tf.gather(tensor, ix).to_tensor(pad) for tensor, pad in zip(tensors, PADS, strict=True))

    batches = tf_shuffled_indices(len(fields[0])).batch(BATCH)
    return batches.map(pad, num_parallel_calls=tf.data.AUTOTUNE).prefetch(tf.data.AUTOTUNE)


class HandPadder:
    """The three ways in which people pad a field with NumPy alone."""

    def __init__(self, field, pad):
        self.field, self.pad = field, pad
        self.values = np.concatenate(field)
        self.lengths = np.array([len(row) for row in field])
        self.starts = self.lengths.cumsum() - self.lengths

    def loop(self, ix, width):
        out = self._blank(ix, width)
        for row, i in enumerate(ix.tolist()):
            sequence = self.field[i]
            out[row, : len(sequence)] = sequence
        return out

    def mask(self, ix, width):
        out = self._blank(ix, width)
        out[np.arange(width) < self.lengths[ix, None]] = np.concatenate([self.field[i] for i in ix.tolist()])
        return out

    def scatter(self, ix, width):
        out, sizes = self._blank(ix, width), self.lengths[ix]
        ends = sizes.cumsum()
        steps, begins = np.arange(ends[-1]), ends - sizes
        values = self.values.take(steps + (self.starts[ix] - begins).repeat(sizes))
        out.reshape(-1)[steps + (np.arange(len(ix)) * width - begins).repeat(sizes)] = values
        return out

    def _blank(self, ix, width):
        return np.full((len(ix), width), self.pad, self.values.dtype)


def hand_sides(function):
    forms = HandPadder.loop, HandPadder.mask, HandPadder.scatter
    return [NUMPY.side(partial(function, form=form), form.__name__) for form in forms]


def by_hand(fields, form):
    padders = [HandPadder(field, pad) for field, pad in zip(fields, PADS, strict=True)]

    def epoch():
        for ix in shuffled_batches(len(fields[0]), BATCH):
            yield tuple(form(padder, ix, padder.lengths[ix].max()) for padder in padders)

    return Epochs(epoch)


def workload(name, dtypes, size):
    sides = [
        BATCHLOOM.side(ours),
        TORCH.side(torch_collate, "pad_sequence"),
        TENSORFLOW.side(tf_gather, "ragged gather"),
        *hand_sides(by_hand),
    ]
    summary = f"{' and '.join(dtypes)} sequences of 2 to 512 values, shuffled, padded with 0 and -1, batch 64"
    data, rows = partial(pairs, dtypes=dtypes), partial(unpadded_rows, pads=PADS)
    return Workload(name, summary, data, size, rows, sides, {PEER: 10, BY_HAND: 2})


CASES = [
    workload("ragged", ("int64", "int64"), 100_000),
    workload("ragged-mixed", ("int32", "float64"), 40_009),
]
