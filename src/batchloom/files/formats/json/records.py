"""JSON Lines and JSON arrays.

Arrow parses a piece whose records have the types of those before it. Any other piece goes to Python's parser,
which learns the new types and finds the bad lines. So Arrow never guesses a type, and both give the same values.
"""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.json

from batchloom.columns.column import good_rows
from batchloom.columns.forms import PYTHON
from batchloom.files.compact import record
from batchloom.files.format import (
    OBJECT_BYTES,
    Decoded,
    Fault,
    Index,
    Scanned,
    changed_type,
    check_field_count,
    check_same_names,
    unknown_column,
)
from batchloom.files.formats.arrow.columns import from_arrow, numpy_view
from batchloom.files.formats.framing import Parsed, Span
from batchloom.files.formats.json import integers as json_integers
from batchloom.files.formats.json import layout as json_layout
from batchloom.files.formats.json.kinds import (
    ANY,
    EXACT,
    INT,
    LONG,
    NULL,
    Kind,
    arrow_type,
    column_of,
    described,
    kind_of,
    widened,
)
from batchloom.files.formats.json.layout import LINES
from batchloom.files.formats.lines import Records, Textual, as_array, line_ends, records_between, undecodable
from batchloom.files.limits import MAX_DEPTH, MAX_LINE, FileError
from batchloom.files.paths import File
from batchloom.files.streams import Stream

GLANCE = 1 << 14
"""The bytes at the start of a file that its first types are taken from."""


