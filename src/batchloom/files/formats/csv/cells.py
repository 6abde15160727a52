"""The cells of whole rows, as numbers where a column's are. A cell that a number would not give back is text."""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from batchloom.files.formats import scalars
from batchloom.files.formats.csv.rows import CUT, Dialect, Syntax
from batchloom.files.formats.lines import as_array
from batchloom.files.formats.scalars import ANY, BOOL, COMMA, DOTTED, DTYPES, FLOAT, GAP, INT, LONG, MARK, base

GAP_MARKS = (
    *("", "NA", "N/A", "n/a", "na", "<NA>", "NaN", "nan", "NAN", "null", "Null", "NULL", "None", "?", "\\N"),
    *("#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!", "#SPILL!", "#CALC!", "#ERROR!"),
)
SHORT, POWER, GROUP = r"-?(0|[1-9]\d{0,14}|[1-8]\d{15})", r"(e[-+]?\d+)", "[. \xa0\u202f]"
PATTERNS = {
    BOOL: "true|false",
    INT: SHORT,
    LONG: r"-?(0|[1-9]\d*)",
    DOTTED: SHORT + r"|-?[1-9]\d{0,2}\.\d{3}",
    FLOAT: rf"{SHORT}|[-+]?(((0|[1-9]\d*)\.\d*|\.\d+){POWER}?|(0|[1-9]\d*){POWER}|inf|infinity|nan)",
    COMMA: rf"({SHORT}|-?[1-9]\d{{0,2}}({GROUP}\d{{3}}){{1,4}})(,\d+)?{POWER}?",
}
"""From the narrowest kind to the widest. None takes 007, 0x1F or +4930123, which are no quantities."""


def strings_of(values: Sequence[str]) -> Any:
    """pa.array() would import pandas."""
    offsets = np.cumsum([0, *(len(value.encode()) for value in values)], dtype=np.int32)
    return pa.StringArray.from_buffers(len(values), pa.py_buffer(offsets), pa.py_buffer("".join(values).encode()))


def _without(cells: Any, gaps: Sequence[str]) -> Any:
    return pc.if_else(pc.is_in(cells, strings_of(gaps)), pa.nulls(1, pa.string())[0], cells) if gaps else cells


def first_other(cells: Any, pattern: str) -> int | None:
    """The first row that is no gap and does not match."""
    others = pc.indices_nonzero(pc.invert(pc.match_substring_regex(cells, f"^(?i:{pattern})$")))
    return next((row.as_py() for row in others), None)


def first_word(strings: Any, dialect: Dialect) -> int | None:
    """The first row that does not even look like a number."""
    pattern = r"[-+]?(\d[\d.]*" + r"(,\d+)?" * ("," in dialect.decimal) + rf"|\.\d+){POWER}?"
    return first_other(_without(pc.ascii_trim_whitespace(strings), GAP_MARKS), pattern)


def _typed(strings: Any, dialect: Dialect, known: int) -> tuple[int, Any]:
    """The narrowest kind that holds both the `known` one and these cells, and their values in it."""
    if known == ANY:
        return ANY, _without(strings, dialect.missing)
    filled = _without(pc.ascii_trim_whitespace(strings), ("", *dialect.missing))
    cells = _without(filled, GAP_MARKS)
    known |= GAP * (cells.null_count > 0)
    if cells.null_count == len(cells) and not base(known):
        return known | MARK * (filled.null_count < len(cells)), pa.nulls(len(cells), pa.float64())
    if dialect.thousands is not None:
        mark = f"\\x{{{ord(dialect.thousands):x}}}"
        if first_other(cells, rf"[^{mark}]*|-?\d{{1,3}}({mark}\d{{3}})+([^\d{mark}]\d+)?") is None:
            cells = pc.replace_substring(cells, dialect.thousands, "")
    glance = cells.drop_null()[:8].to_pylist()  # far quicker than having Arrow compile each pattern
    fractions = {".": [FLOAT], ",": [COMMA], ".,": [DOTTED, FLOAT, COMMA]}[dialect.decimal]
    for kind in (kind for kind in (base(known), BOOL, INT, LONG, *fractions) if kind and not base(known) & ~kind):
        pattern = PATTERNS[kind]
        if all(re.fullmatch(pattern, cell, re.I) for cell in glance) and first_other(cells, pattern) is None:
            if kind == COMMA:
                cells = pc.replace_substring(pc.replace_substring_regex(cells, GROUP, ""), ",", ".")
            with suppress(pa.ArrowInvalid):  # an integer that is too large
                return kind | known & GAP, cells.cast(DTYPES.get(kind, "float64"))
    return _typed(strings, dialect, ANY)


def cells_of(data: bytes, dialect: Dialect, kinds: dict[str, int]) -> dict[str, tuple[int, Any]] | None:
    """Each column's kind, widened as it needs, and its values. None if some row has the wrong number of cells."""
    syntax = dialect.syntax
    if syntax.spaced or len(syntax.sep.encode()) > 1:
        data, syntax = syntax.cut(data).replace(CUT, b"\x1f"), Syntax("\x1f", syntax.quote)
    # Arrow would drop a byte order mark from the first cell, and cannot cut a lone row with no line end.
    data = b"\n" + data + b"\n" if data.startswith(b"\xef\xbb\xbf") or not data.endswith(b"\n") else data
    reading = pa.csv.ReadOptions(
        use_threads=False, block_size=len(data) + 1, column_names=[*map(str, range(dialect.width))]
    )
    parsing = pa.csv.ParseOptions(delimiter=syntax.sep, quote_char=syntax.quote or False, newlines_in_values=True)
    numbers = {name: kind for name, kind in kinds.items() if base(kind) in (INT, LONG, FLOAT)}
    usual = numbers and dialect.decimal == "." and not (dialect.thousands or dialect.missing)
    for direct in [numbers, {}] if usual and not _may_hold_codes(data, syntax) else [{}]:
        types = {str(dialect.places[name]): DTYPES.get(base(direct.get(name, 0)), "string") for name in kinds}
        converting = pa.csv.ConvertOptions(
            check_utf8=False, column_types=types, null_values=GAP_MARKS, include_columns=[*types]
        )
        with suppress(pa.ArrowInvalid):
            table = pa.csv.read_csv(pa.BufferReader(data), reading, parsing, converting).combine_chunks()
            arrays = {name: column.chunk(0) for name, column in zip(kinds, table.columns, strict=True)}
            ready = {name: (kind | GAP * (arrays[name].null_count > 0), arrays[name]) for name, kind in direct.items()}
            if all(scalars.is_exact(array, kind) for kind, array in ready.values()):
                return {name: ready.get(name) or _typed(arrays[name], dialect, kind) for name, kind in kinds.items()}
    return None


def _may_hold_codes(data: bytes, syntax: Syntax) -> bool:
    """Whether any cell could be like 007, 0x1F or +4930123. If not, Arrow may convert the numbers as it reads them."""
    view = as_array(data)
    found = (view[1:-1] == ord("0")) & (view[:-2] <= ord("-")) & (view[2:] >= ord("0"))
    before = np.flatnonzero(found | (view[1:-1] == ord("+")) if b"+" in data else found)
    inside = (view[before - (view[before] == ord("-"))] <= ord(",")).any()
    return bool(inside or max(syntax.sep, syntax.quote or "") > "," or re.match(rb"\+|-?0[0-9xX]", data))
