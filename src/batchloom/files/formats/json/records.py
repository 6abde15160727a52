"""JSON Lines and JSON files.

Arrow parses a piece whose records have the types of those before it. Any other piece goes to Python's parser,
which learns the new types and finds the bad lines. So Arrow never guesses a type, and both give the same values.
"""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from batchloom.columns.column import Objects
from batchloom.columns.expanded import Expanded
from batchloom.files import format as formats
from batchloom.files.compact import record
from batchloom.files.file import File
from batchloom.files.format import OBJECT_BYTES, Decoded, Fault, Index, Scanned
from batchloom.files.formats.framing import NO_ROWS, Parsed, Span
from batchloom.files.formats.json import layout, typed
from batchloom.files.formats.json.kinds import MAX_KEYS, Kind, as_sample, column_of, described, kind_of, leaves, widened
from batchloom.files.formats.json.layout import ARRAY, COLUMNS, FIELD, INDEX, LINES
from batchloom.files.formats.lines import Records, Textual, as_array, causes_of, line_ends, records_between
from batchloom.files.formats.scalars import ANY
from batchloom.files.limits import MAX_DEPTH, FileError
from batchloom.files.streams import Stream

GLANCE = 1 << 14
"""The bytes at the start of a file that its first types are taken from."""
WORTH_LIFTING = 1 << 20
"""The size of file from which it pays to load Numba."""


class Dialect(NamedTuple):
    line: int
    layout: str
    lift: bool
    objects: bool = False
    """Whether most of the first records are objects, so that any other is a bad one."""
    kind: Kind = 0


@dataclass(frozen=True, kw_only=True)
class Json(Textual):
    """The schema is a list of the records' kind, and of whether most records lack most keys."""

    name = "json"
    lines: bool | None = None
    field: str | None = None

    def layout(self, file: File, stream: Stream) -> tuple[str, int]:
        if self.field is not None:
            return FIELD, layout.start_of_field(stream, self.field)
        return layout.layout_of(stream, self.lines, any(end in file.base.lower() for end in (".jsonl", ".ndjson")))

    def dialect(self, file: File, stream: Stream) -> Dialect:
        super().dialect(file, stream)
        found, start = self.layout(file, stream)
        dialect = Dialect(len(stream.peek(start).splitlines()) or 1, found, file.size >= WORTH_LIFTING)
        stream.skip(start)
        head = stream.peek(4 * GLANCE)
        records = self.records(head, len(head) < 4 * GLANCE, dialect)
        values = _values(head, records.only(records.starts < GLANCE)._replace(faults={}), dialect)[0]
        objects = [value for value in values if type(value) is dict]
        if 2 * len(objects) >= len(values) and (values or not head.lstrip().startswith((b"[", b'"'))):
            return dialect._replace(objects=True, kind=kind_of(self._chosen(objects)))
        if self.columns is not None:
            raise FileError("its records are not objects, so columns= has nothing to choose from")
        return dialect

    def dialect_of(self, index: Index) -> Dialect:
        return Dialect(*index.dialect)

    def _chosen(self, records: list[Any]) -> list[Any]:
        return (
            [{key: each[key] for key in self.columns if key in each} for each in records] if self.columns else records
        )

    def index(self, file: File, seen: Callable[[Scanned], None]) -> Index:
        """Every row has a place for every key, which only the whole file tells."""
        index = super().index(file, seen)
        if not (pieces := index.pieces) or index.schema is None:
            return index
        kind, rows = index.schema[0], sum(piece.rows for piece in pieces)
        least = 8 * len(kind) if isinstance(kind, dict) else 0
        pieces = [piece._replace(weight=max(piece.weight, least * piece.rows)) for piece in pieces]
        return index._replace(pieces=pieces, schema=[kind, _is_sparse(kind, rows, pieces[-1].stop)])

    def records(self, data: bytes, last: bool, dialect: Dialect) -> Records:
        if dialect.layout == LINES:
            return records_between(data, line_ends(data, last), last).without_blanks(data)
        return layout.split_values(data, last, dialect.layout)

    def spans(self, stream: Stream, dialect: Dialect) -> Iterator[Span]:
        """Outside lines, nothing tells where the next record begins after a fault."""
        line = dialect.line
        for span in super().spans(stream, dialect):
            yield span
            if dialect.layout != LINES and (span.fault or (span.records and span.records.final)):
                return
            line = span.place + (span.records.line_count if span.records else 0)
        if dialect.layout in (ARRAY, FIELD):
            cause = "the array does not end: it is cut short, or a bracket or a quote is missing"
            yield Span(stream.offset, line, fault=cause)

    def parse(self, span: Span, dialect: Dialect, schema: Any, settled: bool) -> Parsed:
        data, records, (kind, sparse) = span.data, self.records_of(span, dialect), schema or (dialect.kind, False)
        places, table = records.lines + span.place, dialect.layout in (COLUMNS, INDEX)
        if not len(places):
            return NO_ROWS
        dense = isinstance(kind, dict) and not (table or sparse or _is_sparse(kind, len(places), len(data)))
        if dense and (decode := self._by_arrow(data, records, kind, dialect)):
            return Parsed(places, _weight(data, len(places)), [kind, sparse], decode)
        values, faults = _values(data, records._replace(lines=places), dialect)
        places, values = places[:1].repeat(len(values) + len(faults)) if table else places, self._chosen(values)
        if not settled and values:
            kind = self.widen([kind, False], [kind_of(values, not dialect.objects), False])[0]

        def columns() -> Decoded:
            rows = Expanded(Objects(values, kept=True), as_sample, kind) if sparse else column_of(values, kind)
            return Decoded(rows, faults)

        return Parsed(places, _weight(data, len(places)), [kind, sparse] if values else None, columns)

    def _by_arrow(self, data: bytes, records: Records, kinds: Kind, dialect: Dialect) -> Callable[[], Decoded] | None:
        view, count = as_array(data), len(records.starts)
        if (view[records.starts] != ord("{")).any() or causes_of(data, records):
            return None
        if (view[records.stops - 1] != ord("}")).any() or dialect.layout != LINES:
            texts = [text.strip() for text in records.texts(data)]
            if not all(text.endswith(b"}") for text in texts):
                return None
            data = b"\n".join(texts)
        # Told to ignore the keys that are not wanted, Arrow would also ignore new ones inside those that are.
        chosen = len(kinds) == len(self.columns or ()) and not any(isinstance(each, dict) for each in kinds.values())
        fields = typed.parsed(data, kinds, "ignore" if chosen else "error", dialect.lift)
        if not fields or any(len(field) != count for field in fields.values()):
            return None
        return lambda: Decoded(record({key: typed.as_column(fields[key], kinds[key]) for key in kinds}, count), {})

    def widen(self, schema: Any, other: Any) -> Any:
        kind = widened(schema[0], other[0])
        formats.check_field_count(len(kind) if isinstance(kind, dict) else 0)
        return [kind, schema[1] or other[1]]

    def unify(self, schemas: Sequence[tuple[File, Any]]) -> Any:
        by_name = [(file, kind if isinstance(kind, dict) else {"a record": kind}) for file, (kind, _) in schemas]
        if self.columns is None:
            formats.check_same_names(by_name)
        seen: dict[str, tuple[File, Kind]] = {}
        for file, name, kind in (
            (file, *each) for file, kinds in by_name for each in kinds.items() if described(each[1])
        ):
            where, known = seen.setdefault(name, (file, kind))
            if widened(known, kind, 1) == ANY and described(kind) != described(known):
                raise formats.changed_type(name, (where, described(known)), (file, described(kind)))
        (kind, sparse), file = reduce(self.widen, [schema for _, schema in schemas]), schemas[0][0]
        if unknown := [name for name in self.columns or () if name not in kind]:
            first = replace(self, columns=None).dialect(file, self.stream(file, *self.wrapping(file))).kind
            raise formats.unknown_column(file, unknown[0], first or ())
        return [kind if self.columns is None else {name: kind[name] for name in self.columns}, sparse]


