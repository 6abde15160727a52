"""The peers' forms that take more than a line."""

import numpy as np

from benchmarks.harness.definitions import Epochs
from benchmarks.sweep.data import Rows, mapped

KEPT = []
"""Temporary folders, which go when the process ends."""


class Through:
    """A user's dataset that reads another by index."""

    def __init__(self, inner, function=dict):
        self.inner, self.function = inner, function

    def __len__(self):
        return len(self.inner)

    def __getitem__(self, index):
        return self.function(self.inner[index])


class Each(Through):
    def __iter__(self):
        return map(self.__getitem__, range(len(self)))


def with_torch_loader(make, data):
    from torch.utils.data import DataLoader

    return make(DataLoader, data)


def stream(rows):
    from torch.utils.data.datapipes.iter import IterableWrapper

    return IterableWrapper(rows, deepcopy=False)


def weighted(weights):
    from torch.utils.data import WeightedRandomSampler

    return WeightedRandomSampler(weights, len(weights))


def torch_gather(size, tree, sampler=None):
    """A batch sampler, with each batch of indices made an array once for all columns."""
    from torch.utils.data import BatchSampler, DataLoader, RandomSampler

    class Gathered(Rows):
        def __getitem__(self, indices):
            index = np.array(indices)
            return mapped(lambda column: column.take(index, axis=0), self.tree)

    rows = Gathered(tree)
    batches = BatchSampler(RandomSampler(rows) if sampler is None else sampler, size, False)
    return DataLoader(rows, None, sampler=batches, collate_fn=dict)


def torch_padded(size, tree, extras=False):
    import torch
    from torch.nn.utils.rnn import pad_sequence

    ((key, rows),) = tree.items()

    def sequences(samples):
        batch = {key: pad_sequence(samples, batch_first=True)}
        if extras:
            batch["n"] = torch.tensor([len(sample) for sample in samples])
            batch["mask"] = torch.arange(batch[key].shape[1]) < batch["n"][:, None]
        return batch

    def grids(samples):
        batch = np.zeros((len(samples), *map(max, zip(*(each.shape for each in samples), strict=True))), np.float32)
        for target, sample in zip(batch, samples, strict=True):
            target[: sample.shape[0], : sample.shape[1]] = sample
        return {key: batch}

    if key == "grid":
        return torch.utils.data.DataLoader(rows, size, True, collate_fn=grids)
    return torch.utils.data.DataLoader(list(map(torch.from_numpy, rows)), size, True, collate_fn=sequences)


def torch_listed(size, tree):
    from torch.utils.data import DataLoader

    return DataLoader(tree["ids"], size, True, collate_fn=lambda rows: {"ids": [row.copy() for row in rows]})


def tf_range(size):
    import tensorflow as tf

    return tf.data.Dataset.range(size)


def _tf_indices(count, size):
    import tensorflow as tf

    order = tf.data.Dataset.from_tensors(count).map(lambda n: tf.random.shuffle(tf.range(n)))
    return order.flat_map(lambda ix: tf.data.Dataset.range(0, count, size).map(lambda start: ix[start : start + size]))


def tf_gather(size, tree):
    import tensorflow as tf

    tensors = mapped(tf.constant, tree)
    return _tf_indices(len(Rows(tree)), size).map(lambda ix: mapped(lambda column: tf.gather(column, ix), tensors))


def _tf_ragged(tree):
    import tensorflow as tf

    return tf.RaggedTensor.from_row_lengths(np.concatenate(tree["ids"]), list(map(len, tree["ids"])))


def tf_padded(size, tree, dense=True):
    import tensorflow as tf

    rows = _tf_ragged(tree)
    batches = _tf_indices(len(tree["ids"]), size).map(lambda ix: tf.gather(rows, ix))
    return batches.map(lambda batch: batch.to_tensor() if dense else batch.flat_values)


def tf_bucketed(tree):
    import tensorflow as tf

    rows = tf.data.Dataset.from_tensor_slices(_tf_ragged(tree)).shuffle(len(tree["ids"])).map(tf.identity)
    return rows.bucket_by_sequence_length(lambda row: tf.shape(row)[0], [11, 21, 31], [204, 102, 68, 52])


def tf_cached(samples):
    """In memory, and filled, as ours is before its first batch."""
    cached = samples.cache()
    for _ in cached.batch(4096):
        pass
    return cached


def tf_windows(size, values):
    import tensorflow as tf

    tensor, starts = tf.constant(values), tf.data.Dataset.range(0, len(values) - 15, 4)
    return starts.batch(size).map(lambda first: tf.gather(tensor, first[:, None] + tf.range(16, dtype=tf.int64)))


def tf_interleaved(size, tree):
    import tensorflow as tf

    parts = [tf.data.Dataset.from_tensor_slices(mapped(lambda c, n=n: c[n::8], tree)) for n in range(8)]
    return tf.data.Dataset.from_tensor_slices(parts).interleave(lambda part: part, 4).batch(size)


def packed(tree, length=128, size=16):
    """Next fit, with no segment ids or positions."""

    def epoch():
        batch, row, used = np.zeros((size, length), np.int32), 0, 0
        for index in np.random.default_rng().permutation(len(tree["ids"])).tolist():
            ids = tree["ids"][index]
            if used + len(ids) > length:
                row, used = row + 1, 0
                if row == size:
                    yield batch
                    batch, row = np.zeros_like(batch), 0
            batch[row, used : used + len(ids)] = ids
            used += len(ids)
        yield batch

    return Epochs(epoch)
