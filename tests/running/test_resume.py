"""Saved states."""

import json
from itertools import islice

import numpy as np
import pytest

import batchloom as bl
from batchloom import Dataset
from tests.checks import ROOT, output_of, plain, through_json


def golden_plans():
    """Between them they hold every kind of cursor."""
    numbers = Dataset.range(3000)
    stream = Dataset.from_generator(lambda: range(3000))

    def ragged(dataset):
        return dataset.map(lambda x: {"ids": [int(x)] * (x % 5 + 1)})

    return {
        "indexed": Dataset.mix([Dataset.range(10**5).shuffle(), numbers.sample(99)], [3, 1]).take(900).batch(4),
        "stream": stream.shuffle(20)
        .random_map(lambda x, rng: x + int(rng.integers(9)))
        .repeat(2)
        .skip_errors()
        .batch(4),
        "bucketed": ragged(numbers.shuffle().filter(lambda x: x % 3)).bucket_batch(2, boundaries=[2, 5]),
        "packed": ragged(numbers.split([0.9, 0.1])[0].shuffle()).pack(7).batch(4),
        "combined": Dataset.zip(
            Dataset.mix([stream, numbers.flat_map(lambda x: [x] * (x % 3))]).window(2),
            numbers.take(9).concatenate(stream).interleave(lambda x: [x, -x], 3),
        ).batch(4),
    }


def test_version_1_states_resume_as_they_did():
    golden = json.loads((ROOT / "tests/golden/states-1.json").read_text())
    assert list(golden) == list(golden_plans())
    for name, dataset in golden_plans().items():
        loader = bl.DataLoader(dataset)
        loader.load_state_dict(golden[name]["state"])
        assert through_json(plain(list(islice(loader, 3)))) == golden[name]["next"], name


LOADER = """
import batchloom as bl
plan = bl.Dataset.range(20).shuffle().random_map(lambda x, rng: x + rng.random()).filter(lambda x: x > 3).batch(3)
"""


def test_a_state_from_any_moment_resumes_in_a_new_process():
    scope = {}
    exec(LOADER, scope)
    loader, saves, epochs = bl.DataLoader(scope["plan"]), [], []
    for epoch in range(3):
        epochs.append([])
        saves.append((epoch, 0, loader.state_dict()))
        for batch in loader:
            epochs[-1].append(batch.tolist())
            saves.append((epoch, len(epochs[-1]), loader.state_dict()))
    saves = [save for save in saves if save[0] < 2]
    program = f"""{LOADER}
import json, sys
loader, found = bl.DataLoader(plan, num_workers=2), []
for state in json.loads(sys.argv[1]):
    loader.load_state_dict(state)
    found.append([[batch.tolist() for batch in loader] for _ in range(2)])
print(json.dumps(found))
"""
    found = json.loads(output_of(program, json.dumps([state for *_, state in saves])))
    assert found == [[epochs[epoch][step:], epochs[epoch + 1]] for epoch, step, _ in saves]


@pytest.mark.parametrize("finish", [lambda ds: ds.batch(100), lambda ds: ds.filter(bool).batch(100)])
def test_a_deep_resume_reads_little_first(finish):
    read = []
    dataset = finish(Dataset.range(10**6).shuffle(seed=0).map(lambda x: read.append(x) or x + 1))
    loader = bl.DataLoader(dataset)
    for _ in islice(loader, 9000):
        read.clear()
    resumed = bl.DataLoader(dataset)
    resumed.load_state_dict(loader.state_dict())
    assert len(next(iter(resumed))) == 100
    assert len(read) < 5000
    assert len(json.dumps(loader.state_dict())) < 400


def test_a_generator_is_replayed_without_its_later_maps():
    mapped = []
    loader = bl.DataLoader(Dataset.from_generator(lambda: range(100)).map(lambda x: mapped.append(x) or x), 10)
    list(islice(loader, 9))
    loader.load_state_dict(loader.state_dict())
    mapped.clear()
    assert plain(loader) == [mapped] == [list(range(90, 100))]


