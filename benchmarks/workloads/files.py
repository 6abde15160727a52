"""Files read in place. A cold epoch opens and indexes its file anew, on every side."""

import os
import tempfile
from functools import partial

import numpy as np

from benchmarks.harness.content import columns
from benchmarks.harness.definitions import BATCHLOOM, OURS, PEER, TENSORFLOW, Epochs, Library, Workload
from benchmarks.harness.environments import OWN, WORK
from benchmarks.workloads import ragged
from benchmarks.workloads.arrays import shuffled_batches

BATCH = 64
READERS = Library(
    "batchloom",
    OWN,
    tuple(f"batchloom.{name}" for name in ("readers", "files.formats.parquet", "files.formats.json.records")),
    OURS,
)
POLARS = Library("Polars", "dataframes", ("polars", "pyarrow"))
DAFT = Library("Daft", "dataframes", ("daft", "pyarrow"))
DATASETS = Library("datasets", "huggingface", ("datasets",))
PYARROW = Library("PyArrow", OWN, ("pyarrow.csv",))


def made(name, write, size):
    """The path of a file that the first side to ask writes. That is batchloom, whose environment can."""
    path = WORK / "data" / f"{size}-{name}"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        write(draft := path.with_name(f"draft-{os.getpid()}-{path.name}"), size)
        draft.replace(path)
    return str(path)


def table(size):
    import pyarrow as pa

    return pa.table({"ids": ragged.sequences(size), "label": np.arange(size) % 10})


def write_parquet(path, size, rows=None):
    import pyarrow.parquet as pq

    pq.write_table(table(size), path, row_group_size=rows)


def write_jsonl(path, size):
    from tests.files.writing import json_lines

    path.write_text(json_lines(table(size).to_pylist()))


def write_tfrecord(path, size):
    from tests.files.writing import example, tfrecord

    path.write_bytes(b"".join(tfrecord(example(row)) for row in table(size).to_pylist()))


def labelled_rows(batch):
    ids, labels = columns(batch)
    return (row[row != 0].tobytes() + label.tobytes() for row, label in zip(ids, labels, strict=True))


def padded(dataset, batch=BATCH):
    import batchloom as bl

    return bl.DataLoader(dataset.shuffle().padded_batch(batch))


def ours_warm(path, batch=BATCH):
    import batchloom as bl

    return padded(bl.read(path), batch)


def cold(function, *arguments):
    return lambda path: Epochs(partial(function, path, *arguments))


def in_memory(path):
    import pyarrow.parquet as pq

    import batchloom as bl

    ids, labels = (column.combine_chunks() for column in pq.read_table(path).columns)
    rows = bl.Ragged(ids.values.to_numpy(), ids.offsets.to_numpy())
    return padded(bl.Dataset.from_tensor_slices({"ids": rows, "label": labels.to_numpy()}))


def pad_by_hand(values, starts, lengths):
    ends, width = lengths.cumsum(), lengths.max()
    out = np.zeros((len(lengths), width), values.dtype)
    out[np.arange(width) < lengths[:, None]] = values.take(
        np.arange(ends[-1]) + (starts - ends + lengths).repeat(lengths)
    )
    return out


def unpacked(table):
    """The values, starts, lengths and labels of an Arrow table."""
    ids, labels = (table[name] for name in ("ids", "label"))
    ids = ids.chunk(0) if ids.num_chunks == 1 else ids.combine_chunks()
    offsets = ids.offsets.to_numpy()
    return ids.values.to_numpy(), offsets[:-1], np.diff(offsets), labels.to_numpy()


def batches_by_hand(table, batch):
    values, starts, lengths, labels = unpacked(table)
    for ix in shuffled_batches(len(labels), batch):
        yield pad_by_hand(values, starts.take(ix), lengths.take(ix)), labels.take(ix)


def polars(path, batch):
    import polars as pl

    return batches_by_hand((pl.read_ndjson if path.endswith("jsonl") else pl.read_parquet)(path).to_arrow(), batch)


def daft(path, batch):
    import daft

    return batches_by_hand((daft.read_json if path.endswith("jsonl") else daft.read_parquet)(path).to_arrow(), batch)


def datasets(path, batch):
    from datasets import Dataset

    with tempfile.TemporaryDirectory() as cache:
        data = (Dataset.from_json if path.endswith("jsonl") else Dataset.from_parquet)(path, cache_dir=cache)
        for rows in data.shuffle(keep_in_memory=True).with_format("arrow").iter(batch * 128):
            values, starts, lengths, labels = unpacked(rows)
            for part in (slice(start, start + batch) for start in range(0, len(labels), batch)):
                yield pad_by_hand(values, starts[part], lengths[part]), labels[part]


