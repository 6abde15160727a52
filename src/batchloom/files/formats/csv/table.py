"""CSV and TSV. Arrow cuts the cells, and each column's type follows from all its cells in all the files."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv

from batchloom.columns.column import Column, Dense, good_rows, object_array
from batchloom.columns.forms import PYTHON, Array
from batchloom.columns.gaps import with_missing
from batchloom.files.compact import record
from batchloom.files.format import OBJECT_BYTES, Decoded, Index, changed_type, check_same_names, listed
from batchloom.files.formats.csv import cells as csv_cells
from batchloom.files.formats.csv import dialect as csv_dialect
from batchloom.files.formats.csv import rows as csv_rows
from batchloom.files.formats.csv.cells import COMMA, DOTTED, EMPTY, FLOAT, INT, TEXT, Cells, Numbers
from batchloom.files.formats.framing import Parsed, Span
from batchloom.files.formats.lines import Records, Textual, placed, undecodable
from batchloom.files.limits import FileError
from batchloom.files.paths import File
from batchloom.files.streams import Stream


@dataclass(frozen=True, kw_only=True)
class Csv(Textual):
    """The schema is a dict of each column's kind."""

    name = "csv"
    sep: str | None = None
    quote: str | None = '"'
    header: bool | None = None
    names: tuple[str, ...] | None = None
    skip_rows: int | None = None
    decimal: str | None = None
    thousands: str | None = None
    missing: tuple[str, ...] = ()
    text: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        for option, value in ("sep", self.sep), ("quote", self.quote):
            if value is not None and not (len(value) == 1 and value.isascii() and value not in "\r\n\0"):
                raise ValueError(f"{option}= must be one ASCII character, not {value!r}")
        if self.decimal not in (None, ".", ","):
            raise ValueError(f"decimal= must be '.' or ',', not {self.decimal!r}")
        if self.thousands is not None and (
            len(self.thousands) != 1 or self.thousands in f"0123456789-{self.decimal or '.'}"
        ):
            raise ValueError(f"thousands= must be one character, and not the decimal mark, but is {self.thousands!r}")
        if self.header is not None and not isinstance(self.header, bool):
            raise TypeError("header= is True or False. To start at a later line, pass skip_rows=.")

    def dialect(self, file: File, stream: Stream) -> dict[str, Any]:
        super().dialect(file, stream)
        sep, line = self.sep, 1 + (self.skip_rows or 0)
        csv_dialect.skip_lines(stream, line - 1)
        if declared := csv_dialect.DECLARATION.match(stream.peek(16)):
            sep, line = sep or declared[1].decode(), line + 1
            stream.skip(declared.end())
        if blank := csv_dialect.BLANK_LINES.match(stream.peek(1 << 16)):
            line += len(blank[0].splitlines())
            stream.skip(blank.end())
        head, last = csv_dialect.head_of(stream)
        if b"\0" in head.partition(b"\n")[0]:
            raise FileError("this is not text: its first line holds NUL bytes. Pass the right format= or encoding=.")
        usual = "\t" if any(suffix in file.base.lower() for suffix in (".tsv", ".tab")) else ","
        dialect: dict[str, Any] = {"sep": sep or csv_dialect.separator_of(head, last, self.quote, usual)}
        dialect["quote"] = self.quote
        dialect["spaced"] = csv_dialect.is_spaced(head, last, dialect)
        rows = csv_dialect.first_rows(head, last, dialect)
        if not any(row.filled for row in rows):
            if not last or head.strip(f' \t\r\n"{dialect["sep"]}'.encode()):
                raise FileError(f"no whole row is within its first {len(head):,} bytes. Is a closing quote missing?")
            return dialect | {"line": line, "width": 0, "places": {}}
        table = csv_dialect.Table(rows, line)
        names, skipped = self._names(table, dialect["spaced"])
        body = csv_rows.rows_of(head, last, dialect)
        start, lines = (body.used, body.line_count)
        if skipped < len(body.starts):
            start, lines = int(body.starts[skipped]), int(body.lines[skipped])
        stream.skip(start)
        for name in self.text:
            if name not in names:
                raise FileError(f"text= names the column {name!r}, but the columns are {listed(names)}")
        places = {name: names[name] for name in self.chosen(file, names)}
        schema = {name: TEXT if name in self.text else EMPTY for name in places}
        # For the columns that start as numbers, the scan notes the first cells that are not.
        dialect["words"] = {
            name: [] for name in places if name not in self.text and table.is_numeric(places[name], skipped)
        }
        dialect |= {"line": line + lines, "width": len(names), "places": places, "schema": schema, "totals": []}
        if (
            not last and body.used > start
        ):  # with the kinds of the first rows, Arrow can convert from the first piece on
            first = Span(-1, line + lines, head[start : body.used])
            dialect["schema"] = self.parse(first, dialect, schema, False).schema or schema
        return dialect

    def _names(self, table: csv_dialect.Table, spaced: bool) -> tuple[dict[str, int], int]:
        """Each column's place, and how many rows come before the data."""
        first = next(place for place, row in enumerate(table.rows) if row.filled)
        if self.header is False or (self.header is None and self.names is not None):
            names, skipped = list(self.names or [""] * table.width), 0
        else:
            found = table.header(self.header is True, spaced) if self.skip_rows is None else first
            if (cause := table.rows[found].cause) is not None:
                raise FileError(f"line {table.line + table.rows[found].line}: {cause}")
            names, skipped = list(self.names or table.rows[found].cells), found + 1
            if self.names is None and len(names) + 1 == table.width and len(names) not in table.used:
                names.append("")  # only the rows of data end with a separator
        names = [name or _unnamed(place) for place, name in enumerate(names)]
        if repeated := [name for name, count in Counter(names).items() if count > 1]:
            raise FileError(f"several columns are named {listed(repeated)}. Pass header=True and names=[...].")
        return {name: place for place, name in enumerate(names)}, skipped

    def first_schema(self, dialect: Any) -> Any:
        return dialect.get("schema")

    def records(self, data: bytes, last: bool, dialect: Any) -> Records:
        return csv_rows.rows_of(data, last, dialect)

    def parse(self, span: Span, dialect: Any, schema: Any, settled: bool) -> Parsed:
        data, every = span.data, self.records_of(span, dialect)
        records = _filled(data, every, dialect)
        places, causes = records.lines + span.place, undecodable(data, records)
        if not len(places):
            return Parsed(places, 0, None, lambda: Decoded(record({}, 0), {}))
        rows = records.starts.searchsorted(list(records.faults)).tolist()
        causes |= dict(zip(rows, records.faults.values(), strict=True))
        schema = schema or dialect.get("schema") or {}
        cells = self._typed(data, dialect, schema) if not causes and len(places) == len(every.starts) else None
        if cells is None:
            causes = _wrong_widths(data, records, dialect) | causes
            good = records.only(good_rows(len(places), causes)).texts(data)
            cells = self._typed(b"\n".join(good), dialect, schema) if good else {}
        if cells is None:
            raise FileError(f"the rows from line {span.place} on cannot be cut into cells. Pass sep= or quote=.")
        count = len(places) - len(causes)
        if count and not settled:
            _note_words(dialect, cells, schema, self._numbers(dialect), places[good_rows(len(places), causes)])
            if csv_dialect.TOTAL.match(data, records.starts[-1]):
                dialect["totals"].append([span.start, int(places[-1])])

        def decode() -> Decoded:
            fields = {name: _column(each) for name, each in cells.items()}
            return Decoded(record(fields, count), placed(causes, places))

        texts = len(dialect["places"]) - len(dialect["words"])
        weight = len(places) * (OBJECT_BYTES * texts + 8 * len(dialect["words"])) + len(data) * bool(texts)
        return Parsed(places, weight, schema | {name: each.kind for name, each in cells.items()}, decode)

    def _typed(self, data: bytes, dialect: Any, schema: dict[str, str]) -> dict[str, Cells] | None:
        """None if some row has the wrong number of cells."""
        data = csv_rows.without_spaces(data, dialect) if dialect["spaced"] else data
        numbers = self._numbers(dialect)
        known = {name: kind for name, kind in schema.items() if kind in csv_cells.ARROW_TYPES}
        if known and numbers == csv_cells.PLAIN and not csv_cells.may_hold_codes(data, dialect):
            if (arrays := _arrays(data, dialect, schema, known)) is not None:
                ready = {name: csv_cells.converted(arrays[name], kind) for name, kind in known.items()}
                if all(ready.values()):
                    return {
                        name: ready.get(name) or csv_cells.typed(arrays[name], numbers, schema[name]) for name in schema
                    }
        arrays = _arrays(data, dialect, schema, {})
        return arrays and {name: csv_cells.typed(arrays[name], numbers, kind) for name, kind in schema.items()}

    def _numbers(self, dialect: Any) -> Numbers:
        comma = self.decimal == "," or (self.decimal is None and self.thousands is None and dialect["sep"] == ";")
        return Numbers(self.decimal != ",", comma, self.thousands, self.missing)

    def widen(self, schema: Any, other: Any) -> Any:
        return {name: csv_cells.widened(kind, other.get(name, EMPTY)) for name, kind in schema.items()}

    def unify(self, schemas: Sequence[tuple[File, Any]]) -> Any:
        schemas = [(file, self._without_spare(schema)) for file, schema in schemas]
        check_same_names(schemas)
        whole = reduce(self.widen, [schema for _, schema in schemas])
        kinds = {kind for _, schema in schemas for kind in schema.values()}
        for name in whole:
            whole[name] = _common_kind(name, [(file, schema[name]) for file, schema in schemas], kinds)
        return whole

    def decode(self, file: File, index: Index, schema: Any, first: int) -> Iterator[Decoded]:
        """Each file has its own way of writing fractions."""
        own, comma = index.schema, self._numbers(index.dialect).comma
        fractions = {name: kind if comma else FLOAT for name, kind in schema.items() if kind in (COMMA, FLOAT)}
        schema = schema | fractions | {name: own[name] for name in fractions if own[name] in (COMMA, FLOAT)}
        return super().decode(file, index, schema, first)

    def remarks(self, files: Sequence[File], indexes: Sequence[Index], schema: Any) -> list[str]:
        found: dict[str | None, str] = {}
        for file, index in reversed(list(zip(files, indexes, strict=True))):
            for name, words in index.dialect.get("words", {}).items():
                for line, word in sorted(words)[:1]:
                    found[name] = (
                        f"{file.name}, line {line}: the column {name!r} is read as text, since {word!r} is not a plain "
                        f"number. Pass missing=[{word!r}] if it marks a gap, thousands= or decimal= if it uses those, "
                        f"or text=[{name!r}] to keep the text."
                    )
            for start, line in index.dialect.get("totals", ()):
                if start == index.pieces[-1].start and any(kind not in (TEXT, EMPTY) for kind in schema.values()):
                    found[None] = f"{file.name}, line {line}: the last row looks like a total, but is read as a sample."
        return list(found.values())[-5:]

    def _without_spare(self, schema: dict[str, str]) -> dict[str, str]:
        """Spreadsheets save columns with neither name nor cells."""
        spare = {_unnamed(place) for place in range(len(schema))} if self.header is not False else set()
        return {name: kind for name, kind in schema.items() if kind != EMPTY or name not in spare or self.columns}


