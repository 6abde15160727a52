"""Arrays, sequences, subclasses and generators."""

import gc
import pickle
import weakref

import numpy as np
import pytest
import torch

import batchloom as bl
from batchloom import Dataset
from tests.checks import exact, message, output_of, plain


def test_arrays_are_referenced_and_lists_are_fixed():
    array, items = np.zeros(2, int), [[1], [2]]
    dataset = bl.ArrayDataset(array, items)
    array[0], items[0][0] = 5, 9
    dataset[0][1].append(3)
    assert plain(dataset) == [(5, [1]), (0, [2])]


def test_items_of_a_list_come_as_given():
    items = [1, 2.5, "a", None, [1, 2.5], {"a": (1, [2])}, np.arange(2)]
    for given in [items, *([item] * 2 for item in items), [1, 2.5], [[1], [2.5]]]:
        assert exact(list(bl.ArrayDataset(given))) == exact(given)


def test_memory_maps_and_tensors(tmp_path):
    np.save(tmp_path / "a.npy", np.arange(6).reshape(3, 2))
    (batch,) = bl.ArrayDataset(np.load(tmp_path / "a.npy", mmap_mode="r"), torch.arange(3)).batch(3)
    assert exact(batch) == exact((np.arange(6).reshape(3, 2), torch.arange(3)))
    assert exact(list(bl.ArrayDataset(torch.arange(2)).batch(2).as_numpy_iterator())) == exact([np.arange(2)])


def test_unequal_lengths_are_refused():
    with pytest.raises(ValueError, match=r"field 'b'\['c'\] has 2 rows, but field 'b'\['a'\] has 1"):
        Dataset.from_tensor_slices({"b": {"a": [1], "c": [1, 2]}})


@pytest.mark.parametrize("size", [0, -1, 2.5, None, True])
def test_a_bad_batch_size_is_refused_at_construction(size):
    with pytest.raises((ValueError, TypeError), match="batch size"):
        Dataset.range(3).batch(size)


def test_a_sequence_is_read_live_and_by_its_batched_read():
    class Rows(list):
        calls = []

        def __getitems__(self, indices):
            self.calls.append(indices)
            return [self[index] for index in indices]

    rows = Rows([1, 2])
    loader = bl.DataLoader(rows, 2)
    assert plain(loader) == [[1, 2]]
    rows.append(3)
    assert (len(loader), plain(loader)) == (2, [[1, 2], [3]])
    assert Rows.calls == [[0, 1], [0, 1], [2]]


def test_a_subclass_needs_no_init_and_may_shadow_methods():
    class Mine(Dataset):
        def __init__(self):
            self.split = self.cache = self.element_spec = self.map = self.plan = "mine"

        def __len__(self):
            return 4

        def __getitem__(self, index):
            return index * 2

    assert list(Mine()) == [0, 2, 4, 6]
    assert sorted(Mine().shuffle().filter(bool)) == [2, 4, 6]
    assert plain(bl.DataLoader(Mine(), 3)) == [[0, 2, 4], [6]]


def test_subclasses_can_extend_a_source_or_only_iterate():
    class Doubled(bl.ArrayDataset):
        def __getitem__(self, index):
            return 2 * super().__getitem__(index)

    class Stream(Dataset):
        def __iter__(self):
            yield from (1, 2, 3)

    class Unfinished(Dataset):
        def __getitem__(self, index):
            return index

    assert plain(Doubled([1, 2]).batch(2)) == [[2, 4]]
    assert plain(Stream().batch(2)) == [[1, 2], [3]]
    with pytest.raises(TypeError, match="Unfinished does not define __len__"):
        list(Unfinished().batch(2))


def test_a_generator_may_reuse_its_buffers():
    def reusing():
        sample = {"array": np.zeros(1, int), "list": [0]}
        for number in range(3):
            sample["array"][0] = sample["list"][0] = number
            yield sample

    assert plain(Dataset.from_generator(reusing).batch(3)) == [{"array": [[0], [1], [2]], "list": [[0], [1], [2]]}]


def test_a_generators_dtypes_cast_and_its_shapes_check():
    def records():
        yield from ({"a": [1, 2], "b": "x"}, {"a": [3, 4], "b": "y"}, {"a": [5], "b": "z"})

    batches = iter(Dataset.from_generator(records, {"a": np.float32, "b": str}, {"a": (2,), "b": ()}).batch(2))
    assert exact(next(batches)["a"]) == exact(np.array([[1, 2], [3, 4]], np.float32))
    with pytest.raises(ValueError, match=r"field 'a' has shape \(1,\), but shapes= says \(2,\)") as caught:
        next(batches)
    assert "sample 2" in message(caught)
    assert len(list(Dataset.from_generator(records, shapes={"a": (None,)}))) == 3


def test_a_spent_iterator_is_an_error_but_a_look_does_not_spend_it():
    loader = bl.DataLoader(iter(range(3)), 2)
    assert plain(loader.peek()) == [0, 1]
    assert plain(loader) == [[0, 1], [2]]
    with pytest.raises(RuntimeError, match="from_generator"):
        list(loader)


def test_len_and_indexing_say_why_they_cannot():
    with pytest.raises(TypeError, match="filter"):
        len(Dataset.range(3).filter(bool))
    with pytest.raises(TypeError, match="without end"):
        len(Dataset.range(3).repeat())
    with pytest.raises(TypeError, match="generator.*cache"):
        Dataset.from_generator(list)[0]
    with pytest.raises(IndexError):
        Dataset.range(3)[3]
    assert Dataset.range(3).repeat()[10] == 1


