"""A table with categories and gaps, from its file to the end of an epoch of tensors."""

from functools import partial

import numpy as np

from benchmarks.harness.content import dense_rows
from benchmarks.harness.definitions import OURS, PEER, Library, Workload
from benchmarks.harness.environments import OWN
from benchmarks.workloads.files import cold, made

BATCH = 256
NUMBERS, CATEGORIES = ["age", "income", "score", "visits", "rating"], ["city", "job", "plan"]
READERS = Library("batchloom", OWN, ("batchloom.readers", "batchloom.files.formats.csv.table", "torch"), OURS)
PANDAS = Library("pandas", OWN, ("pandas", "torch.utils.data"))


def write(path, size):
    import pandas as pd

    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "age": pd.array(rng.integers(18, 90, size), "Int64"),
            "income": rng.lognormal(10, 1, size).round(2),
            "score": rng.normal(size=size).round(4),
            "visits": rng.integers(0, 50, size),
            "rating": rng.uniform(1, 5, size).round(1),
            **{
                name: rng.choice([f"{name}_{k}" for k in range(count)], size)
                for name, count in zip(CATEGORIES, (200, 30, 4), strict=True)
            },
            "label": rng.choice(["stays", "leaves"], size),
        }
    )
    for name in "age", "income":
        frame.loc[rng.random(size) < 0.05, name] = None
    frame.to_csv(path, index=False)


def ours(path):
    import batchloom as bl

    table = bl.read(path)
    for name in [*CATEGORIES, "label"]:
        table = table.encode(name)
    table = table.fill(0).stack(NUMBERS + CATEGORIES, "x")
    return bl.DataLoader(table, BATCH, shuffle=True, to="torch")


def theirs(path, **options):
    import pandas as pd
    import torch
    from torch.utils import data

    frame = pd.read_csv(path, **options)
    for name in [*CATEGORIES, "label"]:
        frame[name] = frame[name].astype("category").cat.codes
    features = torch.tensor(frame[NUMBERS + CATEGORIES].fillna(0).to_numpy(np.float32))
    tensors = data.TensorDataset(torch.tensor(frame["label"].to_numpy(np.int64)), features)
    return data.DataLoader(tensors, None, sampler=data.BatchSampler(data.RandomSampler(tensors), BATCH, False))


AS_CATEGORIES = {"dtype": dict.fromkeys([*CATEGORIES, "label"], "category")}
SIDES = [
    READERS.side(cold(ours)),
    PANDAS.side(cold(theirs), "torch's batch sampler"),
    PANDAS.side(cold(partial(theirs, **AS_CATEGORIES)), "told the categories"),
    PANDAS.side(cold(partial(theirs, engine="pyarrow")), "PyArrow's parser"),
]
SUMMARY = "a CSV file with four categories and gaps: open, encode, fill, stack and shuffle, batch 256, cold"
CASES = [Workload("table", SUMMARY, partial(made, "table.csv", write), 100_000, dense_rows, SIDES, {PEER: 1})]
