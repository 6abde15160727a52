"""When a disk cache is filled again. Each change is made where none of the three probed samples shows it."""

import argparse
import os
import random
import sqlite3
import sys
import warnings
from collections import defaultdict
from os import getenv

import numpy as np
import pytest
from PIL import Image

import batchloom as bl
from batchloom import Dataset
from tests.checks import output_of, plain

TEXTS = ["a", "b" * 200, "c", "d", "e"]
MAX = 128
calls = []


def cut(texts):
    return [list(text.encode())[:MAX] for text in texts]


def helper(number):
    return number


def test_a_global_that_a_comprehension_names(tmp_path, monkeypatch):
    def longest():
        return max(map(len, bl.ArrayDataset(TEXTS).map(cut, batched=True).cache(tmp_path)))

    assert longest() == 128
    monkeypatch.setattr(sys.modules[__name__], "MAX", 16)
    assert longest() == 16


class Limit:
    bound = 900

    def __call__(self, number):
        return self.allows(number)

    def allows(self, number):
        return number < self.bound


def test_attributes_helpers_and_the_environment(tmp_path, monkeypatch):
    def count(keep):
        return len(list(Dataset.range(1000).filter(keep).cache(tmp_path)))

    args, settings, limit = argparse.Namespace(n=900), {"n": 900}, Limit()
    monkeypatch.setenv("BOUND", "900")
    monkeypatch.setattr(sys, "argv", ["", "900"])
    for keep, change in [
        (lambda x: x < args.n, lambda: setattr(args, "n", 100)),
        (lambda x: x < settings["n"], lambda: settings.update(n=100)),
        (limit, lambda: monkeypatch.setattr(Limit, "bound", 100)),
        (limit.allows, lambda: setattr(limit, "bound", 100)),
        (lambda x: helper(x) < 900, lambda: monkeypatch.setattr(sys.modules[__name__], "helper", lambda x: 9 * x)),
        (lambda x: x < int(getenv("OTHER", "900")), lambda: monkeypatch.setenv("OTHER", "100")),
        (lambda x: x < int(sys.argv[1]), lambda: monkeypatch.setattr(sys, "argv", ["", "100"])),
        (lambda x: x < int(os.environ["BOUND"]), lambda: monkeypatch.setenv("BOUND", "100")),
    ]:
        monkeypatch.setattr(Limit, "bound", 900)
        assert count(keep) == 900
        change()
        assert count(keep) == 100


def test_what_the_code_does_not_name_or_changes_itself_is_no_reason_to_fill_again(tmp_path):
    args, memo = argparse.Namespace(scale=2, rate=0.1), {}

    def scaled(number):
        calls.append(number)
        return memo.setdefault(number, number * args.scale)

    list(Dataset.range(50).map(scaled).cache(tmp_path))
    args.rate, before = 0.5, len(calls)
    assert list(Dataset.range(50).map(scaled).cache(tmp_path)) == list(range(0, 100, 2))
    assert len(calls) == before + 3


def test_another_process_takes_the_cache_of_a_librarys_object(tmp_path):
    program = """
        import logging, re, sys, threading, pandas, batchloom as bl
        frame, words, lock = pandas.DataFrame({"w": ["x", sys.argv[2], "z", "z"]}), {"a", "b", "c"}, threading.Lock()
        pattern, log, calls = re.compile("[a-z]"), logging.getLogger("mine"), []
        def look(n):
            with lock:
                log.debug(calls.append(n))
            return frame.w[n % 4 * (n < 4)] * (n in {1, 2} or "a" in words) * bool(pattern.match("a"))
        print(list(bl.Dataset.range(9).map(look).cache(sys.argv[1]))[1], len(calls))
    """
    assert [output_of(program, tmp_path, word) for word in "yyq"] == ["y 9", "y 3", "q 9"]


def test_a_generator_is_read_again_unless_it_has_a_key(tmp_path):
    def count(**options):
        return len(list(Dataset.from_generator(lambda: path.read_text().split()).cache(tmp_path / "cache", **options)))

    (path := tmp_path / "lines").write_text("x\n" * 100)
    assert count() == 100
    with pytest.warns(UserWarning, match="key="):
        assert count() == 100
    path.write_text("x\n" * 1000)
    with warnings.catch_warnings(action="ignore"):
        assert count() == 1000
    assert count(key="v1") == 1000
    path.write_text("x\n" * 5)
    assert count(key="v1") == 1000
    path.write_text("y\n" * 5)
    assert count(key="v1") == 5


def test_what_cannot_be_seen_into_is_said(tmp_path):
    database = sqlite3.connect(":memory:")
    dataset = Dataset.range(3).map(lambda n: database.execute("select ?", [n]).fetchone()[0])
    list(dataset.cache(tmp_path))
    with pytest.warns(UserWarning, match="database may change unseen, as it is a Connection.*key="):
        assert list(dataset.cache(tmp_path)) == [0, 1, 2]
    database.close()


