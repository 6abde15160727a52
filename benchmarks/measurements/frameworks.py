"""What handing batches to torch costs, and what a loader is worth in a whole epoch of training."""

import statistics
from functools import partial

from benchmarks.harness.definitions import BATCHLOOM, Epochs, Measurement, figure
from benchmarks.harness.stopwatch import drain, epoch_seconds
from benchmarks.workloads import arrays, bucket, pack, ragged, records, user_datasets
from benchmarks.workloads.drop_in import tensors


def to_torch(size):
    import batchloom as bl

    field = ragged.sequences(size // 2)
    plans = {
        "arrays": bl.ArrayDataset(*arrays.narrow_arrays(size)).shuffle().batch(256),
        "cifar": bl.ArrayDataset(*arrays.images(size // 4)).shuffle().batch(256),
        "ragged": ragged.ours(ragged.pairs(size // 2)).dataset,
        "bucket": bucket.ours(field).dataset,
        "pack": pack.ours(field).dataset,
        "records": records.ours(records.generator(size // 4)).dataset,
        "getitem": bl.Dataset.from_sequence(user_datasets.Samples(size // 4)).shuffle().batch(64),
    }
    for name, plan in plans.items():
        plain, converted = bl.DataLoader(plan), bl.DataLoader(plan, to="torch")
        drain(plain), drain(converted)
        share = statistics.median(epoch_seconds(plain, 0.1) / epoch_seconds(converted, 0.1) for _ in range(5))
        label = f'`to="torch"`: share of the `{name}` rate'
        yield figure(label, 100 * share, "%", at_least=100 / 3 if name == "arrays" else 80)


def training_epoch(size):
    """A perceptron of 784, 64 and 10 units, with SGD at batch 128."""
    import torch

    import batchloom as bl
    import batchloom.torch

    fields = arrays.images(size, shape=(784,), dtype="float32")
    fields[0][:] /= 255
    model = torch.nn.Sequential(torch.nn.Linear(784, 64), torch.nn.ReLU(), torch.nn.Linear(64, 10))
    optimizer = torch.optim.SGD(model.parameters(), 0.01)

    def train(batches):
        for features, labels in batches:
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(model(features), labels).backward()
            yield optimizer.step()

    loaders = {
        "torch's loader": torch.utils.data.DataLoader(tensors(fields), 128, shuffle=True),
        "torch's loader with a batch sampler": arrays.torch_batch_sampler(fields, 128),
        "the drop-in": batchloom.torch.DataLoader(tensors(fields), 128, shuffle=True),
        '`to="torch"`': bl.DataLoader(bl.ArrayDataset(*fields), 128, shuffle=True, to="torch"),
    }
    loaders["batches made beforehand"] = list(loaders["the drop-in"])
    drain(train(loaders["the drop-in"]))
    rounds = [[epoch_seconds(Epochs(partial(train, each)), 0) for each in loaders.values()] for _ in range(5)]
    for name, seconds in zip(loaders, zip(*rounds, strict=True), strict=True):
        label = f"an epoch of a 784-64-10 perceptron on {size:,} rows, batch 128: {name}"
        yield figure(label, 1000 * statistics.median(seconds), "ms")


CASES = [
    Measurement("to-torch", 200_000, [BATCHLOOM.side(to_torch)]),
    Measurement("training-epoch", 60_000, [BATCHLOOM.side(training_epoch)]),
]
