"""Splitting, sampling, mixing, windows, and the traps among them."""

from collections import Counter

import numpy as np
import pytest

import batchloom as bl
from batchloom import Dataset
from tests.checks import plain

LABELLED = Dataset.from_tensor_slices({"id": np.arange(1000), "label": ["rare"] * 50 + ["usual"] * 950})


def field(dataset, name):
    return [plain(row[name]) for row in dataset]


def stream(items):
    return Dataset.from_generator(lambda: items)


@pytest.mark.parametrize(
    "source", [Dataset.range(100), stream(range(100)), Dataset.range(150).filter(lambda x: x < 100)]
)
def test_a_split_gives_the_same_disjoint_sets_in_every_epoch(source):
    train, valid = source.split([0.8, 0.2])
    negated = train.map(lambda x: -x).shuffle(9)
    epochs = [(sorted(-x for x in negated), sorted(valid)) for _ in range(3)]
    assert epochs[0] == epochs[1] == epochs[2]
    assert tuple(map(len, epochs[0])) == (80, 20)
    assert sorted([*train, *valid]) == list(range(100))
    assert sorted(source.split([0.8, 0.2], seed=1)[1]) != sorted(valid)


def test_split_options():
    assert plain(Dataset.range(5).split([0.6, 0.4], shuffle=False)) == ([0, 1, 2], [3, 4])
    parts = LABELLED.split([0.8, 0.1, 0.1], stratify="label")
    assert [field(part, "label").count("rare") for part in parts] == [40, 5, 5]
    grouped = LABELLED.map(lambda row: {"group": row["id"] // 7}, merge=True).split([0.8, 0.2], group="group")
    assert not set(field(grouped[0], "group")) & set(field(grouped[1], "group"))
    assert abs(len(grouped[1]) - 200) <= 7
    assert len(grouped[0]) + len(grouped[1]) == 1000


def test_labels_and_lengths_are_read_without_the_payload():
    loaded = []
    data = Dataset.from_tensor_slices({"x": np.arange(40), "y": np.arange(40) % 2, "ids": [[1], [1, 2]] * 20})
    data = data.map(loaded.append, field="x")
    data.split([0.5, 0.5], stratify="y")
    data.sample(9, balance="y")
    assert not loaded
    next(iter(data.bucket_batch(4, by="ids")))
    assert len(loaded) == 4


def test_sample_follows_weights_and_balances_classes():
    counts = Counter(Dataset.range(3).sample(8000, weights=[1, 0, 3], seed=0))
    assert counts[1] == 0
    assert abs(counts[2] - 6000) < 200
    assert abs(field(LABELLED.sample(4000, balance="label", seed=0), "label").count("rare") - 2000) < 150
    distinct = Dataset.range(100).sample(50, weights=[1] * 50 + [1000] * 50, replace=False, seed=0)
    first, second = list(distinct), list(distinct)
    assert len(set(first)) == 50
    assert sum(x >= 50 for x in first) > 44
    assert first != second


@pytest.mark.parametrize("make", [Dataset.from_sequence, stream])
def test_mix_keeps_to_its_quota_and_ends_as_told(make):
    sources = [make(["a"] * 30), make(["b"] * 1000), make(["c"] * 1000)]
    mixed = list(Dataset.mix(sources, [1, 2, 5], seed=0))
    shares = np.cumsum(np.array(mixed) == "c") - np.arange(1, len(mixed) + 1) * 5 / 8
    assert np.abs(shares).max() <= 2
    assert 1000 <= mixed.count("b") <= 1001
    assert list(Dataset.mix(sources, [1, 2, 5], seed=0, until="first")).count("a") == 30


def test_mixing_does_not_line_up_with_ranks():
    mixed = Dataset.mix([["a"] * 200, ["b"] * 200], seed=0)
    for rank in range(2):
        assert 70 < list(bl.DataLoader(mixed, shard=(rank, 2))).count("a") < 130


def test_zip_takes_any_nesting_and_interleave_takes_datasets():
    assert list(Dataset.zip({"a": Dataset.range(2), "b": (["x", "y", "z"], Dataset.range(5, 9))})) == [
        {"a": 0, "b": ("x", 5)},
        {"a": 1, "b": ("y", 6)},
    ]
    interleaved = Dataset.range(1, 4).interleave(lambda x: Dataset.from_tensor_slices([x]).repeat(2), 2)
    assert list(interleaved) == [1, 2, 1, 2, 3, 3]


@pytest.mark.parametrize("make", [bl.ArrayDataset, Dataset.from_sequence, stream])
def test_a_window_never_crosses_a_group(make):
    rows = make([{"value": value, "series": series} for value, series in enumerate("aaabbb")])
    assert field(rows.window(2, group="series"), "value") == [[0, 1], [1, 2], [3, 4], [4, 5]]
    assert field(rows.window(2, 3), "value") == [[0, 1], [3, 4]]
    assert list(rows.window(7)) == []


def test_windows_of_an_array_are_indexed():
    windows = bl.ArrayDataset(np.arange(10**6)).window(512, 256)
    assert (len(windows), windows[2][0], windows[2].flags.writeable) == (3905, 512, True)


SHUFFLED = Dataset.range(9).shuffle(seed=0)


@pytest.mark.parametrize(
    ("mistake", "text"),
    [
        (lambda: Dataset.range(2).sample(1, weights=[1, -1]), r"weights\[1\] is -1"),
        (lambda: Dataset.range(2).sample(1, weights=[1, np.nan]), r"weights\[1\] is nan"),
        (lambda: Dataset.mix([[1], [2]], [0, 0]), "all zero"),
        (lambda: Dataset.mix([[1], [2]], [1]), "each of the 2 datasets"),
        (lambda: Dataset.mix([[1], []]), "dataset 1 of mix.. is empty"),
        (lambda: list(Dataset.mix([[1], stream([])])), "dataset 1 of mix.. is empty"),
        (lambda: Dataset.range(0).sample(1), "cannot draw 1 of 0"),
        (lambda: Dataset.range(2).sample(3, replace=False), "replace=True"),
        (lambda: Dataset.range(9).split([0.5, 0.4]), "sum to 0.9"),
        (lambda: LABELLED.concatenate(bl.ArrayDataset([1], [2])), "different structure"),
        (lambda: Dataset.mix([LABELLED, LABELLED.batch(2)]), "Batch both"),
        (lambda: list(LABELLED.take(1).concatenate([{"id": 1}]).batch(2)), "no field 'label'"),
        (lambda: Dataset.range(2).repeat().concatenate([1]), "endless"),
        (lambda: Dataset.range(2).shard(2, 2), "outside 2 shards"),
        (lambda: SHUFFLED.skip(1), r"Put skip\(\) first, or use shuffle\(seed=..., reshuffle=False\)"),
        (lambda: SHUFFLED[1:], "leak"),
        (lambda: SHUFFLED.map(str).split([0.5, 0.5]), r"Put split\(\) first"),
        (lambda: SHUFFLED.cache(), r"Put cache\(\) before shuffle"),
        (lambda: Dataset.range(9).random_map(lambda x, rng: x).cache(), r"Put cache\(\) before random_map"),
        (lambda: Dataset.range(9).repeat().cache(), "before repeat"),
        (lambda: list(Dataset.range(9).shuffle().shard(2, 0)), "same seed on every rank"),
        (lambda: bl.DataLoader(Dataset.range(9).shuffle().shard(2, 0)), "same seed on every rank"),
        (lambda: bl.DataLoader(Dataset.range(9).batch(2).map(abs), 2), "already batched"),
        (lambda: bl.DataLoader(range(9), collate_fn=list), "needs batch_size"),
        (lambda: bl.DataLoader(range(9), shuffle=True, sampler=[0]), "cannot be combined"),
    ],
)
def test_mistakes_are_errors_that_name_the_fix(mistake, text):
    with pytest.raises(ValueError, match=text):
        mistake()


def test_flat_map_refuses_an_inner_shuffle_and_names_the_method_that_takes_one():
    def inner(start):
        return bl.Dataset.range(start, start + 6).shuffle()

    with pytest.raises(ValueError, match="interleave"):
        list(bl.Dataset.range(2).flat_map(inner))
    assert len(list(bl.Dataset.range(2).interleave(inner, cycle_length=1))) == 12


def test_a_bad_sample_that_comes_again_counts_once_against_the_limit():
    flawed = bl.Dataset.range(10).map(lambda n: n // (n != 3)).skip_errors(limit=1)
    for plan in bl.Dataset.mix([flawed.filter(lambda n: True), bl.Dataset.range(10)], seed=0), flawed.repeat(12_000):
        loader = bl.DataLoader(plan)
        assert set(loader) >= set(range(10)) - {3}
        assert [failure.index for failure in loader.failures] == [3]
