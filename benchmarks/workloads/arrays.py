"""Shuffled batches of arrays that are already in memory."""

from functools import partial

import numpy as np

from benchmarks.harness.content import dense_rows
from benchmarks.harness.definitions import (
    BATCHLOOM,
    DATASETS,
    GRAIN,
    MXNET,
    NUMPY,
    PEER,
    TENSORFLOW,
    TORCH,
    Epochs,
    Workload,
)


def narrow_arrays(size, widths=(3, 5, 8), dtypes=("float32",) * 3):
    rng = np.random.default_rng(0)
    return tuple(rng.uniform(0, 250, (size, w)).astype(d) for w, d in zip(widths, dtypes, strict=True))


def images(size, shape=(32, 32, 3), dtype="uint8"):
    rng = np.random.default_rng(0)
    return rng.integers(0, 256, (size, *shape), np.uint8).astype(dtype, copy=False), rng.integers(0, 10, size)


def ours(arrays, batch):
    import batchloom as bl

    return bl.DataLoader(bl.ArrayDataset(*arrays), batch_size=batch, shuffle=True)


def ours_repeated(arrays, batch):
    import batchloom as bl

    return bl.Dataset.from_tensor_slices(arrays).shuffle().batch(batch).repeat(2)


def torch_batch_sampler(arrays, batch):
    import torch
    from torch.utils.data import BatchSampler, DataLoader, RandomSampler, TensorDataset

    dataset = TensorDataset(*map(torch.from_numpy, arrays))
    return DataLoader(dataset, sampler=BatchSampler(RandomSampler(dataset), batch, False), batch_size=None)


def torch_default(arrays, batch):
    import torch
    from torch.utils.data import DataLoader, TensorDataset

    return DataLoader(TensorDataset(*map(torch.from_numpy, arrays)), batch, shuffle=True)


def tf_shuffled_indices(size):
    import tensorflow as tf

    return tf.data.Dataset.range(size).shuffle(size)


def tf_gather(arrays, batch):
    import tensorflow as tf

    tensors = [tf.constant(array) for array in arrays]
    indices = tf_shuffled_indices(len(arrays[0])).batch(batch)
    return indices.map(lambda ix: tuple(tf.gather(t, ix) for t in tensors)).prefetch(tf.data.AUTOTUNE)


def tf_repeated(arrays, batch):
    return tf_gather(arrays, batch).repeat(2)


def gluon(arrays, batch):
    from mxnet.gluon.data import ArrayDataset, DataLoader

    loader = DataLoader(ArrayDataset(*arrays), batch, shuffle=True)

    def epoch():
        for fields in loader:
            for field in fields:
                field.wait_to_read()  # MXNet computes lazily
            yield fields

    return Epochs(epoch)


def grain_gather(arrays, batch):
    import grain

    indices = grain.MapDataset.range(len(arrays[0]))
    unthreaded = grain.ReadOptions(num_threads=0, prefetch_buffer_size=0)  # Grain's advice for data in memory
    rng = np.random.default_rng(0)

    def epoch():
        shuffled = indices.shuffle(int(rng.integers(2**31)))
        return shuffled.batch(batch, batch_fn=partial(gather, arrays)).to_iter_dataset(unthreaded)

    return Epochs(epoch)


def datasets_numpy(arrays, batch):
    from datasets import Dataset

    dataset = Dataset.from_dict({str(i): array for i, array in enumerate(arrays)}).with_format("numpy")
    return Epochs(lambda: dataset.shuffle().iter(batch))


def gather(arrays, indices):
    return tuple(array.take(indices, axis=0) for array in arrays)


def shuffled_batches(size, batch):
    order = np.random.default_rng().permutation(size)
    return (order[start : start + batch] for start in range(0, size, batch))


def by_hand(arrays, batch):
    return Epochs(lambda: (gather(arrays, ix) for ix in shuffled_batches(len(arrays[0]), batch)))


def leaders(batch):
    return [
        BATCHLOOM.side(partial(ours, batch=batch)),
        TORCH.side(partial(torch_batch_sampler, batch=batch), "batch sampler"),
        TENSORFLOW.side(partial(tf_gather, batch=batch), "gather"),
        NUMPY.side(partial(by_hand, batch=batch), "take"),
    ]


def others(batch):
    return [
        TORCH.side(partial(torch_default, batch=batch), "default"),
        MXNET.side(partial(gluon, batch=batch), "Gluon"),
        GRAIN.side(partial(grain_gather, batch=batch)),
    ]


def workload(name, summary, data, size, sides, target):
    return Workload(name, f"{summary}, shuffled", data, size, dense_rows, sides, {PEER: target})


CASES = [
    workload(
        "arrays",
        "rows of 3, 5 and 8 float32, batch 256",
        narrow_arrays,
        200_000,
        [*leaders(256), *others(256), DATASETS.side(partial(datasets_numpy, batch=256))],
        12,
    ),
    workload("arrays-32", "the rows of `arrays`, batch 32", narrow_arrays, 200_000, leaders(32), 15),
    workload(
        "arrays-mixed",
        "rows of 4 float64, 3 int64 and 7 uint8, batch 256",
        partial(narrow_arrays, widths=(4, 3, 7), dtypes=("float64", "int64", "uint8")),
        65_537,
        leaders(256),
        12,
    ),
    workload(
        "arrays-long",
        "rows of 10 float16 and 11 int32, batch 256",
        partial(narrow_arrays, widths=(10, 11), dtypes=("float16", "int32")),
        500_009,
        leaders(256),
        12,
    ),
    workload(
        "repeat",
        "the rows of `arrays`, `batch(256).repeat(2)`",
        narrow_arrays,
        200_000,
        [
            BATCHLOOM.side(partial(ours_repeated, batch=256)),
            TENSORFLOW.side(partial(tf_repeated, batch=256), "gather"),
        ],
        20,
    ),
    workload("cifar", "32x32x3 uint8 and a label, batch 256", images, 50_000, leaders(256) + others(256), 4),
    workload(
        "cifar-float",
        "28x28 float32 and a label, batch 256",
        partial(images, shape=(28, 28), dtype="float32"),
        30_011,
        leaders(256),
        4,
    ),
]
