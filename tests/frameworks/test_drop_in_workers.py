"""The drop-in's worker processes."""

import gc
import os
import random
import threading
from functools import partial

import numpy as np
import psutil
import pytest
import torch
from torch.utils import data

from batchloom.torch import DataLoader
from tests.checks import eventually, message
from tests.frameworks import datasets as made
from tests.frameworks.datasets import Made, same

pytestmark = pytest.mark.filterwarnings("ignore:.*fork")


@pytest.fixture
def loader(pool):
    def make(dataset, batch_size=2, **options):
        made = DataLoader(dataset, batch_size, num_workers=2, **options)
        made._pool = pool
        return made

    return make


class Introspective(data.Dataset):
    starts = reads = 0

    def __len__(self):
        return 40

    def __getitem__(self, index):
        info = data.get_worker_info()
        self.reads += 1
        assert info.dataset is self and info.num_workers == 2 and self.seed == info.seed
        return self.number, info.id, info.seed, self.starts, self.reads, self.rng.random(), os.getpid()


def start(number):
    dataset = data.get_worker_info().dataset
    dataset.number, dataset.seed, dataset.starts = number, torch.initial_seed(), dataset.starts + 1
    dataset.rng, dataset.lock = np.random.default_rng(number), threading.Lock()


def columns(loader):
    return [torch.cat(field).tolist() for field in zip(*loader, strict=True)]


@pytest.mark.parametrize("persistent", [False, True])
def test_workers_look_like_those_of_torch(loader, persistent):
    options = {"worker_init_fn": start, "persistent_workers": persistent}
    runs = []
    for kind in partial(data.DataLoader, batch_size=2, num_workers=2), loader:
        torch.manual_seed(0)
        each = kind(Introspective(), **options)
        runs.append([])
        for _ in range(3):
            numbers, ids, seeds, starts, reads, _, pids = columns(each)
            assert numbers == ids and set(ids) <= {0, 1} and set(starts) == {1} and os.getpid() not in pids
            runs[-1].append({seed - number for seed, number in zip(seeds, ids, strict=True)})
        assert (max(reads) > 40) == persistent
    assert runs[0] == runs[1]
    assert data.get_worker_info() is None


@pytest.mark.parametrize("persistent", [False, True])
def test_draws_in_workers_follow_the_seed_and_never_repeat(loader, persistent):
    def draws(seed):
        torch.manual_seed(seed)
        noisy = loader(Made(40, made.noisy), persistent_workers=persistent, worker_init_fn=random.seed)
        own = loader(Introspective(), persistent_workers=persistent, worker_init_fn=start)
        return [draw for _ in range(2) for field in (*columns(noisy)[1:], columns(own)[5]) for draw in field]

    first = draws(0)
    assert first == draws(0)
    assert len({*first, *draws(1)}) == 2 * len(first)


def test_each_epoch_sees_the_dataset_as_it_then_is_and_the_default_dtype(loader):
    dataset = Made(2, int)
    batches = loader(dataset)
    assert next(iter(batches)).tolist() == [0, 1]
    dataset.make = lambda index: torch.zeros(())
    torch.set_default_dtype(torch.float64)
    try:
        assert next(iter(batches)).dtype == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)


def test_batches_from_workers_are_never_overwritten(loader):
    dataset = Made(64, made.SAMPLES["large"])
    batches = loader(dataset, 4)
    kept = list(batches)
    for batch in batches:
        batch["tensor"].zero_(), batch["array"].zero_()
    for ours, theirs in zip(kept, data.DataLoader(dataset, 4), strict=True):
        assert all(torch.equal(ours[key], theirs[key]) and ours[key].is_contiguous() for key in theirs)


def test_any_result_of_a_collate_fn_comes_back(loader):
    def collate(samples):
        return made.Point(torch.tensor(samples).to_sparse(), {"set": set(samples)})

    assert same(list(loader(range(5), collate_fn=collate))) == same(
        list(data.DataLoader(range(5), 2, collate_fn=collate))
    )


def test_an_error_keeps_its_type_names_its_sample_and_the_iterator_goes_on(loader):
    batches = iter(loader(Made(8, made.fails_at_5)))
    next(batches), next(batches)
    with pytest.raises(KeyError) as caught:
        next(batches)
    assert "Made.__getitem__, at sample 5" in message(caught) and "fails_at_5" in str(caught.value.__cause__)
    assert next(batches).tolist() == [6, 7]


def test_an_error_in_worker_init_fn_is_raised(loader):
    with pytest.raises(ZeroDivisionError):
        list(loader(range(4), worker_init_fn=lambda number: 1 / 0))


def test_a_worker_that_dies_is_replaced(loader, tmp_path):
    dataset = Made(12, partial(made.dies_at_5, tmp_path / "died"))
    assert torch.cat(list(loader(dataset))).tolist() == list(range(12))
    assert (tmp_path / "died").exists()


def test_a_sample_that_always_kills_its_worker_is_named(loader):
    with pytest.raises(RuntimeError, match="Subset.__getitem__, at sample 5"):
        list(loader(data.Subset(Made(8, partial(made.dies_at_5, None)), range(8))))


def test_a_timeout_names_the_sample_does_not_count_the_start_and_leaves_no_process():
    before = set(psutil.Process().children())
    batches = iter(DataLoader(Made(8, made.hangs_at_5), 2, num_workers=1, timeout=1))
    assert [next(batches).tolist(), next(batches).tolist()] == [[0, 1], [2, 3]]
    with pytest.raises(RuntimeError, match=r"DataLoader timed out after 1 seconds.*at sample 5"):
        next(batches)
    del batches
    gc.collect()
    eventually(lambda: set(psutil.Process().children()) <= before)


@pytest.mark.parametrize("options", [{"shuffle": True}, {"batch_size": None, "persistent_workers": True}])
def test_a_dataset_that_cannot_be_pickled_runs_on_the_workers_of_torch(options):
    dataset = Made(9, int)
    dataset.lock = threading.Lock()

    def epochs(kind):
        torch.manual_seed(0)
        each = kind(dataset, num_workers=2, **options)
        return same([list(each), list(each)])

    with pytest.warns(UserWarning, match=r"Made\.lock, a lock, cannot be pickled"):
        assert epochs(DataLoader) == epochs(data.DataLoader)
