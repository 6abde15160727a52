"""Which columns of a CSV file are numbers, and their values. A cell that a number would not give back is text."""

import re
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from batchloom.columns.forms import Array
from batchloom.files.formats.arrow.columns import arrow_array, numpy_view, validity

EMPTY, BOOL, INT, LONG, FLOAT, TEXT = "empty", "boolean", "integer", "long integer", "float", "text"
COMMA, DOTTED = "float with a decimal comma", "1.234"
"""A dotted column may have decimal points or thousands points, and only other cells can tell."""
EXACT = 1 << 53
WITH_COMMA = r"^-?(0|[1-9]\d{0,15}|[1-9]\d{0,2}([. \x{a0}\x{202f}]\d{3}){1,4})(,\d+)?([eE][-+]?\d+)?$"
WITH_DOTS = r"^-?(0|[1-9]\d{0,15}|[1-9]\d{0,2}\.\d{3})$"
WIDER = {(INT, LONG), (INT, FLOAT), (INT, COMMA), (INT, DOTTED), (DOTTED, COMMA), (DOTTED, FLOAT)}
ARROW_TYPES = {INT: pa.int64(), LONG: pa.int64(), FLOAT: pa.float64()}
CODE_FIRST = re.compile(rb"\+|-?0[0-9xX]")
GLANCE, CACHED = 8, 1 << 17


class Numbers(NamedTuple):
    """How numbers are written."""

    point: bool
    comma: bool
    thousands: str | None
    missing: tuple[str, ...]


PLAIN = Numbers(True, False, None, ())


class Cells(NamedTuple):
    kind: str
    values: Any
    """An array of numbers, or Arrow's strings."""
    valid: Array | None
    """Which cells the values stand for, if not all."""


def widened(one: str, other: str) -> str:
    if one in (other, EMPTY) or (one, other) in WIDER:
        return other
    return one if other == EMPTY or (other, one) in WIDER else TEXT


def _buffers(strings: Any) -> tuple[Array, Array]:
    _, offsets, data = strings.buffers()
    return np.frombuffer(offsets, np.int32, len(strings) + 1, 4 * strings.offset), np.frombuffer(data or b"", np.uint8)


def _strings(values: tuple[str, ...]) -> Any:
    """pa.array() would import pandas."""
    encoded = [value.encode() for value in values]
    offsets = np.cumsum([0, *map(len, encoded)], dtype=np.int32)
    return pa.StringArray.from_buffers(len(values), pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded)))


def _keeping(strings: Any, valid: Array) -> tuple[Any, Array | None]:
    return (strings, None) if valid.all() else (strings.filter(arrow_array(valid)), valid)


def _not_missing(strings: Any, numbers: Numbers) -> Array:
    return ~numpy_view(pc.is_in(strings, value_set=_strings(numbers.missing)))


def typed(strings: Any, numbers: Numbers, at_least: str = EMPTY) -> Cells:
    """The cells in the narrowest kind that holds them and is no narrower than `at_least`."""
    if at_least != TEXT:
        offsets, data = _buffers(strings)
        cells, valid = strings, offsets[1:] > offsets[:-1]
        if (data[offsets[0] : offsets[-1]] <= ord(" ")).any():
            cells = pc.ascii_trim_whitespace(strings)
            valid = np.diff(_buffers(cells)[0]) > 0
        cells, present = _keeping(cells, valid & _not_missing(cells, numbers) if numbers.missing else valid)
        if not len(cells):
            return Cells(at_least, np.empty(0), present)
        # A cast that fails is slow, so a few cells go first.
        if len(cells) <= GLANCE or (at_least := _numbers(cells[:GLANCE], numbers, at_least)[0]) != TEXT:
            kind, values = _numbers(cells, numbers, at_least)
            if kind != TEXT:
                return Cells(kind, values, present)
    return Cells(TEXT, *(_keeping(strings, _not_missing(strings, numbers)) if numbers.missing else (strings, None)))


def _cast(cells: Any, kind: Any) -> Array | None:
    try:
        return numpy_view(cells.cast(kind))
    except pa.ArrowInvalid:
        return None


def _all_match(cells: Any, pattern: str) -> bool:
    return bool(numpy_view(pc.match_substring_regex(cells, pattern)).all())


