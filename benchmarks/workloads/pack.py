"""Whole sequences fitted into rows of one length. Every epoch packs anew, on both sides."""

import numpy as np

from benchmarks.harness.definitions import BATCHLOOM, PEER, TRL, Epochs, Workload
from benchmarks.workloads.ragged import sequences

LENGTH = 1024
BATCH = 8


def ours(field):
    import batchloom as bl

    return bl.DataLoader(bl.Dataset.from_tensor_slices({"input_ids": field}).shuffle().pack(LENGTH).batch(BATCH))


def our_samples(batch):
    for tokens, segments in zip(batch["input_ids"], batch["segment_ids"], strict=True):
        yield from (tokens[segments == segment] for segment in range(1, int(segments.max()) + 1))


def trl_best_fit(field, shuffle_first=False):
    """Shuffling only the packed rows is faster, but gives each sample the same neighbours every epoch."""
    from datasets import Dataset
    from trl.data_utils import pack_dataset

    dataset = Dataset.from_dict({"input_ids": field})

    def epoch():
        packed = pack_dataset(dataset.shuffle() if shuffle_first else dataset, LENGTH, strategy="bfd")
        for table in packed.shuffle().with_format("arrow").iter(BATCH):
            rows = table["input_ids"].combine_chunks()
            tokens = np.zeros((len(rows), LENGTH), np.int64)
            tokens[np.arange(LENGTH) < rows.value_lengths().to_numpy()[:, None]] = rows.flatten().to_numpy()
            yield {"input_ids": tokens, "seq_lengths": table["seq_lengths"]}

    return Epochs(epoch)


def trl_samples(batch):
    for tokens, sizes in zip(batch["input_ids"], batch["seq_lengths"].to_pylist(), strict=True):
        yield from np.split(tokens, np.cumsum(sizes))[:-1]


CASES = [
    Workload(
        "pack",
        "one field of `ragged`, shuffled, packed into rows of 1,024, batch 8",
        sequences,
        100_000,
        our_samples,
        [BATCHLOOM.side(ours), TRL.side(trl_best_fit, "best fit", rows=trl_samples)],
        {PEER: 8},
    )
]
