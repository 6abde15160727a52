"""Files that others wrote, against their formats' own readers."""

import csv
import gzip
import io
import json
import struct
import tarfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

import batchloom as bl
from tests.checks import plain


def files(folder, pattern):
    found = sorted(folder.glob(pattern))
    assert found
    return found


def test_csv(public_data):
    for path in [*files(public_data, "banking77/*.csv"), *files(public_data, "parquet-testing/*.csv")]:
        with path.open(newline="") as opened:
            expected = list(csv.reader(opened))[1:]
        assert [["" if cell is None else str(cell) for cell in row.values()] for row in bl.read(path)] == expected


def test_json(public_data):
    for path in files(public_data, "self-instruct/*.jsonl"):
        assert list(bl.read(path)) == list(map(json.loads, path.read_bytes().splitlines()))
    path = public_data / "banking77/categories.json"
    assert list(bl.read(path)) == json.loads(path.read_bytes())


def test_npy(public_data):
    for path in files(public_data, "npy-mnist/**/*.npy"):
        (batch,), expected = bl.read(path).batch(1000), np.load(path)
        assert (batch.dtype, batch.tobytes()) == (expected.dtype, expected.tobytes())


def _comparable(value):
    if isinstance(value, dict):
        return {key: _comparable(item) for key, item in value.items()}
    if isinstance(value, list | tuple | np.ndarray):
        return list(map(_comparable, value))
    if isinstance(value, np.datetime64):
        return int(value.astype(np.int64))
    value = plain(value)
    return repr(value) if isinstance(value, float) else value


def _without_times(kind):
    """Python's datetime cannot hold every timestamp."""
    if pa.types.is_struct(kind):
        return pa.struct([field.with_type(_without_times(field.type)) for field in kind])
    return pa.int64() if pa.types.is_timestamp(kind) else kind


def test_parquet(public_data):
    for path in files(public_data, "parquet-testing/*.parquet"):
        unit = "us" if path.name == "int96_from_spark.parquet" else None  # it has the year 9999
        try:
            table = pq.ParquetFile(path, coerce_int96_timestamp_unit=unit).read()
        except OSError:  # an older PyArrow refuses some of them
            with pytest.raises(ValueError, match=path.name):
                list(bl.read(path))
            continue
        table = table.cast(pa.schema([field.with_type(_without_times(field.type)) for field in table.schema]))
        assert _comparable(list(bl.read(path))) == _comparable(table.to_pylist()), path.name


def test_webdataset(public_data):
    for path in [*files(public_data, "webdataset/*.tar"), public_data / "webdataset/sample.tgz"]:
        with tarfile.open(path) as archive:
            expected = [(member.name, archive.extractfile(member).read()) for member in archive if member.isfile()]
        samples = [(sample.pop("__key__"), sample) for sample in bl.read(path)]
        assert [(f"{key}.{name}", data) for key, sample in samples for name, data in sample.items()] == expected


def test_recordio(public_data):
    expected = json.loads((public_data / "recordio/expected.json").read_text())
    images, parts = (plain(bl.read(public_data / "recordio" / name)) for name in ("images.rec", "parts.rec"))
    shapes = [list(np.asarray(Image.open(io.BytesIO(sample["data"]))).shape) for sample in images]
    assert [{"label": s["label"], "shape": shape} for s, shape in zip(images, shapes, strict=True)] == expected[
        "images.rec"
    ]
    assert [(s["label"], s["data"].hex()) for s in parts] == [
        (e["label"], e["payload_hex"]) for e in expected["parts.rec"]
    ]


def _sequence_example():
    """TensorFlow's message, declared for Google's own parser."""
    descriptors = pytest.importorskip("google.protobuf.descriptor_pb2")
    factory = pytest.importorskip("google.protobuf.message_factory")
    kinds = descriptors.FieldDescriptorProto
    optional, repeated = kinds.LABEL_OPTIONAL, kinds.LABEL_REPEATED
    messages = {
        "Bytes": [("value", repeated, kinds.TYPE_BYTES)],
        "Floats": [("value", repeated, kinds.TYPE_FLOAT)],
        "Integers": [("value", repeated, kinds.TYPE_INT64)],
        "Feature": [(name.lower(), optional, name) for name in ("Bytes", "Floats", "Integers")],
        "Steps": [("feature", repeated, "Feature")],
        "Named": [("key", optional, kinds.TYPE_STRING), ("value", optional, "Feature")],
        "NamedSteps": [("key", optional, kinds.TYPE_STRING), ("value", optional, "Steps")],
        "Context": [("entry", repeated, "Named")],
        "Lists": [("entry", repeated, "NamedSteps")],
        "Sequence": [("context", optional, "Context"), ("lists", optional, "Lists")],
    }
    file = descriptors.FileDescriptorProto(name="example.proto", syntax="proto3")
    for name, fields in messages.items():
        message = file.message_type.add(name=name)
        for number, (field, label, kind) in enumerate(fields, 1):
            typed = {"type_name": kind} if isinstance(kind, str) else {"type": kind}
            message.field.add(name=field, number=number, label=label, **typed)
    return factory.GetMessages([file])["Sequence"]


def _values(feature):
    return next((list(values.value) for _, values in feature.ListFields()), None)


def _listed(value):
    return value if value is None or isinstance(value, list) else [value]


def test_tfrecord(public_data):
    kind = _sequence_example()
    for path in [*files(public_data, "tfrecord-tfx/**/*.gz"), *files(public_data, "tfrecord-torchdata/*.tfrecord")]:
        data = io.BytesIO(gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes())
        for sample in plain(bl.read(path)):
            message = kind.FromString(data.read(struct.unpack("<QI", data.read(12))[0] + 4)[:-4])
            for entry in message.context.entry:
                assert _listed(sample.pop(entry.key)) == _values(entry.value)
            for entry in message.lists.entry:
                assert list(map(_listed, sample.pop(entry.key))) == list(map(_values, entry.value.feature))
            assert set(sample.values()) <= {None}
        assert not data.read()


def test_tsv_whose_quotes_are_text(public_data, tmp_path):
    for path in files(public_data, "ud-english-ewt/*.conllu"):
        lines = [line for line in path.read_text("utf-8").split("\n") if not line.startswith("#")]
        rows = [line.split("\t")[1:4] if line else [] for line in lines]
        (tmp_path / "a.tsv").write_text("\n".join(map("\t".join, [["tok", "base", "tag"], *rows])), "utf-8")
        assert [list(row.values()) for row in bl.read(tmp_path / "a.tsv", header=True)] == [row for row in rows if row]
