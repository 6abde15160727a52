"""Zip archives, brace patterns and idx files."""

import gzip
import io
import pickle
import struct
import zipfile

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import batchloom as bl
from batchloom.files import archives, streams
from batchloom.files.paths import find
from tests.checks import exact
from tests.files.servers import in_a_fork
from tests.files.writing import SMALL, WRITERS, id_of, saved, survivors, zipped

METHODS = [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED]


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("name", ["a.csv", "a.csv.gz", "a.json", "a.parquet", "a.arrow", "a.npy", "a.npz", "a.rec"])
def test_a_zip_reads_as_the_folder_that_it_holds(name, method, tmp_path):
    members = {f"d/{number}{name}": WRITERS[name](range(300 * number, 300 * number + 300)) for number in (1, 0)}
    members |= {"d/README.md": b"notes", f"__MACOSX/d/._{name}": b"junk"}
    for path, content in members.items():
        saved(tmp_path, f"plain/{path}", content)
    archive = saved(tmp_path, "data.zip", zipped(members, method))
    assert exact(list(bl.read(archive))) == exact(list(bl.read(tmp_path / "plain")))
    dataset = bl.read(archive, budget=SMALL).shuffle(seed=0)
    assert sorted(map(id_of, pickle.loads(pickle.dumps(dataset)))) == list(range(600))
    assert in_a_fork(lambda: sorted(map(id_of, dataset)) == list(range(600)))


def test_what_pandas_zips_is_read_alone_by_a_pattern_and_in_a_folder(tmp_path):
    pandas = pytest.importorskip("pandas")
    for number in range(2):
        pandas.DataFrame({"id": [number]}).to_csv(tmp_path / f"{number}.csv.zip", index=False)
    assert list(bl.read(tmp_path / "1.csv.zip")) == [{"id": 1}]
    assert list(bl.read(tmp_path / "*.zip")) == list(bl.read_csv(tmp_path)) == [{"id": 0}, {"id": 1}]


def test_an_archive_beside_what_was_unpacked_from_it_is_not_read_twice(tmp_path):
    for name in "a.csv.zip", "download.zip":
        saved(tmp_path, f"d/{name}", zipped({"a.csv": "id\n1\n"}))
    saved(tmp_path, "d/a.csv", "id\n1\n")
    assert list(bl.read(tmp_path / "d")) == [{"id": 1}]
    saved(tmp_path, "e/download.zip", zipped({"a.csv": "id\n2\n"}))
    assert list(bl.read(tmp_path / "e")) == [{"id": 2}]


def test_the_splits_of_an_archive_are_refused_with_a_path_into_it(tmp_path):
    archive = saved(
        tmp_path, "a.zip", zipped({"d/train.csv": "id\n1\n", "d/test.csv": "id\n2\n", "é/x.csv": "id\n3\n"})
    )
    with pytest.raises(ValueError, match=r"holds the splits.*a.zip/d/train\*"):
        bl.read(archive)
    for inside, ids in ("d/train*", [1]), ("d/test.csv", [2]), ("d/{train,test}.csv", [1, 2]), ("é", [3]):
        assert list(map(id_of, bl.read(f"{archive}/{inside}"))) == ids
    with pytest.raises(FileNotFoundError, match="a.zip/none.csv"):
        bl.read(archive / "none.csv")


@settings(max_examples=25, deadline=None)
@given(st.integers(0, 9), st.lists(st.tuples(st.integers(0, 90_000), st.integers(0, 40_000)), max_size=12))
def test_a_deflated_member_gives_any_range_in_any_order(tmp_path_factory, seed, ranges):
    rng = np.random.default_rng(seed)
    content = b"".join(rng.bytes(rng.integers(9000)) + bytes(rng.integers(9000)) for _ in range(8))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(archives, "MIN_SPACING", 5000)
        ((file,),) = find(saved(tmp_path_factory.mktemp("zip"), "a.zip", zipped({"a": content})), None)
    for start, size in ranges:
        assert streams.read_range(file, start, start + size) == content[start : start + size]


