"""CSV and TSV. Arrow cuts the cells, and each column's type follows from all its cells in all the files."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import permutations
from typing import Any, ClassVar

import numpy as np
import pyarrow.compute as pc

from batchloom.files.compact import record
from batchloom.files.file import File
from batchloom.files.format import OBJECT_BYTES, Decoded, Index, Scanned, changed_type, check_same_names, listed
from batchloom.files.formats.csv import quotes
from batchloom.files.formats.csv.cells import cells_of, first_word, strings_of
from batchloom.files.formats.csv.head import HEADER_ADVICE, ROWS, Head, commonest, head_of, is_word, separator_of
from batchloom.files.formats.csv.rows import CUT, MAX_COLUMNS, Dialect, Syntax
from batchloom.files.formats.framing import NO_ROWS, Parsed, Span
from batchloom.files.formats.lines import Records, Textual, causes_of, first_lines, placed, skip_lines
from batchloom.files.formats.scalars import ANY, COMMA, DOTTED, FLOAT, GAP, MARK, NAMES, base, scalar_column, widened
from batchloom.files.limits import MAX_LINE, FileError
from batchloom.files.streams import Stream

PREAMBLE = re.compile(rb'(?:"?sep=([\t -~])"?(?:\r\n?|\n))?(?:[ \t]*(?:\r\n?|\n))*+', re.IGNORECASE)
TOTAL = re.compile(rb'[,;\t|"]*(grand )?(totals?|totale|sum|summe|gesamt):?"?[,;\t|]', re.IGNORECASE)


@dataclass(frozen=True, kw_only=True)
class Csv(Textual):
    """The schema is a dict of each column's kind. A piece's note is a dict of remarks, by their subject."""

    name = "csv"
    judges_quotes: ClassVar[bool] = True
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
        if self.sep is not None and (not self.sep or {*self.sep} & {"\r", "\n", "\0", self.quote}):
            raise ValueError(f"sep= must be text with no quote or line end, or r'\\s+', not {self.sep!r}")
        if self.quote is not None and not re.fullmatch("[!-~]", self.quote):
            raise ValueError(f"quote= must be one ASCII character, not {self.quote!r}")
        if self.decimal not in (None, ".", ","):
            raise ValueError(f"decimal= must be '.' or ',', not {self.decimal!r}")
        if self.thousands is not None and not re.fullmatch(rf"[^-\d{self.decimal or '.'}]", self.thousands):
            raise ValueError(f"thousands= must be one character, and not the decimal mark, but is {self.thousands!r}")
        if self.header is not None and not isinstance(self.header, bool):
            raise TypeError("header= is True or False. To start at a later line, pass skip_rows=.")

    def _head(self, file: File, stream: Stream) -> tuple[Head, bytes]:
        skip_lines(stream, self.skip_rows or 0)
        preamble, declared = next((found[0], found[1] or b"") for found in PREAMBLE.finditer(stream.peek(1 << 16)))
        stream.skip(len(preamble))
        data, last = first_lines(stream, 5, MAX_LINE)
        if b"\0" in data.partition(b"\n")[0]:
            raise FileError("this is not text: its first line holds NUL bytes. Pass the right format= or encoding=.")
        usual = "\t" if re.search(r"\.tsv|\.tab", file.base.lower()) else ","
        syntax = Syntax(self.sep or declared.decode() or separator_of(data, last, self.quote, usual), self.quote)
        head = head_of(data, last, syntax, 1 + (self.skip_rows or 0) + len(preamble.splitlines()))
        if not head.rows and not last:
            raise FileError(f"no whole row is in its first {len(data):,} bytes. If quotes are text, pass quote=None.")
        return head, data

    def dialect(self, file: File, stream: Stream) -> Dialect:
        super().dialect(file, stream)
        head, data = self._head(file, stream)
        headed, doubts = self.header or (self.header is None and self.names is None), []
        if self.judges_quotes and head.syntax == quotes.TABS and not (headed and quotes.ALL_QUOTED.match(data)):
            bare = [row.cells for row in head.rows if b'"' not in row.text]
            quotes.check(data, head.records, commonest([*map(len, bare)] or [head.width])[0])
            doubts = ["quotes"] + ["needed"] * any(is_word(cell) for cells in bare for cell in cells)
        names, first = list(self.names or [""] * head.width), 0
        if headed and head.rows:
            row = head.rows[0] if self.header or self.skip_rows is not None else head.below_titles()
            head.check_header(row, certain := bool(self.header or self.columns or self.text))
            spare = [""] * (head.width - len(row.cells)) if head.fits(row) else []
            names, first = list(self.names or row.cells + spare), row.number + 1
            doubts += ["header"] * (not (certain or head.words_over_numbers(row)))
        if self.names and head.rows and all(len(row.cells) != len(names) for row in head.rows):
            raise FileError(f"names= has {len(names)}, but the rows have {head.width} cells. Name every column.")
        places = self._places(file, names) if head.rows else {}
        start, stop = np.append(head.records.starts, head.records.used).take([first, 3 * ROWS], mode="clip").tolist()
        line = head.line + int(np.append(head.records.lines, head.records.line_count)[first])
        stream.skip(start)
        kinds = {name: ANY * (name in self.text) for name in places}
        numeric = [name for name in places if not kinds[name] and head.starts_as_numbers(places[name], first)]
        decimal = self.decimal or (".," if self.thousands is None and head.syntax.sep == ";" else ".")
        marks = decimal, self.thousands, self.missing
        dialect = Dialect(line, head.syntax, *marks, len(names), places, numeric, kinds, doubts)
        return dialect._replace(kinds=self.parse(Span(-1, line, data[start:stop]), dialect, None, True).schema or kinds)

    def _places(self, file: File, names: list[str]) -> dict[str, int]:
        names = [name or f"column_{place}" for place, name in enumerate(names)]
        if len(names) > MAX_COLUMNS:
            raise FileError(f"it has more than the limit of {MAX_COLUMNS:,} columns")
        if repeated := [name for name, count in Counter(names).items() if count > 1]:
            raise FileError(f"several columns are named {listed(repeated)}. Pass names=[...]. {HEADER_ADVICE}")
        if unknown := [name for name in self.text if name not in names]:
            raise FileError(f"text= names the column {unknown[0]!r}, but the columns are {listed(names)}")
        places = {name: place for place, name in enumerate(names)}
        return {name: places[name] for name in self.chosen(file, places)}

    def dialect_of(self, index: Index) -> Dialect:
        return Dialect(*index.dialect)._replace(syntax=Syntax(*index.dialect[1]))

    def records(self, data: bytes, last: bool, dialect: Dialect) -> Records:
        records = dialect.syntax.records(data, last)
        if "quotes" in dialect.doubts:
            quotes.check(data, records, dialect.width)
        return records

    def index(self, file: File, seen: Callable[[Scanned], None]) -> Index:
        """What only the whole file can tell is settled here."""
        try:
            index = super().index(file, seen)
        except quotes.PlainQuotes:
            return replace(self, quote=None).index(file, seen)
        if doubt := next((piece.note["quotes"] for piece in index.pieces if "quotes" in (piece.note or ())), None):
            raise FileError(f"{file.name}, {doubt}")
        kinds = index.schema or index.dialect.kinds
        marks = set(map(base, kinds.values())) & {COMMA, FLOAT}
        if (dotted := [name for name in kinds if base(kinds[name]) == DOTTED]) and len(marks) != 1:
            raise FileError(
                f"{file.name}: the column {dotted[0]!r} has numbers like 1.234, whose point may mark thousands "
                "in a file with semicolons. Pass decimal=',' if it does, or else decimal='.'."
            )
        return index._replace(schema=kinds | {name: kinds[name] | max(marks) for name in dotted} or None)

    def parse(self, span: Span, dialect: Dialect, schema: Any, settled: bool) -> Parsed:
        data, syntax, every, schema = span.data, dialect.syntax, self.records_of(span, dialect), schema or dialect.kinds
        quote = (syntax.quote or "").encode() * (dialect.width != 1)  # a lone "" is a value
        empty = rb"(?:[ \t]|%s|%s(?!%s))*+" % (syntax.pattern, re.escape(2 * quote), re.escape(quote))
        records = every.without_blanks(data, b" \t" + syntax.sep.encode() + quote, empty) if data else every
        places, causes = records.lines + span.place, causes_of(data, records)
        if not len(places) or not schema:
            return NO_ROWS
        rows = data if len(places) == len(every.starts) else b"\n".join(records.texts(data))
        if causes or (cells := cells_of(rows, dialect, schema)) is None:
            for row, text in enumerate(texts := records.texts(data)):
                if row not in causes and (count := syntax.cut(text).count(CUT) + 1) != dialect.width:
                    causes[row] = (
                        f"the row has {count} cell{'s' * (count != 1)}, but the table has {dialect.width}. "
                        f"A cell that holds {syntax.sep!r} or a line end must be quoted."
                    )
            good = [text for row, text in enumerate(texts) if row not in causes]
            if (cells := cells_of(b"\n".join(good), dialect, schema) if good else {}) is None:
                raise FileError(f"the rows from line {span.place} on cannot be cut into cells. Pass sep= or quote=.")
        # Strings are made at once, while other threads are in Arrow and have no use for the interpreter.
        fields = {name: scalar_column(values, kind) for name, (kind, values) in cells.items()}
        lines = np.delete(places, list(causes))
        decoded = Decoded(record(fields, len(lines)), placed(causes, places))
        words = len(dialect.places) - len(dialect.numeric)
        weight = len(places) * (OBJECT_BYTES * words + 8 * len(dialect.numeric)) + len(data) * bool(words)
        note = None if settled else _note(span, records, dialect, cells, lines)
        return Parsed(places, weight, schema | {name: kind for name, (kind, _) in cells.items()}, lambda: decoded, note)

    def remarks(self, files: Sequence[File], indexes: Sequence[Index], schema: Any) -> list[str]:
        found: dict[str, str] = {}
        for file, index in zip(files, indexes, strict=True):
            for piece in index.pieces:
                for subject in (piece.note or {}).keys() - ({"total"} if piece is not index.pieces[-1] else set()):
                    found.setdefault(subject, f"{file.name}, {piece.note[subject]}")
        return sorted(found.values())[:5]

    def widen(self, schema: Any, other: Any) -> Any:
        return {name: widened(kind, other[name]) for name, kind in schema.items()}

    def unify(self, schemas: Sequence[tuple[File, Any]]) -> Any:
        """Spreadsheets save columns with neither name nor cells, which are left out."""
        unnamed = {f"column_{place}" for _, kinds in schemas for place in range(len(kinds))}
        spare = set() if self.header is False or self.columns else unnamed
        used = {name for _, kinds in schemas for name in kinds if kinds[name] > GAP or name not in spare}
        check_same_names([(file, kinds.keys() & used) for file, kinds in schemas])
        return {name: _common_kind(name, schemas) for name in schemas[0][1] if name in used}

    def decode(self, file: File, index: Index, schema: Any, first: int) -> Iterator[Decoded]:
        """Each file has its own way of writing fractions."""
        own = {name: COMMA | kind & GAP for name, kind in schema.items() if base(index.schema[name]) == COMMA}
        return super().decode(file, index, schema | own, first)


class QuotedCsv(Csv):
    """The user has said that quotes enclose cells. The class's name tells its saved indexes apart."""

    judges_quotes = False