@dataclass(frozen=True, kw_only=True)
class JsonTable(Json):
    orient: str

    def layout(self, file: File, stream: Stream) -> tuple[str, int]:
        return self.orient, 0


def _values(data: bytes, records: Records, dialect: Dialect) -> tuple[list[Any], dict[int, Fault]]:
    values, faults, causes = list[Any](), {}, causes_of(data, records)
    for row, text in enumerate(records.texts(data)):
        cause, below = causes.get(row), 0
        if not cause and text.count(b"[") + text.count(b"{") > MAX_DEPTH and layout.depth_of(text) > MAX_DEPTH:
            cause = f"the record is nested deeper than the limit of {MAX_DEPTH} levels"
        try:
            value = None if cause else json.loads(text.decode())
        except json.JSONDecodeError as error:
            near, below = error.doc[max(0, error.pos - 20) : error.pos + 20], error.lineno - 1
            cause = f"this is not valid JSON: {error.msg.removesuffix(' at')}, near {near!r}"
        except ValueError:
            cause = "a number has more digits than Python converts"
        if not cause and dialect.objects and type(value) is not dict:
            cause = f"the other records are objects, but this is {json.dumps(value)[:40]}"
        if cause:
            faults[row] = Fault(int(records.lines[row]) + below, cause)
        else:
            values += layout.rows_in(value, dialect.layout) if dialect.layout in (COLUMNS, INDEX) else [value]
    return values, faults


def _is_sparse(kind: Kind, rows: int, size: int) -> bool:
    """Whether columns for all the keys would be out of proportion to the text, where a key takes six bytes or more."""
    return leaves(kind) > max(MAX_KEYS, size / rows)


def _weight(data: bytes, rows: int) -> int:
    """Judged by the punctuation, so that it does not depend on which parser ran."""
    step = 1 if len(data) < 1 << 16 else 13
    view = np.ascontiguousarray(as_array(data)[::step])
    commas, quotes, colons, braces = (step * int(np.count_nonzero(view == sign)) for sign in b',":{')
    strings = max(0, quotes // 2 - colons)
    return max(len(data), 8 * (commas + rows)) + OBJECT_BYTES * (strings + 3 * max(0, braces - rows))
