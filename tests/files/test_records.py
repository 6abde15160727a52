"""TFRecord, RecordIO and tar."""

import gzip
import random
import struct
import tarfile
import zlib

import numpy as np
import pytest

import batchloom as bl
from tests.checks import exact, plain
from tests.files import fuzzing, writing
from tests.files.writing import MAGIC, SMALL, example, field, labelled, recordio, saved, survivors, tar, tfrecord


def examples(folder, messages, **options):
    return bl.read(saved(folder, "a.tfrecord", b"".join(map(tfrecord, messages))), **options)


def test_features_are_scalars_arrays_or_none(tmp_path):
    first = {"one": -1, "many": [2**63 - 1, 300], "f": 0.5, "b": b"\0a", "bs": [b"x", b""], "gap": 1}
    second = {"gap": None, "bs": b"y", "b": b"", "f": 1.5, "many": [], "one": 2}
    dataset = examples(tmp_path, [example(first), example(second)])
    assert plain(dataset) == [first, second | {"bs": [b"y"]}]
    batch = dataset.padded_batch(2)[0]
    assert (batch["one"].dtype, batch["f"].dtype, batch["many"].shape) == (np.int64, np.float32, (2, 2))
    chosen = examples(tmp_path, [example(first)], columns=["one", "f"], lists="f")
    assert repr(plain(chosen)) == repr([{"one": -1, "f": [0.5]}])


def test_feature_lists_have_an_item_for_each_step(tmp_path):
    lists = {"ids": [1, 2], "frames": [[0.5, 1.5], [2.5, 3.5]], "words": [b"a"]}
    dataset = examples(tmp_path, [example({"n": 1}, lists), example({"n": 2}, {"ids": [], "frames": [[4.5, 5.5]]})])
    assert plain(dataset) == [{"n": 1, **lists}, {"n": 2, "ids": [], "frames": [[4.5, 5.5]], "words": None}]
    assert exact(dataset.padded_batch(2)[0]["frames"][1]) == exact(np.array([[4.5, 5.5], [0, 0]], np.float32))


def test_unpacked_values_are_read_like_packed_ones(tmp_path):
    features = {b"i": field(3, b"\x08\x01\x08\xac\x02"), b"f": field(2, b"\x0d" + struct.pack("<f", 0.5))}
    message = field(1, b"".join(field(1, field(2, value) + field(1, name)) for name, value in features.items()))
    assert plain(examples(tmp_path, [message])) == [{"i": [1, 300], "f": 0.5}]


@pytest.mark.parametrize("compress", [bytes, gzip.compress, zlib.compress, writing.zstd])
def test_compression_is_told_by_content(compress, tmp_path):
    path = saved(tmp_path, "a.tfrecord", compress(tfrecord(b"any") + tfrecord(b"")))
    assert list(bl.read(path, raw=True)) == [b"any", b""]


def test_a_length_that_looks_like_a_compression_header_is_a_length(tmp_path):
    assert list(examples(tmp_path, [bytes(0x9C78)], raw=True)) == [bytes(0x9C78)]


def test_each_damaged_tfrecord_is_listed_by_its_offset_and_the_rest_load(tmp_path):
    good = tfrecord(example({"a": 1}))
    huge = struct.pack("<Q", 1 << 60)
    bad = {
        good[:-5] + b"\2" + good[-4:]: "checksum is wrong",
        b"\x7f" + good[1:]: "checksum of the record's length",
        tfrecord(b"not a message"): "raw=True",
        huge + writing.masked_crc(huge): "larger than the limit",
        tfrecord(example({"a": 1}, {"a": [1]})): "two features are named 'a'",
        good[:-1]: "cut short",
    }
    data = b"".join(good + record for record in bad)
    path = saved(tmp_path, "a.tfrecord", data)
    samples, errors = survivors(bl.read(path))
    assert samples == [{"a": 1}] * len(bad)
    for error, (record, cause) in zip(errors, bad.items(), strict=True):
        assert error.startswith(f"{path}, offset {data.rindex(record)}: ")
        assert cause in error


def test_a_feature_may_not_change_its_type(tmp_path):
    with pytest.raises(ValueError, match="a.tfrecord: the feature 'a' is float in some records and int64 in others"):
        examples(tmp_path, [example({"a": 1}), example({"a": 0.5})])
    paths = [saved(tmp_path, f"{value}.tfrecord", tfrecord(example({"a": value}))) for value in (1, 0.5)]
    with pytest.raises(ValueError, match="'a' is int64 in .*1.tfrecord, but float in .*0.5.tfrecord"):
        bl.read(paths)


def test_the_order_of_features_does_not_depend_on_where_they_first_appear(tmp_path):
    messages = [example({"b": b"x" * 2000}), example({"a": 1})]
    assert list(examples(tmp_path, messages)[0]) == list(examples(tmp_path, messages, budget=SMALL)[0]) == ["a", "b"]


