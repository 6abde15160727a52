"""Every reader, within its budget and past it: the same rows, workers, ranks and resuming."""

import gc
import gzip
import pickle
import threading
import warnings
from itertools import islice

import numpy as np
import pytest

import batchloom as bl
from batchloom.files import streams
from tests.checks import assert_runs_anywhere, eventually, exact, through_json
from tests.files.writing import LARGE_RECORDS, SMALL, WRITERS, id_of, ids_of, json_lines, saved, survivors

ONE_OF_EACH = ["a.csv.gz", "a.jsonl", "a.txt", "a.parquet", "stream.arrow", "a.npy", "a.npz", "a.tfrecord", "a.rec"]


def shards(folder, name, count, rows, writers=WRITERS):
    ids = (range(shard * rows, (shard + 1) * rows) for shard in range(count))
    return [saved(folder, f"{shard:03}/{name}", writers[name](each)) for shard, each in enumerate(ids)]


@pytest.fixture
def bytes_read(monkeypatch):
    """The size of each read of a piece."""
    sizes, real = [], streams.read_range
    monkeypatch.setattr(streams, "read_range", lambda *range: sizes.append(range[2] - range[1]) or real(*range))
    return sizes


@pytest.mark.parametrize("name", WRITERS)
def test_the_budget_changes_no_row_and_a_shuffle_loses_none(name, tmp_path):
    paths = shards(tmp_path, name, 2, 450)
    whole, pieces = bl.read(paths), bl.read(paths, budget=SMALL)
    assert len(whole) == len(pieces) == 900
    assert list(map(id_of, whole)) == list(range(900))
    assert exact(list(bl.read(paths, budget=SMALL))) == exact(list(whole))  # by its saved index
    assert exact(list(pieces.padded_batch(64))) == exact(list(whole.padded_batch(64)))
    assert [id_of(pieces[row]) for row in (899, 3, 450, 449)] == [899, 3, 450, 449]
    shuffled = pieces.shuffle(seed=0).padded_batch(50)
    first, second = ([id for batch in shuffled for id in ids_of(batch)] for _ in range(2))
    assert first != second
    assert sorted(first) == sorted(second) == list(range(900))


@pytest.mark.parametrize("name", [*ONE_OF_EACH, "a.tar"])
def test_workers_ranks_and_resuming_past_the_budget(name, tmp_path):
    dataset = bl.read(shards(tmp_path, name, 2, 504), budget=SMALL)
    assert_runs_anywhere(dataset.shuffle().map(lambda sample: sample).padded_batch(42), ids_of)


def test_workers_ranks_and_resuming_within_the_budget(tmp_path):
    dataset = bl.read(shards(tmp_path, "a.json", 2, 100))
    assert_runs_anywhere(dataset.shuffle().map(lambda sample: sample).bucket_batch(8, by="ids"), ids_of)


@pytest.mark.parametrize("name", LARGE_RECORDS)
def test_large_local_records_get_a_full_shuffle_at_any_size(name, tmp_path):
    paths = shards(tmp_path, name, 2, 12, LARGE_RECORDS)
    whole, alone = (bl.read(paths, **options) for options in ({}, {"budget": SMALL}))
    assert exact(list(alone.shuffle(seed=0).padded_batch(5))) == exact(list(whole.shuffle(seed=0).padded_batch(5)))
    assert list(map(id_of, alone.select([3, 3, 23]))) == [3, 3, 23]
    if name == "a.tar":
        assert_runs_anywhere(alone.shuffle().batch(3), ids_of)
    paths[0].write_bytes(paths[0].read_bytes()[:20_000])
    samples, errors = survivors(bl.read(paths, budget=SMALL))
    assert (samples, errors) == survivors(bl.read(paths))
    assert 1 <= len(errors) <= 2
    assert all(value is not None for sample in samples for value in sample.values())


