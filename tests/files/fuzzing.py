"""Damages files at random, and checks that reading them gives clear errors and never a wrong sample.

For a long run under a memory cap, with Numba checking every index:

    NUMBA_BOUNDSCHECK=1 NUMBA_CACHE_DIR=$(mktemp -d) python -m tests.files.fuzzing tfrecord 600
"""

import gzip
import random
import resource
import struct
import sys
import tempfile
import time
import traceback
import warnings
from itertools import count
from pathlib import Path

import batchloom as bl
from batchloom.columns.layout import FieldError
from batchloom.files.limits import FileError
from tests.files import writing
from tests.files.writing import MAGIC, SMALL, saved

MEMORY_CAP = 2 << 30
TOKENS = [
    MAGIC,
    b"\xff" * 4,
    b"\xff" * 9 + b"\x01",
    b"\x80" * 11,
    bytes(4),
    struct.pack("<I", 2**29 - 1),
    *(bytes([byte]) for byte in b'\x0a\x12\x1a\x08\x0d\x7f"{}[],\r\\'),
]


def damaged(data, rng):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 1, 2, 5])):
        place, size, how = rng.randrange(len(data) + 1), rng.choice([1, 2, 4, 8, 50]), rng.randrange(7)
        if how == 0 and place < len(data):
            data[place] ^= 1 << rng.randrange(8)
        elif how == 1:
            data[place : place + size] = rng.randbytes(size)
        elif how == 2:
            del data[place : place + size]
        elif how == 3:
            data[place:place] = data[rng.randrange(len(data) + 1) :][:size]
        elif how == 4 and rng.random() < 0.5:
            del data[place:]
        else:
            token, place = rng.choice(TOKENS), place - place % rng.choice([1, 4])
            data[place : place + len(token)] = token
    return bytes(data)


def _message(rng, number):
    numbers = [rng.choice([0, -1, 300, 2**63 - 1]) for _ in range(rng.randrange(4))]
    features = {"id": number, "n": numbers, "f": [0.5] * rng.randint(1, 3), "b": rng.randbytes(rng.randrange(40))}
    steps = {"s": [rng.choice([1, 2, [3, 4], None]) for _ in range(rng.randrange(3))], "t": [b"a"] * rng.randrange(3)}
    return writing.example(features, steps if rng.random() < 0.5 else None)


def outcome(path, **options):
    """The samples and the errors, or None if the file as a whole is refused."""
    try:
        samples, errors = writing.survivors(bl.read(path, **options))
    except (FileError, FieldError) as error:
        assert path.name in str(error)
        return None
    assert all(error.startswith(str(path)) for error in errors)
    return samples, errors


def same_at_any_budget(path, **options):
    whole, pieces = outcome(path, **options), outcome(path, budget=SMALL, **options)
    assert repr(whole and whole[0]) == repr(pieces and pieces[0]), (whole, pieces)
    return whole


def tfrecord(rng, folder):
    messages = [_message(rng, number) for number in range(rng.choice([1, 5, 30]))]
    if rng.random() < 0.7:  # behind right checksums, so that the parser sees the damage
        messages = [damaged(message, rng) if rng.random() < 0.3 else message for message in messages]
        path = saved(folder, "a.tfrecord", b"".join(map(writing.tfrecord, messages)))
        found = same_at_any_budget(path, **rng.choice([{}, {}, {"columns": ["n", "id"]}]))
        assert found is None or sum(map(len, found)) == len(messages)
        return
    whole = b"".join(map(writing.tfrecord, messages))
    data = damaged(gzip.compress(whole) if rng.random() < 0.2 else whole, rng)
    if found := same_at_any_budget(saved(folder, "a.tfrecord", data), raw=True):
        assert set(found[0]) <= set(messages)
        assert found[1] or data == b"".join(map(writing.tfrecord, found[0])) or data.startswith(b"\x1f\x8b")


def recordio(rng, folder):
    """The format has no checksum, so a payload may change unseen; but no byte may go unaccounted for."""
    label = rng.choice([1.0, [1.0, 2.0]])
    contents = [b"".join(rng.choices([MAGIC, b"abcd", b"x", rng.randbytes(60)], k=rng.randrange(5))) for _ in range(30)]
    records = [writing.recordio(writing.labelled(data, label, id)) for id, data in enumerate(contents)]
    bad = rng.randrange(len(records))
    data = damaged(b"".join(records), rng) if rng.random() < 0.5 else None
    path = saved(folder, "a.rec", data or b"".join([*records[:bad], damaged(records[bad], rng), *records[bad + 1 :]]))
    same_at_any_budget(path)
    if found := same_at_any_budget(path, raw=True):
        assert found[1] or sum(len(writing.recordio(payload)) for payload in found[0]) == path.stat().st_size
        assert data is not None or list(map(writing.recordio, found[0][:bad])) == records[:bad]


def others(rng, folder):
    name = rng.choice(sorted(writing.WRITERS))
    path = saved(folder, name, damaged(writing.WRITERS[name](range(rng.choice([5, 60]))), rng))
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        try:
            outcome(path, **rng.choice([{}, {"budget": SMALL}]))
        except MemoryError as error:  # PyArrow reserves what a damaged length asks for, which a cap may refuse
            assert name.endswith(("arrow", "parquet")) and name in str(error)


TARGETS = {"tfrecord": tfrecord, "recordio": recordio, "others": others}


def main(target, seconds, first=0):
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_CAP, MEMORY_CAP))
    deadline, failed = time.monotonic() + float(seconds), 0
    with tempfile.TemporaryDirectory() as folder:
        for seed in count(int(first)):
            try:
                TARGETS[target](random.Random(seed), Path(folder))
            except Exception:
                failed += 1
                print(f"seed {seed}: {traceback.format_exc(-3)}", flush=True)
            if time.monotonic() > deadline:
                peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
                print(f"{seed + 1 - int(first)} files, {failed} failed, peak {peak} MB")
                return bool(failed)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