def _common_kind(name: str, schemas: Sequence[tuple[File, Any]]) -> int:
    files = {kinds[name]: file for file, kinds in reversed(schemas)}
    if FLOAT in map(base, files):
        files = {FLOAT | kind & GAP if base(kind) == COMMA else kind: file for kind, file in files.items()}
    for one, other in permutations(sorted(filter(base, files)), 2):
        if widened(one, other) == ANY:
            types = ((files[kind], NAMES.get(base(kind), "text")) for kind in (one, other))
            raise changed_type(name, next(types), next(types), f"Pass text=[{name!r}] or missing=[...]")
    return ANY if (whole := reduce(widened, files)) & MARK else whole


def _note(span: Span, records: Records, dialect: Dialect, cells: dict[str, Any], lines: Any) -> dict[str, str]:
    note = {}
    for name, strings in ((name, strings) for name, (kind, strings) in cells.items() if kind == ANY):
        if "header" in dialect.doubts and len(rows := pc.indices_nonzero(pc.equal(strings, strings_of([name])[0]))):
            line = lines[rows[0].as_py()]
            raise FileError(f"the first row may be data, since its {name!r} recurs on line {line}. {HEADER_ADVICE}")
        if name in dialect.numeric and (row := first_word(strings, dialect)) is not None:
            word = strings[row].as_py().strip()[:40]
            note[repr(name)] = (
                f"line {lines[row]}: the column {name!r} is read as text, since {word!r} is not a plain number. "
                f"Pass missing=[{word!r}] if it marks a gap, thousands= or decimal= if it uses those, "
                f"or text=[{name!r}] to keep the text."
            )
    if "needed" in dialect.doubts and (cell := quotes.NEEDLESS.search(span.data)):
        line = span.place + records.lines[records.starts.searchsorted(cell.start(), "right") - 1]
        note["quotes"] = f"line {line}: {cell[0][:60].decode(errors='replace')} needs no quotes. {quotes.ADVICE}"
    if len(lines) and dialect.numeric and TOTAL.match(span.data, records.starts[-1]):
        note["total"] = f"line {lines[-1]}: the last row looks like a total, but is read as a sample."
    return note