def test_a_small_file_gives_each_rank_its_own_lines(tmp_path):
    path = saved(tmp_path, "a.jsonl", json_lines({"id": id} for id in range(12)))
    seen = []
    for rank in range(2):
        with bl.DataLoader(bl.read(path).map(id_of), shard=(rank, 2), num_workers=3) as loader:
            seen.append(set(loader))
    assert list(map(len, seen)) == [6, 6]
    assert seen[0] | seen[1] == set(range(12))


PLANS = {
    "shuffle": lambda data: data.shuffle(seed=0),
    "split": lambda data: data.split([0.9, 0.1])[0].shuffle(seed=0),
    "validation": lambda data: data.split([0.9, 0.1])[1],
    "stratified": lambda data: data.split([0.5, 0.5], stratify=np.arange(len(data)) % 3)[0].map(str).shuffle(seed=0),
    "filter": lambda data: data.filter(lambda line: int(line) % 3).shuffle(seed=0),
    "skip": lambda data: data.skip(777).shard(2, 1).shuffle(seed=0),
    "fixed order": lambda data: data.shuffle(seed=1, reshuffle=False).skip(500).shuffle(seed=0),
    "concatenate": lambda data: data.concatenate(bl.ArrayDataset(["-1", "-2"])).shuffle(seed=0),
    "endless": lambda data: data.repeat().shuffle(seed=0).take(len(data)),
    "select": lambda data: data.select(np.arange(len(data))[::-2]).shuffle(seed=0),
    "enumerate": lambda data: data.enumerate().shuffle(seed=0).map(lambda number, line: line),
    "mix": lambda data: bl.Dataset.mix([data.shuffle(seed=0), bl.ArrayDataset(["-1"])], [99, 1], seed=0),
}


@pytest.mark.parametrize("name", PLANS)
def test_plans_over_a_file_past_the_budget_read_it_about_once(name, tmp_path, bytes_read):
    path = saved(tmp_path, "a.txt", "".join(f"{id:0100}\n" for id in range(12_000)))
    budget = 4 * SMALL
    dataset = PLANS[name](bl.read(path, budget=budget))
    bytes_read.clear()
    with warnings.catch_warnings(action="error"):
        ids = [int(id) for batch in dataset.batch(16) for id in batch]
    assert sum(bytes_read) < 1.3 * path.stat().st_size
    assert len({id for id in ids if id >= 0}) == sum(id >= 0 for id in ids) > 1000
    if name in ("shuffle", "filter", "skip", "concatenate", "endless", "select", "enumerate"):
        assert sorted(ids) == sorted(map(int, PLANS[name](bl.read(path))))


def test_a_compressed_file_is_opened_once_an_epoch_however_few_rows_a_read_takes(tmp_path, monkeypatch):
    content = "".join(f"{id:02000}\n" for id in range(1000)).encode()
    dataset = bl.read(saved(tmp_path, "a.txt.gz", gzip.compress(content)), budget=4 * SMALL)
    opened, real = [], streams.decompressed_chunks
    monkeypatch.setattr(streams, "decompressed_chunks", lambda *arguments: opened.append(1) or real(*arguments))
    assert sorted(map(int, dataset.shard(3, 0).shuffle(seed=0))) == list(range(0, 1000, 3))
    assert len(opened) == 1


def test_stratifying_by_a_field_reads_a_file_past_the_budget_once(tmp_path, bytes_read):
    path = saved(tmp_path, "a.jsonl", json_lines({"id": id, "class": f"c{id % 3}"} for id in range(4000)))
    dataset = bl.read(path, budget=SMALL)
    bytes_read.clear()
    train = dataset.split([0.7, 0.3], stratify="class")[0]
    assert sum(len(batch["id"]) for batch in train.shuffle(seed=0).batch(32)) == 2800
    assert sum(bytes_read) < 2.3 * path.stat().st_size


