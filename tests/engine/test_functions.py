"""How users' functions are called, and what becomes of their errors."""

import traceback

import numpy as np
import pytest

import batchloom as bl
from batchloom import Dataset
from tests.checks import exact, message, plain

RECORDS = Dataset.from_tensor_slices({"text": ["a", "bb", "ccc"], "n": np.arange(3)})


def test_tuples_are_unpacked_only_for_several_required_parameters():
    pairs = bl.ArrayDataset([1, 2], [10, 20])
    assert list(pairs.map(lambda a, b: a + b)) == list(pairs.map(lambda pair, scale=1: sum(pair))) == [11, 22]
    assert list(pairs.random_map(lambda a, b, rng: a + b)) == list(pairs.random_map(lambda p, rng: sum(p))) == [11, 22]
    assert plain(pairs.map(lambda a, b: a + b, batched=True)) == [11, 22]


def test_field_and_merge():
    assert plain(RECORDS.map(len, field="text"))[1] == {"text": 2, "n": 1}
    assert plain(RECORDS.map(lambda row: {"m": row["n"] + 1}, merge=True))[1] == {"text": "bb", "n": 1, "m": 2}
    assert list(bl.ArrayDataset([1], [2]).map(str, field=-1)) == [(1, "2")]
    with pytest.raises(KeyError, match="no field 'txt'; the fields are 'text', 'n'"):
        list(RECORDS.map(len, field="txt"))


def test_a_batched_function_gets_columns_with_text_as_a_list():
    def tokenise(texts):
        assert type(texts) is list
        return {"ids": [[1] * len(text) for text in texts]}

    (batch,) = RECORDS.map(tokenise, field="text", batched=True, merge=True).padded_batch(3)
    assert plain(batch) == {"text": ["a", "bb", "ccc"], "n": [0, 1, 2], "ids": [[1, 0, 0], [1, 1, 0], [1, 1, 1]]}
    with pytest.raises(ValueError, match="one row for each"):
        list(Dataset.range(4).map(lambda column: column[1:], batched=True))


def test_map_after_batch_sees_whole_batches_and_the_order_of_repeat_matters():
    assert list(Dataset.range(3).batch(2).map(len)) == [2, 1]
    assert plain(Dataset.range(3).batch(2).repeat(2)) == [[0, 1], [2], [0, 1], [2]]
    assert plain(Dataset.range(3).repeat(2).batch(2)) == [[0, 1], [2, 0], [1, 2]]


@pytest.mark.parametrize("batched", [False, True])
def test_a_function_that_writes_to_its_input_leaves_the_source_alone(batched):
    def spoil(rows):
        rows += 1
        return rows

    array = np.zeros((3, 2))
    for source in (bl.ArrayDataset(array), bl.ArrayDataset(list(array)), bl.ArrayDataset(array).map(np.copy).cache()):
        assert plain(source.map(spoil, batched=batched).repeat(2)) == [[1, 1]] * 6
    assert not array.any()


def test_user_code_runs_only_for_what_is_taken():
    calls = []
    assert list(Dataset.range(10**9).map(lambda x: calls.append(x) or x).skip(5).take(2)) == calls == [5, 6]


def test_cast_never_loses_a_value():
    assert exact(RECORDS.cast({"n": np.float32})[1]["n"]) == exact(np.float32(1))
    for value, dtype in ((300, np.uint8), (2.5, np.int64), (1e9, np.float16), (-1, np.uint64), ("7", np.int64)):
        with pytest.raises(ValueError, match="cannot cast field 'a'") as caught:
            list(Dataset.from_sequence([{"a": 1}, {"a": value}]).cast(dtype))
        assert "sample 1" in message(caught)


WORKERS = [{}, {"num_workers": 2, "worker_type": "thread"}, {"num_workers": 2}]


