"""Where the records of a JSON file lie: one on each line, in an array, one after another, or in one object."""

import json
import re
from contextlib import suppress
from typing import Any

import numpy as np

from batchloom.columns.forms import Array
from batchloom.files.format import listed
from batchloom.files.formats.lines import Records, as_array, first_lines, line_ends
from batchloom.files.limits import MAX_LINE, FileError
from batchloom.files.streams import Stream

LINES, ARRAY, FIELD, DOCUMENTS, COLUMNS, INDEX = "lines", "array", "field", "documents", "columns", "index"
MEMBER = re.compile(rb'\s*("(?:[^"\\\0-\37]|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})*+")\s*:\s*(?=\S)')
NOT_SPACE = re.compile(rb"\S")


def structure(data: bytes) -> tuple[Array, Array, Array]:
    """The positions of the brackets and commas outside strings, which they are, and the depth after each."""
    view = as_array(data.replace(b"\\\\", b"__").replace(b'\\"', b"__") if b"\\" in data else data)
    folded = view | 0x20  # square brackets become curly ones
    found = np.flatnonzero((folded == ord("{")) | (folded == ord("}")) | (view == ord(",")))
    found = found[np.flatnonzero(view == ord('"')).searchsorted(found) % 2 == 0]
    steps = (folded[found] == ord("{")).view(np.int8) - (folded[found] == ord("}")).view(np.int8)
    return found, steps, steps.cumsum(dtype=np.int32)


def depth_of(text: bytes) -> int:
    return int(structure(text)[2].max(initial=0))


def layout_of(stream: Stream, lines: bool | None, named_lines: bool) -> tuple[str, int]:
    """The layout, and how many bytes come before the first record."""
    head = first_lines(stream, 2, MAX_LINE >> 4)[0]
    first, following = (*(line.strip() for line in head.lstrip().replace(b"\r", b"\n").split(b"\n", 1)), b"")[:2]
    if lines or not first.startswith((b"[", b"{")):
        return LINES, 0
    whole = not structure(first)[2][-1]
    if first.startswith(b"["):
        return (LINES, 0) if whole and following and lines is None else (ARRAY, head.index(b"[") + 1)
    if lines is None and not named_lines and not (whole and following) and (table := _table_in(stream)):
        return table, 0
    # A first line that was cut is followed by another record, and an indented object by a key.
    return LINES if whole or following[:1] == b"{" or not (following or lines is False) else DOCUMENTS, 0


def _members(data: bytes) -> tuple[dict[str, int], int]:
    """The keys of the object that `data` starts with, with where their values begin; and where it ends."""
    found, steps, depths = structure(data)
    end = np.append(found[depths == 0], len(data))[0] if data.lstrip().startswith(b"{") else 0
    keys = (MEMBER.match(data, start + 1) for start in found[(found < end) & (depths == 1) & (steps >= 0)][:10_000])
    return {json.loads(key[1].decode(errors="replace")): key.end() for key in keys if key}, end


def start_of_field(stream: Stream, field: str) -> int:
    for size in 1 << 16, 1 << 20, 1 << 24, MAX_LINE:
        if field in (members := _members(head := stream.peek(size))[0]):
            if head[members[field]] != ord("["):
                raise FileError(f"field={field!r} must name an array, and this is not one")
            return members[field] + 1
    within = "" if len(head) < size else f" in its first {MAX_LINE:,} bytes"
    raise FileError(f"there is no key {field!r} at the top{within}; the keys are {listed(members) or 'none'}")


def _table_in(stream: Stream) -> str | None:
    """How a file that is one object holds its rows, so that it does not become a dataset of one sample."""
    members, end = _members(head := stream.peek(1 << 22))
    if NOT_SPACE.search(head, end + 1):
        return None
    signs, parts = {head[start : start + 1] for start in members.values()}, dict[str, Any]()
    with suppress(ValueError, RecursionError):
        parts = json.loads(stream.peek(MAX_LINE)) if signs in ({b"["}, {b"{"}) else {}
    types = [
        {*map(type, part.values() if isinstance(part, dict) else part)}
        for part in parts.values()
        if isinstance(part, dict | list)
    ]
    if parts and all(isinstance(part, dict) for part in parts.values()):
        first, *others = parts.values()
        if (alike := all(part.keys() == first.keys() for part in others)) and first and all(map(str.isdigit, first)):
            return COLUMNS
        numbered = [all(re.search(r"\d", key) for key in keys) for keys in (parts, first)] == [True, False]
        if not alike or not first or numbered or any(len(each - {type(None)}) > 1 for each in types):
            return INDEX
        raise FileError(
            f"the file is one JSON object of objects. Pass orient='index' if each of {listed(list(parts)[:3])} is a "
            "row, orient='columns' if each is a column, or lines=False to read the whole as one sample."
        )
    is_table = (
        len(types) == len(parts) and len({*map(len, parts.values())}) == 1 and not parts.keys() >= {"columns", "data"}
    )
    if is_table and any(each - {dict} for each in types):
        return COLUMNS
    if arrays := [key for key, start in members.items() if head[start] == ord("[")]:
        raise FileError(
            f"the file is one JSON object, with arrays under {listed(arrays)}. To read the items of one, pass "
            f"field={arrays[-1]!r}. If each is a column, pass orient='columns'. For one sample, pass lines=False."
        )
    return None


def rows_in(table: Any, layout: str) -> list[Any]:
    """Labels are kept under `__key__`, unless they are only the numbers that pandas gives to rows."""
    try:
        if layout == COLUMNS:
            parts = [dict(enumerate(part)) if isinstance(part, list) else part for part in table.values()]
            table = {
                label: {name: part[label] for name, part in zip(table, parts, strict=True)}
                for label in max(parts, key=len)
            }
        plain = all(str(label).isdigit() if layout == COLUMNS else label == str(row) for row, label in enumerate(table))
        return list(table.values()) if plain else [{"__key__": label} | row for label, row in table.items()]
    except (AttributeError, LookupError, TypeError, ValueError):
        raise FileError(f"it is not one JSON object that holds a table, as orient={layout!r} needs") from None


def split_values(data: bytes, last: bool, layout: str) -> Records:
    """Documents one after another, or the items of an array whose opening bracket is behind.

    An array's final item comes by itself, with what follows it.
    """
    found, steps, depths = structure(data)
    stops, final = found[(depths <= 0) & (steps < 0)] + 1, last
    if array := layout in (ARRAY, FIELD):
        count = np.append(np.flatnonzero(depths < 0), len(found))[0]
        stops = found[:count][((depths == 0) & (steps == 0))[:count]]
        final = not len(stops) and count < len(found) and (last or layout == FIELD)
        stops = found[count : count + 1] if final else stops
    starts, used = np.append(0, stops + array), len(data) if final else int(np.append(0, stops + array)[-1])
    stops = np.append(stops, used if layout != FIELD else starts[-1])
    texts = [data[start:stop] for start, stop in zip(starts.tolist(), stops.tolist(), strict=True)]
    starts = stops - np.fromiter((len(text.lstrip()) for text in texts), np.int64)
    stops = starts + np.fromiter((len(text.strip()) for text in texts), np.int64)
    cause = "there is more after the end of the array. For an array on each line, pass lines=True."
    faults = {int(starts[-1]): cause} if array and starts[-1] < stops[-1] else {}
    ends, filled = line_ends(data[:used], True) if used else found[:0], starts < stops
    return Records(
        starts[filled], stops[filled], ends.searchsorted(starts[filled]), used, len(ends), faults, bool(final)
    )
