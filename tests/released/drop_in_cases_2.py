"""The drop-in's programs whose states lie in tests/golden/, as format version 2 wrote them."""

import json
import random
from itertools import islice

import numpy as np
import torch
from torch.utils import data

from batchloom.torch import DataLoader
from tests.checks import ROOT, plain

STORED = ROOT / "tests" / "golden" / "torch-states-2.json"


class Drawing(data.Dataset):
    def __init__(self):
        self.rng = np.random.default_rng(0)

    def __len__(self):
        return 20

    def __getitem__(self, index):
        return index, torch.randint(99, ()), random.getrandbits(8), np.random.randint(99), self.rng.integers(99)  # noqa: NPY002


class Shuffling(data.IterableDataset):
    def __iter__(self):
        return iter(torch.randperm(12).tolist())


class Placed(data.IterableDataset):
    place = 0

    def __iter__(self):
        while self.place < 20:
            self.place += 1
            yield self.place - 1
        self.place = 0

    def state_dict(self):
        return {"place": (np.int64(self.place), b"")}

    def load_state_dict(self, state):
        self.place = int(state["place"][0])


WORKERS = {"num_workers": 2, "persistent_workers": True}
LOADERS = {
    "draws": lambda: DataLoader(Drawing(), 3, True),
    "draws on workers": lambda: DataLoader(Drawing(), 3, True, **WORKERS),
    "stream on workers": lambda: DataLoader(Shuffling(), 3, **WORKERS),
    "stream with a state": lambda: DataLoader(Placed(), 3),
    "sampler with a state": lambda: DataLoader(range(20), 2, sampler=Placed(), num_workers=1),
}
"""Each is saved after three batches of its second epoch."""


def store():
    lines = []
    for name, make in LOADERS.items():
        list(loader := make())
        list(islice(batches := iter(loader), 3))
        lines.append(f"{json.dumps(name)}: {json.dumps({'state': loader.state_dict(), 'rest': plain(list(batches))})}")
    STORED.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    store()