@pytest.mark.parametrize("workers", WORKERS, ids=str)
@pytest.mark.parametrize("error", [StopIteration, IndexError, ZeroDivisionError])
def test_an_error_keeps_its_type_and_traceback_and_never_shortens_an_epoch(workers, error):
    def fragile(x):
        if np.any(x == 3):
            raise error("no good")
        return x

    received = []
    with (
        bl.DataLoader(Dataset.range(10).map(fragile), 1, **workers) as loader,
        pytest.raises(RuntimeError if error is StopIteration else error) as caught,
    ):
        received.extend(loader)
    assert plain(received) == [[0], [1], [2]]
    assert "map(fragile), at sample 3" in message(caught)
    assert 'raise error("no good")' in "".join(traceback.format_exception(caught.value))


def fail_on_3(x):
    if np.any(np.asarray(x) == 3):
        raise LookupError("three")
    return x


@pytest.mark.parametrize(
    "plan",
    [
        lambda ds: ds.map(fail_on_3, batched=True).batch(4),
        lambda ds: ds.filter(fail_on_3),
        lambda ds: ds.filter(fail_on_3).shuffle().batch(2),
        lambda ds: ds.flat_map(lambda x: [fail_on_3(x)]),
        lambda ds: ds.interleave(lambda x: [fail_on_3(x)], 2),
        lambda ds: ds.map(fail_on_3).cache(),
        lambda ds: ds.map(fail_on_3).window(2),
        lambda ds: ds.map(fail_on_3).enumerate(),
        lambda ds: ds.map(lambda x: [fail_on_3(x)]).bucket_batch(2),
        lambda ds: ds.map(lambda x: {"a": [fail_on_3(x)]}).pack(2),
        lambda ds: ds.batch(3, collate_fn=fail_on_3),
        lambda ds: Dataset.from_generator(lambda: map(fail_on_3, range(9))),
    ],
)
def test_every_stage_names_the_sample(plan):
    with pytest.raises(LookupError, match="three") as caught:
        list(plan(Dataset.range(10)))
    assert "sample 3" in message(caught)


@pytest.mark.parametrize("workers", WORKERS, ids=str)
def test_skip_errors_leaves_a_hole_and_moves_no_other_sample(workers):
    dataset = Dataset.range(7).map(fail_on_3).skip_errors()
    with bl.DataLoader(dataset, 2, **workers) as loader:
        for _ in range(2):
            assert plain(loader) == [[0, 1], [2], [4, 5], [6]]
            assert [(each.index, each.stage, type(each.error)) for each in loader.failures] == [
                (3, "map(fail_on_3)", LookupError)
            ]
    assert plain(dataset.batch(2, last_batch="pad"))[1] == ([2, 2], [True, False])


def test_skipped_samples_pass_through_every_stage():
    dataset = Dataset.range(6).map(fail_on_3).skip_errors()
    for plan in (dataset, dataset.cache(), dataset.filter(lambda x: x < 9), dataset.flat_map(lambda x: [x])):
        loader = bl.DataLoader(plan)
        assert (list(loader), len(loader.failures)) == ([0, 1, 2, 4, 5], 1)
    assert plain(dataset.window(2)) == [[0, 1], [1, 2], [4, 5]]
    assert sorted(plain(dataset.map(lambda x: [x]).bucket_batch(9))[0]) == [[0], [1], [2], [4], [5]]
    assert plain(dataset.map(lambda x: {"a": [x]}).pack(5))[0]["a"] == [0, 1, 2, 4, 5]


def test_skipping_is_bounded_and_may_retry():
    with pytest.raises(LookupError) as caught:
        list(Dataset.from_sequence([1, 3, 3, 3]).map(fail_on_3).skip_errors(limit=2))
    assert "limit=2" in message(caught)
    with pytest.raises(LookupError):
        next(iter(Dataset.from_sequence([3]).map(fail_on_3).skip_errors().repeat()))
    outcomes = [1, 3, 3]
    assert list(Dataset.range(1).map(lambda x: fail_on_3(outcomes.pop())).skip_errors(retries=2)) == [1]
