"""Files in every format, written from their specifications and with no code of the readers'."""

import csv
import gzip
import io
import json
import struct
import tarfile
import zipfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import batchloom as bl
from tests.checks import plain

SMALL = 1 << 16
"""The least budget, which a test's file can easily be past."""
MAGIC = struct.pack("<I", 0xCED7230A)


def _crc_entry(value):
    for _ in range(8):
        value = value >> 1 ^ 0x82F63B78 * (value & 1)
    return value


CRC = list(map(_crc_entry, range(256)))


def masked_crc(data):
    crc = 0xFFFFFFFF
    for byte in data:
        crc = CRC[(crc ^ byte) & 255] ^ crc >> 8
    crc ^= 0xFFFFFFFF
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def tfrecord(payload):
    length = struct.pack("<Q", len(payload))
    return length + masked_crc(length) + payload + masked_crc(payload)


def varint(number):
    number &= 2**64 - 1
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(number, content):
    return varint(number << 3 | 2) + varint(len(content)) + content


def feature(values):
    """None is a feature of no kind, and an empty list one of integers."""
    if values is None:
        return b""
    values = values if isinstance(values, list) else [values]
    if values and isinstance(values[0], bytes):
        return field(1, b"".join(field(1, value) for value in values))
    if values and isinstance(values[0], float):
        return field(2, field(1, struct.pack(f"<{len(values)}f", *values)))
    return field(3, field(1, b"".join(map(varint, values))))


def _map(pairs):
    return b"".join(field(1, field(1, name.encode()) + field(2, value)) for name, value in pairs)


def example(features, lists=None):
    message = field(1, _map((name, feature(values)) for name, values in features.items()))
    if lists is None:
        return message
    steps = ((name, b"".join(field(1, feature(step)) for step in each)) for name, each in lists.items())
    return message + field(2, _map(steps))


def recordio(payload):
    parts, start = [], 0
    for place in range(0, len(payload) - 3, 4):
        if payload[place : place + 4] == MAGIC:
            parts.append(payload[start:place])
            start = place + 4
    parts.append(payload[start:])
    flags = [0] if len(parts) == 1 else [1, *[2] * (len(parts) - 2), 3]
    framed = zip(flags, parts, strict=True)
    return b"".join(MAGIC + struct.pack("<I", f << 29 | len(p)) + p + bytes(-len(p) % 4) for f, p in framed)


def labelled(data, label, number):
    if isinstance(label, list):
        return struct.pack(f"<IfQQ{len(label)}f", len(label), 0, number, 0, *label) + data
    return struct.pack("<IfQQ", 0, label, number, 0) + data


def tar(members, format=tarfile.USTAR_FORMAT):
    """Of pairs of a name and bytes, or of a TarInfo and None."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w", format=format) as archive:
        for name, content in members:
            if content is None:
                archive.addfile(name)
            else:
                info = tarfile.TarInfo(name)
                info.size = len(content)
                archive.addfile(info, io.BytesIO(content))
    return buffer.getvalue()


def _written(write):
    buffer = io.BytesIO()
    write(buffer)
    return buffer.getvalue()


def zipped(members, method=zipfile.ZIP_DEFLATED):
    def write(sink):
        with zipfile.ZipFile(sink, "w", method, compresslevel=1) as archive:
            for name, content in members.items():
                archive.writestr(name, content)

    return _written(write)


def parquet(table, **options):
    return _written(lambda sink: pq.write_table(table, sink, **options))


def arrow(table, rows=None, stream=False, **options):
    def write(sink):
        opener = pa.ipc.new_stream if stream else pa.ipc.new_file
        with opener(sink, table.schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
            writer.write_table(table, rows)

    return _written(write)


def csv_text(rows, **options):
    buffer = io.StringIO(newline="")
    csv.writer(buffer, **options).writerows(rows)
    return buffer.getvalue()


def json_lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def zstd(data):
    return pa.compress(data, "zstd", asbytes=True)


def _records(ids):
    return [{"id": id, "text": f"row {id}\n" * (id % 3), "ids": [id] * (id % 5)} for id in ids]


def _csv(ids):
    return csv_text([["id", "text"], *([each["id"], each["text"]] for each in _records(ids))]).encode()


def _table(ids):
    return pa.Table.from_pylist(_records(ids))


def _tfrecords(ids, size=1):
    return b"".join(tfrecord(example({"id": id, "ids": [id] * (id % 5), "raw": b"x" * size})) for id in ids)


def _tar(ids, size=40):
    return tar(member for id in ids for member in [(f"{id}.id", b"%d" % id), (f"{id}.bin", b"x" * size)])


def _rows(ids):
    return np.repeat(np.array(ids)[:, None], 16, axis=1)


WRITERS = {
    "a.csv": _csv,
    "a.csv.gz": lambda ids: gzip.compress(_csv(ids)),
    "utf16.csv": lambda ids: _csv(ids).decode().encode("utf-16"),
    "a.jsonl": lambda ids: json_lines(_records(ids)).encode(),
    "a.jsonl.zst": lambda ids: zstd(json_lines(_records(ids)).encode()),
    "a.json": lambda ids: json.dumps(_records(ids), indent=1).encode(),
    "a.txt": lambda ids: "".join(f"{id}\n" for id in ids).encode(),
    "a.parquet": lambda ids: parquet(_table(ids), row_group_size=25),
    "one-group.parquet": lambda ids: parquet(_table(ids)),
    "a.arrow": lambda ids: arrow(_table(ids), 100, compression="zstd"),
    "stream.arrow": lambda ids: arrow(_table(ids), 100, stream=True),
    "a.npy": lambda ids: _written(lambda sink: np.save(sink, _rows(ids))),
    "a.npz": lambda ids: _written(lambda sink: np.savez_compressed(sink, id=np.array(ids), x=_rows(ids))),
    "a.tfrecord": _tfrecords,
    "a.tfrecord.gz": lambda ids: gzip.compress(_tfrecords(ids)),
    "a.rec": lambda ids: b"".join(recordio(labelled(b"x" * (id % 7), id % 3, id)) for id in ids),
    "a.tar": _tar,
    "a.tgz": lambda ids: gzip.compress(_tar(ids)),
}
LARGE_RECORDS = {
    "a.tfrecord": lambda ids: _tfrecords(ids, 9000),
    "a.rec": lambda ids: b"".join(recordio(labelled(MAGIC + b"x" * 9000, 1, id)) for id in ids),
    "a.tar": lambda ids: _tar(ids, 9000),
}


def id_of(sample):
    """Of a sample of any of the files above."""
    return int(sample["id"] if isinstance(sample, dict) else sample if isinstance(sample, str) else sample[0])


def ids_of(batch):
    return [int(id) for id in (batch["id"] if isinstance(batch, dict) else batch.reshape(len(batch), -1)[:, 0])]


def saved(folder, name, content):
    path = folder / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def survivors(dataset):
    """The good samples as plain values, and the errors of the others as text."""
    loader = bl.DataLoader(dataset.skip_errors(None))
    return plain(list(loader)), [str(failure.error) for failure in loader.failures]
