"""How little bucketing and packing pad, and how well mixed they leave the order.

Sequence `i` holds only the value `i + 1`, so a batch tells which samples it has.
"""

import itertools
import os
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.harness.definitions import BATCHLOOM, TENSORFLOW, TRL, Measurement, figure
from benchmarks.workloads import bucket, pack, ragged

MAX_TOKENS = 4096


def sentence_lengths():
    """Words in each sentence of the Universal Dependencies English Web Treebank, where it is at hand."""
    root = os.environ.get("BATCHLOOM_TEST_DATA")
    files = sorted(Path(root, "ud-english-ewt").glob("*.conllu")) if root else []
    sentences = (block for file in files for block in file.read_text(encoding="utf-8").strip().split("\n\n"))
    return [sum(line.partition("\t")[0].isdigit() for line in block.splitlines()) for block in sentences]


def our_buckets(field):
    import batchloom as bl

    return bl.DataLoader(bl.ArrayDataset(field).shuffle().bucket_batch(max_tokens=MAX_TOKENS))


def tf_buckets(field):
    """Boundaries 8% apart, close enough to waste little, each with as many rows as the budget takes."""
    boundaries = np.unique(np.geomspace(2, 512, 73).round().astype(int)).tolist()
    return bucket.tf_by_length(field, boundaries, [MAX_TOKENS // b for b in boundaries], to_boundary=False)


def read_epoch(loader, lengths):
    """The samples of each batch in order of appearance, and the share of cells that are real."""
    groups, cells = [], 0
    for batch in loader:
        tokens = np.asarray(batch["input_ids"] if isinstance(batch, dict) else batch).ravel()
        cells += tokens.size
        real = tokens[tokens > 0] - 1
        groups.append(real[np.diff(real, prepend=-1) != 0])
    if not np.array_equal(np.sort(np.concatenate(groups)), np.arange(len(lengths))):
        raise ValueError("the epoch does not hold every sample exactly once")
    return groups, np.sum(lengths) / cells


def neighbours(groups):
    return {frozenset(pair) for group in groups for pair in itertools.pairwise(group.tolist())}


def judge(build, lengths, most_padding):
    """(label, value, unit, upper bound) of each figure."""
    loader = build([np.full(length, i + 1) for i, length in enumerate(lengths)])
    (groups, fill), (next_groups, _) = read_epoch(loader, lengths), read_epoch(loader, lengths)
    order, pairs = np.concatenate(groups), neighbours(groups)
    yield "padding", 100 * (1 - fill), "%", most_padding
    for label, values in ("source position", order), ("length", np.take(lengths, order)):
        yield (
            f"correlation of step with {label}",
            abs(np.corrcoef(np.arange(len(order)), values)[0, 1]),
            "",
            0.1,
        )
    yield (
        "neighbours that meet again next epoch",
        100 * len(pairs & neighbours(next_groups)) / len(pairs),
        "%",
        5,
    )


def quality(build, most_padding, size):
    for label, value, unit, bound in judge(build, ragged.lengths(size), most_padding):
        yield figure(f"`ragged` lengths: {label}", value, unit, at_most=bound)
    if sentences := sentence_lengths():  # they fill too few batches to be held to the bounds
        for label, value, unit, _ in judge(build, sentences, most_padding):
            yield figure(f"UD English: {label}", value, unit)


def measurement(name, most_padding, builds):
    sides = [library.side(partial(quality, build, most_padding)) for library, build in builds]
    return Measurement(name, 100_000, sides)


CASES = [
    measurement("bucket-quality", 5, [(BATCHLOOM, our_buckets), (TENSORFLOW, tf_buckets)]),
    measurement("pack-quality", 1, [(BATCHLOOM, pack.ours), (TRL, partial(pack.trl_best_fit, shuffle_first=True))]),
]
