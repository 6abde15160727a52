"""Parquet, Arrow and NumPy files."""

import datetime
import decimal
import json
import random

import numpy as np
import pyarrow as pa
import pytest

import batchloom as bl
from batchloom.files.format import OBJECT_BYTES
from batchloom.files.formats.arrow.columns import weight
from tests.checks import exact, plain
from tests.files import fuzzing
from tests.files.writing import SMALL, WRITERS, arrow, parquet, saved, survivors

WRITE = {
    "a.parquet": lambda table: parquet(table, row_group_size=2),
    "a.feather": lambda table: arrow(table, 2),
    "a.arrow": lambda table: arrow(table, 2, stream=True),
}
COLUMNS = {
    "int8": ([1, -2, None, 4, 5], pa.int8()),
    "uint64": ([2**64 - 1, 0, None, 2**53 + 1, 1], pa.uint64()),
    "bool": ([True, False, None, True, False], pa.bool_()),
    "text": (["007", "", None, "NA", "é"], pa.large_string()),
    "category": (["a", "b", None, "a", "a"], pa.dictionary(pa.int32(), pa.string())),
    "bytes": ([b"\0", b"", None, b"a\0", b"\xff"], pa.binary()),
    "decimal": ([decimal.Decimal("1.10"), None, None, None, decimal.Decimal("-2.25")], pa.decimal128(5, 2)),
    "day": ([datetime.date(2024, 1, day) for day in range(1, 6)], pa.date32()),
    "moment": ([datetime.datetime(2024, 1, 1, 2, 3), None, None, None, None], pa.timestamp("us")),
    "list": ([[1], [], None, [2, None], [3, 4]], pa.list_(pa.int16())),
    "pairs": ([[[1, 2]], [], [[3, 4], [5, 6]], None, []], pa.list_(pa.list_(pa.int32(), 2))),
    "lists": ([[[1], [2, 3]], [[]], [None], None, []], pa.list_(pa.list_(pa.int32()))),
    "words": ([["a"], ["b", "c"], None, [None], []], pa.list_(pa.string())),
    "struct": ([{"a": 1, "b": ["x"]}, {"a": None, "b": []}, None, {"a": 2, "b": None}, {"a": 3, "b": []}], None),
    "turns": ([[{"who": "a"}, {"who": "b"}], [], None, [None], [{"who": None}]], None),
    "map": ([[("a", 1)], [], None, [("b", 2), ("c", None)], []], pa.map_(pa.string(), pa.int8())),
    "nothing": ([None] * 5, pa.null()),
}


@pytest.mark.parametrize("name", WRITE)
def test_every_type_keeps_its_values_and_shape_and_a_gap_is_none(name, tmp_path):
    table = pa.table({key: pa.array(values, kind) for key, (values, kind) in COLUMNS.items()})
    dataset = bl.read(saved(tmp_path, name, WRITE[name](table)))
    assert [plain(dataset[row]) for row in range(5)] == plain(dataset) == table.to_pylist()


@pytest.mark.parametrize("name", WRITE)
def test_a_column_has_one_dtype_in_batches_with_and_without_gaps(name, tmp_path):
    names = ["int8", "list", "pairs", "day"]
    table = pa.table({key: pa.array(*COLUMNS[key]) for key in COLUMNS})
    first, second, _ = bl.read(saved(tmp_path, name, WRITE[name](table)), columns=names).padded_batch(2)
    assert exact(first) == exact(
        {
            "int8": np.array([1, -2], object),
            "list": np.array([[1], [0]], np.int16),
            "pairs": np.array([[[1, 2]], [[0, 0]]], np.int32),
            "day": np.array(["2024-01-01", "2024-01-02"], "M8[D]"),
        }
    )
    assert second["int8"].tolist() == [None, 4]


def test_views_with_gaps(tmp_path):
    values = [{"s": "x"}, None, {"s": None}, None]
    table = pa.table({"a": pa.array(values, pa.struct([("s", pa.string_view())]))})
    assert plain(bl.read(saved(tmp_path, "a.arrow", arrow(table)))) == table.to_pylist()


def test_views_weigh_the_same_with_any_pyarrow_and_may_lie_in_maps(tmp_path):
    views = pa.array(["a", "x" * 30, None, "y" * 50] * 5, pa.string_view())
    (batch, *_) = pa.ipc.open_file(arrow(pa.table({"a": views}), 7)).read_all().to_batches()
    assert weight(batch["a"]) == 513 + 7 * OBJECT_BYTES
    table = pa.table({"a": pa.array([[("k", 1)]], pa.map_(pa.string_view(), pa.int8()))})
    assert list(bl.read(saved(tmp_path, "a.arrow", arrow(table)))) == table.to_pylist()


