"""TFRecord files of Example and SequenceExample messages, parsed straight into columns."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from batchloom.columns.column import Column, Dense, Jagged, Objects, object_array
from batchloom.columns.forms import Array
from batchloom.columns.gaps import with_missing
from batchloom.columns.kernels import COMPILE_AFTER, Kernel, offsets_of
from batchloom.files import streams
from batchloom.files.compact import record
from batchloom.files.file import File
from batchloom.files.format import (
    OBJECT_BYTES,
    Decoded,
    Fault,
    Index,
    changed_type,
    check_field_count,
    check_same_names,
    unknown_column,
)
from batchloom.files.formats.arrow.columns import runs
from batchloom.files.formats.binary import Binary, Frames
from batchloom.files.formats.framing import Parsed, Span
from batchloom.files.formats.lines import as_array
from batchloom.files.formats.tfrecord import kernels
from batchloom.files.formats.tfrecord.kernels import (
    BYTES,
    COUNT,
    FEATURE,
    FLOATS,
    FOOTER,
    GOOD,
    HEADER,
    INTEGERS,
    IS_STEP,
    KIND,
    NAMES,
    NONE,
    RECORD,
    STEPS,
)
from batchloom.files.limits import MAX_FIELDS, FileError

MAX_ROWS = 1 << 14
"""In a piece, where each row has a place for every feature."""
KINDS = "empty", "bytes", "float", "int64"
CAUSES = {
    kernels.BAD_CHECKSUM: "the record's checksum is wrong, so its bytes are damaged",
    kernels.BAD_MESSAGE: "the record is not an Example or a SequenceExample. For the bare bytes, pass raw=True.",
}


class Shape(NamedTuple):
    """What a feature is in all the records that have it."""

    kind: int
    single: bool
    """Whether it always has exactly one value, or one at each step."""
    steps: bool
    gaps: bool = False
    """Whether some records lack it."""

    def __str__(self) -> str:
        return f"a feature list of {KINDS[self.kind]}" if self.steps else KINDS[self.kind]


def _compiled(kernel: Kernel) -> Callable[..., Any]:
    """These run on every byte, so even a small file is worth it."""
    return kernel.for_rows(COMPILE_AFTER + 1)


def starts_with_record(head: bytes) -> bool:
    if len(head) < HEADER or any(head[4:8]):
        return False
    return bool(_compiled(kernels.find_header)(as_array(head[:HEADER])) == 0)


@dataclass(frozen=True, kw_only=True)
class TfRecord(Binary):
    """The schema is a dict of each feature's `Shape`, as a list."""

    name = "tfrecord"
    raw: bool = False
    lists: tuple[str, ...] = ()

    def wrapping(self, file: File) -> tuple[str | None, str | None]:
        head = streams.read_range(file, 0, HEADER)
        if starts_with_record(head):  # a length may look like any signature
            return None, None
        is_zlib = len(head) > 1 and head[0] == 0x78 and int.from_bytes(head[:2]) % 31 == 0
        return "zlib" if is_zlib else streams.compression_of(head), None

    def frames(self, data: bytes, last: bool) -> Frames:
        bounds = np.empty(min(MAX_ROWS, len(data) // HEADER + 1) + 1, np.int64)
        count, needed = _compiled(kernels.find_records)(as_array(data), bounds)
        fault = "the checksum of the record's length is wrong, so the file is damaged or is not TFRecord"
        return Frames(int(bounds[count]), needed, fault if needed < 0 else None, bounds[: count + 1])

    def next_record(self, data: bytes, offset: int) -> int | None:
        found = _compiled(kernels.find_header)(as_array(data))
        return None if found < 0 else found

    def parse(self, span: Span, dialect: Any, schema: Any, settled: bool) -> Parsed:
        data = span.data
        bounds = self.frames(data, True).records if span.records is None else span.records
        places, states = bounds[:-1] + span.place, np.empty(len(bounds) - 1, np.int64)
        _compiled(kernels.check_records)(as_array(data), bounds, states)
        features = None if self.raw else _Features(data, bounds, states, self.columns)
        causes = {row: CAUSES[states[row]] for row in np.flatnonzero(states).tolist()}
        if features is None:
            schema, weight = {}, len(data) + OBJECT_BYTES * len(places)
        else:
            causes |= features.odd
            weight = features.weight
            if not settled and len(causes) < len(places):
                found = features.shapes(self.lists, len(places) - len(causes))
                found = {name: found[name] for name in self.columns or found if name in found}
                schema = found if schema is None else self.widen(schema, found)
        good = np.ones(len(places), bool)
        good[list(causes)] = False

        def decode() -> Decoded:
            faults = {row: Fault(int(places[row]), causes[row]) for row in sorted(causes)}
            if features is None:
                spans = np.column_stack([bounds[:-1] + HEADER, bounds[1:] - FOOTER])
                return Decoded(Dense(_cut(data, spans[good])), faults)
            fields = {name: features.column(name, Shape(*shape), good) for name, shape in (schema or {}).items()}
            return Decoded(record(fields, len(places) - len(faults)), faults)

        return Parsed(places, weight, schema, decode)

    def widen(self, schema: Any, other: Any) -> Any:
        wider = {name: [*shape[:3], True] for name, shape in (schema | other).items()}
        check_field_count(len(wider))
        for name in schema.keys() & other.keys():
            one, two = Shape(*schema[name]), Shape(*other[name])
            if _clash(one, two):
                raise _mixed(name, one, two)
            wider[name] = [one.kind or two.kind, one.single and two.single, one.steps, one.gaps or two.gaps]
        return wider if self.columns else dict(sorted(wider.items()))  # a message has no order of its own

    def unify(self, schemas: Sequence[tuple[File, Any]]) -> Any:
        if self.columns is None:
            check_same_names(schemas)
        seen: dict[str, tuple[File, Shape]] = {}
        for file, schema in schemas:
            for name, fields in schema.items():
                shape = Shape(*fields)
                if name in seen and _clash(seen[name][1], shape):
                    raise changed_type(name, seen[name], (file, shape))
                if shape.kind or name not in seen:
                    seen[name] = file, shape
        whole = reduce(self.widen, [schema for _, schema in schemas])
        for name in (*(self.columns or ()), *self.lists):
            if name not in whole:
                raise unknown_column(schemas[0][0], name, self._first_features(schemas[0][0]))
        return whole if self.columns is None else {name: whole[name] for name in self.columns}

    def gaps(self, indexes: Sequence[Index], schema: Any) -> set[tuple[str, ...]]:
        return {(name,) for name, shape in schema.items() if Shape(*shape).gaps}

    def _first_features(self, file: File) -> list[str]:
        """Their names alone, for a message. Whether they have one kind is of no concern."""
        span = next((span for span in self.spans(self.stream(file, *self.wrapping(file)), None) if span.data), None)
        if span is None:
            return []
        states = np.empty(len(span.records) - 1, np.int64)
        _compiled(kernels.check_records)(as_array(span.data), span.records, states)
        with suppress(FileError):  # there are too many
            return list(_Features(span.data, span.records, states, None).groups)
        return []


def _clash(one: Shape, other: Shape) -> bool:
    return one.steps != other.steps or len({one.kind, other.kind} - {NONE}) > 1


def _mixed(name: str, one: Shape, other: Shape) -> FileError:
    return FileError(
        f"the feature {name!r} is {one} in some records and {other} in others. "
        "Leave it out with columns=, or pass raw=True."
    )


def _cut(data: bytes, spans: Array) -> Array:
    return object_array([data[start:stop] for start, stop in spans.tolist()])


class _Features:
    """The features of a piece's good records: a table of entries, and their values by kind."""

    def __init__(self, data: bytes, bounds: Array, states: Array, wanted: tuple[str, ...] | None) -> None:
        encoded = [name.encode(errors="surrogateescape") for name in wanted or ()]
        self.data = b"".join([data, *encoded]) if encoded else data  # names are compared within one buffer
        view, totals, room = as_array(self.data), np.zeros(NAMES + 1, np.int64), max(MAX_FIELDS, len(encoded))
        names, slots = np.empty((room, 2), np.int64), np.full(2 << room.bit_length(), -1, np.int32)
        given = offsets_of(np.array(list(map(len, encoded)), np.int64)) + len(data)
        _compiled(kernels.add_names)(view, given, names, slots, totals)
        for write in False, True:
            entries, spans, floats, integers = totals[:NAMES].tolist()
            out = (
                np.empty((entries, 5), np.int32),
                np.empty((spans, 2), np.int64),
                np.empty(floats, np.uint32),
                np.empty(integers, np.int64),
            )
            totals[:NAMES] = 0
            known = names, slots, wanted is not None
            _compiled(kernels.walk_records)(view, bounds, states, known, totals, out, write)
            check_field_count(MAX_FIELDS + int((states == kernels.TOO_MANY).any()))
        self.values = {BYTES: out[1], FLOATS: out[2].view(np.float32), INTEGERS: out[3]}
        self.entries, kinds, counts = out[0], out[0][:, KIND], out[0][:, COUNT].astype(np.int64)
        self.starts = np.zeros(len(kinds), np.int64)
        for kind in self.values:
            self.starts[kinds == kind] = offsets_of(counts[kinds == kind])[:-1]
        order = np.argsort(self.entries[:, FEATURE].astype(np.uint16), kind="stable")
        groups = np.split(order, np.flatnonzero(np.diff(self.entries[order, FEATURE])) + 1) if len(order) else []
        texts = [name.decode(errors="surrogateescape") for name in _cut(self.data, names[: totals[NAMES]])]
        self.groups = dict(sorted((texts[self.entries[group[0], FEATURE]], group) for group in groups))
        self.odd: dict[int, str] = {}
        for name, group in self.groups.items():
            rows = self.entries[group, RECORD][self.entries[group, IS_STEP] == 0]
            self.odd |= dict.fromkeys(rows[1:][rows[1:] == rows[:-1]].tolist(), f"two features are named {name!r}")
        if self.odd:
            kept = ~np.isin(self.entries[:, RECORD], list(self.odd))
            self.groups = {name: group[kept[group]] for name, group in self.groups.items() if kept[group].any()}
        held = 4 * floats + 8 * integers + int(np.diff(out[1]).sum()) + OBJECT_BYTES * spans
        steps = int(self.entries[:, IS_STEP].sum())
        self.weight = held + 16 * int((states == GOOD).sum()) * len(self.groups) + OBJECT_BYTES * steps + 1

    def shapes(self, lists: tuple[str, ...], records: int) -> dict[str, list[Any]]:
        shapes = {}
        for name, group in self.groups.items():
            _, _, kinds, counts, is_step = self.entries[group].T
            steps, typed = bool((kinds == STEPS).any()), (kinds != NONE) & (kinds != STEPS)
            present = np.flatnonzero(np.bincount(kinds[typed])).tolist() or [NONE]
            if len(present) > 1 or (steps and (typed & (is_step == 0)).any()):
                raise _mixed(
                    name, Shape(present[0], False, steps), Shape(present[-1], False, steps and len(present) > 1)
                )
            single = name not in lists and bool((counts[typed] == 1).all())
            shapes[name] = [present[0], single, steps, not steps and int(typed.sum()) < records]
        return shapes

    def column(self, name: str, shape: Shape, good: Array) -> Column:
        group = self.groups.get(name, np.empty(0, np.int64))
        rows, _, kinds, _, is_step = self.entries[group].T
        valid = np.zeros(len(good), bool)
        if not shape.steps:
            valid[rows[kinds != NONE]] = True
            return with_missing(self._lists(group[kinds != NONE], shape), valid[good])
        group, kinds = (each[(is_step == 1) | (kinds == STEPS)] for each in (group, kinds))
        heads = np.flatnonzero(kinds == STEPS)
        valid[self.entries[group[heads], RECORD]] = True
        lengths, typed = np.diff(heads, append=len(group)) - 1, kinds[kinds != STEPS] != NONE
        steps = with_missing(self._lists(group[kinds != STEPS][typed], shape), typed)
        if isinstance(steps, Dense) and steps.array.dtype != object:
            return with_missing(Jagged.packed(steps.array, lengths), valid[good])
        lists: list[Any] = runs(steps.samples(), offsets_of(lengths).tolist())
        if shape.single and shape.kind in (FLOATS, INTEGERS):  # those with no gap are arrays, as in other pieces
            lists = [row if None in row else np.array(row, self.values[shape.kind].dtype) for row in lists]
        return with_missing(Objects(lists, kept=True), valid[good])

    def _lists(self, entries: Array, shape: Shape) -> Column:
        if shape.kind == NONE:
            return Objects([], kept=True)
        values, starts = self.values[shape.kind], self.starts[entries]
        if shape.single:
            return Dense(_cut(self.data, values[starts]) if shape.kind == BYTES else values[starts])
        lengths = self.entries[entries, COUNT].astype(np.int64)
        values, offsets = Jagged(values, starts, lengths).gather()
        if shape.kind == BYTES:
            return Objects(runs(_cut(self.data, values), offsets.tolist()), kept=True)
        return Jagged(values, offsets[:-1], lengths)
