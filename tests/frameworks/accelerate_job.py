"""Loops under Accelerate. As a program, given a folder, it checks them on two ranks."""

import sys
import warnings
from pathlib import Path

import accelerate
import torch
from torch.utils import data

from batchloom.torch import DataLoader, prepare
from tests.frameworks import datasets as made
from tests.frameworks.datasets import Made, same, seed_all


def noisy(index):
    return torch.tensor([index, torch.rand(())])


CASES = {
    "tensors": lambda kind: kind(data.TensorDataset(torch.arange(11)), 2, True),
    "noisy": lambda kind: kind(Made(11, noisy), 2, True),
    "persistent": lambda kind: kind(Made(11, noisy), 3, True, num_workers=1, persistent_workers=True),
    "stream": lambda kind: kind(made.Shuffling(12), 2),
    "stream on a worker": lambda kind: kind(made.Shuffling(8, noisy), 2, num_workers=1),
}


def events(accelerator, loader, epochs):
    for _ in range(epochs):
        for batch in loader:
            gathered = accelerator.gather_for_metrics(batch)
            yield same([batch, gathered]), accelerator.gradient_state.end_of_dataloader, torch.rand(()).item()
        yield None


def check(name, folder):
    def new(seed, ours=True):
        accelerator = accelerate.Accelerator(cpu=True)
        seed_all(seed + accelerator.process_index)
        loader = CASES[name](DataLoader if ours else data.DataLoader)
        return accelerator, prepare(accelerator, loader) if ours else accelerator.prepare(loader)

    expected = list(events(*new(0, ours=False), 2))
    accelerator, loader = new(0)
    for step, event in enumerate(events(accelerator, loader, 2)):
        assert event == expected[step], (name, step)
        accelerator.save_state(folder / str(step + 1))
    for step in range(1, len(expected)):
        accelerator, loader = new(9)
        accelerator.load_state(folder / str(step))
        assert list(events(accelerator, loader, expected[step:].count(None))) == expected[step:], (name, step)


def check_all(folder):
    for name in CASES:
        check(name, folder / name)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    accelerate.debug_launcher(check_all, (Path(sys.argv[1]),))