def test_batches_and_samples_are_the_users_to_change(tmp_path):
    tensors = pa.FixedShapeTensorArray.from_numpy_ndarray(np.arange(12, dtype=np.float32).reshape(2, 2, 3))
    dataset = bl.read(saved(tmp_path, "a.arrow", arrow(pa.table({"x": tensors, "words": [["a"], ["b"]]}))))
    batch, sample = dataset.batch(2)[0], dataset[1]
    batch["x"][:] = sample["x"][:] = 0
    batch["words"][1].clear(), sample["words"].clear()
    assert plain(dataset[1]) == {"x": [[6, 7, 8], [9, 10, 11]], "words": ["b"]}


def test_a_changed_schema_names_both_files(tmp_path):
    def files(*columns):
        return [saved(tmp_path, f"{n}.parquet", parquet(pa.table(each))) for n, each in enumerate(columns)]

    with pytest.raises(ValueError, match="'a' is int64 in .*0.parquet, but string in .*1.parquet"):
        bl.read(files({"a": [1]}, {"a": ["x"]}))
    with pytest.raises(ValueError, match="1.parquet has 'b', but .*0.parquet has not"):
        bl.read(files({"a": [1]}, {"a": [2], "b": [3]}))
    with pytest.raises(ValueError, match="'a' is struct<x: int64>"):
        bl.read(files({"a": [{"x": 1}]}, {"a": [{"y": 1}]}))
    alike = files({"a": [None], "b": [[]], "c": ["x"]}, {"c": pa.array(["y"], pa.large_string()), "b": [[1]], "a": [2]})
    assert plain(bl.read(alike)) == [{"a": None, "b": [], "c": "x"}, {"a": 2, "b": [1], "c": "y"}]


def test_a_cut_shard_and_a_damaged_row_group_are_listed_and_the_rest_load(tmp_path):
    values = [random.Random(row).randbytes(8).hex() for row in range(6)]
    data = parquet(pa.table({"a": values}), row_group_size=2, compression="none", write_page_checksum=True)
    saved(tmp_path, "0.parquet", data.replace(values[2].encode(), b"x" * 16))
    cut = saved(tmp_path, "1.parquet", data[:-20])
    samples, errors = survivors(bl.read(tmp_path))
    assert [sample["a"] for sample in samples] == values[:2] + values[4:]
    assert "0.parquet, row 3: row group 1 is cut short or damaged" in errors[0]
    assert errors[2].startswith(f"{cut}: the file is cut short")
    with pytest.raises(ValueError, match="1.parquet: the file is cut short"):
        bl.read(cut)


def test_no_damaged_byte_of_a_footer_or_an_archive_ends_the_process(tmp_path):
    """Fuzzing found Parquet footers that made PyArrow abort, and zip offsets before the start of the file."""
    for name in "a.parquet", "a.npz":
        data = WRITERS[name](range(3))
        places = [place for place in range(1, len(data)) if data[place - 1] == 0x15 or data[place] in (0x26, 0x36)]
        for place in places if name == "a.parquet" else range(len(data) - 22, len(data)):
            content = b"\x7e" if data[place] not in (0x26, 0x36) else bytes([data[place] + 0x10, 0])
            fuzzing.outcome(saved(tmp_path, name, data[:place] + content + data[place + 1 :]))


def test_an_index_outside_its_dictionary_is_damage(tmp_path):
    data = parquet(pa.table({"a": list("abc") * 8}), compression="none")
    packed = bytes.fromhex("244992")  # 0, 1, 2, 0, ... in two bits each
    samples, errors = survivors(bl.read(saved(tmp_path, "a.parquet", data.replace(packed, b"\xff" * 3))))
    assert (len(samples), len(errors)) == (0, 24)


def test_a_cut_arrow_stream_gives_its_whole_batches(tmp_path):
    data = arrow(pa.table({"a": range(300)}), 100, stream=True)
    samples, (error,) = survivors(bl.read(saved(tmp_path, "a.arrow", data[:-100])))
    assert samples == [{"a": row} for row in range(200)]
    assert "a.arrow, row 201: from here on the file is cut short" in error