def test_indexing_is_that_of_a_list():
    dataset, model = Dataset.range(2, 20, 2), list(range(2, 20, 2))
    for index in (0, -1, np.int64(3), slice(2, None), slice(None, None, -2), slice(5, 2), slice(-3, 99, 2)):
        assert plain(dataset[index]) == model[index]
    assert list(dataset[[1, -1]]) == list(dataset[np.array([1, 8])]) == [4, 18]


def test_element_spec():
    dataset = Dataset.from_tensor_slices({"x": np.zeros((4, 3), "f4"), "ids": [[1], [1, 2], [3], []], "s": [*"abcd"]})
    assert dataset.element_spec == {"x": bl.Spec((3,), "f4"), "ids": bl.Spec((None,), "i8"), "s": bl.Spec((), "O")}
    assert dataset.padded_batch(2, last_batch="discard").element_spec["ids"].shape == (2, None)
    assert dataset.padded_batch(3, {"ids": bl.Pad(to=5)}).element_spec["ids"].shape == (None, 5)


def test_a_used_dataset_and_its_loader_pickle(tmp_path):
    cached = bl.ArrayDataset([[1], [2, 3]] * 9).cache(tmp_path).map(list).cache()
    loader = bl.DataLoader(cached.shuffle().bucket_batch(2))
    list(loader)
    assert plain(pickle.loads(pickle.dumps(loader))) == plain(loader)
    unseeded = Dataset.range(50).shuffle()
    assert list(pickle.loads(pickle.dumps(unseeded))) == list(unseeded)


def test_data_iter():
    batches = bl.DataIter(bl.DataLoader(bl.ArrayDataset([1, 2, 3], [4, 5, 6]), 2, last_batch="pad"))
    expected = [([[1, 2]], [[4, 5]], 0), ([[3, 3]], [[6, 6]], 1)]
    assert plain(list(batches)) == expected
    assert list(batches) == []
    batches.reset()
    assert plain(list(batches)) == expected


def test_a_first_batch_loads_nothing_heavy():
    program = """
        import sys, batchloom as bl
        next(iter(bl.DataLoader(bl.ArrayDataset([[1], [2, 3]]).shuffle().padded_batch(2))))
        print([name for name in "numba torch pyarrow PIL rich typer cloudpickle fsspec".split() if name in sys.modules])
    """
    assert output_of(program) == "[]"


def test_torchs_own_loader_reads_a_dataset_many_indices_at_a_time():
    import torch

    calls = []

    def doubled(numbers):
        calls.append(len(numbers))
        return numbers * 2

    loader = torch.utils.data.DataLoader(bl.Dataset.range(7).map(doubled, batched=True), 4)
    assert ([batch.tolist() for batch in loader], calls) == ([[0, 2, 4, 6], [8, 10, 12]], [4, 3])


def test_a_sample_read_by_index_is_a_copy():
    data = bl.ArrayDataset(np.zeros((3, 2)), [np.zeros(n) for n in (1, 2, 3)])
    for field in data[1]:
        field += 1
    assert [field.tolist() for field in data[1]] == [field.tolist() for field in data[-2]] == [[0, 0], [0, 0]]


ODD_RECORDS = [
    {"a": [1, 2.5], "b": [0.5], "c": "x"},
    {"a": [True, False], "b": [0.5], "c": "x"},
    {"a": [1, 2], "b": [1], "c": "x"},
    {"a": [], "b": [], "c": None},
    {"a": [2**63, 1], "b": [0.5], "c": "x"},
    {"a": np.array([1, 2], np.int8), "b": [0.5], "c": "x"},
    {"c": "x", "b": [0.5], "a": [1, 2]},
]


@pytest.mark.parametrize("odd", ODD_RECORDS)
@pytest.mark.parametrize("place", [0, 5, 16, 39])
def test_records_from_a_generator_that_reuses_its_lists_batch_as_a_list_of_them_does(odd, place):
    records = [{"a": [n, n + 1], "b": [n / 2] * (1 + n % 3), "c": str(n)} for n in range(40)]
    records[place] = odd

    def reusing():
        lists = {"a": [], "b": []}
        for record in records:
            for key, buffer in lists.items():
                buffer[:] = record[key]
            yield {key: lists[key] if type(value) is list else value for key, value in record.items()}

    expected = [bl.Collator()(records[start : start + 8]) for start in range(0, 40, 8)]
    assert exact(list(bl.Dataset.from_generator(reusing).padded_batch(8))) == exact(expected)
    shuffled = bl.Dataset.from_generator(reusing).shuffle(10, seed=0)
    assert exact(list(shuffled.padded_batch(8))) == exact(list(shuffled.map(lambda record: record).padded_batch(8)))


def test_the_records_before_a_generators_error_are_delivered():
    def failing():
        yield from ({"a": [n]} for n in range(20))
        raise KeyError("gone")

    batches = iter(bl.Dataset.from_generator(failing).batch(8))
    assert [len(next(batches)["a"]) for _ in range(2)] == [8, 8]
    with pytest.raises(KeyError) as caught:
        next(batches)
    assert "sample 20" in message(caught)


def test_random_maps_stay_fresh_under_torchs_loader_and_follow_its_seed():
    noise = torch.utils.data.Subset(Dataset.range(4).random_map(lambda n, rng: rng.random()), [0, 1, 1])

    def epochs():
        torch.manual_seed(0)
        return [value for _ in range(2) for batch in torch.utils.data.DataLoader(noise, 2) for value in batch.tolist()]

    assert epochs() == epochs()
    assert len(set(epochs())) == 6


def test_a_dropped_loader_frees_its_data_without_a_collection():
    array = np.zeros((100, 2))
    alive = weakref.ref(array)
    gc.disable()
    try:
        assert len(list(bl.DataLoader(bl.ArrayDataset(array).shuffle().batch(10)))) == 10
        del array
        assert alive() is None
    finally:
        gc.enable()
