"""Padding along any axis, budgets, and batches that fail alike from any source."""

import random

import numpy as np
import pytest
import torch

import batchloom as bl
from batchloom import Dataset, Pad
from tests.checks import exact, message, plain

MELS = bl.ArrayDataset([{"mel": np.ones((80, 10 + n % 30), np.float32)} for n in range(60)])
WAVES = bl.ArrayDataset([np.ones((1, 100 + 7 * n)) for n in range(60)])
IMAGES = bl.ArrayDataset([np.ones((3, 30 + n, 70 - n)) for n in range(8)])


@pytest.mark.parametrize(
    ("batches", "fix"),
    [
        (MELS.padded_batch(4, Pad(lengths="n")), "axis=1"),
        (MELS.bucket_batch(4, pad=Pad(lengths="n")), "axis=1"),
        (WAVES.bucket_batch(max_tokens=1000), "axis=1"),
        (WAVES.padded_batch(4, Pad(to=600)), "axis=1"),
        (IMAGES.padded_batch(4, Pad(multiple=32)), r"axis=\(1, 2\)"),
    ],
)
def test_an_axis_that_is_likely_not_the_one_meant_is_refused(batches, fix):
    with pytest.raises(ValueError, match=fix):
        next(iter(batches))


def test_a_named_axis_and_plain_padding_are_never_refused():
    assert MELS.padded_batch(4, Pad(lengths="n", axis=0))[0]["n"].tolist() == [80] * 4
    assert MELS.padded_batch(4, Pad(lengths="n", axis=-1))[0]["n"].tolist() == [10, 11, 12, 13]
    assert IMAGES.padded_batch(4, Pad(multiple=32, axis=(1, 2)))[0].shape == (4, 3, 64, 96)
    assert MELS.padded_batch(4)[0]["mel"].shape == (4, 80, 13)
    both = bl.ArrayDataset([np.ones((1 + n % 3, 1 + n % 5)) for n in range(60)])
    assert sum(len(lengths) for _, lengths in both.bucket_batch(4, pad=Pad(lengths="n"))) == 60


