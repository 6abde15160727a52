"""Whether the quotes of a file with tabs are quoting, as pandas and Excel write it, or plain text."""

import re

import numpy as np

from batchloom.files.formats.csv.rows import Syntax
from batchloom.files.formats.lines import Records, as_array
from batchloom.files.limits import MAX_LINE, FileError

TABS = Syntax("\t", '"')
ALL_QUOTED = re.compile(rb'("[^"\t\r\n]*"\t?)+[\r\n]')
DOUBLED = re.compile(rb'"(?<![^\t\r\n].)[^"\t\r\n]*+(?:""[^"\t\r\n]*+)++"(?![^\t\r\n])')
NEEDLESS = re.compile(rb'"(?<![^\t\r\n].)[^"\t\r\n,;]++"(?![^\t\r\n])')
"""A cell that a program would quote only if it quoted all text."""
ADVICE = "Pass quote=None if this file's quotes are plain text, or quote='\"' if they enclose cells."


class PlainQuotes(Exception):
    """The file has to be read again, with its quotes as text."""


def check(data: bytes, records: Records, width: int) -> None:
    """They are text if one is out of place, or if a quoted cell would join cells of lines that are whole rows."""
    if b'"' not in data:
        return
    data, whole = data[: records.used or len(data) * (len(data) > MAX_LINE)], [True]
    if (quotes := TABS.paired(data, True)) is not None:
        breaks = np.flatnonzero(np.isin(as_array(data), list(b"\t\r\n"), kind="sort"))
        rows = np.unique(records.starts.searchsorted(breaks[quotes.searchsorted(breaks) % 2 == 1], "right") - 1)
        lines = map(bytes.splitlines, records.only(rows).texts(data))
        whole = [all(line.count(b"\t") == width - 1 for line in some if line) for some in lines]
    if any(whole):
        if all(whole) and len(DOUBLED.findall(data)) < max(1, len(records.faults)):
            raise PlainQuotes
        raise FileError(f"some of its quotes seem to enclose cells, and others to be text. {ADVICE}")