def test_recordio_parts_are_joined_and_labels_may_be_arrays(tmp_path):
    payloads = [b"", MAGIC * 3, b"x" + MAGIC, b"1234" + MAGIC + b"tail!"]
    path = saved(tmp_path, "a.rec", b"".join(recordio(labelled(data, [1.0, 2.0], 7)) for data in payloads))
    saved(tmp_path, "a.idx", "0\t0\n")
    expected = [{"data": data, "label": [1, 2], "id": 7} for data in payloads]
    assert plain(bl.read(path)) == plain(bl.read(tmp_path)) == plain(bl.read(f"{tmp_path}/a.*")) == expected
    assert list(bl.read(saved(tmp_path, "b.rec", b"".join(map(recordio, payloads))), raw=True)) == payloads


def test_each_damaged_recordio_record_is_listed_by_its_offset_and_the_rest_load(tmp_path):
    good = recordio(labelled(b"data", 1.0, 0))
    bad = {
        good[:4] + struct.pack("<I", 2**29 - 1) + good[8:]: "length is damaged",
        b"oops" + good[4:]: "no record begins here",
        good[:7] + b"\x60" + good[8:]: "out of order",
        recordio(b"short"): "raw=True",
        recordio(struct.pack("<IfQQ", 2**32 - 1, 0, 0, 0)): "raw=True",
        good[:-4]: "cut short",
    }
    data = b"".join(good + record for record in bad)
    samples, errors = survivors(bl.read(saved(tmp_path, "a.rec", data)))
    assert samples == [{"data": b"data", "label": 1, "id": 0}] * len(bad)
    for error, (record, cause) in zip(errors, bad.items(), strict=True):
        assert f"a.rec, offset {data.rindex(record)}: " in error
        assert cause in error


@pytest.mark.parametrize("target", fuzzing.TARGETS)
def test_random_damage_gives_only_clear_errors(target, tmp_path):
    for seed in range(100):
        fuzzing.TARGETS[target](random.Random(seed), tmp_path)


@pytest.mark.parametrize("format", [tarfile.GNU_FORMAT, tarfile.PAX_FORMAT, tarfile.USTAR_FORMAT])
def test_members_are_grouped_by_the_name_before_the_first_dot(format, tmp_path):
    folder, long = tarfile.TarInfo("v1.0"), "é/" * 40 + "b"
    folder.type = tarfile.DIRTYPE
    members = [(folder, None), ("v1.0/._a.jpg", b"?"), ("v1.0/a.jpg", b"1"), ("v1.0/a.seg.png", b""), ("README", b"?")]
    path = saved(tmp_path, "a.tar", tar([*members, (f"{long}.JPG", bytes(1024))], format) + tar([("../c.jpg", b"3")]))
    assert list(bl.read(path)) == [
        {"__key__": "v1.0/a", "jpg": b"1", "seg.png": b""},
        {"__key__": long, "jpg": bytes(1024), "seg.png": None},
        {"__key__": "../c", "jpg": b"3", "seg.png": None},
    ]
    assert bl.read(path, columns="jpg")[0] == {"jpg": b"1"}
    assert list(tmp_path.iterdir()) == [path]
    assert not (tmp_path.parent / "c.jpg").exists()


def test_labels_text_and_json_are_decoded_on_request_and_pickles_never(tmp_path):
    members = {"cls": b"7\n", "txt": "é".encode(), "json": b'{"a": [1]}', "pkl": b"cos\nabort\n(tR."}
    path = saved(tmp_path, "a.tar", tar([*((f"a.{name}", data) for name, data in members.items()), ("b.cls", b"cat")]))
    samples, (error,) = survivors(bl.read(path, decode=True))
    assert samples == [{"__key__": "a", "cls": 7, "txt": "é", "json": {"a": [1]}, "pkl": members["pkl"]}]
    assert "offset 4096: in the sample 'b', 'cls' cannot be decoded" in error


def test_links_and_repeated_members_are_bad_samples(tmp_path):
    link = tarfile.TarInfo("a.jpg")
    link.type, link.linkname = tarfile.SYMTYPE, str(saved(tmp_path, "private", "not for reading"))
    path = saved(tmp_path, "a.tar", tar([(link, None), ("b.jpg", b"1"), ("b.jpg", b"2"), ("c.jpg", b"3")]))
    samples, errors = survivors(bl.read(path))
    assert samples == [{"__key__": "c", "jpg": b"3"}]
    assert "'jpg' is a link" in errors[0]
    assert "two members are named 'jpg'" in errors[1]


@pytest.mark.parametrize("budget", [SMALL, 1 << 30])
def test_a_tar_file_that_is_cut_or_damaged_anywhere_gives_an_error_and_only_whole_samples(budget, tmp_path):
    whole = [{"__key__": key, "x": bytes(512), "y": b"y"} for key in "abc"]
    data = tar((f"{sample['__key__']}.{name}", sample[name]) for sample in whole for name in "xy")
    cuts = [data[:size] for size in range(2560, 6 * 1024 + 512, 256)]
    for content in [*cuts, *(data[:place] + b"?" + data[place + 1 :] for place in range(0, 6 * 1024, 1024))]:
        samples, errors = survivors(bl.read(saved(tmp_path, "a.tar", content), budget=budget))
        assert errors
        assert all(sample in whole for sample in samples)
        assert len(samples) >= (2 if len(content) == len(data) else len(content) // 2048 - 1)