@pytest.mark.parametrize("seed", range(60))
def test_padding_is_numpys_along_the_named_axes(seed):
    rng = random.Random(seed)
    varying = rng.sample(range(3), rng.randint(0, 3))
    shapes = [[rng.randint(1, rng.choice([5, 14])) if axis in varying else 3 for axis in range(3)] for _ in range(7)]
    arrays = [np.arange(1, np.prod(shape) + 1).reshape(shape) for shape in shapes]
    axes = sorted(rng.sample(range(3), rng.randint(1, 2)))
    to, multiple, side = rng.choice([None, 4]), rng.choice([1, 3]), rng.choice(["left", "right"])
    named = tuple(axes) if len(axes) > 1 else axes[0] - 3 * (seed % 2)
    pad = Pad(-1, to=to, truncate=bool(to), multiple=multiple, side=side, mask="real", lengths="n", axis=named)
    source = rng.choice([bl.ArrayDataset, Dataset.from_sequence])([{"x": array} for array in arrays])
    for start, batch in zip((0, 4), source.padded_batch(4, pad), strict=True):
        cut = tuple(slice(to) if axis in axes else slice(None) for axis in range(3))
        rows = [array[cut] for array in arrays[start : start + 4]]
        full = np.max([row.shape for row in rows], axis=0)
        full[axes] = -(-(full[axes] * 0 + to if to else full[axes]) // multiple) * multiple
        for row, padded, real, lengths in zip(rows, batch["x"], batch["real"], batch["n"], strict=True):
            room = [
                (gap, 0) if axis in axes and side == "left" else (0, gap) for axis, gap in enumerate(full - row.shape)
            ]
            assert np.array_equal(padded, np.pad(row, room, constant_values=-1))
            assert np.array_equal(real, (padded > 0).any(axis=tuple({0, 1, 2} - {*axes})))
            assert np.ravel(lengths).tolist() == [row.shape[axis] for axis in axes]


def test_buckets_are_measured_along_the_named_axis():
    batches = list(WAVES.bucket_batch(max_tokens=1000, pad=Pad(axis=1, multiple=8)))
    assert sum(map(len, batches)) == 60
    assert 1000 >= max(batch.size for batch in batches) > 900


@pytest.mark.parametrize("boundaries", [None, [16, 64]])
def test_each_field_keeps_to_its_own_budget(boundaries):
    rng = random.Random(0)
    pairs = [{"n": n, "source": [1] * rng.randint(1, 64), "target": [1] * rng.randint(1, 16)} for n in range(3000)]
    budgets = {"source": 512, "target": 96}
    batches = list(bl.ArrayDataset(pairs).bucket_batch(max_tokens=budgets, boundaries=boundaries))
    assert sorted(n for batch in batches for n in batch["n"]) == list(range(3000))
    shares = np.array([[batch[field].size / budget for field, budget in budgets.items()] for batch in batches])
    assert shares.max() <= 1
    assert shares.max(axis=1).mean() > 0.85


@pytest.mark.parametrize("by", ["duration", lambda row: row["duration"]])
def test_lengths_that_are_floats_are_exact(by):
    durations = [0.1] * 200 + [0.4] * 50 + [0.5] * 40
    clips = Dataset.from_sequence([{"duration": each, "wave": np.zeros(int(each * 800))} for each in durations])
    for options in {}, {"boundaries": [0.1, 0.4, 0.5]}:
        batches = clips.bucket_batch(max_tokens=20.0, by=by, **options)
        assert sorted((len(batch["duration"]), *set(batch["duration"])) for batch in batches) == [
            (40, 0.5),
            (50, 0.4),
            (200, 0.1),
        ]


def test_what_cannot_be_batched_is_named():
    with pytest.raises(TypeError, match=r"sample 1: it is None.*filter\(\)"):
        bl.collate([(np.ones(2), 1), None])
    sparse = Dataset.from_sequence([torch.eye(2).to_sparse()] * 2)
    with pytest.raises(TypeError, match="collate_fn"):
        list(sparse.batch(2))
    assert sparse.batch(2, collate_fn=torch.stack)[0].shape == (2, 2, 2)


def outcome(batches):
    received = []
    try:
        received.extend(batches)
    except ValueError as error:
        return exact(received), str(error), error.__notes__
    return exact(received)


@pytest.mark.parametrize("seed", range(40))
def test_columns_and_samples_give_the_same_batches_and_errors(seed):
    rng = random.Random(seed)
    rows = [{"x": [n + 1] * rng.choice([2, 2, 2, 3, 6]), "labels": [n] * rng.choice([1] * 9 + [2])} for n in range(20)]
    pad = rng.choice([None, 0, {"x": Pad(to=4), "labels": -1}, {"x": 0.5, "labels": -1}, Pad(mask="m"), 7])
    last, skipping = rng.choice(["keep", "pad"]), rng.random() < 0.5

    def batches(source):
        made = source.batch(2, last_batch=last) if pad is None else source.padded_batch(3, pad, last_batch=last)
        return made.skip_errors() if skipping else made

    assert outcome(batches(bl.ArrayDataset(rows))) == outcome(batches(Dataset.from_sequence(rows)))


def test_one_long_row_fails_its_own_batch():
    batches = bl.ArrayDataset([[1], [2], [3] * 5, [4], [5], [6]]).padded_batch(2, Pad(to=4))
    iterator = iter(batches)
    assert plain(next(iterator)) == [[1, 0, 0, 0], [2, 0, 0, 0]]
    with pytest.raises(ValueError, match="sample 2 has length 5") as caught:
        next(iterator)
    assert "padded_batch" in message(caught)
    assert [batch[0, 0] for batch in batches.skip_errors()] == [1, 5]


def test_a_batch_that_agrees_by_chance_on_an_axis_that_varies_is_padded():
    samples = [np.ones(shape) for shape in [(3, 2), (4, 5), (4, 2), (4, 7)]]
    collate = bl.Collator(Pad(mask="mask"))
    for batches in (
        Dataset.from_sequence(samples).padded_batch(2, collate.pad),
        map(collate, [samples[:2], samples[2:]]),
    ):
        assert [padded.shape for padded, _ in batches] == [(2, 4, 5), (2, 4, 7)]