@dataclass(frozen=True, kw_only=True)
class Json(Textual):
    """The schema of a file of objects is a dict of kinds. That of other values is a list that holds their kind."""

    name = "json"
    lines: bool | None = None
    field: str | None = None

    def dialect(self, file: File, stream: Stream) -> dict[str, Any]:
        super().dialect(file, stream)
        named_lines = any(suffix in file.base.lower() for suffix in (".jsonl", ".ndjson"))
        layout, start = json_layout.layout_of(stream, self.lines, self.field, named_lines)
        line = 1 + (len(line_ends(stream.peek(start), True)) if start else 0)
        stream.skip(start)
        dialect = {"layout": layout, "line": line, "nested": self.field is not None, "objects": True}
        dialect["large"] = file.size >= json_integers.WORTHWHILE
        head = stream.peek(GLANCE)
        values = _values(head, self.records(head, len(head) < GLANCE, dialect), line)[0] if head else []
        if values:
            dialect["objects"] = 2 * sum(type(value) is dict for value in values) >= len(values)
        else:
            dialect["objects"] = not head.lstrip().startswith((b"[", b'"'))
        if self.columns is not None and not dialect["objects"]:
            raise FileError("its records are not objects, so columns= has nothing to choose from")
        return dialect

    def index(self, file: File, seen: Callable[[Scanned], None]) -> Index:
        """Every row has a place for every key, which only the whole file tells."""
        index = super().index(file, seen)
        least = 8 * len(index.schema or ())
        return index._replace(
            pieces=[each._replace(weight=max(each.weight, least * each.rows)) for each in index.pieces]
        )

    def records(self, data: bytes, last: bool, dialect: Any) -> Records:
        if dialect["layout"] == LINES:
            return records_between(data, line_ends(data, last), last).without_blanks(data)
        return json_layout.split_values(data, last, dialect)

    def records_of(self, span: Span, dialect: Any) -> Records:
        if span.records is not None or dialect["layout"] != json_layout.ARRAY:
            return super().records_of(span, dialect)
        records = self.records(span.data, False, dialect)  # only the last piece does not end with a comma
        return records if records.used == len(span.data) else self.records(span.data, True, dialect)

    def spans(self, stream: Stream, dialect: Any) -> Iterator[Span]:
        if dialect["layout"] != json_layout.ARRAY:
            yield from super().spans(stream, dialect)
            return
        line, size = dialect["line"], self.piece_bytes
        while True:
            data, start = stream.peek(size), stream.offset
            records = self.records(data, False, dialect) if data else None
            if records is not None and records.used:
                stream.skip(records.used)
                yield Span(start, line, data[: records.used], None, records)
                line, size = line + records.line_count, self.piece_bytes
            elif len(data) == size <= MAX_LINE and not (dialect["nested"] and json_layout.closes(data)):
                size = min(4 * size, MAX_LINE + 1)
            else:
                break
        stream.skip(len(data))
        if json_layout.closes(data):
            yield Span(start, line, data, None, self.records(data, True, dialect))
        else:
            cause = (
                f"an item is larger than the limit of {MAX_LINE:,} bytes" if len(data) == size else "it is cut short"
            )
            yield Span(start, line, fault=f"the array does not end: {cause}, or a bracket or a quote is missing")

    def skip_oversized(self, stream: Stream, dialect: Any) -> None:
        if dialect["layout"] != LINES:  # nothing tells where the next record begins
            stream.skip(1 << 62)
        super().skip_oversized(stream, dialect)

    def parse(self, span: Span, dialect: Any, schema: Any, settled: bool) -> Parsed:
        data, records = span.data, self.records_of(span, dialect)
        places, weight = records.lines + span.place, _weight(data, len(records.starts))
        if not len(places):
            return Parsed(places, 0, None, lambda: Decoded(record({}, 0), {}))
        if dialect["objects"] and not records.faults:
            if schema is None:
                first = records.only(np.arange(max(1, int(records.stops.searchsorted(GLANCE)))))
                schema = self._by_python(data, first, span.place, True, None)[0]
            if schema and (decode := self._by_arrow(data, records, schema, dialect["large"])) is not None:
                return Parsed(places, weight, schema, decode)
        return Parsed(places, weight, *self._by_python(data, records, span.place, dialect["objects"], schema, settled))

    def _by_arrow(self, data: bytes, records: Records, schema: Any, large: bool) -> Callable[[], Decoded] | None:
        view, kind = as_array(data), arrow_type(schema)
        if kind is None or (view[records.starts] != ord("{")).any() or undecodable(data, records):
            return None
        if (view[records.stops - 1] != ord("}")).any() or (view[records.stops[:-1]] > ord(" ")).any():
            texts = [text.strip() for text in records.texts(data)]
            if not all(text.endswith(b"}") for text in texts):
                return None
            data = b"\n".join(texts)
        else:
            data = data[: records.stops[-1]] if data[records.stops[-1] :].strip() else data
        # Told to ignore the keys that are not wanted, Arrow would also ignore new ones inside those that are.
        chosen = self.columns is not None and len(schema) == len(self.columns)
        others = "ignore" if chosen and not any(isinstance(each, dict) for each in schema.values()) else "error"
        reading = pa.json.ReadOptions(use_threads=False, block_size=4 * len(data))
        parsing = pa.json.ParseOptions(pa.schema(kind), unexpected_field_behavior=others)
        lifted = json_integers.lifted(data, schema) if large else None
        try:
            table = pa.json.read_json(pa.BufferReader(data if lifted is None else lifted.rest), reading, parsing)
        except pa.ArrowException:
            return None
        exact = (_is_exact(chunk, schema[name]) for name in schema for chunk in table[name].chunks)
        if table.num_rows != len(records.starts) or not all(exact):
            return None
        ready = {name: lifted.column(table[name].chunk(0)) for name in schema if lifted and schema[name] == [INT]}
        if None in ready.values():
            return None

        def decode() -> Decoded:
            fields = {name: ready.get(name) or from_arrow(table[name], PYTHON) for name in schema}
            return Decoded(record(fields, table.num_rows), {})

        return decode

    def _by_python(
        self, data: bytes, records: Records, line: int, objects: bool, schema: Any, settled: bool = False
    ) -> tuple[Any, Callable[[], Decoded]]:
        values, faults = _values(data, records, line)
        if objects and any(type(value) is not dict for value in values):
            for row, value in zip(good_rows(len(records.starts), faults).tolist(), values, strict=True):
                if type(value) is not dict:
                    cause = f"the other records are objects, but this is {json.dumps(value)[:40]}"
                    faults[row] = Fault(line + int(records.lines[row]), cause)
            values, faults = [value for value in values if type(value) is dict], dict(sorted(faults.items()))
        if values and not settled:
            found = self._kinds(values) if objects else [kind_of(values)]
            schema = found if schema is None else self.widen(schema, found)

        def decode() -> Decoded:
            if isinstance(schema, list):
                return Decoded(column_of(values, schema[0]), faults)
            fields = {key: column_of([each.get(key) for each in values], kind) for key, kind in (schema or {}).items()}
            return Decoded(record(fields, len(values)), faults)

        return schema, decode

    def _kinds(self, values: list[dict[str, Any]]) -> dict[str, Kind]:
        keys = dict.fromkeys(chain.from_iterable(values))
        wanted = list(keys) if self.columns is None else [key for key in self.columns if key in keys]
        check_field_count(len(wanted))
        return {key: kind_of([value.get(key) for value in values]) for key in wanted}

    def widen(self, schema: Any, other: Any) -> Any:
        if isinstance(schema, list):
            return [widened(schema[0], other[0])]
        wider = widened(schema, other, top=True)
        check_field_count(len(wider))
        return wider

    def unify(self, schemas: Sequence[tuple[File, Any]]) -> Any:
        by_name = [(file, schema if isinstance(schema, dict) else {"a record": schema[0]}) for file, schema in schemas]
        if self.columns is None:
            check_same_names(by_name)
        seen: dict[str, tuple[File, Kind]] = {}
        for file, kinds in by_name:
            for name, kind in kinds.items():
                where, known = seen.get(name, (file, NULL))
                if ANY not in (kind, known) and widened(known, kind) == ANY and described(kind) != described(known):
                    raise changed_type(name, (where, described(known)), (file, described(kind)))
                if known == NULL:
                    seen[name] = file, kind
        whole = reduce(self.widen, [schema for _, schema in schemas])
        for name in self.columns or ():
            if name not in whole:
                raise unknown_column(schemas[0][0], name, replace(self, columns=None).first_fields(schemas[0][0]))
        return whole if self.columns is None else {name: whole[name] for name in self.columns}


