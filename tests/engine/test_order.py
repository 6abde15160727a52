"""Shuffles, seeds and samplers."""

import random
from itertools import islice

import numpy as np
import pytest

import batchloom as bl
from batchloom import Dataset
from batchloom.order.permutation import permute
from tests.checks import plain


def order(dataset):
    return np.concatenate([np.empty(0, int), *dataset.batch(1 << 16)])


def test_a_shuffle_is_a_permutation_at_every_small_length_and_around_powers_of_two():
    for size in [*range(301), *(2**power + step for power in range(9, 21) for step in (-1, 0, 1))]:
        assert np.array_equal(np.sort(order(Dataset.range(size).shuffle(seed=size))), np.arange(size)), size


@pytest.mark.parametrize("size", [10_000, 65_537, 300_000])
def test_class_sorted_data_comes_out_as_mixed_as_by_chance(size):
    found = order(Dataset.range(size).shuffle(seed=0))
    classes = found * 10 // size
    assert abs(np.corrcoef(found, np.arange(size))[0, 1]) < 4 / size**0.5
    for lag in (1, 2, 257, int(size**0.5) + 1):
        assert abs((classes[lag:] == classes[:-lag]).mean() - 0.1) < 1.5 / size**0.5


def test_every_order_of_a_few_rows_is_equally_likely():
    orders = Dataset.range(4).shuffle(seed=0).batch(4).repeat(12_000)
    _, counts = np.unique(np.stack(list(orders)), axis=0, return_counts=True)
    assert len(counts) == 24
    assert 400 < counts.min() <= counts.max() < 600


def test_the_permutation_is_pinned_because_states_depend_on_it():
    assert list(Dataset.range(10).shuffle(seed=0)) == [9, 1, 0, 4, 3, 7, 2, 6, 5, 8]
    assert permute(np.arange(4), 100_000, 1).tolist() == [24500, 37592, 95498, 55857]
    assert list(Dataset.range(10**10).shuffle(seed=7).take(3)) == [6033101496, 7736064689, 2475565439]


def test_seed_and_epoch_are_hashed_and_not_summed():
    zero = Dataset.range(50).shuffle(seed=0)
    assert list(zero) != list(zero) != list(Dataset.range(50).shuffle(seed=1))


def test_each_pass_has_a_new_order_also_after_a_break():
    for source in (Dataset.range(999).shuffle().batch(9), bl.DataLoader(range(999), 9, shuffle=True)):
        assert len({tuple(next(iter(source))) for _ in range(5)}) == 5


def test_iter_alone_consumes_nothing_and_each_loader_starts_at_epoch_zero():
    dataset = Dataset.range(50).shuffle(seed=0)
    loader, first = bl.DataLoader(dataset), list(dataset)
    iter(loader)
    assert list(loader) == first == [dataset[index] for index in range(50)]


def test_without_reshuffle_the_order_stays():
    dataset = Dataset.range(50).shuffle(reshuffle=False)
    assert list(dataset) == list(dataset) != list(range(50))


def test_shuffles_with_one_seed_stay_aligned_but_the_loaders_seed_differs_by_stage():
    def pairs(seed):
        return list(bl.DataLoader(Dataset.zip(*(Dataset.range(50).shuffle(seed=seed) for _ in "ab")), seed=3))

    assert all(a == b for a, b in pairs(5))
    assert not all(a == b for a, b in pairs(None))
    assert pairs(None) == pairs(None)


def test_an_endless_repeat_is_shuffled_pass_by_pass():
    passes = list(Dataset.range(20).repeat().shuffle(seed=0).batch(20).take(3))
    assert [sorted(each) for each in plain(passes)] == [list(range(20))] * 3
    assert len(set(map(tuple, passes))) == 3


def test_a_filter_gets_a_full_shuffle_whatever_the_buffer():
    assert max(Dataset.range(10_000).filter(lambda x: x % 2).shuffle(2, seed=0).take(20)) > 5000


