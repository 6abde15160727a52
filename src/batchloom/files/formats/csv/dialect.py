"""How a CSV file is laid out, judged by its first rows: the separator, the header, and what comes above that."""

import csv
import re
from collections import Counter
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from batchloom.files.format import listed
from batchloom.files.formats.csv.rows import quoted_spans, rows_of, separators
from batchloom.files.formats.lines import line_ends, undecodable
from batchloom.files.limits import MAX_LINE, FileError, too_large
from batchloom.files.streams import Stream

SEPARATORS = ",\t;|"
ROWS, MAX_COLUMNS = 100, 100_000
MAX_PREAMBLE = 20
DECLARATION = re.compile(rb'"?sep=([\t -~])"?(\r\n?|\n)', re.IGNORECASE)
NUMBER = re.compile(r"[-+]?(\d[\d.,]*|[.,]\d+)([eE][-+]?\d+)?")
QUANTITY = re.compile(r"[-+(\u2212$€£¥ ]{0,3}\d[\d.,\uff0e]*([eE][-+]?\d+)?[-)%$€£¥ ]{0,3}")
"""A number as a spreadsheet may show it."""
GAP = re.compile(r"[-?.]+|#.*|n/?a|nan|null|none", re.IGNORECASE)
BLANK_LINES = re.compile(rb"([ \t]*(\r\n?|\n))*+")
TOTAL = re.compile(rb'[,;\t|"]*(grand )?(totals?|totale|sum|summe|gesamt):?"?[,;\t|]', re.IGNORECASE)


class Row(NamedTuple):
    cells: list[str]
    start: int
    line: int
    """Counted from 0."""
    cause: str | None

    @property
    def filled(self) -> int:
        return sum(map(bool, self.cells))


def head_of(stream: Stream) -> tuple[bytes, bool]:
    """Enough of the text to hold some rows, and whether it is all."""
    size = 1 << 16
    while len(head := stream.peek(size)) == size and len(ends := line_ends(head, False)) < 5:
        if size > MAX_LINE or (len(ends) and size >= 1 << 22):
            if not len(ends):
                raise FileError(too_large("the first line", MAX_LINE))
            break
        size = min(4 * size, MAX_LINE + 2)
    return head, len(head) < size


def skip_lines(stream: Stream, count: int) -> None:
    while count and (head := head_of(stream)[0]):
        ends = line_ends(head, False)[:count]
        stream.skip(int(ends[-1]) + 1 if len(ends) else len(head))
        count -= len(ends)


def first_rows(head: bytes, last: bool, dialect: dict[str, Any]) -> list[Row]:
    records = rows_of(head, last, dialect)
    records = records.only(np.arange(min(ROWS, len(records.starts))))
    head = head[: records.stops[-1]] if len(records.starts) else b""
    cuts, causes, rows = separators(head, dialect), undecodable(head, records), []
    opening = set(quoted_spans(head, True, dialect)[0][::2].tolist())
    for row, (start, stop, line) in enumerate(zip(*(part.tolist() for part in records[:3]), strict=True)):
        inner = cuts[cuts.searchsorted(start) : cuts.searchsorted(stop)].tolist()
        if len(inner) >= MAX_COLUMNS:
            inner, causes[row] = inner[:1], f"the row has more than the limit of {MAX_COLUMNS:,} columns"
        cells = []
        for low, high in zip([start, *(cut + 1 for cut in inner)], [*inner, stop], strict=True):
            cell = head[low:high].decode(errors="replace").strip()
            if high - len(head[low:high].lstrip(b" ")) in opening:
                cell = cell[1:-1].replace(2 * dialect["quote"], dialect["quote"]).strip()
            cells.append(cell)
        rows.append(Row(cells, start, line, causes.get(row) or records.faults.get(start)))
    return rows


def _width(rows: list[Row]) -> tuple[int, int]:
    """The usual number of cells, and how many rows have it."""
    counts = Counter(len(row.cells) for row in rows if row.filled and not row.cells[0].startswith("# "))
    return max(counts.items(), key=lambda item: item[::-1], default=(1, 0))


def separator_of(head: bytes, last: bool, quote: str | None, usual: str) -> str:
    """The one that cuts most rows into the same number of cells.

    Python's sniffer alone is misled by titles and decimal commas, so it only settles a tie.
    """
    scores, present = {}, [sep for sep in SEPARATORS if sep.encode() in head]
    for sep in () if present == [usual] else present:
        rows = first_rows(head, last, {"sep": sep, "quote": quote, "spaced": True})
        width, count = _width(rows)
        scores[sep] = count / max(1, sum(row.filled > 0 for row in rows)) if width > 1 else 0
    best = [sep for sep, score in scores.items() if score == max(scores.values()) > 0]
    if usual == "\t" and not any(sep.encode() in head.partition(b"\n")[0] for sep in best):
        return usual
    if len(best) > 1 and usual != "\t":
        with suppress(csv.Error):
            return csv.Sniffer().sniff(head[:2048].decode(errors="replace"), "".join(best)).delimiter
    return usual if usual in best or not best else best[0]


