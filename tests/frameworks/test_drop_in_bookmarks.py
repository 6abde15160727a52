"""Datasets and samplers with a `state_dict` of their own, as written for torchdata's StatefulDataLoader."""

import random
import time
from collections import deque
from itertools import islice

import datasets
import numpy as np
import pytest
import torch
from torch.utils import data
from torchdata.stateful_dataloader import StatefulDataLoader
from torchdata.stateful_dataloader.sampler import StatefulDistributedSampler

from batchloom.torch import DataLoader
from tests.checks import through_json
from tests.frameworks.datasets import Counting, same

pytestmark = pytest.mark.filterwarnings("ignore:.*fork", "ignore:.*set_vital")


def own_part(size):
    info = data.get_worker_info()
    return range(size) if info is None else range(info.id, size, info.num_workers)


class Resets(data.IterableDataset):
    """At its end it stands at the start of its next order. `read` counts the samples of all processes."""

    def __init__(self, size):
        self.size, self.place, self.round, self.read = size, 0, 0, torch.zeros(size).share_memory_()

    def __iter__(self):
        order = np.random.default_rng(self.round).permutation(own_part(self.size)).tolist()
        while self.place < len(order):
            self.place += 1
            self.read[order[self.place - 1]] += 1
            yield order[self.place - 1]
        self.place, self.round = 0, self.round + 1

    def state_dict(self):
        return {"at": (self.place, self.round)}

    def load_state_dict(self, state):
        self.place, self.round = state["at"]


class StaysAtItsEnd(data.IterableDataset):
    """As a Hugging Face stream: a loaded state serves the next iterator alone."""

    def __init__(self, size):
        self.size, self.place, self.loaded = size, 0, 0

    def __iter__(self):
        self.place, self.loaded = self.loaded, 0
        for index in own_part(self.size)[self.place :]:
            self.place += 1
            yield index

    def state_dict(self):
        return {"place": self.place}

    def load_state_dict(self, state):
        self.loaded = state["place"]


class Cursor:
    def __init__(self, items):
        self.items = deque(items)

    def __next__(self):
        if not self.items:
            raise StopIteration
        return self.items.popleft()

    def state_dict(self):
        return {"items": self.items.copy()}

    def load_state_dict(self, state):
        self.items = state["items"]


class StatefulIterator(Counting):
    def __iter__(self):
        return Cursor(own_part(self.size))


class Tally(data.Dataset):
    count = 0

    def __len__(self):
        return 7

    def __getitem__(self, index):
        self.count += 1
        return index, self.count

    def state_dict(self):
        return {"count": self.count}

    def load_state_dict(self, state):
        self.count = state["count"]


CASES = {
    "stream that resets": lambda: {"dataset": Resets(7)},
    "stream that stays at its end": lambda: {"dataset": StaysAtItsEnd(8)},
    "stream's iterator": lambda: {"dataset": StatefulIterator(7)},
    "indexed dataset": lambda: {"dataset": Tally()},
    "sampler that resets": lambda: {"dataset": range(9), "sampler": Resets(9)},
    "torchdata's sampler": lambda: {"dataset": range(16), "sampler": StatefulDistributedSampler(range(16), 2, 0)},
}
WORKERS = [{}, {"num_workers": 2, "prefetch_factor": 1, "persistent_workers": True}]


def events(loader, epochs):
    for _ in range(epochs):
        yield from map(same, loader)
        yield None


@pytest.mark.parametrize("workers", WORKERS, ids=["alone", "persistent"])
@pytest.mark.parametrize("name", CASES)
def test_a_state_from_any_step_gives_the_rest_of_the_run_and_what_torchdata_gives(name, workers):
    def new(kind, state=None):
        loader = kind(**CASES[name](), batch_size=2, **workers)
        if state is not None:
            loader.load_state_dict(state)
        return loader

    loader, expected, states = new(DataLoader), [], []
    for event in events(loader, 2):
        expected.append(event)
        states.append(through_json(loader.state_dict()))
    for step, state in enumerate(states[:-2], 1):
        assert list(events(new(DataLoader, state), expected[step:].count(None))) == expected[step:], step
    list(islice(theirs := new(StatefulDataLoader), 2))
    assert same(list(new(StatefulDataLoader, theirs.state_dict()))) == same(list(new(DataLoader, states[1])))