def test_what_is_wrong_with_an_archive_is_named(tmp_path):
    sound = zipped({"a.txt": "row\n" * 999})
    checksum = struct.pack("<I", zipfile.ZipFile(io.BytesIO(sound)).infolist()[0].CRC)
    for content, words in [
        (sound[:-30], "a.zip is cut short or damaged"),
        (sound.replace(checksum, bytes(4)), "a.zip/a.txt: its bytes in the archive are damaged"),
        (sound[:40] + bytes(8) + sound[48:], "a.zip/a.txt: its bytes in the archive are damaged"),
        (zipped({"a.txt": "row"}, zipfile.ZIP_BZIP2), "a.zip/a.txt: .*another method.*Unpack"),
    ]:
        with pytest.raises(ValueError, match=words):
            bl.read(saved(tmp_path, "a.zip", content))
    dataset = bl.read(saved(tmp_path, "a.zip", zipped({"a.txt": "old\n" * 3000})), budget=SMALL)
    saved(tmp_path, "a.zip", zipped({"a.txt": "newer\n" * 3000}))
    with pytest.raises(OSError, match="has changed"):
        list(dataset.skip_errors(None))


@pytest.mark.parametrize(
    ("pattern", "names"),
    [
        ("db-{008..010}", ["db-008", "db-009", "db-010"]),
        ("{9..11}%", ["9%", "10%", "11%"]),
        ("{b,a}/{1..0}", ["b/1", "b/0", "a/1", "a/0"]),
        ("{b,a}*", ["b1", "b2", "a1"]),
        ("{0..1}", ["{0..1}"]),
    ],
)
def test_braces_are_expanded_as_by_a_shell_unless_a_file_has_that_name(pattern, names, tmp_path):
    for name in names:
        saved(tmp_path, f"{name}.txt", name)
    assert list(bl.read(f"{tmp_path}/{pattern}.txt")) == names


def test_braces_that_name_a_missing_file_or_too_many_are_refused(tmp_path):
    saved(tmp_path, "0.txt", "0")
    with pytest.raises(FileNotFoundError, match="/1.txt"):
        bl.read(f"{tmp_path}/{{0..1}}.txt")
    with pytest.raises(ValueError, match="limit of 1,000,000 names"):
        bl.read(f"{tmp_path}/{{0..{10**30}}}.txt")


def idx(array, code):
    return (
        struct.pack(f">2xBB{array.ndim}I", code, array.ndim, *array.shape)
        + array.astype(array.dtype.newbyteorder(">")).tobytes()
    )


@pytest.mark.parametrize("name", ["train-images-idx3-ubyte", "t10k-images.idx3-ubyte", "a-idx3-ubyte.gz", "images"])
@pytest.mark.parametrize(("dtype", "code"), [("u1", 8), ("i4", 12), ("f8", 14)])
def test_idx_files_are_arrays(name, dtype, code, tmp_path):
    images = np.random.default_rng(0).integers(0, 256, (200, 28, 28)).astype(dtype)
    path = saved(tmp_path, name, (gzip.compress if name.endswith("gz") else bytes)(idx(images, code)))
    assert exact(bl.read(path).batch(200)[0]) == exact(images)
    assert exact(list(bl.read(tmp_path, budget=SMALL))) == exact(list(images))


def test_mnists_files_are_paired_by_zip_and_a_cut_one_is_an_error(tmp_path):
    images, labels = idx(np.ones((90, 28, 28), "u1"), 8), idx(np.arange(90, dtype="u1"), 8)
    paths = saved(tmp_path, "images-idx3-ubyte", images), saved(tmp_path, "labels-idx1-ubyte", labels)
    with pytest.raises(ValueError, match="Dataset.zip"):
        bl.read(tmp_path)
    assert [int(label) for _, label in bl.Dataset.zip(*map(bl.read, paths))] == list(range(90))
    with pytest.raises(ValueError, match="cut short"):
        bl.read(saved(tmp_path, "cut-idx3-ubyte", images[:-1]))
    good, errors = survivors(bl.read(saved(tmp_path, "cut-idx3-ubyte.gz", gzip.compress(images[:-1]))))
    assert not good and "cut short" in errors[0]