def _numbers(cells: Any, numbers: Numbers, at_least: str) -> tuple[str, Any]:
    if at_least in (EMPTY, BOOL):
        if cells[0].as_py().lower() in ("true", "false") and _all_match(cells, "^(?i:true|false)$"):
            return BOOL, np.diff(_buffers(cells)[0]) == len("true")
        if at_least == BOOL:
            return TEXT, None
    if numbers.thousands is not None:
        mark = f"\\x{{{ord(numbers.thousands):x}}}"
        if not _all_match(cells, rf"^([^{mark}]*|-?\d{{1,3}}({mark}\d{{3}})+([^\d{mark}]\d+)?)$"):
            return TEXT, None
        cells = pc.replace_substring(cells, numbers.thousands, "")
    if _are_codes(cells):
        return TEXT, None
    if at_least in (EMPTY, INT, LONG) and (values := _cast(cells, pa.int64())) is not None:
        return LONG if at_least == LONG or values.min() < -EXACT or values.max() > EXACT else INT, values
    if at_least == LONG:
        return TEXT, None
    if numbers.point and at_least != COMMA and (values := _cast(cells, pa.float64())) is not None:
        large = np.abs(values) >= EXACT
        if large.any() and not _all_match(cells.filter(arrow_array(large)), r"[.eEnN]|^-?9007199254740992$"):
            return TEXT, None
        return DOTTED if numbers.comma and at_least != FLOAT and _all_match(cells, WITH_DOTS) else FLOAT, values
    if numbers.comma and at_least != FLOAT and _all_match(cells, WITH_COMMA):
        plain = pc.replace_substring(pc.replace_substring_regex(cells, r"[. \x{a0}\x{202f}]", ""), ",", ".")
        return COMMA, _cast(plain, pa.float64())
    return TEXT, None


def _are_codes(cells: Any) -> bool:
    """Whether any is like 007, 0x1F or +4930123, none of which is a quantity."""
    offsets, data = _buffers(cells)
    starts, stops = offsets[:-1], offsets[1:]
    first = data.take(starts)
    rows = np.flatnonzero(first <= ord("0"))
    first, starts, stops = first[rows], starts[rows], stops[rows]
    plus = first == ord("+")
    starts = starts + (plus | (first == ord("-")))
    second = data.take(starts + 1, mode="clip")
    padded = (data.take(starts, mode="clip") == ord("0")) & (starts + 1 < stops)
    if (padded & ((second - np.uint8(ord("0")) < 10) | (second | 0x20 == ord("x")))).any():
        return True
    return bool(plus.any() and numpy_view(pc.match_substring_regex(cells, r"^\+\d+$")).any())


def may_hold_codes(data: bytes, dialect: Any) -> bool:
    """Whether any cell of a text could be one of those. If not, Arrow may convert the numbers as it reads them."""
    view, sep = np.frombuffer(data, np.uint8), ord(dialect["sep"])
    if max(sep, ord(dialect["quote"] or "\0")) > ord(",") or CODE_FIRST.match(data):
        return True
    for start in range(0, len(view), CACHED):
        part = view[start : start + CACHED + 3]
        found = (part[1:-1] == ord("0")) & (part[:-2] <= ord("-")) & (part[2:] >= ord("0")) | (part[1:-1] == ord("+"))
        if found.any():
            before = np.flatnonzero(found) + start
            if (view[before - (view[before] == ord("-"))] <= ord(",")).any():
                return True
    return False


def converted(array: Any, kind: str) -> Cells | None:
    """Numbers that Arrow has converted, unless one is so large that its kind may be wrong."""
    values, valid = numpy_view(array.drop_null() if array.null_count else array), validity(array)
    if kind != LONG and len(values) and not -EXACT < np.fmin.reduce(values) <= np.fmax.reduce(values) < EXACT:
        return None
    return Cells(kind, values, valid)


def first_word(strings: Any, numbers: Numbers) -> int | None:
    """The first row that does not even look like a number."""
    pattern = r"^\s*([-+]?(\d[\d.]*" + (r"(,\d+)?" if numbers.comma else "") + r"|\.\d+)([eE][-+]?\d+)?)?\s*$"
    words = ~numpy_view(pc.match_substring_regex(strings, pattern))
    return int(words.argmax()) if words.any() else None