def test_the_parts_of_a_file_past_the_budget_are_disjoint_and_spread(tmp_path):
    train, valid = bl.read(shards(tmp_path, "a.txt", 1, 4000), budget=SMALL).split([0.9, 0.1])
    train, valid = list(map(int, train)), list(map(int, valid))
    assert sorted(train + valid) == list(range(4000))
    assert len(valid) == 400
    assert np.histogram(valid, 4, (0, 4000))[0].min() > 70


def test_reading_past_the_budget_in_random_order_warns(tmp_path):
    dataset = bl.read(shards(tmp_path, "a.txt", 1, 8000), budget=SMALL).sample(64, seed=0).batch(64)
    with pytest.warns(RuntimeWarning, match="random order.*budget="):
        assert len(next(iter(dataset))) == 64


def test_later_epochs_within_the_budget_read_nothing(tmp_path):
    paths = shards(tmp_path, "a.parquet", 2, 100)
    loader = bl.DataLoader(bl.read(paths).shuffle(seed=0).padded_batch(10))
    list(loader)
    for path in paths:
        path.unlink()
    assert sorted(id for batch in loader for id in ids_of(batch)) == list(range(200))


def test_resuming_deep_in_a_large_file_reads_only_the_open_blocks(tmp_path, bytes_read):
    path = saved(tmp_path, "a.jsonl", json_lines({"id": id, "text": "x" * 100} for id in range(20_000)))

    def loader():
        return bl.DataLoader(bl.read(path, budget=4 * SMALL).shuffle(seed=0).batch(20))

    first = loader()
    batches = iter(first)
    list(islice(batches, 900))
    state, expected = through_json(first.state_dict()), next(batches)
    eventually(lambda: not any(thread.name.startswith("batchloom-read") for thread in threading.enumerate()))
    bytes_read.clear()
    second = loader()
    second.load_state_dict(state)
    assert exact(next(iter(second))) == exact(expected)
    assert sum(bytes_read) < path.stat().st_size / 15


def test_a_state_is_refused_under_a_budget_that_gives_another_order(tmp_path):
    paths = shards(tmp_path, "a.txt", 1, 4000)
    first, second = (bl.DataLoader(bl.read(paths, budget=size).shuffle(seed=0)) for size in (SMALL, 2 * SMALL))
    with pytest.raises(ValueError, match="another plan"):
        second.load_state_dict(first.state_dict())


@pytest.mark.parametrize(("name", "files"), [("a.txt", 1), ("a.csv.gz", 20)])
def test_a_class_sorted_file_is_mixed(name, files, tmp_path):
    dataset = bl.read(shards(tmp_path, name, files, 20_000 // files), budget=8 * SMALL).shuffle(seed=0)
    ids = np.array([ids_of(batch) for batch in dataset.batch(100)])
    assert np.mean([len(set(batch // 2000)) for batch in ids]) > 4
    assert np.mean(np.abs(np.diff(ids)) == 1) < 0.01


def test_a_dataset_is_pickled_without_its_rows(tmp_path):
    dataset = bl.read(saved(tmp_path, "a.txt", "".join(f"{id}\n" for id in range(50_000)))).shuffle(seed=0)
    first = dataset[0]
    assert len(data := pickle.dumps(dataset)) < 10_000
    assert pickle.loads(data)[0] == first


def test_an_abandoned_pass_leaves_no_thread_and_no_open_file(tmp_path):
    psutil = pytest.importorskip("psutil")
    dataset = bl.read(shards(tmp_path, "a.csv.gz", 4, 1000), budget=SMALL).shuffle(seed=0)
    assert len(list(dataset.take(500))) == 500
    eventually(lambda: not any(thread.name.startswith("batchloom-read") for thread in threading.enumerate()))
    del dataset
    gc.collect()
    assert not [file for file in psutil.Process().open_files() if file.path.startswith(str(tmp_path))]


def test_a_disk_cache_sees_that_its_file_has_changed(tmp_path):
    for line in "ab":
        assert list(bl.read(saved(tmp_path, "a.txt", "x\n" * 50 + line)).cache(tmp_path / "cache"))[-1] == line
