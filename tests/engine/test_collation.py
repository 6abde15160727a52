"""Stacking and padding, by each of the ways in which samples can reach them."""

import pickle
from collections import OrderedDict, UserDict, namedtuple
from dataclasses import dataclass

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import batchloom as bl
from batchloom import Dataset, Pad
from tests.checks import exact, plain

Point = namedtuple("Point", "x y")


@dataclass
class Record:
    ids: object
    name: str


SOURCES = {
    "columns": bl.ArrayDataset,
    "list": Dataset.from_sequence,
    "generator": lambda samples: Dataset.from_generator(lambda: iter(samples)),
    "cached": lambda samples: Dataset.from_sequence(samples).map(lambda each: each).cache(),
}


@pytest.fixture(params=[*SOURCES, "function"])
def batch_of(request):
    def make(samples, pad=None):
        if request.param == "function":
            return bl.collate(samples) if pad is None else bl.Collator(pad)(samples)
        dataset = SOURCES[request.param](samples)
        (batch,) = dataset.batch(len(samples)) if pad is None else dataset.padded_batch(len(samples), pad)
        return batch

    return make


@pytest.mark.parametrize(
    ("samples", "expected"),
    [
        ([[1, 2, 3], [4, 5, 6]], np.array([[1, 2, 3], [4, 5, 6]])),
        ([1, 2.5], np.array([1, 2.5])),
        ([True, False], np.array([True, False])),
        ([2**63, 1], np.array([2**63, 1], np.uint64)),
        ([2**70, -1], np.array([2**70, -1], object)),
        ([np.float16(1), np.float16(2)], np.array([1, 2], np.float16)),
        ([np.ones(2, np.uint8), np.full(2, -1, np.int8)], np.array([[1, 1], [-1, -1]], np.int16)),
        (["a", "longer"], np.array(["a", "longer"], object)),
        ([b"a\0", None], np.array([b"a\0", None], object)),
        ([1, None], np.array([1, None], object)),
        ([{"b": 1, "a": 2}, {"a": 4, "b": 3}], {"b": np.array([1, 3]), "a": np.array([2, 4])}),
        (
            [Point(1, (2, "a")), Point(3, (4, "b"))],
            Point(np.array([1, 3]), (np.array([2, 4]), np.array([*"ab"], object))),
        ),
        ([Record([1], "a"), Record([2], "b")], Record(np.array([[1], [2]]), np.array(["a", "b"], object))),
        ([OrderedDict(a=1)], OrderedDict(a=np.array([1]))),
        ([UserDict(a=1)], UserDict(a=np.array([1]))),
        ([torch.ones(2), torch.zeros(2)], torch.tensor([[1.0, 1], [0, 0]])),
    ],
)
def test_structure_and_dtypes_are_kept(batch_of, samples, expected):
    assert exact(batch_of(samples)) == exact(expected)


def test_lists_of_text_stay_whole(batch_of):
    assert plain(batch_of([{"tags": ["a"]}, {"tags": ["b", "c"]}])) == {"tags": [["a"], ["b", "c"]]}
    assert plain(batch_of([["a", "b"], ["c", "d"]])) == [["a", "b"], ["c", "d"]]


def test_bfloat16_stays_itself(batch_of):
    batch = batch_of([torch.ones(1, dtype=torch.bfloat16), torch.ones(2, dtype=torch.bfloat16)], -1.5)
    assert (batch.dtype, batch.tolist()) == (torch.bfloat16, [[1, -1.5], [1, 1]])


