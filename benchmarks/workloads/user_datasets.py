"""A user's own class with `__len__` and `__getitem__`, given unchanged to both loaders."""

from functools import partial

import numpy as np

from benchmarks.harness.content import dense_rows
from benchmarks.harness.definitions import BATCHLOOM, PEER, TORCH, Workload


class Samples:
    """Labelled arrays, drawn from a pool so that large ones need little memory."""

    def __init__(self, size, shape=(16,), distinct=4096):
        self.size = size
        self.pool = np.random.default_rng(0).random((distinct, *shape), np.float32)

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        return self.pool[index % len(self.pool)], index


class Laborious(Samples):
    """About 0.1 ms of pure Python a sample: a fixed amount of work, not a wait."""

    def __getitem__(self, index):
        label = int(index)
        for step in range(2500):
            label = (label * 31 + step) % 65521
        return super().__getitem__(index)[0], label


def stack(samples):
    features, labels = zip(*samples, strict=True)
    return np.stack(features), np.array(labels)


def ours(dataset, **options):
    import batchloom as bl

    return bl.DataLoader(dataset, shuffle=True, **options)


def torch_loader(dataset, **options):
    from torch.utils.data import DataLoader

    return DataLoader(dataset, shuffle=True, persistent_workers="num_workers" in options, **options)


def inline(name, size, **options):
    collation = "a `collate_fn`" if "collate_fn" in options else "default collation"
    summary = f"a user's dataset of 16 float32 and a label, shuffled, {collation}, batch {options['batch_size']}"
    sides = [BATCHLOOM.side(partial(ours, **options)), TORCH.side(partial(torch_loader, **options))]
    return Workload(name, summary, Samples, size, dense_rows, sides, {PEER: 1})


def on_workers(name, summary, data, size, target, peer_workers=(2, 0)):
    forms = {2: ({"num_workers": 2}, "2 workers"), 0: ({}, "no workers")}
    sides = [BATCHLOOM.side(partial(ours, batch_size=64, num_workers=2))]
    for options, form in map(forms.get, peer_workers):
        sides.append(TORCH.side(partial(torch_loader, batch_size=64, **options), form))
    summary = f"a user's dataset {summary}, shuffled, batch 64, 2 workers"
    return Workload(name, summary, data, size, dense_rows, sides, {PEER: target})


CASES = [
    inline("getitem", 50_000, batch_size=64),
    inline("getitem-1", 10_000, batch_size=1),
    inline("getitem-collate", 50_000, batch_size=64, collate_fn=stack),
    inline("getitem-collate-1", 10_000, batch_size=1, collate_fn=stack),
    on_workers("big-samples", "of 3x224x224 float32", partial(Samples, shape=(3, 224, 224), distinct=64), 2048, 5, [2]),
    on_workers("python-heavy", "that computes for about 0.1 ms a sample", Laborious, 10_000, 1.6),
]