@pytest.mark.parametrize("name", CASES)
def test_a_state_from_between_iter_and_next_gives_the_whole_epoch(name):
    loader, resumed = (DataLoader(**CASES[name](), batch_size=2) for _ in range(2))
    list(loader)
    batches = iter(loader)
    resumed.load_state_dict(loader.state_dict())
    assert same(list(resumed)) == same(list(batches))


@pytest.mark.parametrize("workers", [0, 2])
def test_a_stream_with_a_state_is_not_read_again(workers):
    loader, resumed = (DataLoader(Resets(100), 5, num_workers=workers) for _ in range(2))
    seen = torch.cat(list(islice(loader, 13)))
    resumed.load_state_dict(loader.state_dict())
    assert sorted(torch.cat([seen, *resumed]).tolist()) == list(range(100))
    assert resumed.dataset.read.sum() == 35


class SlowToSave(Resets):
    def state_dict(self):
        end = time.thread_time() + 0.003
        while time.thread_time() < end:
            pass
        return super().state_dict()


class Unfit(Counting):
    def state_dict(self, samples):
        raise AssertionError

    load_state_dict = state_dict


@pytest.mark.parametrize("kind", [SlowToSave, Unfit])
def test_a_state_dict_that_is_slow_or_meant_for_something_else_still_resumes_exactly(kind):
    loader, resumed = (DataLoader(kind(60), 2, num_workers=2) for _ in range(2))
    list(islice(batches := iter(loader), 13))
    resumed.load_state_dict(loader.state_dict())
    assert same(list(resumed)) == same(list(batches))


class Keeps(Tally):
    def state_dict(self):
        return self.kept

    def load_state_dict(self, state):
        self.kept = state


def test_the_values_of_a_state_come_back_as_they_were_and_others_are_refused():
    loader, resumed = DataLoader(Keeps()), DataLoader(Keeps())
    arrays = np.arange(6, dtype=">i2").reshape(2, 3), np.float32(0.1), torch.ones(2, dtype=torch.bfloat16)
    loader.dataset.kept = {1: (b"\0", {2**70}), "bytes": {"tuple": [None, 0.1]}, (1, 2): arrays, "": random.getstate()}
    list(loader)
    resumed.load_state_dict(through_json(loader.state_dict()))
    assert same(resumed.dataset.kept) == same(loader.dataset.kept)
    loader.dataset.kept = {"part": range(3)}
    with pytest.raises(TypeError, match="cannot save a range"):
        loader.state_dict()


class ShufflesInPlace(data.IterableDataset):
    def __init__(self):
        self.items = list(range(200))

    def __iter__(self):
        random.shuffle(self.items)
        return iter(self.items)


@pytest.mark.parametrize("workers", WORKERS, ids=["alone", "persistent"])
def test_a_stream_that_cannot_be_read_again_is_an_error_not_a_wrong_epoch(workers):
    loader, resumed = (DataLoader(ShufflesInPlace(), 8, **workers) for _ in range(2))
    list(loader), list(islice(loader, 4))
    resumed.load_state_dict(loader.state_dict())
    with pytest.raises(ValueError, match="does not begin as it did"):
        next(iter(resumed))


@pytest.mark.parametrize("workers", WORKERS, ids=["alone", "persistent"])
@pytest.mark.parametrize("shuffled", [False, True])
def test_a_hugging_face_stream_resumes_in_the_middle_and_at_the_end_of_an_epoch(workers, shuffled):
    def new():
        stream = datasets.Dataset.from_dict({"n": range(11)}).to_iterable_dataset(4)
        return DataLoader(stream.shuffle(0, buffer_size=4).map(dict) if shuffled else stream, 2, **workers)

    loader = new()
    expected, states = zip(*((event, through_json(loader.state_dict())) for event in events(loader, 2)), strict=True)
    for step in 3, expected.index(None), expected.index(None) + 1, len(expected) - 3:
        (resumed := new()).load_state_dict(states[step - 1])
        assert tuple(events(resumed, expected[step:].count(None))) == expected[step:], step