def is_spaced(head: bytes, last: bool, dialect: dict[str, Any]) -> bool:
    """Whether a space follows every separator, so that it is no part of the cell."""
    head = head[: rows_of(head, last, dialect | {"spaced": True}).used]
    places = separators(head, dialect | {"spaced": True})[:1000].tolist()
    following = Counter(head[place + 1 : place + 2] for place in places)
    others = following.keys() - {b" ", b"\r", b"\n", b"", b'"'}
    return dialect["sep"] != " " and following[b" "] > following[b'"'] and not others


def _is_number(cell: str) -> bool:
    return NUMBER.fullmatch(cell) is not None


class Table:
    """The first rows, and what they show of the columns."""

    def __init__(self, rows: list[Row], line: int) -> None:
        self.rows, self.line = rows, line
        self.width = _width(rows)[0]
        whole = [row.cells for row in rows if len(row.cells) == self.width and row.filled]
        columns = [[cell for cell in cells if cell] for cells in zip(*whole[len(whole) // 2 :], strict=True)]
        self.used = [place for place, cells in enumerate(columns) if cells]
        numeric = [place for place in self.used if all(map(_is_number, columns[place]))]
        self.numeric = numeric if len(whole) > 1 else []

    def is_numeric(self, place: int, first: int) -> bool:
        """Whether most of a column's cells are numbers."""
        cells = [row.cells[place] for row in self.rows[first:] if place < len(row.cells) and row.cells[place]]
        return 5 * sum(QUANTITY.fullmatch(cell) is not None for cell in cells) >= 4 * len(cells) > 0

    def numbers_in(self, row: Row) -> int:
        return sum(map(_is_number, (row.cells[place] for place in self.numeric))) if len(row.cells) == self.width else 0

    def is_heading(self, row: Row) -> bool:
        """Whether it has words above all the numbers."""
        named = len(row.cells) == self.width and all(row.cells[place] for place in self.numeric if place)
        return bool(self.numeric) and named and row.filled > 0 and not self.numbers_in(row)

    def is_title(self, row: Row) -> bool:
        if len(row.cells) != self.width:
            return True
        return row.filled == 0 or (bool(row.cells[0]) and row.filled <= 2 and row.filled < len(self.used))

    def header(self, certain: bool, spaced: bool) -> int:
        """Which row names the columns. If the user is `certain` that there is one, it may look like data."""
        rows = self.rows
        first = next(place for place, row in enumerate(rows) if row.filled)
        found = next((place for place, row in enumerate(rows[:MAX_PREAMBLE]) if not self.is_title(row)), first)
        for place in range(found + 1, min(len(rows) - 1, MAX_PREAMBLE)):  # notes of the table's own width, then a gap
            if self.numbers_in(rows[place]) and self.is_heading(rows[found]):
                break
            gaps = any(GAP.fullmatch(cell) for cell in rows[place].cells)
            if not rows[place - 1].filled and self.is_heading(rows[place]) and rows[place + 1].filled and not gaps:
                return place
        header, apart = rows[found], found > 0 and not rows[found - 1].filled
        above = [row for row in rows[:found] if row.filled]
        plain = all(
            (len(row.cells) == self.width > 2 and row.filled == 1) or row.cells[0].startswith("#") for row in above
        )
        # Were each line one value, its name would be short, and its commas would be followed by spaces.
        plain |= not spaced and all(len(row.cells) == 1 and len(row.cells[0].split()) + self.width > 4 for row in above)
        if above and (self.numbers_in(header) or not (self.is_heading(header) or apart or plain)):
            if len(above[0].cells) > self.width or above[0].filled > 1:
                return first  # the rows that do not match it are then reported one by one
            raise FileError(
                f"line {self.line + above[0].line} ({listed(above[0].cells[:1])}) may be a title or the header, since "
                f"the rows below have {self.width} cells. If it is a title, pass "
                f"skip_rows={self.line + header.line - 1}. "
                "If each line is one value, pass a sep= that the file does not use, such as '\\t'."
            )
        if not certain:
            self._check(found)
        return found

    def _check(self, found: int) -> None:
        header = self.rows[found]
        cells, where = header.cells, f"line {self.line + header.line} ({listed(header.cells[:6])})"
        counted = [cell for cell in cells if cell] == [str(place) for place in range(len(cells) - (not cells[0]))]
        numbers = len(self.numeric) if self.numeric else len(cells)
        if not counted and numbers == (self.numbers_in(header) if self.numeric else sum(map(_is_number, cells))):
            raise FileError(
                f"{where} looks like data, not a header. Pass header=False or names=[...] if it is data, "
                "and header=True if it names the columns."
            )
        below = self.rows[found + 1 : found + 3]
        if len(self.numeric) > 1 and len(below) == 2 and self.is_heading(below[0]) and self.numbers_in(below[1]):
            raise FileError(
                f"line {self.line + below[0].line} ({listed(below[0].cells[:6])}) has no numbers where later rows do, "
                f"so it may hold units or more of the header. If so, pass skip_rows={self.line + below[0].line} "
                "and names=[...]. If it is data, pass header=True."
            )
