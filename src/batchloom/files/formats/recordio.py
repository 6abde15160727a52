"""MXNet's RecordIO. Records are found by their own headers, so no .idx file is needed."""

import struct
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from batchloom.columns.column import Column, Dense, Jagged, object_array
from batchloom.files.compact import record
from batchloom.files.file import File
from batchloom.files.format import OBJECT_BYTES, Decoded, Fault, changed_type
from batchloom.files.formats.binary import Binary, Frames
from batchloom.files.formats.framing import Parsed, Span

MAGIC = bytes.fromhex("0a23d7ce")
FRAME, HEADER = struct.Struct("<4sI"), struct.Struct("<IfQQ")
WHOLE, FIRST, MIDDLE, LAST = range(4)
ONE, SEVERAL = "one number", "an array"


@dataclass(frozen=True, kw_only=True)
class RecordIO(Binary):
    """The schema says whether every label is one number."""

    name = "recordio"
    raw: bool = False

    def frames(self, data: bytes, last: bool) -> Frames:
        records: list[tuple[int, list[slice]]] = []
        parts: list[slice] = []
        used = position = 0
        needed, fault = FRAME.size, None
        while position + FRAME.size <= len(data):
            magic, word = FRAME.unpack_from(data, position)
            flag, start = word >> 29, position + FRAME.size
            if magic != MAGIC or flag not in ((MIDDLE, LAST) if parts else (WHOLE, FIRST)):
                fault = (
                    "no record begins here" if magic != MAGIC and not parts else "the record's parts are out of order"
                )
                fault += ", so the file is damaged or is not RecordIO"
                break
            stop = start + (word & (1 << 29) - 1)
            position = stop + -stop % 4
            needed = position + FRAME.size
            if position > len(data):
                break
            parts.append(slice(start, stop))
            # Writers split a payload at each aligned magic word, so one inside shows a length that is too great.
            if _aligned_magic(data, start, stop) is not None:
                fault = "the record's length is damaged: it reaches into the next record"
                break
            if flag in (WHOLE, LAST):
                records.append((used, parts))
                used, parts = position, []
        if position > len(data) and _aligned_magic(data, start, len(data)) is not None:
            fault = "the record's length is damaged: it reaches into the next record"
        return Frames(used, needed, fault, records)

    def next_record(self, data: bytes, offset: int) -> int | None:
        found = _aligned_magic(data, -offset % 4, len(data) - 4)
        while found is not None and data[found + 7] >> 5 not in (WHOLE, FIRST):
            found = _aligned_magic(data, found + 4, len(data) - 4)
        return found

    def parse(self, span: Span, dialect: Any, schema: Any, settled: bool) -> Parsed:
        data, records = span.data, span.records or self.frames(span.data, True).records
        places = np.array([start for start, _ in records], np.int64) + span.place
        payloads = [MAGIC.join([data[part] for part in parts]) for _, parts in records]
        weight = len(data) + OBJECT_BYTES * len(records)
        if self.raw:
            return Parsed(places, weight, ONE, lambda: Decoded(Dense(object_array(payloads)), {}))
        counts, ids, labels, contents, faults = [], [], [], [], {}
        for row, payload in enumerate(payloads):
            count, _, number, _ = HEADER.unpack_from(payload) if len(payload) >= HEADER.size else (0, 0, 0, 0)
            if (start := HEADER.size + 4 * count) > len(payload):
                cause = "the record has no header with labels, or a damaged one. For the bare bytes, pass raw=True."
                faults[row] = Fault(int(places[row]), cause)
                continue
            counts.append(count)
            ids.append(number)
            labels.append(payload[HEADER.size : start] if count else payload[4:8])
            contents.append(payload[start:])
        if not settled:
            schema = self.widen(schema, SEVERAL if any(counts) else ONE)
        values = np.frombuffer(b"".join(labels), "<f4")
        label: Column = Dense(values) if schema == ONE else Jagged.packed(values, np.array(counts, np.int64).clip(1))
        fields = {"data": Dense(object_array(contents)), "label": label, "id": Dense(np.array(ids, np.uint64))}
        return Parsed(places, weight, schema, lambda: Decoded(record(fields, len(ids)), faults))

    def widen(self, schema: Any, other: Any) -> Any:
        return SEVERAL if SEVERAL in (schema, other) else ONE

    def unify(self, schemas: Sequence[tuple[File, Any]]) -> Any:
        for other in schemas:
            if other[1] != schemas[0][1]:
                raise changed_type("label", schemas[0], other, "Pass raw=True")
        return schemas[0][1]


def _aligned_magic(data: bytes, start: int, stop: int) -> int | None:
    """The first magic word at a multiple of four bytes from `start`."""
    found = data.find(MAGIC, start, max(0, stop))
    while found >= 0 and (found - start) % 4:
        found = data.find(MAGIC, found + 1, stop)
    return None if found < 0 else found
