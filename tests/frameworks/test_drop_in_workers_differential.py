"""The drop-in's workers against torch's, byte for byte: as they are, with one killed, and resumed."""

import os
import random
import signal
from functools import partial
from itertools import islice

import numpy as np
import pytest
import torch
from torch.utils import data

from batchloom.torch import DataLoader
from tests.checks import through_json
from tests.frameworks import datasets as made
from tests.frameworks.datasets import Made, same, seed_all

pytestmark = pytest.mark.filterwarnings("ignore:.*fork", "ignore:This DataLoader will create")
CASES = int(os.environ.get("BATCHLOOM_TEST_CASES", "12"))


def noisy_or_killed(marker, victim, index):
    sample = made.noisy(index)
    if marker and index == victim and not marker.exists():
        marker.touch()
        os.kill(os.getpid(), signal.SIGKILL)
    return sample


def seeds_numpy(number):
    np.random.seed(torch.initial_seed() % 2**32)  # noqa: NPY002


def loader_of(kind, seed, marker=None):
    rng = random.Random(seed)
    size, generator = rng.choice([5, 13, 30, 200]), rng.choice([None, torch.Generator().manual_seed(seed)])
    options = {
        "batch_size": rng.choice([None, 1, 2, 5]),
        "num_workers": rng.choice([1, 2, 2, 3]),
        "persistent_workers": rng.random() < 0.5,
        "prefetch_factor": rng.choice([None, 1, 3]),
        "worker_init_fn": rng.choice([None, random.seed, seeds_numpy]),
        "generator": generator,
    }
    options["drop_last"] = options["batch_size"] is not None and rng.random() < 0.3
    kinds = Made, Made, made.Holding, made.Shuffling, made.Drawing
    dataset = kinds[seed % len(kinds)](size, partial(noisy_or_killed, marker, rng.randrange(size)))
    orders = [
        {},
        *[{"shuffle": True}] * 3,
        {"sampler": data.WeightedRandomSampler([1.0] * size, 2 * size, generator=generator)},
        {"sampler": data.DistributedSampler(range(size), 2, 1)},
        {"sampler": made.Lazy(size, torch.Generator().manual_seed(seed))},
        {"sampler": made.SelfCounting(size)},
        {"batch_sampler": made.Uneven(size), "batch_size": 1, "drop_last": False},
    ]
    return kind(dataset, **options | ({} if isinstance(dataset, made.Counting) else rng.choice(orders)))


def events(loader, epochs=2):
    """Each batch with a draw such as dropout makes, and None at the end of each epoch."""
    for _ in range(epochs):
        for batch in loader:
            yield same(batch), torch.rand(()).item()
        yield None


@pytest.mark.parametrize("seed", range(CASES))
def test_the_bytes_are_those_of_torch_also_with_a_worker_killed_and_after_resuming(seed, tmp_path):
    seed_all(seed)
    expected = list(events(loader_of(data.DataLoader, seed)))
    seed_all(seed)
    assert list(events(loader_of(DataLoader, seed, tmp_path / "killed"))) == expected
    seed_all(seed)
    loader, step = loader_of(DataLoader, seed), random.Random(seed).randrange(len(expected) - 1)
    assert list(islice(running := events(loader), step)) == expected[:step]
    state = through_json(loader.state_dict())
    assert list(running) == expected[step:]
    seed_all(seed + 1)
    resumed = loader_of(DataLoader, seed)
    resumed.load_state_dict(state)
    assert list(events(resumed, expected[step:].count(None))) == expected[step:]


@pytest.mark.parametrize(
    "dataset", [Made(3000, made.noisy), made.Shuffling(300, made.noisy)], ids=["indexed", "stream"]
)
def test_persistent_workers_draw_as_torchs_after_an_epoch_that_was_cut_short(dataset):
    def run(kind):
        seed_all(0)
        loader = kind(dataset, num_workers=2, persistent_workers=True)
        return [same(list(islice(loader, steps))[-5:]) for steps in (200, 0, 3, 5)]

    assert run(DataLoader) == run(data.DataLoader)


def draws_from(generator, index):
    return index, torch.rand((), generator=generator)


def test_a_generator_that_the_dataset_shares_with_the_loader_reaches_the_workers_as_in_torch():
    def run(kind):
        torch.manual_seed(0)
        generator = torch.Generator().manual_seed(0)
        dataset = Made(6, partial(draws_from, generator))
        return list(events(kind(dataset, 2, True, num_workers=1, generator=generator, multiprocessing_context="fork")))

    assert run(DataLoader) == run(data.DataLoader)


@pytest.mark.parametrize("persistent", [False, True])
def test_a_data_pipe_is_shuffled_and_sharded_as_by_torch(persistent):
    def run(kind):
        torch.manual_seed(0)
        pipe = data.datapipes.iter.IterableWrapper(range(20)).shuffle().sharding_filter()
        return list(events(kind(pipe, 3, True, num_workers=2, persistent_workers=persistent)))

    assert run(DataLoader) == run(data.DataLoader)