@pytest.mark.parametrize(
    ("samples", "pad", "expected"),
    [
        ([[1], [2, 3]], Pad(9, side="left"), [[9, 1], [2, 3]]),
        ([[1], [2, 3]], Pad(to=3), [[1, 0, 0], [2, 3, 0]]),
        ([[1], [2, 3, 4]], Pad(multiple=2), [[1, 0, 0, 0], [2, 3, 4, 0]]),
        ([[1], [2, 3, 4]], Pad(to=2, truncate=True), [[1, 0], [2, 3]]),
        ([[1, 2], [3, 4]], Pad(to=3), [[1, 2, 0], [3, 4, 0]]),
        ([[5, 2], [7, 8, 2]], Pad(2, mask=True), ([[5, 2, 2], [7, 8, 2]], [[1, 1, 0], [1, 1, 1]])),
        ([([1], 7), ([2, 3], 8)], (Pad(lengths=True), 0), ([[1, 0], [2, 3]], [1, 2], [7, 8])),
        ([([1], [1]), ([2, 3], [2, 3])], (0, -1), ([[1, 0], [2, 3]], [[1, -1], [2, 3]])),
        ([{"a": [1]}, {"a": []}], Pad(mask="m", lengths="n"), {"a": [[1], [0]], "m": [[1], [0]], "n": [1, 0]}),
        (
            [{"x": [], "labels": []}, {"x": [1], "labels": [1]}],
            {"labels": -9},
            {"x": [[0], [1]], "labels": [[-9], [1]]},
        ),
        ([[[1], [2, 3]], [[4]]], 0, [[[1, 0], [2, 3]], [[4, 0], [0, 0]]]),
        ([np.ones((1, 2), int), np.ones((2, 1), int)], 0, [[[1, 1], [0, 0]], [[1, 0], [1, 0]]]),
        ([["a"], ["b", "c"]], "-", [["a", "-"], ["b", "c"]]),
        ([{"a": [1]}, {"a": [2, 3]}], {"a": bl.AsList}, {"a": [[1], [2, 3]]}),
        ([{"a": [1]}, {"a": [2, 3]}], {"a": bl.Ragged}, {"a": ([1, 2, 3], [0, 1, 3])}),
    ],
)
def test_padding(batch_of, samples, pad, expected):
    assert plain(batch_of(samples, pad)) == expected


def test_empty_rows_take_their_neighbours_shape_and_dtype(batch_of):
    assert batch_of([np.zeros((0, 4)), np.ones((2, 4))], 0).shape == (2, 2, 4)
    assert batch_of([[], np.ones((2, 4))], 0).shape == (2, 2, 4)
    assert batch_of([[], [1]], 0).dtype == np.int64
    assert batch_of([[], np.ones(1, np.int8)], -1.0).dtype == np.int8


@pytest.mark.parametrize(
    ("samples", "pad", "error", "text"),
    [
        (
            [{"t": [1]}, {"t": [1, 2]}],
            None,
            ValueError,
            r"(?s)field 't': sample 1 has shape \(2,\).*\(1,\).*padded_batch",
        ),
        ([{"a": 1, "b": 2}, {"a": 1}], None, KeyError, "sample 1 has no field 'b'"),
        ([{"a": 1}, {"a": 1, "b": 2}], None, KeyError, "sample 0 has no field 'b'"),
        ([{"a": 1}, (1,)], None, TypeError, "sample 1 is a tuple"),
        ([{"a": [1]}], {"b": 0}, KeyError, "unknown key.*'b'"),
        ([np.ones(1, np.uint8), np.ones(2, np.uint8)], -1, ValueError, "with -1: its dtype, uint8"),
        ([[1], [1, 2]], 0.5, ValueError, "with 0.5: its dtype, int64"),
        ([{"a": [1], "b": [1]}, {"a": [], "b": []}], 5, ValueError, "several fields with one value"),
        ([{"labels": [1]}, {"labels": []}], 0, ValueError, "-100"),
        ([[1], [1, 2, 3]], Pad(to=2), ValueError, "sample 1 has length 3.*truncate"),
        ([np.ones(2), np.ones((2, 2))], 0, ValueError, "same number of axes"),
    ],
)
def test_errors_name_the_field_the_sample_and_the_fix(batch_of, samples, pad, error, text):
    with pytest.raises(error, match=text):
        batch_of(samples, pad)


@settings(derandomize=True, deadline=None, database=None)
@given(
    lengths=st.lists(st.integers(0, 6), min_size=1, max_size=5),
    tail=st.sampled_from([(), (2,), (2, 3)]),
    dtype=st.sampled_from([torch.int64, torch.float32, torch.int16, torch.float16]),
    options=st.tuples(st.booleans(), st.sampled_from([0, -1.0, 7]), st.sampled_from(["left", "right"])),
)
def test_pad_sequence_equals_torchs(lengths, tail, dtype, options):
    tensors = [torch.randint(99, (length, *tail)).to(dtype) for length in lengths]
    expected = torch.nn.utils.rnn.pad_sequence(tensors, *options)
    assert exact(bl.pad_sequence(tensors, *options)) == exact(expected)
    assert exact(bl.pad_sequence([each.numpy() for each in tensors], *options)) == exact(expected.numpy())