def _common_kind(name: str, kinds: list[tuple[File, str]], elsewhere: set[str]) -> str:
    present = {kind for _, kind in kinds}
    if {COMMA, FLOAT} <= present <= {COMMA, FLOAT, INT, EMPTY}:
        return FLOAT
    whole = reduce(csv_cells.widened, present)
    if whole == TEXT and not present <= {TEXT, EMPTY}:
        ones = (each for each in kinds if each[1] not in (TEXT, EMPTY))
        clashes = ((one, two) for one in ones for two in kinds if csv_cells.widened(one[1], two[1]) == TEXT)
        raise changed_type(name, *next(clashes), f"Pass text=[{name!r}] or missing=[...]")
    if whole != DOTTED:
        return whole
    if len(marks := elsewhere & {COMMA, FLOAT}) != 1:
        file = next(file for file, kind in kinds if kind == DOTTED)
        raise FileError(
            f"{file.name}: the column {name!r} has numbers like 1.234, whose point may mark thousands "
            "in a file with semicolons. Pass decimal=',' if it does, or else decimal='.'."
        )
    return marks.pop()


def _unnamed(place: int) -> str:
    return f"column_{place}"


def _filled(data: bytes, records: Records, dialect: Any) -> Records:
    """A quoted nothing is a value only where it is the one cell of its row."""
    quote = dialect["quote"] or "" if dialect["width"] != 1 else ""
    filled = records.without_blanks(data, f" \t{dialect['sep']}{quote}".encode())
    if len(filled.starts) == len(records.starts) or not quote:
        return filled
    blank = np.setdiff1d(np.arange(len(records.starts)), records.starts.searchsorted(filled.starts))
    kept = np.ones(len(records.starts), bool)
    for row, text in zip(blank.tolist(), records.only(blank).texts(data), strict=True):
        cells = text.split(dialect["sep"].encode())
        kept[row] = any(cell.strip() not in (b"", 2 * quote.encode()) for cell in cells)
    return records.only(np.flatnonzero(kept))


