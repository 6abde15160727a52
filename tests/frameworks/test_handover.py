"""`to=` and `device=`, for NumPy and torch. JAX and TensorFlow run in processes of their own."""

import dataclasses
import os
import pickle
import subprocess
import sys
import threading
import warnings
from itertools import islice

import numpy as np
import pytest
import torch

import batchloom as bl
from tests.checks import ROOT, eventually, plain, through_json
from tests.frameworks.datasets import Point


@dataclasses.dataclass
class Record:
    at: Point
    name: str


def given(value, **options):
    return next(iter(bl.DataLoader([value], **options)))


def test_structure_and_dtypes_are_kept_and_text_stays_on_the_host():
    samples = [{"r": Record(Point(np.uint16(i), np.ones(2, np.float16)), "é"), "big": 2**62 + i} for i in range(2)]
    batch = next(iter(bl.DataLoader(samples, 2, to="torch")))
    assert type(batch["r"]) is Record and type(batch["r"].at) is Point
    assert [field.dtype for field in batch["r"].at] == [torch.uint16, torch.float16]
    assert batch["big"].tolist() == [2**62, 2**62 + 1] and batch["r"].name.tolist() == ["é", "é"]


def test_lists_ragged_fields_masks_and_single_samples_become_tensors():
    rows = bl.ArrayDataset([[1], [2, 3], [4]], [[1], [2, 3], [4]])
    lists, ragged = next(iter(bl.DataLoader(rows.padded_batch(2, (bl.AsList, bl.Ragged)), to="torch")))
    assert all(map(torch.is_tensor, [*lists, *ragged])) and type(ragged) is bl.Ragged
    assert list(bl.DataLoader(np.arange(3), 2, last_batch="pad", to="torch"))[1][1].dtype == torch.bool
    assert [sample.shape for sample in bl.DataLoader(np.arange(2.0), to="torch")] == [(), ()]


def test_a_tensor_shares_the_memory_of_its_batch_but_never_of_the_source():
    source, made = np.arange(8), []
    batches = bl.ArrayDataset(source).batch(4).map(lambda batch: made.append(batch) or batch)
    for number, tensor in enumerate(bl.DataLoader(batches, to="torch")):
        assert np.shares_memory(tensor.numpy(), made[number])
        tensor.zero_()
    assert source.tolist() == list(range(8))


@pytest.mark.parametrize(
    "array",
    [np.arange(4)[::-1], np.arange(4).astype(">i4"), np.frombuffer(bytes(4), np.uint8), np.eye(2, 3).T, np.array(3)],
    ids=["reversed", "big-endian", "read-only", "transposed", "no axes"],
)
def test_an_array_that_torch_cannot_share_is_copied(array):
    with warnings.catch_warnings(action="error"):
        tensor = given(array, to="torch")
    assert tensor.tolist() == array.tolist() and tensor.is_contiguous()
    assert array.flags.writeable or not np.shares_memory(tensor.numpy(), array)


def test_tensors_go_to_numpy():
    batch = next(iter(bl.DataLoader(bl.ArrayDataset(torch.arange(2), np.zeros(2, "M8[s]")), 2, to="numpy")))
    assert [type(field) for field in batch] == [np.ndarray] * 2


@pytest.mark.parametrize(
    "values, cause",
    [
        (np.zeros(2, "M8[s]"), "datetime64"),
        (np.zeros(2, "i4,i4"), "no dtype"),
        ([1, None], "NoneType and int"),
        ([1, 2**70], "int values"),
    ],
)
def test_a_field_that_torch_cannot_hold_is_named(values, cause):
    batches = bl.Dataset.from_tensor_slices({"fine": [1, 2], "meta": ([1, 2], values)}).batch(2)
    with pytest.raises(TypeError, match=rf"field 'meta'\[1\] to torch.*{cause}"):
        list(bl.DataLoader(batches, to="torch"))


@pytest.mark.parametrize(
    "options, cause",
    [
        ({"to": "pytorch"}, "'torch'"),
        ({"device": "cpu"}, "needs a framework"),
        ({"to": "torch", "device": "cuda:99"}, "cannot use device='cuda:99'"),
        ({"to": "torch", "device": "gpu"}, "cannot use device='gpu'"),
    ],
)
def test_wrong_options_are_errors_at_once(options, cause):
    with pytest.raises(ValueError, match=cause):
        bl.DataLoader([1], **options)


def named(count=11):
    """Tensors on torch's meta device have no values, so each row is known by its text."""
    return bl.ArrayDataset(np.arange(count), list(map(str, range(count)))).shuffle(seed=0)


@pytest.mark.parametrize("options", [{}, {"shard": (1, 2)}, {"num_workers": 1, "worker_type": "thread"}])
@pytest.mark.parametrize("device", ["cpu", "meta"])
def test_copying_ahead_changes_no_batch_state_or_peek(device, options):
    plain_loader = bl.DataLoader(named(), 2, seed=0, **options)
    loader = pickle.loads(pickle.dumps(bl.DataLoader(named(), 2, seed=0, to="torch", device=device, **options)))
    for steps in None, 1, 2, None:
        for (numbers, names), expected in islice(zip(loader, plain_loader, strict=True), steps):
            assert numbers.device.type == device and plain(names) == plain(expected[1])
            assert loader.state_dict() == plain_loader.state_dict()
            coming = loader.peek()
            assert coming[0].device.type == device and plain(coming[1]) == plain(plain_loader.peek()[1])
        assert through_json(loader.state_dict()) == through_json(plain_loader.state_dict())
    eventually(lambda: not any(each.name.startswith("batchloom-copy") for each in threading.enumerate()))


def test_the_next_batch_is_made_in_the_calling_thread_and_its_error_comes_in_turn():
    threads = []

    def fragile(number):
        threads.append(threading.current_thread())
        return np.array(1 // (2 - number))

    batches = iter(bl.DataLoader(bl.Dataset.range(4).map(fragile), to="torch", device="meta"))
    next(batches)
    assert threads == [threading.current_thread()] * 2
    next(batches)
    with pytest.raises(ZeroDivisionError):
        next(batches)


def test_an_object_that_moves_itself_is_asked_to():
    packed = torch.nn.utils.rnn.pack_sequence([torch.ones(2)])
    moved = given({"packed": packed}, to="torch", device="meta")["packed"]
    assert moved.data.is_meta and moved.batch_sizes.is_cpu


def test_the_spec_that_keras_is_given_sees_through_batches_that_are_padded_alike():
    rows = bl.ArrayDataset([[1] * (1 + row % 2 * 7) for row in range(400)], np.ones((400, 3)))
    padded, buckets = rows.padded_batch(16), rows.bucket_batch(16, boundaries=[4, 8], seed=0)
    cached = padded.cache()
    for plan in (
        buckets,
        padded.repeat(2),
        padded.map(tuple),
        cached,
        rows.batch(16, collate_fn=lambda rows: bl.Collator(0)(rows)),
    ):
        assert [field.shape for field in plan.element_spec] == [(None, None), (None, 3)]
    assert len(cached[0][0]) == 16
    assert padded.map(lambda tokens, _: tokens.reshape(16, 8)).element_spec.shape == (None, 8)


@pytest.mark.parametrize("backend", ["jax", "tensorflow", "torch"])
def test_keras_and_the_arrays_of_its_backend(backend):
    variables = {"KERAS_BACKEND": backend, "JAX_NUM_CPU_DEVICES": "2"}
    command = [sys.executable, "-m", "tests.frameworks.backend_job"]
    subprocess.run(command, env=os.environ | variables, cwd=ROOT, check=True)
