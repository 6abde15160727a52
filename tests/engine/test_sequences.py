"""bucket_batch and pack."""

import numpy as np
import pytest

import batchloom as bl
from batchloom import Dataset
from tests.checks import plain

LENGTHS = np.random.default_rng(0).lognormal(4, 0.7, 30_000).clip(2, 512).astype(int)


@pytest.fixture(scope="module")
def corpus():
    """Each sequence holds its own number, from 1."""
    return Dataset.from_tensor_slices({"ids": [np.full(n, i + 1) for i, n in enumerate(LENGTHS)]}).shuffle(seed=0)


def of_lengths(*lengths):
    return bl.ArrayDataset([[1] * length for length in lengths])


def shapes(batches):
    return sorted(batch.shape for batch in batches)


def test_a_token_budget_counts_padding():
    assert shapes(of_lengths(2, 2, 2, 8).bucket_batch(max_tokens=8)) == [(1, 8), (3, 2)]
    assert shapes(of_lengths(3, 3, 3).bucket_batch(max_tokens=9, pad=bl.Pad(multiple=4))) == [(1, 4), (2, 4)]
    with pytest.raises(ValueError, match="sample 1 has length 9.*max_tokens=8"):
        list(of_lengths(2, 9).bucket_batch(max_tokens=8))


def test_a_token_budget_wastes_little_and_stays_mixed(corpus):
    loader = bl.DataLoader(corpus.bucket_batch(max_tokens=4096))
    batches = [batch["ids"] for batch in loader]
    assert max(batch.size for batch in batches) <= 4096
    assert LENGTHS.sum() / sum(batch.size for batch in batches) > 0.95
    assert sorted(np.concatenate([batch[:, 0] for batch in batches])) == list(range(1, len(LENGTHS) + 1))
    assert abs(np.corrcoef([batch.shape[1] for batch in batches], range(len(batches)))[0, 1]) < 0.3
    assert not {tuple(batch[:, 0]) for batch in batches if len(batch) > 9} & {tuple(b["ids"][:, 0]) for b in loader}


def test_boundaries_give_few_shapes_and_half_full_buckets_carry_over(corpus):
    batches = [batch["ids"] for batch in corpus.bucket_batch(16, boundaries=[32, 64, 128, 512])]
    widths = np.array([batch.shape[1] for batch in batches])
    assert set(widths) == {32, 64, 128, 512}
    assert sum(len(batch) < 16 for batch in batches) <= 4
    assert (widths[1:] == widths[:-1]).mean() > 0.8
    with pytest.raises(ValueError, match="sample 0 has length 5.*last boundary"):
        list(of_lengths(5).bucket_batch(2, boundaries=[4]))


@pytest.mark.parametrize(("last_batch", "rows"), [("keep", [1, 2, 2]), ("discard", [2, 2]), ("pad", [2, 2, 2])])
def test_last_batch_of_buckets(last_batch, rows):
    data = Dataset.from_tensor_slices({"a": [[1] * n for n in (1, 1, 1, 4, 4)]})
    assert sorted(len(batch["a"]) for batch in data.bucket_batch(2, boundaries=[2, 4], last_batch=last_batch)) == rows


def test_by_a_field_or_a_function_and_boundaries_for_each_field():
    pairs = Dataset.from_tensor_slices({"a": [[1], [1] * 4, [1], [1] * 4], "b": [[1] * 3, [1] * 3, [1], [1]]})
    assert shapes(batch["a"] for batch in pairs.bucket_batch(2, by="a")) == [(2, 1), (2, 4)]
    assert shapes(batch["b"] for batch in pairs.bucket_batch(2, by=lambda row: len(row["b"]))) == [(2, 1), (2, 3)]
    both = pairs.bucket_batch(2, boundaries={"a": [2, 6], "b": [5]})
    assert sorted((batch["a"].shape, batch["b"].shape) for batch in both) == [((2, 2), (2, 5)), ((2, 6), (2, 5))]


def test_pack_marks_segments_and_positions_and_masks_first_labels():
    ids = [[1, 2, 3], [4, 5], [6]]
    rows = Dataset.from_tensor_slices({"ids": ids, "labels": ids}).pack(
        5, pad={"labels": -9}, mask_first={"labels": -9}
    )
    assert plain(rows) == [
        {
            "ids": [1, 2, 3, 4, 5],
            "labels": [-9, 2, 3, -9, 5],
            "segment_ids": [1, 1, 1, 2, 2],
            "positions": [0, 1, 2, 0, 1],
        },
        {"ids": [6, 0, 0, 0, 0], "labels": [-9] * 5, "segment_ids": [1, 0, 0, 0, 0], "positions": [0] * 5},
    ]


def test_pack_fills_its_rows_with_every_sample_whole(corpus):
    (batch,) = corpus.pack(1024).batch(10**5)
    ids = batch["ids"]
    assert (ids > 0).mean() > 0.99
    assert np.array_equal(np.bincount(ids.ravel())[1:], LENGTHS)
    assert ((batch["positions"] == 0) & (batch["segment_ids"] > 0)).sum() == len(LENGTHS)
    assert np.array_equal(np.diff(ids) != 0, np.diff(batch["segment_ids"]) != 0)


def test_overlong_samples():
    data = Dataset.from_tensor_slices({"a": [[1, 2, 3, 4, 5], [6]]})
    assert [plain(row["a"]) for row in data.pack(3, overlong="truncate")] == [[1, 2, 3], [6, 0, 0]]
    assert [plain(row["a"]) for row in data.pack(3, overlong="split")] == [[1, 2, 3], [4, 5, 6]]
    with pytest.raises(ValueError, match="sample 0 has length 5.*overlong="):
        list(data.pack(3))


def test_split_samples_lose_nothing_across_windows():
    lengths = np.random.default_rng(1).integers(0, 30, 5000)
    data = Dataset.from_tensor_slices({"a": np.split(np.arange(1, lengths.sum() + 1), lengths.cumsum()[:-1])})
    tokens = np.concatenate([row["a"] for row in data.pack(8, overlong="split")])
    assert np.array_equal(np.sort(tokens[tokens > 0]), np.arange(1, lengths.sum() + 1))


@pytest.mark.parametrize(
    ("samples", "text"),
    [
        ([[1]], "dict samples"),
        ([{"a": [1], "b": 2}], "field 'b'.*not a sequence"),
        ([{"a": [1], "b": []}], "equally long"),
    ],
)
def test_what_cannot_be_packed(samples, text):
    with pytest.raises((TypeError, ValueError), match=text):
        list(Dataset.from_sequence(samples).pack(4))
