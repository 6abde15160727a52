"""Datasets of torch, Hugging Face and pandas, given to batchloom's own loader as they are."""

import datasets
import pandas as pd
import pytest
import torch
from torch.utils import data

import batchloom as bl
from batchloom.torch import DataLoader
from tests.checks import assert_runs_anywhere, message, plain
from tests.frameworks.datasets import Doubled, Made, fails_at_5, same

COLUMNS = {"id": list(range(12)), "text": list("abcdefghijkl"), "pair": [[row, 0.5] for row in range(12)]}


def by_hand(dataset, size):
    return [bl.collate([dataset[row] for row in rows]) for rows in bl.BatchSampler(range(len(dataset)), size)]


def test_tensor_datasets_are_gathered_unless_a_subclass_reads_them(monkeypatch):
    tensors = torch.arange(9), torch.rand(9, 2).to(torch.bfloat16)
    part = data.Subset(data.random_split(data.TensorDataset(*tensors), [7, 2])[0], [-1, 0, 3, 3, 2])
    expected = same(by_hand(part, 2))
    assert same(list(bl.DataLoader(Doubled(*tensors), 2))) == same(by_hand(Doubled(*tensors), 2))
    monkeypatch.setattr(data.TensorDataset, "__getitem__", None)
    assert same(list(bl.DataLoader(part, 2))) == expected


def test_an_error_inside_a_subset_names_its_sample():
    with pytest.raises(KeyError) as caught:
        list(bl.DataLoader(data.Subset(Made(9, fails_at_5), [0, 1, 2, 5]), 4))
    assert "sample 3" in message(caught)


@pytest.mark.parametrize("form", [None, "numpy", "torch"])
def test_a_hugging_face_dataset_gives_its_samples_in_its_format(form):
    table = datasets.Dataset.from_dict(COLUMNS).shuffle(seed=0).with_format(form)
    assert same(list(bl.DataLoader(table, 5))) == same(by_hand(table, 5))
    assert same(list(DataLoader(table, 5))) == same(list(data.DataLoader(table, 5)))


@pytest.mark.parametrize("step", [lambda rows: rows, lambda rows: rows.map(dict)], ids=["alone", "mapped"])
def test_a_hugging_face_dataset_is_read_a_batch_at_a_time(step):
    reads = []
    table = datasets.Dataset.from_dict(COLUMNS).with_transform(lambda batch: reads.append(batch["id"]) or batch)
    batches = step(bl.Dataset.from_sequence(table)).shuffle().batch(4)
    assert [batch["id"].tolist() for batch in batches] == reads


def test_a_hugging_face_dataset_runs_anywhere_and_its_streams_are_streams():
    table = datasets.Dataset.from_dict(COLUMNS)
    assert_runs_anywhere(bl.Dataset.from_sequence(table).shuffle().batch(2), lambda batch: batch["id"].tolist())
    assert plain(bl.DataLoader(table.to_iterable_dataset(), 12)) == [COLUMNS]
    with pytest.raises(TypeError, match="Pass one of them: train, test"):
        bl.DataLoader(table.train_test_split())


def test_a_frame_gives_its_rows_by_position_whatever_its_index():
    frame = pd.DataFrame(COLUMNS, index=range(120, 0, -10)).astype({"text": "category"})
    assert plain(bl.DataLoader(frame, 12)) == [COLUMNS]
    assert plain(bl.DataLoader(frame["id"], 12)) == [COLUMNS["id"]]


@pytest.mark.parametrize(
    "value, dtype",
    [(2**60 + 1, "Int64"), (2**60 + 1, "int64[pyarrow]"), (2**60 + 1, "category"), (True, "boolean"), ("a", "string")],
)
def test_a_missing_value_in_a_frame_is_none_and_changes_no_other(value, dtype):
    column = pd.Series([value, None], dtype=object).astype(dtype)
    assert plain(bl.DataLoader(pd.DataFrame({"x": column}), 2)) == [{"x": [value, None]}]


def test_a_frame_with_two_columns_of_one_name_is_refused():
    with pytest.raises(ValueError, match="several columns named 'a'"):
        bl.DataLoader(pd.DataFrame([[1, 2]], columns=["a", "a"]))
