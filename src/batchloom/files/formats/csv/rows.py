"""Where the rows and cells of a CSV text lie, given that a quoted cell may hold separators and line ends."""

import re
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from batchloom.columns.forms import Array
from batchloom.files.formats.lines import Records, as_array, line_ends, records_between

SPACES, MAX_COLUMNS = r"\s+", 100_000
CUT = b"\xff"
"""What stands for a separator, since no UTF-8 text has it."""
STRAY_QUOTE = (
    "a cell starts with a quote, but does not end with one. "
    "Quotes inside a quoted cell must be doubled; if this file's quotes are plain text, pass quote=None."
)


class Syntax(NamedTuple):
    sep: str
    quote: str | None
    spaced: bool = False
    """Whether spaces follow every separator, and so are no part of the cell."""

    @property
    def pattern(self) -> bytes:
        """What matches a separator, or one byte of a run of spaces."""
        return rb"[ \t]" if self.sep == SPACES else re.escape(self.sep.encode())

    def paired(self, data: bytes, last: bool) -> Array | None:
        """The positions of the quotes, if each is doubled or at a cell's edge, as programs write them."""
        if self.quote is None or self.quote.encode() not in data:
            return np.empty(0, np.int64)
        view, edges = as_array(data), np.zeros(256, bool)
        quotes = np.flatnonzero(view == ord(self.quote))
        edges[list(f"{self.sep * (len(self.sep) == 1)}{self.quote}\r\n".encode())] = True
        neighbours = view.take(np.concatenate([quotes[::2] - 1, quotes[1::2] + 1]), mode="clip")
        return quotes if edges.take(neighbours).all() and not (last and len(quotes) % 2) else None

    def quotes(self, data: bytes, last: bool) -> tuple[Array, list[int]]:
        """Where quoted cells open and close by turns, and the stray quotes. One in an unquoted cell is text."""
        if (paired := self.paired(data, last)) is not None:
            return paired, []
        opening = rb"(?:^|[\r\n]|%(sep)s) *%(q)s" if self.spaced else rb"%(q)s(?:(?<![^\r\n].)|(?<=%(sep)s.))"
        closing = rb"%(q)s(?= *(?:%(sep)s|[\r\n]|\Z))" + (b"" if last else rb"|\Z")
        cell = opening + rb"()(?:(?:[^%(q)s]++|%(q)s%(q)s)*+(" + closing + b"))?"
        signs = {b"sep": self.pattern, b"q": re.escape(str(self.quote).encode())}
        found = np.array([(each.start(1) - 1, each.start(2)) for each in re.finditer(cell % signs, data)], np.int64)
        found = found.reshape(-1, 2)
        return found[found[:, 1] >= 0].ravel(), found[found[:, 1] < 0, 0].tolist()

    def records(self, data: bytes, last: bool) -> Records:
        ends, (quotes, strays) = line_ends(data, last), self.quotes(data, last)
        closing = np.flatnonzero(quotes.searchsorted(ends) % 2 == 0) if len(quotes) else None
        records = records_between(data, ends, last, closing)
        rows = records.starts.searchsorted([stray for stray in strays if stray < records.used], "right") - 1
        return records._replace(faults=dict.fromkeys(records.starts[rows].tolist(), STRAY_QUOTE))

    def parts(self, data: bytes) -> list[bytes]:
        """What is outside quotes and what is inside, by turns."""
        return [data[start:stop] for start, stop in pairwise([0, *self.quotes(data, True)[0].tolist(), len(data)])]

    def cut(self, data: bytes, most: int = 0) -> bytes:
        """The text with `CUT` for each separator."""
        parts = self.parts(data)
        sep = re.compile(self.pattern + (b"+" if self.sep == SPACES else b" *" * self.spaced))
        parts[::2] = [sep.sub(CUT, part, most) for part in parts[::2]]
        data = b"".join(parts)
        return re.sub(rb"\xff(?:(?<![^\r\n].)|(?![^\r\n]))", b"", data) if self.sep == SPACES else data

    def cells(self, row: bytes) -> list[str]:
        cells = [cell.decode(errors="replace").strip() for cell in self.cut(row, MAX_COLUMNS).split(CUT)]
        quote = self.quote or "\n"
        return [c[1:-1].replace(2 * quote, quote).strip() if c[1:] and c[0] == c[-1] == quote else c for c in cells]


class Dialect(NamedTuple):
    line: int
    syntax: Syntax
    decimal: str
    """The decimal marks that numbers may have."""
    thousands: str | None
    missing: Sequence[str]
    width: int
    places: dict[str, int]
    numeric: Sequence[str]
    """The columns that start as numbers."""
    kinds: dict[str, int]
    """Those of the first rows, with which Arrow can convert from the first piece on."""
    doubts: Sequence[str]
    """What a later row may yet show to be wrong: the "header", the "quotes", or that they are "needed"."""