def test_a_stream_mixes_as_in_a_sliding_buffer():
    stream = Dataset.from_generator(lambda: range(20_000))
    moved = order(stream.shuffle(500, seed=0)) - np.arange(20_000)
    assert moved.max() < 500
    assert moved.min() < -2000  # a row can stay for many buffers' lengths
    with pytest.raises(ValueError, match=r"shuffle\(buffer_size\)"):
        stream.shuffle()


def test_random_map_draws_anew_for_each_sample_epoch_stage_and_use():
    def draws():
        loader = bl.DataLoader(Dataset.range(8).random_map(lambda x, rng: rng.random()), seed=0)
        return [*loader, *loader]

    assert len(set(draws())) == 16
    assert draws() == draws()
    twice = Dataset.range(8).random_map(lambda x, rng: rng.random()).random_map(lambda x, rng: x - rng.random())
    assert all(bl.DataLoader(twice, seed=0))
    one = Dataset.range(1).random_map(lambda x, rng: rng.random(), seed=0)
    for repeated in (one.repeat(4), one.select([0] * 4), one.sample(4), bl.DataLoader(one, sampler=[0] * 4)):
        assert len(set(repeated)) == 4


def test_global_random_state_is_left_alone():
    before = random.getstate(), np.random.get_state()[1].tolist()  # noqa: NPY002
    dataset = Dataset.range(50).shuffle().random_map(lambda x, rng: rng.random()).batch(5)
    assert len(list(bl.DataLoader(dataset, num_workers=2, worker_type="thread"))) == len(list(dataset))
    assert before == (random.getstate(), np.random.get_state()[1].tolist())  # noqa: NPY002


def test_batch_sampler_gives_lists_of_int_anew_in_each_pass():
    sampler = bl.BatchSampler(bl.RandomSampler(5), batch_size=2)
    passes = [list(sampler) for _ in range(9)]
    assert {tuple(map(len, each)) for each in passes} == {(2, 2, 1)}
    assert {type(index) for batch in passes[0] for index in batch} == {int}
    assert len(set(map(str, passes))) > 1
    assert len(sampler) == 3


def test_rollover_starts_the_next_pass_with_what_was_left():
    sampler = bl.BatchSampler(bl.SequentialSampler(5), 2, "rollover")
    assert [list(sampler), list(sampler)] == [[[0, 1], [2, 3]], [[4, 0], [1, 2], [3, 4]]]
    loader = bl.DataLoader(range(5), batch_sampler=bl.BatchSampler(bl.SequentialSampler(5), 2, "rollover"))
    assert [plain(loader), plain(loader)] == [[[0, 1], [2, 3]], [[4, 0], [1, 2], [3, 4]]]


def test_a_loader_follows_its_sampler():
    alone, sampler = bl.RandomSampler(30, seed=4), bl.RandomSampler(30, seed=4)
    loader, orders = bl.DataLoader(range(30), sampler=sampler), [list(alone) for _ in range(6)]
    assert [list(loader), list(loader)] == orders[:2]
    sampler.set_epoch(5)
    assert list(loader) == orders[5]
    assert plain(bl.DataLoader(list("abc"), 2, sampler=np.array([2, 0, 2]))) == [["c", "a"], ["c"]]
    assert plain(bl.DataLoader(range(9), batch_sampler=[[3], [1, 2]])) == [[3], [1, 2]]
    with pytest.raises(IndexError, match="index 9, but the dataset has 3"):
        list(bl.DataLoader(range(3), sampler=[9]))


def test_an_endless_repeat_of_nothing_ends():
    for empty in (Dataset.range(0), Dataset.range(5).filter(lambda x: False), Dataset.from_generator(list)):
        assert list(islice(empty.repeat().batch(2), 1)) == []


def test_a_position_goes_to_one_place_however_many_are_asked_for():
    numbers, keys = np.arange(70_001), np.full(70_001, 5, np.uint64)
    whole = permute(numbers, 70_001, 5)
    assert np.array_equal(whole, permute(numbers, 70_001, keys))
    assert np.array_equal(whole, np.concatenate([permute(part, 70_001, 5) for part in np.array_split(numbers, 999)]))