@pytest.mark.parametrize("way", ["list", "csv", "own code", "on workers"])
def test_a_file_that_the_samples_name(tmp_path, way):
    paths = [str(tmp_path / f"{number}.png") for number in range(9)]
    for path in paths:
        Image.new("L", (2, 2)).save(path)
    (tmp_path / "a.csv").write_text("image,n\n" + "".join(f"{path},1\n" for path in paths))

    def pixel():
        if way in ("list", "csv"):
            source = bl.ArrayDataset(paths) if way == "list" else bl.read(tmp_path / "a.csv")
            images = source.map_images().map(lambda row: row["image"] if way == "csv" else row)
        else:
            images = Dataset.range(9).map(lambda n: np.array(Image.open(tmp_path / f"{n}.png")))
        with bl.DataLoader(images.cache(tmp_path / "cache"), num_workers=int(way == "on workers")) as loader:
            return list(loader)[2].max()

    assert pixel() == 0
    written = (tmp_path / "cache" / "batchloom.cache").stat().st_mtime_ns
    assert pixel() == 0
    assert (tmp_path / "cache" / "batchloom.cache").stat().st_mtime_ns == written
    Image.new("L", (2, 2), 200).save(paths[2])
    assert pixel() == 200


class Held(bl.Dataset):
    def __init__(self, values):
        self.values = values

    def __len__(self):
        return len(self.values)

    def __getitem__(self, index):
        return self.values[index]


def test_a_users_dataset_with_other_data(tmp_path):
    for key, changes in ("v1", [[1] * 5, [2] * 5, [2] * 6]), (None, [[1] * 5, [1, 7, 1, 1, 1]]):
        for values in changes:
            assert list(Held(values).cache(tmp_path, key=key)) == values


def test_an_inner_draw_is_not_frozen():
    inner = Dataset.range(3).random_map(lambda x, rng: rng.random(), seed=0)
    with pytest.raises(ValueError, match=r"Put cache\(\) before random_map"):
        list(Dataset.range(2).interleave(lambda n: inner, 2).skip_errors().cache())


def test_options_of_the_librarys_own_stages_count_under_a_key(tmp_path):
    gaps = Dataset.from_tensor_slices({"x": [1, None, 3, 4, 5]})
    for value in 0, 9:
        assert plain(gaps.fill(value).cache(tmp_path, key="k"))[1] == {"x": value}


def test_a_vocabulary_that_the_code_adds_to(tmp_path):
    for number in 1, 77:
        ids = defaultdict(int, a=0, b=number, c=2, d=3, e=4)
        assert (
            Dataset.from_sequence([*"abcde", "new"]).map(lambda word, ids=ids: ids[word]).cache(tmp_path)[1] == number
        )


def test_an_attribute_is_not_taken_for_a_global_of_its_name(tmp_path, monkeypatch):
    def written():
        list(Dataset.range(5).map(lambda n: argparse.Namespace(MAX=n).MAX).cache(tmp_path))
        return (tmp_path / "batchloom.cache").stat().st_mtime_ns

    first = written()
    monkeypatch.setattr(sys.modules[__name__], "MAX", 16)
    assert written() == first


@pytest.mark.filterwarnings("ignore:the cache")
@pytest.mark.parametrize("way", ["in memory", "on disk", "restored", "listed", "held"])
def test_files_behind_the_code(tmp_path, way):
    (folder := tmp_path / "data").mkdir()
    paths = [folder / str(number) for number in range(6)]
    for path in paths[::2] if way in ("restored", "listed") else paths:
        path.write_text("1")

    def values():
        if way == "listed":
            return list(Dataset.range(6).filter(lambda n: str(n) in os.listdir(folder)).cache(tmp_path / "a"))
        if way == "held":
            return list(Dataset.range(6).map(lambda n: os.stat(paths[n]).st_size).cache(tmp_path / "a"))
        texts = Dataset.range(6).map(lambda n: (folder / str(n)).read_text()).skip_errors()
        texts = texts if way == "restored" else texts.cache(tmp_path / "b" if way == "on disk" else None)
        return list(texts.map(int).cache(tmp_path / "a"))

    before = values()
    paths[1].write_text("22")
    assert values() != before


def test_the_key_of_an_earlier_cache_counts(tmp_path):
    for key, scale in ("v1", 1), ("v2", 2):
        inner = Dataset.range(5).map(lambda n, scale=scale: n * scale).cache(tmp_path / "a", key=key)
        assert inner.map(abs).cache(tmp_path / "b", key="k")[1] == scale


def test_a_key_stands_for_a_source_that_draws_or_is_gone(tmp_path):
    draws = Dataset.from_generator(lambda: (random.random() for _ in range(9)))
    assert list(draws.cache(tmp_path / "a", key="k")) == list(draws.cache(tmp_path / "a", key="k"))
    (path := tmp_path / "lines").write_text("x y")
    lines = Dataset.from_generator(lambda: path.read_text().split())
    list(lines.cache(tmp_path / "b", key="k"))
    path.unlink()
    assert list(lines.cache(tmp_path / "b", key="k")) == ["x", "y"]
