"""Finding files, telling their format, and saved indexes."""

import os

import pytest

import batchloom as bl
from tests.files.writing import SMALL, WRITERS, id_of, saved


def test_folders_globs_lists_and_urls_give_the_same_files_in_order(tmp_path):
    paths = [saved(tmp_path, f"data/{name}.txt", name) for name in ("a [1]", "b/c", "d")]
    for name in ".DS_Store", "._a.txt", "__MACOSX/x.txt", ".ipynb_checkpoints/x.txt", "README.md":
        saved(tmp_path, f"data/{name}", "junk")
    (tmp_path / "link").symlink_to(tmp_path / "data")
    (tmp_path / "data/b/loop").symlink_to(tmp_path / "data")
    for named in paths, tmp_path / "data", f"file://{tmp_path}/data/", tmp_path / "link":
        assert list(bl.read(named)) == ["a [1]", "b/c", "d"]
    (tmp_path / "data/b/loop").unlink()
    assert list(bl.read(f"{tmp_path}/data/**/*.txt")) == ["a [1]", "b/c", "d"]
    assert list(bl.read(paths[::-1])) == ["d", "b/c", "a [1]"]


@pytest.mark.parametrize(
    ("names", "pattern"),
    [
        (["train-0.txt", "test-0.txt"], "train*"),
        (["en/Split-train/a.txt", "en/Split-eval/a.txt"], "en/Split-train"),
        (["dev_set_train.txt", "dev_set_val.txt"], "dev_set_train*"),
    ],
)
def test_a_folder_of_several_splits_is_refused_with_a_pattern_for_one(names, pattern, tmp_path):
    for name in names:
        saved(tmp_path, name, name)
    with pytest.raises(ValueError, match="holds the splits") as caught:
        bl.read(tmp_path)
    assert repr(f"{tmp_path}/{pattern}") in str(caught.value)
    assert list(bl.read(f"{tmp_path}/{pattern}")) == names[:1]
    assert len(bl.read(f"{tmp_path}/**/*.txt")) == 2


def test_a_relative_path_survives_a_change_of_folder(tmp_path, monkeypatch):
    saved(tmp_path, "a.parquet", WRITERS["a.parquet"]([1]))
    monkeypatch.chdir(tmp_path)
    dataset = bl.read("a.parquet")
    monkeypatch.chdir(tmp_path.parent)
    assert id_of(dataset[0]) == 1


@pytest.mark.parametrize("name", ["a.parquet", "a.arrow", "stream.arrow", "a.npy", "a.tfrecord.gz", "a.rec", "a.tgz"])
def test_a_binary_format_is_told_without_a_suffix(name, tmp_path):
    path = saved(tmp_path, "train-00000-of-00001", WRITERS[name]([4, 5]))
    assert list(map(id_of, bl.read(path))) == list(map(id_of, bl.read(tmp_path))) == [4, 5]


def test_a_format_that_is_given_picks_a_folders_files(tmp_path):
    saved(tmp_path, "a.csv", "a\nx\n"), saved(tmp_path, "b.jsonl", '{"b": 1}'), saved(tmp_path, "c.log", "line")
    saved(tmp_path, "notes.txt", "Where this came from")
    with pytest.raises(ValueError, match=r"several formats: .*a.csv is csv, .*b.jsonl is json\. .*'\*.csv'"):
        bl.read(tmp_path)
    assert list(bl.read(tmp_path, "jsonl")) == list(bl.read_json(tmp_path)) == [{"b": 1}]
    assert list(bl.read(tmp_path / "c.log", "text")) == ["line"]


@pytest.mark.parametrize(
    ("name", "options", "error", "words"),
    [
        ("none.csv", {}, FileNotFoundError, "no such file.*none.csv"),
        ("*.parquet", {}, FileNotFoundError, r"no file matches.*\*.parquet"),
        ("empty", {}, FileNotFoundError, "holds no files"),
        ("a.dat", {}, ValueError, "format of .*a.dat.*format=, one of 'csv'"),
        ("a.xlsx", {}, ValueError, "Save it as CSV"),
        ("a.txt", {"format": "xml"}, ValueError, "format must be"),
        ("a.txt", {"columns": ["a"]}, TypeError, "columns= is not an option for text"),
        ("a.txt", {"encoding": "rot13"}, ValueError, "not a text encoding"),
        ("a.txt", {"budget": 0}, ValueError, "budget"),
        ("a.txt", {"format": "parquet"}, ValueError, "a.txt.*not Parquet"),
        ("a.txt", {"format": "tar"}, ValueError, "a.txt, offset 0.*not a tar file"),
        ("pipe.txt", {}, OSError, "pipe.txt has no size"),
    ],
)
def test_what_cannot_be_read_is_refused_at_once(name, options, error, words, tmp_path):
    for each in "a.dat", "a.xlsx", "a.txt":
        saved(tmp_path, each, "some text\n" * 100)
    (tmp_path / "empty").mkdir()
    os.mkfifo(tmp_path / "pipe.txt")
    with pytest.raises(error, match=words):
        bl.read(tmp_path / name, **options)


def test_a_file_that_changes_while_in_use_is_an_error_that_cannot_be_skipped(tmp_path):
    dataset = bl.read(saved(tmp_path, "a.txt", "old\n" * 3000), budget=SMALL)
    saved(tmp_path, "a.txt", "new\n" * 3001)
    with pytest.raises(OSError, match="a.txt has changed"):
        list(dataset.skip_errors(None))


def test_only_a_whole_index_of_the_file_as_it_is_now_is_used(tmp_path, saved_indexes):
    path = saved(tmp_path, "a.txt", "1\n" * 3000)
    assert len(bl.read(path)) == 3000
    assert not saved_indexes.exists()
    assert len(bl.read(path, budget=SMALL)) == 3000
    (index,) = saved_indexes.iterdir()
    index.write_bytes(index.read_bytes().replace(b",512,", b",511,"))
    assert len(bl.read(path, budget=SMALL)) == 3000
    before = path.stat()
    path.write_text("123\n" * 1500)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert list(bl.read(path, budget=SMALL)) == ["123"] * 1500


def test_a_cache_folder_that_cannot_be_made_does_no_harm(tmp_path, monkeypatch):
    path = saved(tmp_path, "a.txt", "1\n" * 3000)
    monkeypatch.setenv("BATCHLOOM_CACHE", str(path))
    assert len(bl.read(path, budget=SMALL)) == 3000
