"""Where the rows of a CSV text begin and end, given that a quoted cell may hold separators and line ends."""

from typing import Any

import numpy as np

from batchloom.columns.forms import Array
from batchloom.columns.kernels import Kernel
from batchloom.files.formats.lines import Records, as_array, line_ends, records_between

OPENS, CLOSES, STRAY = 1, 2, 3
STRAY_QUOTE = (
    "a cell starts with a quote, but does not end with one. "
    "Quotes inside a quoted cell must be doubled; if this file's quotes are plain text, pass quote=None."
)


@Kernel
def classify_quotes(view: Array, quotes: Array, separator: int, spaced: bool, last: bool, roles: Array) -> None:
    """Mark the quotes that open and close cells. Those inside a cell that did not start with one are text."""
    place = 0
    while place < len(quotes):
        before = quotes[place] - 1
        while spaced and before >= 0 and view[before] == 32:
            before -= 1
        if before < 0 or view[before] == separator or view[before] == 10 or view[before] == 13:
            end = place + 1
            while end + 1 < len(quotes) and quotes[end + 1] == quotes[end] + 1:
                end += 2
            if end == len(quotes):
                roles[place] = STRAY if last else OPENS
                if not last:
                    return
            else:
                after = quotes[end] + 1
                while after < len(view) and view[after] == 32 and separator != 32:
                    after += 1
                if after == len(view) or view[after] == separator or view[after] == 10 or view[after] == 13:
                    roles[place], roles[end] = OPENS, CLOSES
                    place = end
                else:
                    roles[place] = STRAY
        place += 1


def quoted_spans(data: bytes, last: bool, dialect: Any) -> tuple[Array, Array]:
    """The positions at which quoted cells open and close by turns, and those of stray quotes."""
    view, quote = as_array(data), dialect["quote"]
    if quote is None or quote.encode() not in data:
        return np.empty(0, np.int64), np.empty(0, np.int64)
    quotes = np.flatnonzero(view == ord(quote))
    edges = np.zeros(256, bool)
    edges[list(f"{dialect['sep']}{quote}\r\n".encode())] = True
    neighbours = np.concatenate([quotes[::2] - 1, quotes[1::2] + 1])
    if not (last and len(quotes) % 2) and edges.take(view.take(neighbours, mode="clip")).all():
        return quotes, quotes[:0]  # as usual, every quote is at a cell's edge or doubled
    roles = np.zeros(len(quotes), np.uint8)
    classify_quotes.for_rows(len(quotes) // 16)(view, quotes, ord(dialect["sep"]), dialect["spaced"], last, roles)
    return quotes[(roles == OPENS) | (roles == CLOSES)], quotes[roles == STRAY]


def outside(positions: Array, spans: Array) -> Array:
    return spans.searchsorted(positions) % 2 == 0


def rows_of(data: bytes, last: bool, dialect: Any) -> Records:
    ends = line_ends(data, last)
    spans, strays = quoted_spans(data, last, dialect)
    records = records_between(data, ends, last, np.flatnonzero(outside(ends, spans)) if len(spans) else None)
    strays = strays[strays < records.used]
    starts = records.starts[records.starts.searchsorted(strays, "right") - 1]
    return records._replace(faults=dict.fromkeys(starts.tolist(), STRAY_QUOTE))


def separators(data: bytes, dialect: Any) -> Array:
    found = np.flatnonzero(as_array(data) == ord(dialect["sep"]))
    return found[outside(found, quoted_spans(data, True, dialect)[0])]


def without_spaces(data: bytes, dialect: Any) -> bytes:
    """Less the spaces that follow separators."""
    view, keep, places = as_array(data), np.ones(len(data), bool), separators(data, dialect) + 1
    for _ in range(256):  # wider than any table that is aligned for reading
        places = places[places < len(view)]
        places = places[view[places] == ord(" ")]
        if not len(places):
            break
        keep[places] = False
        places += 1
    return view[keep].tobytes()
