"""Sequences batched with others of like length, and padded to their bucket's boundary."""

import numpy as np

from benchmarks.harness.content import unpadded_rows
from benchmarks.harness.definitions import BATCHLOOM, BY_HAND, PEER, TENSORFLOW, Epochs, Workload
from benchmarks.workloads.arrays import tf_shuffled_indices
from benchmarks.workloads.ragged import BATCH, HandPadder, hand_sides, sequences, tf_ragged

BOUNDARIES = [32, 64, 128, 256, 512]


def rows_with_width(batch):
    width = b"%d:" % batch.shape[1]
    return (width + row for row in unpadded_rows(batch))


def ours(field):
    import batchloom as bl

    return bl.DataLoader(bl.ArrayDataset(field).shuffle().bucket_batch(BATCH, boundaries=BOUNDARIES))


def tf_by_length(field, boundaries=BOUNDARIES, batch_sizes=None, to_boundary=True):
    import tensorflow as tf

    sizes = batch_sizes or [BATCH] * len(boundaries)
    rows = tf.data.Dataset.from_tensor_slices(tf_ragged(field)).map(tf.identity).cache().shuffle(len(field))
    return rows.bucket_by_sequence_length(
        tf.size,
        [boundary + 1 for boundary in boundaries],  # TensorFlow's boundaries are exclusive
        [*sizes, 1],
        pad_to_bucket_boundary=to_boundary,
    ).prefetch(tf.data.AUTOTUNE)


def tf_gather(field):
    import tensorflow as tf

    tensor, widths = tf_ragged(field), tf.constant(BOUNDARIES, tf.int64)
    buckets = tf.searchsorted(widths, tensor.row_lengths(), out_type=tf.int64)

    def pad(ix):
        return tf.gather(tensor, ix).to_tensor(shape=tf.stack([tf.size(ix, tf.int64), widths[buckets[ix[0]]]]))

    batches = tf_shuffled_indices(len(field)).group_by_window(
        lambda i: tf.gather(buckets, i), lambda _, window: window.batch(BATCH), BATCH
    )
    return batches.map(pad, num_parallel_calls=tf.data.AUTOTUNE).prefetch(tf.data.AUTOTUNE)


def by_hand(field, form):
    padder, rng = HandPadder(field, 0), np.random.default_rng()
    buckets = np.searchsorted(BOUNDARIES, padder.lengths)

    def epoch():
        batches = []
        for bucket, width in enumerate(BOUNDARIES):
            members = rng.permutation(np.flatnonzero(buckets == bucket))
            batches += [(members[start : start + BATCH], width) for start in range(0, len(members), BATCH)]
        rng.shuffle(batches)
        return (form(padder, ix, width) for ix, width in batches)

    return Epochs(epoch)


CASES = [
    Workload(
        "bucket",
        f"one field of `ragged`, shuffled, in buckets of {BOUNDARIES}, batch 64",
        sequences,
        100_000,
        rows_with_width,
        [
            BATCHLOOM.side(ours),
            TENSORFLOW.side(tf_by_length, "bucket_by_sequence_length"),
            TENSORFLOW.side(tf_gather, "grouped indices"),
            *hand_sides(by_hand),
        ],
        {PEER: 50, BY_HAND: 2},
    )
]