def test_a_stream_with_dictionaries_is_shuffled_past_the_budget(tmp_path):
    table = pa.table({"a": pa.array([f"{row % 7}" for row in range(3000)]).dictionary_encode(), "id": range(3000)})
    path = saved(tmp_path, "a.arrow", arrow(table, 100, stream=True))
    assert sorted(plain(bl.read(path, budget=SMALL).shuffle(seed=0)), key=lambda row: row["id"]) == table.to_pylist()


def test_the_folders_of_a_partitioned_table_are_columns(tmp_path):
    for folder, value in ("lang=de%2Fat/year=2024", 1), ("lang=__HIVE_DEFAULT_PARTITION__/year=07", 2):
        saved(tmp_path, f"{folder}/part-0", parquet(pa.table({"a": [value]})))
    saved(tmp_path, "_SUCCESS", "")
    assert plain(bl.read(tmp_path)) == [{"a": 2, "lang": None, "year": "07"}, {"a": 1, "lang": "de/at", "year": "2024"}]
    assert plain(bl.read(tmp_path, columns="year")) == [{"year": "07"}, {"year": "2024"}]


def test_a_hugging_face_folder_gives_the_shards_that_its_state_lists(tmp_path):
    for name, value in ("data-00000-of-00002", 1), ("data-00001-of-00002", 2), ("cache-12ab", 3):
        saved(tmp_path, f"train/{name}.arrow", arrow(pa.table({"a": [value]}), stream=True))
    listed = [{"filename": f"data-0000{shard}-of-00002.arrow"} for shard in range(2)]
    saved(tmp_path, "train/state.json", json.dumps({"_data_files": listed}))
    saved(tmp_path, "train/dataset_info.json", "{}")
    saved(tmp_path, "dataset_dict.json", '{"splits": ["train"]}')
    assert plain(bl.read(tmp_path / "train")) == [{"a": 1}, {"a": 2}]
    with pytest.raises(ValueError, match="holds the splits 'train'"):
        bl.read(tmp_path)


@pytest.mark.parametrize("budget", [SMALL, 1 << 30])
@pytest.mark.parametrize(
    "array",
    [
        np.arange(60_000, dtype=np.float32).reshape(500, 40, 3),
        np.asfortranarray(np.arange(20_000).reshape(500, 40)),
        np.arange(20_000, dtype=">i8").reshape(500, 40),
        np.array(["a", "héllo"]),
        np.empty((0, 3)),
    ],
    ids=["plain", "fortran", "big-endian", "text", "empty"],
)
def test_an_array_reads_as_numpy_loads_it(array, budget, tmp_path):
    np.save(tmp_path / "a.npy", array)
    np.savez(tmp_path / "a.npz", x=array, other=np.zeros(7))
    for batches in (
        bl.read(tmp_path / "a.npy", budget=budget).batch(99),
        (batch["x"] for batch in bl.read(tmp_path / "a.npz", columns="x", budget=budget).batch(99)),
    ):
        batches = list(batches)
        assert [row for batch in batches for row in batch.tolist()] == array.tolist()
        assert all(batch.dtype == array.dtype.newbyteorder("=") and batch.flags.c_contiguous for batch in batches)


@pytest.mark.filterwarnings("ignore:Stored array in format 3.0")
def test_a_structured_array_gives_dicts(tmp_path):
    np.save(tmp_path / "a.npy", np.array([(1, [2, 3])], [("表", "i2"), ("b", "f4", 2)]))
    assert plain(bl.read(tmp_path / "a.npy")) == [{"表": 1, "b": [2, 3]}]


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (self.path, "w")


def test_bad_arrays_are_refused_and_no_pickle_is_loaded(tmp_path):
    objects = np.array([Trap(tmp_path / "sprung")])
    np.save(tmp_path / "a.npy", objects)
    np.savez(tmp_path / "a.npz", x=np.zeros(1), y=objects)
    np.savez(tmp_path / "b.npz", x=np.zeros(2), y=np.zeros(3))
    np.save(tmp_path / "b.npy", np.zeros(100))
    saved(tmp_path, "b.npy", (tmp_path / "b.npy").read_bytes()[:-8])
    causes = {"a.npy": "pickle", "a.npz": "'y' holds Python objects", "b.npz": "'y' has 3 rows", "b.npy": "cut short"}
    for name, cause in causes.items():
        with pytest.raises(ValueError, match=f"{name}.*{cause}"):
            bl.read(tmp_path / name)
    assert not (tmp_path / "sprung").exists()
