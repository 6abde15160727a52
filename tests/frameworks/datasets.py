"""Datasets and samplers as users of torch write them."""

import collections
import os
import random
import time

import numpy as np
import torch
from torch.utils import data

Point = collections.namedtuple("Point", "x y")

SAMPLES = {
    "int": lambda i: i,
    "pair": lambda i: (np.full((2, 3), i, np.float32), i),
    "tensors": lambda i: (torch.full((3,), i, dtype=torch.bfloat16), torch.tensor(i % 2 == 0)),
    "large": lambda i: {"tensor": torch.full((100, 90), float(i)), "array": np.full((90, 100), i).T},
    "dict": lambda i: {"text": f"é{i}", "raw": b"x", "list": [i, i + 1], "float": i / 3, "flag": bool(i % 3)},
    "nested": lambda i: collections.OrderedDict(
        at=Point(np.float32(i), np.int16(i)), more=[(i, "a"), {"b": np.array(i)}]
    ),
    "mixed": lambda i: (i if i % 2 else i + 0.5, np.zeros(2, np.float32 if i % 2 else np.int64), bool(i % 2) or int(i)),
}


class Made(data.Dataset):
    def __init__(self, size, make):
        self.size, self.make = size, make

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        return self.make(index)


class ReadsMany(Made):
    def __getitems__(self, indices):
        return [self.make(index + 1000) for index in indices]


class Doubled(data.TensorDataset):
    def __getitem__(self, index):
        return tuple(2 * field for field in super().__getitem__(index))


class Counting(data.IterableDataset):
    """Splits itself among workers."""

    def __init__(self, size, make=int):
        self.size, self.make = size, make

    def __iter__(self):
        info = data.get_worker_info()
        return map(self.make, range(self.size) if info is None else range(info.id, self.size, info.num_workers))


class Shuffling(Counting):
    def __iter__(self):
        own = list(super().__iter__())
        return iter(random.sample(own, len(own)))


class Drawing(Counting):
    """Shuffles lazily, and its workers' parts differ in length."""

    def __iter__(self):
        info = data.get_worker_info()
        for index in torch.randperm(self.size // (1 + (info.id if info else 0))).tolist():
            yield self.make(index)


class Passes(Counting):
    passes = 0

    def __iter__(self):
        self.passes += 1
        return iter(np.random.default_rng(self.passes).permutation(list(super().__iter__())).tolist())


class Noise:
    def __init__(self):
        self.rng = np.random.RandomState(0)


class Holding(data.Dataset):
    """Has one generator in a transform, and makes another at its first sample."""

    def __init__(self, size, make=int):
        self.size, self.make, self.transforms, self.rng = size, make, [Noise()], None

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        if self.rng is None:
            info = data.get_worker_info()
            self.rng = np.random.default_rng(info.seed if info else torch.initial_seed())
        return self.make(index), self.rng.random(), self.transforms[0].rng.normal()


class Lazy(data.Sampler):
    """Draws each index when it is asked for."""

    def __init__(self, size, generator=None):
        self.size, self.generator = size, generator

    def __len__(self):
        return self.size

    def __iter__(self):
        for _ in range(self.size):
            yield int(torch.randint(self.size, (), generator=self.generator))


class Eager(Lazy):
    def __iter__(self):
        return iter(torch.randperm(self.size, generator=self.generator).tolist())


class Uneven(Lazy):
    """Batches of several sizes, ordered by Python's global generator."""

    def __len__(self):
        return -(-self.size // 3)

    def __iter__(self):
        order = random.sample(range(self.size), self.size)
        for start in range(0, self.size, 3):
            yield order[start : start + 1 + start % 2 * 2]


class SelfCounting(Lazy):
    epoch = 0

    def __init__(self, size):
        self.size, self.epoch = size, 0

    def __iter__(self):
        self.epoch += 1
        return iter(np.random.default_rng(self.epoch).permutation(self.size))


def noisy(index):
    return index, torch.rand(()), random.random(), np.random.randn()  # noqa: NPY002


def seed_all(seed):
    torch.manual_seed(seed)
    random.seed(seed)
    np.random.seed(seed)  # noqa: NPY002


def fails_at_5(index):
    return {5: {}}.get(index, {"key": index})["key"]


def dies_at_5(marker, index):
    if index == 5 and not (marker and marker.exists()):
        if marker:
            marker.touch()
        os._exit(1)
    return index


def hangs_at_5(index):
    time.sleep(600 * (index == 5))
    return index


def same(value):
    """What is equal only for the same types, dtypes, shapes and values."""
    if isinstance(value, torch.Tensor):
        return type(value), value.dtype, value.shape, value.requires_grad, value.to_dense().tolist()
    if isinstance(value, dict):
        return type(value), [(key, same(item)) for key, item in value.items()]
    if isinstance(value, list | tuple):
        return type(value), list(map(same, value))
    return type(value), value.tolist() if isinstance(value, np.ndarray) else value