def test_a_collator_pickles_and_works_in_torchs_loader():
    collator = pickle.loads(pickle.dumps(bl.Collator(pad=(0, -1))))
    samples = [(torch.ones(n, dtype=int), torch.ones(n, dtype=int)) for n in (1, 2)]
    (batch,) = torch.utils.data.DataLoader(samples, 2, collate_fn=collator)
    assert exact(batch) == exact((torch.tensor([[1, 0], [1, 1]]), torch.tensor([[1, -1], [1, 1]])))


def test_a_collate_fn_gets_the_samples_as_they_were_returned():
    samples = [{"a": [1], "b": object()}, (1, 2.5), None]
    (batch,) = Dataset.range(3).map(samples.__getitem__).batch(3, collate_fn=lambda rows: rows)
    assert list(map(id, batch)) == list(map(id, samples))


def test_a_padded_last_batch_repeats_real_rows_and_every_batch_has_a_mask():
    assert plain(Dataset.range(3).batch(2, last_batch="pad")) == [([0, 1], [1, 1]), ([2, 2], [1, 0])]
    records = Dataset.from_tensor_slices({"a": [[1]]}).padded_batch(2, last_batch="pad")
    assert plain(records) == [{"a": [[1], [1]], "valid": [True, False]}]


def test_compiled_and_plain_kernels_pad_alike():
    rng = np.random.default_rng(0)
    rows = [rng.integers(1, 99, (rng.integers(9), 3)).astype(np.int16) for _ in range(25_000)]
    batches = list(bl.ArrayDataset(rows).padded_batch(100, Pad(-1, side="left")))
    for start, batch in zip(range(0, len(rows), 100), batches, strict=True):
        width = max(map(len, own := rows[start : start + 100]))
        expected = [np.concatenate([np.full((width - len(row), 3), -1), row]) for row in own]
        assert np.array_equal(batch, expected)


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("size", [1, 4, 12])
def test_batches_are_the_users(shuffle, size):
    base = np.arange(72.0).reshape(12, 6)
    base.flags.writeable = False
    sources = [
        base,
        base[:, ::2],
        np.asfortranarray(base),
        list(base),
        [row[: 1 + i % 3] for i, row in enumerate(base)],
    ]
    for source in sources:
        for dataset in (bl.ArrayDataset(source), Dataset.from_sequence(source), bl.ArrayDataset(source).cache()):
            dataset = (dataset.shuffle(seed=0, reshuffle=False) if shuffle else dataset).padded_batch(size)
            batches = list(dataset)
            expected = plain(batches)
            for place, batch in enumerate(batches):
                assert batch.flags.c_contiguous
                assert not np.shares_memory(batch, base)
                assert batch.tolist() == expected[place]
                batch[:] = -1
            assert plain(dataset) == expected


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("most", [4, 30])
def test_arrays_that_vary_in_every_axis_are_padded_in_each(side, most):
    rng = np.random.default_rng(most)
    samples = [rng.integers(1, 9, shape) for shape in rng.integers(0, most, (20, 3))]
    largest = np.max([sample.shape for sample in samples], axis=0)
    expected = []
    for sample in samples:
        gaps = [(0, gap) for gap in largest - sample.shape]
        expected.append(np.pad(sample, [gaps[0][:: -1 if side == "left" else 1], *gaps[1:]], constant_values=-1))
    assert np.array_equal(bl.Collator(bl.Pad(-1, side=side))(samples), expected)


def test_dates_stack_as_dates():
    days = np.array(["2020-01-01", "2020-01-02"], "M8[D]")
    assert exact(bl.collate(list(days))) == exact(days)


def test_fields_in_a_list_are_refused():
    with pytest.raises(TypeError, match="tuple"):
        list(bl.DataLoader([[np.ones(2), 0], [np.ones(2), 1]], 2))
