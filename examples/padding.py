"""PyTorch's vocabulary: pad_sequence, a dataset class and a collate_fn."""

import numpy as np

import batchloom as bl

padded = bl.pad_sequence([np.ones(3), np.ones(7), np.ones(4)], batch_first=True)
assert padded.shape == (3, 7) and not padded[0, 3:].any()


class Tagged(bl.Dataset):
    def __len__(self):
        return 5

    def __getitem__(self, index):
        return np.arange(1, index + 2), np.full(index + 1, index % 3)


def collate(samples):
    tokens, tags = zip(*samples, strict=True)
    return bl.pad_sequence(tokens, batch_first=True), bl.pad_sequence(tags, batch_first=True, padding_value=-1.0)


by_function = bl.DataLoader(Tagged(), batch_size=2, collate_fn=collate)
built_in = Tagged().padded_batch(2, pad=(0, -1))
for (tokens, tags), same in zip(by_function, built_in, strict=True):
    assert tags.dtype == np.int64 and np.array_equal((tokens, tags), same)
    print(tokens.tolist(), tags.tolist())
