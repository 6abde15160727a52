"""The programs whose states and caches lie in tests/golden/, as each format version wrote them.

`python -m tests.released.cases` adds those of the installed version. Stored ones are never written again.
"""

import json
import shutil
import tarfile
import tempfile
import zlib
from pathlib import Path

import numpy as np

import batchloom as bl
from batchloom import Dataset
from tests.checks import ROOT, run_ranks
from tests.files.writing import LARGE_RECORDS, WRITERS, id_of

GOLDEN = ROOT / "tests" / "golden"
ROWS, BUDGET = 3000, 1 << 16


def unpacked(folder):
    with tarfile.open(GOLDEN / "files-1.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder


def numbered(dataset):
    return dataset.map(lambda sample: {"id": id_of(sample)})


def tokens(dataset, longest):
    return dataset.map(lambda n: {"id": np.full(n * 7919 % longest + 1, n)})


def heavy(n):
    return {"id": n, "wave": np.zeros((1 << 19) + n * 7919 % 1000, np.float32)}


def jittered(dataset):
    return dataset.random_map(lambda noise, rng: noise + rng.random(), field="noise", seed=0)


def plans(folder):
    """By name: a function that makes the batches, the ranks, and the steps that they take before saving."""

    def read(*names):
        return bl.read([folder / name for name in names], budget=BUDGET)

    numbers, stream = Dataset.range(ROWS), Dataset.from_generator(lambda: range(ROWS))
    clips = Dataset.from_tensor_slices({"id": np.arange(ROWS), "duration": np.arange(ROWS) * 7919 % 1000 / 250 + 0.1})
    noisy = Dataset.from_tensor_slices({"id": np.arange(ROWS), "noise": np.zeros(ROWS)})
    views = noisy.random_map(lambda noise, rng: rng.random(), field="noise")
    made = {name: (lambda name=name: numbered(read(name).shuffle()).batch(8), 1, 150) for name in WRITERS}
    made |= {
        f"large {name}": (lambda name=name: numbered(read(f"large/{name}").shuffle()).batch(2), 1, 9)
        for name in LARGE_RECORDS
    }
    return made | {
        "files on ranks": (lambda: numbered(read("a.jsonl").shuffle()).batch(8), 3, 50),
        "two files on ranks": (lambda: numbered(read("a.parquet", "b.parquet").shuffle()).batch(8), 4, 50),
        "two sources": (lambda: numbered(read("a.parquet").concatenate(read("b.parquet")).shuffle()).batch(8), 1, 300),
        "a split file": (lambda: numbered(read("a.csv").split([0.8, 0.2])[0].shuffle()).batch(8), 2, 70),
        "a filtered file": (
            lambda: numbered(read("a.csv.gz").filter(lambda row: row["id"] % 3).shuffle()).batch(8),
            2,
            70,
        ),
        "a bucketed file": (lambda: read("a.jsonl").shuffle().bucket_batch(4, by="ids"), 2, 150),
        "a cached file": (lambda: numbered(read("a.jsonl").cache().shuffle()).batch(8), 1, 150),
        "mixed files": (
            lambda: numbered(Dataset.mix([read("a.parquet").shuffle(), read("b.parquet").shuffle()], [2, 1])).batch(8),
            2,
            150,
        ),
        "last steps": (lambda: numbered(Dataset.range(50).map(str).shuffle()).batch(4), 3, 4),
        "a stream on ranks": (lambda: numbered(stream.map(str).shuffle(100)).batch(8), 3, 50),
        "buckets of seconds": (lambda: clips.shuffle().bucket_batch(max_tokens=20, by="duration"), 1, 200),
        "buckets of large samples": (lambda: Dataset.range(300).shuffle().map(heavy).bucket_batch(2), 1, 30),
        "buckets of tokens": (lambda: tokens(numbers.shuffle(), 60).bucket_batch(max_tokens=256, pad=-1), 2, 100),
        "split packing": (lambda: tokens(numbers.shuffle(), 90).pack(16, pad=-1, overlong="split").batch(4), 1, 999),
        "long packing": (
            lambda: tokens(Dataset.range(9).shuffle(), 40_000).pack(16, pad=-1, overlong="split").batch(4),
            1,
            999,
        ),
        "long flat_map": (
            lambda: Dataset.range(4).flat_map(lambda n: ({"id": n * 50_000 + k} for k in range(50_000))).batch(100),
            1,
            1234,
        ),
        "a filter after draws": (
            lambda: jittered(jittered(noisy)).filter(lambda row: row["noise"] < 1).batch(8),
            1,
            70,
        ),
        "a filter after views": (
            lambda: (
                Dataset.zip(views, views).filter(lambda a, b: a["noise"] + b["noise"] < 1).map(lambda a, b: a).batch(8)
            ),
            1,
            70,
        ),
    }


def summary(batches):
    """How many ids they hold, and a checksum of them in sorted order."""
    ids = np.sort(np.concatenate([np.ravel(batch["id"]) for batch in batches])).astype("<i8")
    return [int((ids >= 0).sum()), zlib.crc32(ids[ids >= 0].tobytes())]


def doubled(row):
    calls.append(row)
    return {"twice": 2 * row, "name": str(row)}


calls = []
CACHES = {
    "key": lambda path: Dataset.range(50).map(doubled).cache(path, key="golden"),
    "code": lambda path: bl.ArrayDataset(np.arange(50)).shuffle(seed=1, reshuffle=False).map(doubled).cache(path),
    "generator": lambda path: Dataset.from_generator(lambda: range(50)).filter(bool).map(doubled).cache(path),
    "list": lambda path: Dataset.from_sequence(list(range(50))).skip(5).map(doubled).cache(path, key="golden"),
}


def store():
    folder, lines = unpacked(Path(tempfile.mkdtemp())), []
    for name, (make, world, steps) in plans(folder).items():
        state = run_ranks(make(), world, steps=steps, seed=3)[1]
        rest = summary(run_ranks(make(), world, state, seed=3)[0])
        lines.append(f"{json.dumps(name)}: {json.dumps({'state': state, 'rest': rest})}")
    with (GOLDEN / f"more-states-{state['version']}.json").open("x") as file:
        file.write("{\n" + ",\n".join(lines) + "\n}\n")
    for name in "key", "list":  # the others depend on Python's bytecode
        list(CACHES[name](folder / name))
        shutil.copy(folder / name / "batchloom.cache", GOLDEN / f"cache-{state['version']}-{name}.bin")


if __name__ == "__main__":
    store()