def tf_data(path, buffer):
    import tensorflow as tf

    features = {"ids": tf.io.RaggedFeature(tf.int64), "label": tf.io.FixedLenFeature([], tf.int64)}

    def parse(records):
        parsed = tf.io.parse_example(records, features)
        return parsed["ids"].to_tensor(), parsed["label"]

    records = tf.data.TFRecordDataset(path, buffer_size=1 << 22).shuffle(buffer).batch(BATCH)
    return records.map(parse, num_parallel_calls=tf.data.AUTOTUNE).prefetch(tf.data.AUTOTUNE)


def write_csv(path, size, text):
    import pyarrow as pa
    import pyarrow.csv

    rng = np.random.default_rng(0)
    fields = {"id": np.arange(size), "label": rng.integers(0, 10, size)}
    fields |= {f"x{place}": rng.normal(size=size).round(6) for place in range(4 if text else 8)}
    if text:
        words = np.array(["the", "card", "has", "not", "arrived,", "why", "was", "my", "payment", "declined"])
        fields["text"] = [" ".join(row) for row in words[rng.integers(0, 10, (size, 12))].tolist()]
    pa.csv.write_csv(pa.table(fields), path)


def ours_csv(path):
    import batchloom as bl

    return bl.DataLoader(bl.read(path).batch(1024))


def arrow_csv(path):
    """Its table is the one batch: it makes no arrays and no strings."""
    import pyarrow.csv

    yield pyarrow.csv.read_csv(path)


def csv_rows(batch):
    names = batch.column_names if hasattr(batch, "column_names") else list(batch)
    return (repr(row).encode() for row in zip(*(np.asarray(batch[name]).tolist() for name in names), strict=True))


def ragged_workload(name, what, write, peers, targets, suffix, batch=BATCH):
    summary = f"{what}: open, shuffle and pad one ragged field and a label, batch {batch}, cold"
    sides = [READERS.side(cold(ours_warm, batch)), *peers]
    return Workload(name, summary, partial(made, f"{name}.{suffix}", write), 100_000, labelled_rows, sides, targets)


def frames(datasets_group=None, batch=BATCH):
    by_hand = "padded by hand"
    return [
        POLARS.side(cold(polars, batch), by_hand),
        DAFT.side(cold(daft, batch), by_hand),
        DATASETS.side(cold(datasets, batch), "Arrow format", group=datasets_group),
    ]


def csv_workload(name, what, text):
    data = partial(made, f"{name}.csv", partial(write_csv, text=text))
    sides = [READERS.side(cold(ours_csv)), PYARROW.side(cold(arrow_csv), "read_csv alone")]
    return Workload(name, f"a CSV file of {what}, batch 1,024, cold", data, 500_000, csv_rows, sides, {PEER: 0.5})


TF_SIDES = [TENSORFLOW.side(partial(tf_data, buffer=size), f"buffer of {size:,}") for size in (100_000, 10_000)]
CASES = [
    ragged_workload("parquet", "Parquet with one row group", write_parquet, frames(), {PEER: 2}, "parquet"),
    ragged_workload(
        "parquet-groups",
        "Parquet in groups of 10,000",
        partial(write_parquet, rows=10_000),
        frames(),
        {PEER: 2},
        "parquet",
    ),
    ragged_workload(
        "parquet-large-groups",
        "Parquet in groups of 30,000",
        partial(write_parquet, rows=30_000),
        frames(batch=48),
        {PEER: 2},
        "parquet",
        batch=48,
    ),
    ragged_workload("jsonl", "JSON Lines", write_jsonl, frames("datasets"), {PEER: 1.1, "datasets": 3}, "jsonl"),
    ragged_workload("tfrecord", "TFRecord", write_tfrecord, TF_SIDES, {PEER: 2}, "tfrecord"),
    csv_workload("csv", "ten columns of numbers", text=False),
    csv_workload("csv-text", "six columns of numbers and a quoted sentence", text=True),
    Workload(
        "later-epochs",
        "the Parquet file after its first epoch, beside the same rows given as arrays",
        partial(made, "parquet.parquet", write_parquet),
        100_000,
        labelled_rows,
        [READERS.side(ours_warm), BATCHLOOM.side(in_memory, "from arrays", group="in memory")],
        {"in memory": 0.9},
    ),
]