def _arrays(data: bytes, dialect: Any, names: Any, kinds: dict[str, str]) -> dict[str, Any] | None:
    """The named columns, as numbers of these `kinds` or else as strings. None if Arrow refuses a row or a cell."""
    types = [csv_cells.ARROW_TYPES[kinds[name]] if name in kinds else pa.string() for name in names]
    every, wanted = list(map(str, range(dialect["width"]))), [str(dialect["places"][name]) for name in names]
    # Arrow would drop a byte order mark from the first cell, and cannot cut a lone row with no line end.
    data = b"\n" + data + b"\n" if data.startswith(b"\xef\xbb\xbf") or not data.endswith(b"\n") else data
    try:
        table = pa.csv.read_csv(
            pa.BufferReader(data),
            pa.csv.ReadOptions(use_threads=False, block_size=len(data) + 1, column_names=every),
            pa.csv.ParseOptions(
                delimiter=dialect["sep"], quote_char=dialect["quote"] or False, newlines_in_values=True
            ),
            pa.csv.ConvertOptions(
                check_utf8=False,
                column_types=dict(zip(wanted, types, strict=True)),
                null_values=[""],
                include_columns=wanted,
            ),
        )
    except pa.ArrowInvalid:
        return None
    columns = (column.chunk(0) if column.num_chunks == 1 else column.combine_chunks() for column in table.columns)
    return dict(zip(names, columns, strict=False))


def _wrong_widths(data: bytes, records: Records, dialect: Any) -> dict[int, str]:
    cuts, width = csv_rows.separators(data, dialect), dialect["width"]
    counts = cuts.searchsorted(records.stops) - cuts.searchsorted(records.starts) + 1
    fix = f"A cell that holds {dialect['sep']!r} or a line end must be quoted."
    return {
        row: f"the row has {counts[row]} cell{'s' * int(counts[row] != 1)}, but the table has {width}. {fix}"
        for row in np.flatnonzero(counts != width).tolist()
    }


def _note_words(dialect: Any, cells: dict[str, Cells], schema: Any, numbers: Numbers, lines: Array) -> None:
    for name, words in dialect["words"].items():
        kind, strings, valid = cells[name]
        if kind == TEXT != schema[name] and (row := csv_cells.first_word(strings, numbers)) is not None:
            words.append([int((lines if valid is None else lines[valid])[row]), strings[row].as_py().strip()[:40]])


def _column(cells: Cells) -> Column:
    values = Dense(object_array(cells.values.to_pylist())) if cells.kind == TEXT else Dense(cells.values, PYTHON)
    return values if cells.valid is None else with_missing(values, cells.valid)
