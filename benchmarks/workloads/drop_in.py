"""Programs written for torch's loader, run as they are and with only the import changed."""

from functools import partial
from importlib import import_module

import numpy as np

from benchmarks.harness.content import dense_rows, unpadded_rows
from benchmarks.harness.definitions import OURS, PEER, TORCH, Epochs, Library, Workload
from benchmarks.harness.environments import OWN
from benchmarks.workloads import arrays, ragged, records, user_datasets

DROP_IN = Library("batchloom", OWN, ("batchloom.torch",), OURS)


def tensors(fields):
    import torch

    return torch.utils.data.TensorDataset(*map(torch.from_numpy, fields))


def subset(fields):
    from torch.utils.data import Subset

    return Subset(tensors(fields), range(0, len(fields[0]), 2))


def split(fields):
    import torch

    return torch.utils.data.random_split(tensors(fields), [0.9, 0.1], torch.Generator().manual_seed(0))[0]


def stream(generator):
    from torch.utils.data import IterableDataset

    class Stream(IterableDataset):
        def __iter__(self):
            return generator()

    return Stream()


def tensor_pairs(fields):
    import torch

    return list(zip(*(map(torch.from_numpy, field) for field in fields), strict=True))


def padded(samples):
    from torch.nn.utils.rnn import pad_sequence

    return ragged.pad_pairs(pad_sequence, samples)


def record_rows(batch):
    """Torch's collation turns each list of a sample into a list of columns."""
    return dense_rows({key: np.stack(columns, axis=1) for key, columns in batch.items()})


class OwnSampler:
    def __init__(self, size):
        self.size = size

    def __iter__(self):
        return iter(np.random.default_rng().permutation(self.size).tolist())


def program(module, make, options, data):
    return new_loader(module, make(data) if make else data, options)


def short_run(module, make, options, data):
    """Each pass is a whole run: it makes a loader, reads two epochs, and drops the loader and its workers."""
    dataset = make(data) if make else data

    def run():
        loader = new_loader(module, dataset, options)
        yield from loader
        yield from loader

    return Epochs(run)


def new_loader(module, dataset, options):
    if "sampler" in options:
        options = options | {"sampler": options["sampler"](len(dataset))}
    return import_module(module).DataLoader(dataset, **options)


def workload(name, summary, data, size, target, make=None, rows=dense_rows, **options):
    options = {"batch_size": 64, "shuffle": True} | options
    summary = f"only the import changed: {summary}, batch {options['batch_size']}"

    def sides(function):
        return [each.side(partial(function, each.imports[0], make, options)) for each in (DROP_IN, TORCH)]

    run = f"`drop-in-{name}` as a whole run: a new loader and two epochs"
    return [
        Workload(f"drop-in-{name}", summary, data, size, rows, sides(program), {PEER: target}),
        Workload(f"drop-in-{name}-run", run, data, size, rows, sides(short_run), {PEER: 1}),
    ]


def gathered(name, summary, make, **options):
    return workload(name, f"the rows of `arrays` in {summary}", arrays.narrow_arrays, 50_000, 20, make, **options)


WORKERS = {"num_workers": 2, "persistent_workers": True}
SAMPLES = user_datasets.Samples
BIG = partial(SAMPLES, shape=(3, 224, 224), distinct=64)
OWN_ORDER = {"shuffle": None, "sampler": OwnSampler}

PAIRS = [
    gathered("tensors", "a `TensorDataset`", tensors, batch_size=256),
    gathered("tensors-32", "a `TensorDataset`", tensors, batch_size=32),
    gathered("subset", "a `Subset` of a `TensorDataset`", subset, batch_size=256),
    gathered("split", "a `random_split` of a `TensorDataset`", split, batch_size=256),
    workload("cifar", "`cifar` in a `TensorDataset`", arrays.images, 50_000, 1, tensors, batch_size=256),
    workload("getitem", "`getitem`", SAMPLES, 50_000, 1),
    workload("getitem-1", "`getitem`", SAMPLES, 10_000, 1, batch_size=1),
    workload("collate", "`getitem-collate`", SAMPLES, 50_000, 1, collate_fn=user_datasets.stack),
    workload(
        "ragged",
        "`ragged`",
        ragged.pairs,
        30_000,
        1,
        tensor_pairs,
        partial(unpadded_rows, pads=ragged.PADS),
        collate_fn=padded,
    ),
    workload(
        "records",
        "`records` in an `IterableDataset`",
        records.generator,
        50_000,
        1,
        stream,
        record_rows,
        shuffle=None,
        batch_size=256,
    ),
    workload("workers", "`getitem` on 2 workers", SAMPLES, 30_000, 1, **WORKERS),
    workload("sampler", "`getitem` on 2 workers, with the user's sampler", SAMPLES, 30_000, 1, **WORKERS, **OWN_ORDER),
    workload("big-samples", "`big-samples`", BIG, 2048, 2, **WORKERS),
    workload("python-heavy", "`python-heavy`", user_datasets.Laborious, 10_000, 1, **WORKERS),
]
CASES = [case for pair in PAIRS for case in pair]