def _values(data: bytes, records: Records, line: int) -> tuple[list[Any], dict[int, Fault]]:
    values, faults, causes = [], {}, undecodable(data, records)
    for row, (text, start) in enumerate(zip(records.texts(data), records.starts.tolist(), strict=True)):
        cause, below = causes.get(row) or records.faults.get(start), 0
        if cause is None and text.count(b"[") + text.count(b"{") > MAX_DEPTH and json_layout.depth_of(text) > MAX_DEPTH:
            cause = f"the record is nested deeper than the limit of {MAX_DEPTH} levels"
        if cause is None:
            try:
                values.append(json.loads(text.decode()))
                continue
            except json.JSONDecodeError as error:
                near = error.doc[max(0, error.pos - 20) : error.pos + 20]
                cause, below = (
                    f"this is not valid JSON: {error.msg.removesuffix(' at')}, near {near!r}",
                    error.lineno - 1,
                )
            except ValueError:
                cause = "a number has more digits than Python converts"
        faults[row] = Fault(line + int(records.lines[row]) + below, cause)
    return values, faults


def _is_exact(array: Any, kind: Kind) -> bool:
    """Whether no number is so large that its kind may be wrong."""
    if isinstance(kind, dict):
        return all(_is_exact(array.field(place), inner) for place, inner in enumerate(kind.values()))
    if isinstance(kind, list):
        return _is_exact(array.values, kind[0])
    if kind == LONG or not len(array) or not (pa.types.is_integer(array.type) or pa.types.is_floating(array.type)):
        return True
    values = numpy_view(array)
    return not (np.fmin.reduce(values) <= -EXACT or np.fmax.reduce(values) >= EXACT)


def _weight(data: bytes, rows: int) -> int:
    """Judged by the punctuation, so that it does not depend on which parser ran."""
    step = 1 if len(data) < 1 << 16 else 13
    view = np.ascontiguousarray(as_array(data)[::step])
    commas, quotes, colons, braces = (step * int(np.count_nonzero(view == sign)) for sign in b',":{')
    strings = max(0, quotes // 2 - colons)
    return max(len(data), 8 * (commas + rows)) + OBJECT_BYTES * (strings + 3 * max(0, braces - rows))
