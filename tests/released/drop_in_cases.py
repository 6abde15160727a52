"""The drop-in's programs whose states lie in tests/golden/, as format version 1 wrote them."""

import json
from itertools import islice

import torch
from torch.utils import data

from batchloom.torch import DataLoader
from tests.checks import ROOT, plain

STORED = ROOT / "tests" / "golden" / "torch-worker-states-1.json"


class Numbers(data.Dataset):
    def __len__(self):
        return 50

    def __getitem__(self, index):
        return index


class Shared(data.IterableDataset):
    def __init__(self, shuffled=False):
        self.shuffled = shuffled

    def __iter__(self):
        info = data.get_worker_info()
        own = list(range(50) if info is None else range(info.id, 50, info.num_workers))
        return iter([own[place] for place in torch.randperm(len(own))] if self.shuffled else own)


def seeded():
    return torch.Generator().manual_seed(5)


LOADERS = {
    "shuffled": (lambda: DataLoader(Numbers(), 4, True, num_workers=2), 0),
    "persistent": (lambda: DataLoader(Numbers(), 4, True, num_workers=2, persistent_workers=True), 1),
    "generator": (lambda: DataLoader(Numbers(), 4, True, num_workers=2, generator=seeded(), drop_last=True), 1),
    "forked": (lambda: DataLoader(Numbers(), 4, True, num_workers=2, multiprocessing_context="fork"), 0),
    "replacement": (lambda: DataLoader(Numbers(), 4, sampler=data.RandomSampler(range(50), True), num_workers=2), 0),
    "distributed": (
        lambda: DataLoader(Numbers(), 2, sampler=data.DistributedSampler(range(50), 2, 1), num_workers=2),
        0,
    ),
    "tensors": (lambda: DataLoader(data.TensorDataset(torch.arange(50)), 4, True, num_workers=2), 1),
    "stream": (lambda: DataLoader(Shared(), 4, num_workers=2), 0),
    "shuffling stream": (lambda: DataLoader(Shared(True), 4, num_workers=2), 1),
    "shuffling stream alone": (lambda: DataLoader(Shared(True), 4), 1),
}
"""By name: a function that makes the loader, and the whole epochs that it runs before the one that it is saved in."""


def store():
    lines = []
    for name, (make, epochs) in LOADERS.items():
        torch.manual_seed(0)
        loader = make()
        for _ in range(epochs):
            list(loader)
        list(islice(batches := iter(loader), 5))
        lines.append(f"{json.dumps(name)}: {json.dumps({'state': loader.state_dict(), 'rest': plain(list(batches))})}")
    STORED.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    store()
