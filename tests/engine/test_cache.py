"""cache(), in memory and on disk."""

import random
import shutil
import time
from collections import namedtuple
from pathlib import Path

import numpy as np
import pytest
import torch

import batchloom as bl
from batchloom import Dataset
from tests.checks import ROOT, exact, output_of, plain, python

Pair = namedtuple("Pair", "left right")
calls = []


def counted(x):
    calls.append(x)
    return x


@pytest.fixture(autouse=True)
def no_calls_yet():
    calls.clear()


def varied(n):
    return {
        "number": n,
        "mixed": [n, n + 0.5, None, "x"][n % 4],
        "text": "é\ud800" * n,
        "bytes": b"\0" * n,
        "list": list(range(n)),
        "ragged": np.arange(n, dtype=np.int16),
        "image": np.full((n + 1, n + 2, 3), n, np.uint8),
        "pair": Pair(np.float32(n), ("a", [str(n)] * n)),
        "path": Path(str(n)),
    }


@pytest.mark.parametrize("on_disk", [False, True])
def test_samples_come_back_exactly_and_are_computed_once(tmp_path, on_disk):
    def make(n):
        return {**varied(counted(n)), "tensor": torch.ones(n)}

    cached = Dataset.range(40).map(make).cache(tmp_path if on_disk else None)
    first, second = list(cached), list(bl.DataLoader(cached.shuffle(), num_workers=2, worker_type="thread"))
    assert calls == list(range(40))
    assert exact(first) == exact(sorted(second, key=lambda row: row["number"])) == exact(list(map(make, range(40))))


def test_a_cached_stream_is_indexed():
    cached = Dataset.from_generator(lambda: range(50)).cache()
    assert sorted(cached.shuffle()) == list(range(50))
    assert (len(cached), cached[7]) == (50, 7)


def test_a_disk_cache_is_reused_after_a_few_probes_or_by_key(tmp_path):
    for key, probes in ((None, 3), ("v1", 0)):
        list(Dataset.range(100).map(counted).cache(tmp_path, key=key))
        calls.clear()
        assert list(Dataset.range(100).map(counted).cache(tmp_path, key=key)) == list(range(100))
        assert len(calls) == probes


def test_a_disk_cache_is_rebuilt_when_anything_before_it_changes(tmp_path):
    array, table = np.arange(10), {"scale": 1}

    def read(fn=lambda x: x * table["scale"], key=None):
        return plain(bl.ArrayDataset(array).map(fn).cache(tmp_path, key=key))

    assert read() == list(range(10))
    array[3] = 30
    assert read()[3] == 30
    table["scale"] = 2
    assert read()[3] == 60
    assert read(lambda x: -1 if x == 2 else x * table["scale"])[2] == -1
    assert read(key="a")[2] == 4
    assert read(lambda x: 0, key="a")[2] == 4
    assert read(lambda x: 0, key="b")[2] == 0


def test_a_cache_that_stopped_early_needs_no_clean_up(tmp_path):
    broken = [3]

    def fragile(x):
        return 1 // (x not in broken) * x

    with pytest.raises(ZeroDivisionError):
        list(Dataset.range(10).map(fragile).cache(tmp_path))
    broken.clear()
    assert list(Dataset.range(10).map(fragile).cache(tmp_path).take(3)) == [0, 1, 2]
    assert list(Dataset.range(10).map(fragile).cache(tmp_path)) == list(range(10))


def test_a_damaged_file_is_rebuilt(tmp_path):
    def read():
        return exact(list(Dataset.range(30).map(varied).cache(tmp_path, key="k")))

    expected, file, rng = read(), tmp_path / "batchloom.cache", random.Random(0)
    whole = file.read_bytes()
    for _ in range(25):
        place = rng.randrange(len(whole))
        for damaged in (whole[:place], whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :], b""):
            file.unlink()
            file.write_bytes(damaged)
            assert read() == expected


WRITER = """
    import sys, numpy as np, batchloom as bl
    cached = bl.Dataset.range(4000).map(lambda n: np.full(n % 999, n)).cache(sys.argv[1], key=sys.argv[2])
    print("ready", flush=True)
    print(sum(int(row.sum()) for row in cached))
"""
TOTAL = str(sum(n * (n % 999) for n in range(4000)))


def test_a_writer_killed_at_any_moment_leaves_nothing_to_trip_on(tmp_path):
    rng = random.Random(0)
    for attempt in range(8):
        with python(WRITER, tmp_path, attempt) as writer:
            writer.stdout.readline()
            time.sleep(rng.uniform(0, 0.25))
            writer.kill()
        assert output_of(WRITER, tmp_path, attempt).split() == ["ready", TOTAL]
    assert {each.name for each in tmp_path.iterdir()} <= {"batchloom.cache", "batchloom.lock", "batchloom.partial"}


def test_processes_may_fill_one_cache_at_once(tmp_path):
    writers = [python(WRITER, tmp_path, "key") for _ in range(3)]
    assert [writer.communicate()[0].split() for writer in writers] == [["ready", TOTAL]] * 3


def test_a_full_disk_is_named_and_leaves_no_partial_cache(tmp_path):
    program = """
        import resource, sys, numpy as np, batchloom as bl
        resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, 10_000))
        try:
            list(bl.ArrayDataset(np.arange(10_000)).cache(sys.argv[1]))
        except OSError as error:
            print(error)
    """
    assert "cannot write the cache" in output_of(program, tmp_path)
    assert {each.name for each in tmp_path.iterdir()} <= {"batchloom.lock"}


def test_what_would_need_a_pickle_is_refused(tmp_path):
    with pytest.raises(TypeError, match="field 'a'.*no pickle"):
        list(Dataset.range(2).map(lambda n: {"a": object()}).cache(tmp_path))


def test_a_version_1_file_opens_unchanged(tmp_path):
    shutil.copy(ROOT / "tests/golden/cache-1.bin", tmp_path / "batchloom.cache")
    cached = Dataset.range(6).map(lambda n: varied(counted(n))).cache(tmp_path, key="golden")
    assert exact(list(cached)) == exact(list(map(varied, range(6))))
    assert not calls
