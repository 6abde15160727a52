"""Gluon's vocabulary: ArrayDataset, DataLoader, the samplers and DataIter."""

import numpy as np

import batchloom as bl

rows = np.arange(100, dtype=np.float32)[:, None]
dataset = bl.ArrayDataset(rows.repeat(3, 1), rows.repeat(5, 1), rows.repeat(8, 1))
loader = bl.DataLoader(dataset, batch_size=2, shuffle=True)
for epoch in range(3):
    for a, b, c in loader:
        assert (a.shape, b.shape, c.shape, a.dtype) == ((2, 3), (2, 5), (2, 8), np.float32)
        assert (a[:, 0] == b[:, 0]).all() and (a[:, 0] == c[:, 0]).all()
        print(f"epoch {epoch} starts with rows {a[:, 0]}")
        break

assert bl.ArrayDataset([1, 2, 3], [[2, 2], [3, 3], [4, 4]])[0] == (1, [2, 2])

sampler = bl.BatchSampler(bl.RandomSampler(5), batch_size=2)
for _ in range(2):
    indices = list(sampler)
    assert list(map(len, indices)) == [2, 2, 1]
    print(indices)

batches = bl.DataIter(bl.DataLoader(bl.ArrayDataset(rows, np.arange(100) % 10), batch_size=50))
for _ in range(2):
    for batch in batches:
        print(batch.data[0].shape, batch.label[0].shape)
    batches.reset()
