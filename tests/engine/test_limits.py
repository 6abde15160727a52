"""How much is held at once, and the stated limits. Memory is counted by tracing allocations, not by the clock."""

import tracemalloc
from itertools import count, islice

import numpy as np
import pytest

import batchloom as bl
from batchloom import Dataset
from batchloom.blocks import threads
from batchloom.columns import memory
from batchloom.columns.lengths import row_weights
from batchloom.columns.tables import from_samples
from tests.checks import exact, through_json


def peak_megabytes(dataset, steps):
    tracemalloc.start()
    try:
        for _ in islice(dataset, steps):
            pass
        return tracemalloc.get_traced_memory()[1] >> 20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("make", [bl.ArrayDataset, Dataset.from_sequence, lambda rows: bl.ArrayDataset(rows).map(dict)])
def test_long_samples_are_packed_without_a_copy_for_each_piece(make):
    rows = [{"ids": np.arange(400_000, dtype=np.int32) + 400_000 * n + 1} for n in range(8)]
    packed = make(rows).pack(512, overlong="split").batch(8)
    assert peak_megabytes(packed, 400) < 100
    ids = np.concatenate([batch["ids"].ravel() for batch in packed])
    assert np.array_equal(np.sort(ids[ids > 0]), np.arange(1, 3_200_001))


def large(n):
    return {"n": n, "wave": np.zeros((1 << 20) + n % 7, np.float32)}


@pytest.mark.parametrize(
    "batches",
    [
        Dataset.range(10**4).map(large).bucket_batch(4),
        Dataset.range(10**4).map(large).bucket_batch(4, by="n"),
        Dataset.from_generator(lambda: map(large, count())).bucket_batch(4),
        Dataset.range(9).flat_map(lambda n: map(large, count())).padded_batch(4),
    ],
)
def test_large_samples_are_held_by_their_bytes(batches):
    assert peak_megabytes(batches, 12) < 400


@pytest.mark.parametrize("options", [{}, {"num_workers": 2}])
def test_a_long_inner_iterator_gives_the_same_and_resumes(options):
    def pieces(n):
        yield from (np.full(50_000, 100 * n + k) for k in range(60 * (n % 2) + 1))
        assert n != 3

    loader = bl.DataLoader(Dataset.range(5).flat_map(pieces).skip_errors().map(lambda x: int(x[0])), **options)
    expected = [100 * n + k for n in range(5) for k in range(60 * (n % 2) + 1)]
    found = list(loader)
    assert found == [each for each in expected if each not in range(342, 361)]
    assert [failure.index for failure in loader.failures] == [3]
    list(islice(loader, 40))
    loader.load_state_dict(through_json(loader.state_dict()))
    assert list(loader) == found[40:]
    loader.close()


def test_a_rows_weight_does_not_depend_on_its_column():
    rows = [
        {"a": n, "b": [True] * n, "c": np.ones((n, 2), "f2"), "d": "x" * n, "e": [[1.0, 2.0]] * n, "f": np.int8(n)}
        for n in range(5)
    ]
    assert row_weights(from_samples(rows)).tolist() == list(map(memory.weight, rows))


def test_deep_plans_run_up_to_the_limit():
    filtered = joined = Dataset.range(3)
    for _ in range(200):
        filtered = filtered.filter(lambda x: x != 1)
        joined = joined.concatenate(Dataset.range(1)).map(lambda x: x + 1)
    assert list(filtered) == [0, 2]
    expected = [200, 201, 202, *range(200, 0, -1)]
    with bl.DataLoader(joined.batch(50), num_workers=1) as loader:
        assert exact(np.concatenate(list(loader))) == exact(np.array(expected))
        loader.load_state_dict(loader.state_dict())
    for _ in range(799):
        filtered = filtered.filter(bool)
    assert list(filtered) == [2]
    with pytest.raises(ValueError, match="limit of 1,000 operations"):
        filtered.filter(bool)


@pytest.mark.parametrize(
    ("mistake", "text"),
    [
        (lambda: Dataset.mix([Dataset.range(2**41), Dataset.range(9)]), r"2\*\*40"),
        (lambda: Dataset.mix([Dataset.range(2**41)] * 2, until="first"), r"2\*\*40"),
        (lambda: Dataset.mix([Dataset.range(9).repeat()] * 2, seed=0)[2**41], r"2\*\*40"),
        (lambda: Dataset.range(2**62).repeat(4).shuffle(), r"2\*\*63"),
        (lambda: Dataset.range(2**62).concatenate(Dataset.range(2**62)).shuffle(), r"2\*\*63"),
        (lambda: Dataset.range(2**64), r"2\*\*63"),
    ],
)
def test_lengths_past_the_limits_are_refused(mistake, text):
    with pytest.raises(ValueError, match=text):
        mistake()


@pytest.mark.parametrize(
    ("groups", "files", "quotas"),
    [
        ("0::/\n", {"cpu.max": "150000 100000\n"}, [2]),
        (
            "0::/a/b\n",
            {"cpu.max": "max 100000\n", "a/cpu.max": "400000 100000\n", "a/b/cpu.max": "50000 100000"},
            [4, 1],
        ),
        (
            "3:cpu,cpuacct:/\n2:memory:/\n",
            {"cpu,cpuacct/cpu.cfs_quota_us": "300\n", "cpu,cpuacct/cpu.cfs_period_us": "100"},
            [3],
        ),
        ("3:cpu:/\n", {"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100\n"}, []),
    ],
)
def test_threads_follow_a_cpu_quota(tmp_path, monkeypatch, groups, files, quotas):
    for name, text in {"groups": groups, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    found = threads._quotas(str(tmp_path / "groups"), str(tmp_path))
    assert sorted(set(found)) == sorted(quotas)
    monkeypatch.setattr(threads, "_quotas", lambda: found)
    monkeypatch.setattr("os.sched_getaffinity", lambda process: range(64), raising=False)
    monkeypatch.delenv(threads.VARIABLE, raising=False)
    assert threads.available_cores() == min([64, *quotas])