def test_a_users_sampler_is_replayed():
    loader = bl.DataLoader(range(9), 2, sampler=[8, 1, 7, 2, 6])
    next(iter(loader))
    loader.load_state_dict(loader.state_dict())
    assert plain(loader) == [[7, 2], [6]]


def test_a_final_batch_may_change_its_size():
    samples = Dataset.range(30).filter(lambda x: x % 4).shuffle(seed=0)
    loader, resumed = bl.DataLoader(samples, 4), bl.DataLoader(samples, 7)
    head = list(islice(loader, 2))
    resumed.load_state_dict(loader.state_dict())
    assert np.concatenate([*head, *resumed]).tolist() == list(samples)


def test_set_epoch_keeps_a_restored_cursor_only_for_its_own_epoch():
    loader = bl.DataLoader(range(20), shuffle=True, seed=0)
    epochs = [list(loader), list(loader)]
    loader.set_epoch(1)
    assert list(islice(loader, 5)) == epochs[1][:5]
    state = loader.state_dict()
    for epoch, expected in ((1, epochs[1][5:]), (0, epochs[0])):
        iter(loader)
        loader.load_state_dict(state)
        assert loader.epoch == 1
        loader.set_epoch(epoch)
        assert list(loader) == expected


def test_peek_uses_up_nothing():
    loader = bl.DataLoader(range(9), shuffle=True)
    seen = [loader.peek()]
    for element in loader:
        assert element == seen[-1]
        seen.append(loader.peek())
    assert seen[-1] == next(iter(loader))
    assert loader.epoch == 1


def test_the_limit_of_skip_errors_counts_across_a_resume():
    loader = bl.DataLoader(Dataset.range(10).map(lambda x: 1 // (x % 2)).skip_errors(limit=3))
    list(islice(loader, 2))
    loader.load_state_dict(loader.state_dict())
    received = []
    with pytest.raises(ZeroDivisionError):
        received.extend(loader)
    assert len(received) == 1


def saved(dataset, **options):
    return bl.DataLoader(dataset, **options).state_dict()


PLAN = Dataset.range(20).shuffle(seed=1).batch(2)


@pytest.mark.parametrize(
    ("state", "text"),
    [
        (None, "not the state of a batchloom loader"),
        ({"_num_yielded": 3}, "not the state of a batchloom loader"),
        ({**saved(PLAN, seed=0), "version": 3}, "newer"),
        ({**saved(PLAN, seed=0), "cursor": [4, None]}, "damaged"),
        ({key: value for key, value in saved(PLAN, seed=0).items() if key != "epoch"}, "damaged"),
        (saved(Dataset.range(21).shuffle(seed=1).batch(2), seed=0), r"(?s)other data.*range\(21.*range\(20"),
        (saved(Dataset.range(20).batch(2), seed=0), "another plan"),
        (saved(Dataset.range(20).shuffle(seed=2).batch(2), seed=0), r"shuffle\(seed=2\)"),
        (saved(PLAN, seed=5), "seed 5"),
    ],
)
def test_a_wrong_state_is_refused_and_the_loader_stays_as_it_was(state, text):
    loader = bl.DataLoader(PLAN, seed=0)
    next(batches := iter(loader))
    before = loader.state_dict()
    with pytest.raises(ValueError, match=text):
        loader.load_state_dict(state)
    assert loader.state_dict() == before
    assert len(list(batches)) == 9


def test_a_sampler_that_draws_another_order_is_refused_on_resume_and_on_ranks():
    import torch

    sampler = torch.utils.data.RandomSampler(range(1000))
    loader = bl.DataLoader(range(1000), 10, sampler=sampler)
    next(iter(loader))
    loader.load_state_dict(loader.state_dict())
    with pytest.raises(ValueError, match="other indices"):
        list(loader)
    with pytest.raises(ValueError, match="generator="):
        bl.DataLoader(range(1000), 10, sampler=sampler, shard=(0, 2), seed=0)
