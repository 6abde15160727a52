"""The drop-in's state."""

import random
from functools import partial
from itertools import islice

import numpy as np
import pytest
import torch
from torch.utils import data

from batchloom.torch import DataLoader
from batchloom.torch.randomness import Randomness
from tests.checks import through_json
from tests.frameworks import datasets as made
from tests.frameworks.datasets import Counting, Made, same, seed_all


def own():
    return torch.Generator().manual_seed(random.getrandbits(30))


TENSORS, NOISY = data.TensorDataset(torch.arange(10)), Made(10, made.noisy)
LOADERS = {
    "in order": lambda: DataLoader(TENSORS, 3),
    "shuffled": lambda: DataLoader(TENSORS, 3, True),
    "own generator": lambda: DataLoader(TENSORS, 3, True, generator=own()),
    "own generator, even": lambda: DataLoader(TENSORS, 2, True, generator=own(), num_workers=1),
    "noisy": lambda: DataLoader(NOISY, 3, True, drop_last=True),
    "weighted": lambda: DataLoader(NOISY, 3, sampler=data.WeightedRandomSampler([1] * 10, 8, generator=own())),
    "lazy sampler": lambda: DataLoader(TENSORS, 3, sampler=made.Lazy(10, own())),
    "eager sampler": lambda: DataLoader(NOISY, None, sampler=made.Eager(5)),
    "counting sampler": lambda: DataLoader(TENSORS, 3, sampler=made.SelfCounting(10)),
    "batch sampler": lambda: DataLoader(NOISY, batch_sampler=made.Uneven(10)),
    "stream": lambda: DataLoader(Counting(10, made.noisy), 3),
    "workers": lambda: DataLoader(NOISY, 3, True, num_workers=2),
    "persistent": lambda: DataLoader(NOISY, 3, True, num_workers=2, persistent_workers=True),
    "workers and a sampler": lambda: DataLoader(NOISY, 2, sampler=made.Lazy(10, own()), num_workers=2),
    "sampler that draws past its last batch": lambda: DataLoader(
        TENSORS, 4, sampler=made.Lazy(10, own()), drop_last=True, num_workers=1
    ),
    "forked": lambda: DataLoader(Made(10, int), 4, True, num_workers=1, multiprocessing_context="fork"),
    "stream on workers": lambda: DataLoader(Counting(7, made.noisy), 4, num_workers=2),
    "late generator": lambda: DataLoader(made.Holding(7), 3),
    "late generator on workers": lambda: DataLoader(made.Holding(7), 3, num_workers=1, persistent_workers=True),
    "stream that counts its passes": lambda: DataLoader(made.Passes(7), 3, num_workers=2, persistent_workers=True),
    "pipe": lambda: DataLoader(data.datapipes.iter.IterableWrapper(range(7)).shuffle(), 4, True),
}


def events(loader, epochs):
    """Each batch with a draw such as dropout makes, and None at the end of each epoch."""
    for _ in range(epochs):
        for batch in loader:
            yield same(batch), torch.rand(()).item()
        yield None


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("name", LOADERS)
def test_a_state_from_any_step_gives_the_rest_of_the_run(name):
    def new(seed):
        seed_all(seed)
        loader = LOADERS[name]()
        return loader

    loader = new(0)
    states, expected = [loader.state_dict()], []
    for event in events(loader, 2):
        expected.append(event)
        states.append(loader.state_dict())
    for step, state in enumerate(states[:-1]):
        resumed = new(1)
        iter(resumed)
        resumed.load_state_dict(through_json(state))
        assert resumed.state_dict() == state and len(str(state)) < 32_000 + 13_000 * loader.num_workers
        if state["step"] is not None:
            iter(resumed)
        assert list(events(resumed, expected[step:].count(None))) == expected[step:], step


def test_a_resumed_run_can_be_saved_again_and_may_change_its_workers():
    torch.manual_seed(0)
    expected = same(list(DataLoader(range(20), 2, True)))
    torch.manual_seed(0)
    seen, state = [], None
    for workers in 0, 2, 0, 2:
        loader = DataLoader(range(20), 2, True, num_workers=workers)
        if state:
            loader.load_state_dict(state)
        seen += islice(loader, 3)
        state = loader.state_dict()
    assert same(seen) == expected


def test_a_quick_snapshot_of_the_global_generators_is_always_their_state():
    draws = [random.random, partial(random.gauss, 0, 1), np.random.randn, np.random.rand, partial(seed_all, 1), int]
    rng, quick = random.Random(0), Randomness({})
    for _ in range(500):
        rng.choice(draws)()
        assert quick.snapshot() == Randomness({}).snapshot()


def test_resuming_reads_no_earlier_sample():
    read = []
    loader = DataLoader(Made(1000, lambda index: read.append(index) or index), 10, True)
    list(islice(loader, 90))
    loader.load_state_dict(loader.state_dict())
    read.clear()
    assert torch.cat(list(loader)).tolist() == read and len(read) == 100


def test_the_state_of_one_rank_serves_another_and_leaves_its_global_generator(monkeypatch):
    def rank(number):
        monkeypatch.setenv("RANK", str(number))
        monkeypatch.setenv("WORLD_SIZE", "2")
        return DataLoader(range(20), 2, sampler=data.DistributedSampler(range(20), 2, number))

    first = rank(0)
    first.sampler.set_epoch(3)
    next(iter(first))
    state = first.state_dict()
    unbroken, resumed = rank(1), rank(1)
    unbroken.sampler.set_epoch(3)
    expected, generator = same(list(unbroken)[1:]), torch.get_rng_state()
    resumed.load_state_dict(state)
    assert same(list(resumed)) == expected and torch.equal(generator, torch.get_rng_state())


def test_a_sampler_that_cannot_be_replayed_is_an_error_not_a_wrong_epoch():
    class Unseeded(made.Lazy):
        def __iter__(self):
            return iter(random.SystemRandom().sample(range(self.size), self.size))

    loader = DataLoader(range(10_000), 2, sampler=Unseeded(10_000))
    list(islice(loader, 3))
    loader.load_state_dict(loader.state_dict())
    with pytest.raises(ValueError, match="does not give the indices"):
        list(loader)


def test_a_state_that_does_not_fit_is_refused(tmp_path):
    loader = DataLoader(range(8), 2, True)
    next(iter(loader))
    torch.save(loader.state_dict(), tmp_path / "state")
    state = torch.load(tmp_path / "state", weights_only=True)
    loader.load_state_dict(state)
    for other in DataLoader(range(9), 2, True), DataLoader(range(8), 4, True), DataLoader(range(8), 2):
        with pytest.raises(ValueError, match="another loader"):
            other.load_state_dict(state)
    for wrong, cause in [({}, "not the state"), (state | {"step": 3}, "damaged"), (state | {"version": 9}, "Upgrade")]:
        with pytest.raises(ValueError, match=cause):
            loader.load_state_dict(wrong)
