"""Binary files that are easily read wrong, and gaps in their columns."""

import datetime
import shutil
import subprocess

import numpy as np
import pyarrow as pa
import pytest

import batchloom as bl
from batchloom.files.streams import zstd
from tests.files.writing import SMALL, arrow, example, parquet, saved, survivors, tar, tfrecord


def test_a_tar_whose_samples_lie_apart_is_refused(tmp_path):
    members = [(name, b"1") for name in ("0.jpg", "1.jpg", "0.cls", "1.cls")]
    with pytest.raises(ValueError, match="a.tar: the members of the sample '0' are not neighbours.*--sort=name"):
        bl.read(saved(tmp_path, "a.tar", tar(members)))
    assert len(bl.read(saved(tmp_path, "twice.tar", tar(sorted(members) * 2)))) == 4


@pytest.mark.parametrize("format", ["gnu", "posix"])
@pytest.mark.parametrize("islands", [2, 30])
def test_a_sparse_member_is_a_bad_sample_between_good_ones(format, islands, tmp_path):
    if not shutil.which("tar") or b"GNU" not in subprocess.check_output(["tar", "--version"]):
        pytest.skip("needs GNU tar")
    saved(tmp_path, "0.bin", b"first"), saved(tmp_path, "2.bin", b"last")
    with open(tmp_path / "1.bin", "wb") as file:
        for island in range(islands):
            file.seek(island << 20), file.write(b"x" * 4096)
    subprocess.run(["tar", f"--format={format}", "-Scf", "a.tar", "0.bin", "1.bin", "2.bin"], cwd=tmp_path, check=True)
    if (tmp_path / "a.tar").stat().st_size > 1 << 20:
        pytest.skip("the file system keeps no holes")
    good, (error,) = survivors(bl.read(tmp_path / "a.tar"))
    assert [sample["bin"] for sample in good] == [b"first", b"last"]
    assert "sample '1'" in error and "sparse" in error


def test_int96_timestamps_keep_nanoseconds_unless_one_is_beyond_them(tmp_path):
    def write(name, times):
        table = pa.table({"at": times, "all": pa.ListArray.from_arrays([0, 1], times)})
        return saved(tmp_path, name, parquet(table, use_deprecated_int96_timestamps=True, store_schema=False))

    near = write("a.parquet", pa.array([1_000_001_001], pa.timestamp("ns")))
    far = write("b.parquet", pa.array([datetime.datetime(9999, 12, 31)]))
    assert str(bl.read(near)[0]["at"]) == "1970-01-01T00:00:01.000001001"
    assert str(bl.read(far, columns="all")[0]["all"][0]) == "9999-12-31T00:00:00.000000"
    assert [str(row["at"]) for row in bl.read([near, far])] == [
        "1970-01-01T00:00:01.000001",
        "9999-12-31T00:00:00.000000",
    ]


def test_zstd_with_a_long_window_or_a_skippable_frame_is_read(tmp_path):
    compressor = zstd.ZstdCompressor()
    frame = bytearray(compressor.compress(b"1\n2\n") + compressor.flush())
    frame[5] = (31 - 10) << 3  # the window that --long=31 declares, without the 2 GB that writing with it takes
    assert list(bl.read(saved(tmp_path, "a.txt.zst", frame))) == ["1", "2"]
    skippable = bytes.fromhex("502a4d1804000000") + len(frame).to_bytes(4, "little")
    assert list(bl.read(saved(tmp_path, "b.txt.zst", (skippable + frame) * 2))) == ["1", "2"] * 2


def test_an_absent_feature_is_named_though_another_has_mixed_kinds(tmp_path):
    path = saved(tmp_path, "a.tfrecord", tfrecord(example({"mixed": 1})) + tfrecord(example({"mixed": b"x"})))
    with pytest.raises(KeyError, match="a.tfrecord has no column 'absent'; it has 'mixed'"):
        bl.read(path, columns="absent")


def _table(values):
    numbers = pa.array(values, None if set(values) == {None} else pa.int32())
    inner = pa.StructArray.from_arrays([pa.array([value and True for value in values]).cast(pa.bool_())], ["flag"])
    return pa.table({"id": range(len(values)), "cls": numbers, "inner": inner, "pad": [b"x" * 200] * len(values)})


def _present(number, value, size):
    return {"id": number, "pad": b"x" * size} | ({} if value is None else {"cls": value})


def _tar(values, size=200):
    records = (_present(number, value, size) for number, value in enumerate(values))
    return tar(
        (f"{record['id']}.{name}", value if name == "pad" else b"%d" % value)
        for record in records
        for name, value in record.items()
    )


GAPPED = {
    "a.parquet": lambda values: parquet(_table(values), row_group_size=20),
    "uncounted.parquet": lambda values: parquet(_table(values), row_group_size=20, write_statistics=False),
    "a.arrow": lambda values: arrow(_table(values), 20),
    "a.tfrecord": lambda values: b"".join(tfrecord(example(_present(*each, 200))) for each in enumerate(values)),
    "a.tar": _tar,
    "large.tar": lambda values: _tar(values, 9000),
}


@pytest.mark.parametrize("name", GAPPED)
@pytest.mark.parametrize("budget", [SMALL, 1 << 30])
@pytest.mark.parametrize("last", [[7] * 99 + [None], [None] * 100, [7] * 100], ids=["one gap", "all gaps", "no gap"])
def test_integers_with_a_gap_in_any_file_have_one_dtype_from_the_first_batch(name, budget, last, tmp_path):
    paths = [saved(tmp_path, f"{at}{name}", GAPPED[name](values)) for at, values in enumerate([[7] * 200, last])]
    tabular = name.endswith(("parquet", "arrow"))
    options = {"decode": True} if name.endswith("tar") else {}
    dataset = bl.read(paths, columns=["id", "cls", "pad"] + ["inner"] * tabular, budget=budget, **options)
    batches = list(dataset.batch(10))
    assert {batch["cls"].dtype.kind for batch in batches} == {"O" if None in last else "i"}
    assert {batch["id"].dtype for batch in batches} == {np.dtype(np.int64)}
    if tabular:
        assert {batch["inner"]["flag"].dtype.kind for batch in batches} == {"O" if None in last else "b"}
    assert [sample["cls"] for sample in dataset] == [7] * 200 + last


def test_a_field_that_is_lost_to_damage_is_no_gap(tmp_path):
    content = _tar([7] * 5)
    dataset = bl.read(saved(tmp_path, "a.tar", content[: content.index(b"4.cls")]), decode=True)
    assert {batch["cls"].dtype.kind for batch in dataset.skip_errors(None).batch(2)} == {"i"}
