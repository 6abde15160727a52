"""Where the records of a JSON file lie: one on each line, in an array, or one after another over several lines."""

import json
import re
from contextlib import suppress
from typing import Any

import numpy as np

from batchloom.columns.forms import Array
from batchloom.files.format import listed
from batchloom.files.formats.lines import Records, as_array, line_ends
from batchloom.files.limits import MAX_LINE, FileError
from batchloom.files.streams import Stream

LINES, ARRAY, DOCUMENTS = "lines", "array", "documents"
FIRST_LINE = re.compile(rb"\s*([^\r\n]*)\s*(\S?)")
NEXT_VALUE = re.compile(rb"\s*:\s*(\S?)")
NOT_SPACE = re.compile(rb"\S")


def structure(data: bytes) -> tuple[Array, Array, Array]:
    """The positions of the brackets and commas outside strings, which they are, and the depth after each."""
    if b"\\" in data:
        data = data.replace(b"\\\\", b"__").replace(b'\\"', b"__")
    view = as_array(data)
    folded = view | 0x20  # square brackets become curly ones
    found = np.flatnonzero((folded == ord("{")) | (folded == ord("}")) | (view == ord(",")))
    found = found[np.flatnonzero(view == ord('"')).searchsorted(found) % 2 == 0]
    signs = folded[found]
    return (
        found,
        signs,
        np.cumsum((signs == ord("{")).view(np.int8) - (signs == ord("}")).view(np.int8), dtype=np.int32),
    )


def depth_of(text: bytes) -> int:
    return int(structure(text)[2].max(initial=0))


def closes(data: bytes) -> bool:
    """Whether the array that `data` lies in ends there."""
    return bool((structure(data)[2] < 0).any())


def layout_of(stream: Stream, lines: bool | None, field: str | None, named_lines: bool) -> tuple[str, int]:
    """The layout, and how many bytes come before the first record."""
    if field is not None:
        return ARRAY, _start_of_field(stream, field)
    size = 1 << 16
    while True:
        head = stream.peek(size)
        match = FIRST_LINE.match(head)
        assert match is not None
        first, following = match.groups()
        if following or len(head) < size or size > MAX_LINE >> 4:
            break
        size *= 4
    if lines or not first.startswith((b"[", b"{")):
        return LINES, 0
    depths = structure(first)[2]
    whole = not depths[-1]
    if first.startswith(b"["):
        return (LINES, 0) if whole and following and lines is None else (ARRAY, match.start(1) + 1)
    if lines is None and not named_lines and not (whole and following):
        _refuse_wrapper(stream)
    # A first line that was cut is followed by another record, and an indented object by a key.
    return LINES if whole or following == b"{" or not (following or lines is False) else DOCUMENTS, 0


def _members(data: bytes) -> dict[str, int]:
    """The keys of the object that `data` starts with, and where their values begin."""
    found, signs, depths = structure(data)
    ended = np.flatnonzero(depths == 0)
    count = ended[0] if len(ended) else len(found)
    members = {}
    for start in (found[:count][(depths == 1)[:count] & (signs != ord("}"))[:count]] + 1).tolist()[:10_000]:
        text = data[start : start + 1024].decode(errors="surrogateescape")
        with suppress(ValueError, RecursionError):
            key, end = json.JSONDecoder().raw_decode(text, len(text) - len(text.lstrip()))
            if value := NEXT_VALUE.match(data, start + len(text[:end].encode(errors="surrogateescape"))):
                members[str(key)] = value.start(1)
    return members


def _start_of_field(stream: Stream, field: str) -> int:
    size = 1 << 16
    while True:
        head = stream.peek(size)
        members = _members(head) if head.lstrip().startswith(b"{") else {}
        if members.get(field, len(head)) < len(head):
            if head[members[field]] != ord("["):
                raise FileError(f"field={field!r} must name an array, and this is not one")
            return members[field] + 1
        if len(head) < size or size >= MAX_LINE:
            within = "" if len(head) < size else f" in its first {MAX_LINE:,} bytes"
            raise FileError(f"there is no key {field!r} at the top{within}; the keys are {listed(members) or 'none'}")
        size = min(8 * size, MAX_LINE)


def _refuse_wrapper(stream: Stream) -> None:
    """A file that is one object around an array would otherwise be a dataset of one sample."""
    head = stream.peek(1 << 22)
    found, _, depths = structure(head)
    ended = found[depths == 0]
    if len(ended) and NOT_SPACE.search(head, int(ended[0]) + 1):
        return
    arrays = [key for key, start in _members(head).items() if head[start : start + 1] == b"["]
    if arrays:
        raise FileError(
            f"the file is one JSON object, with arrays under {listed(arrays)}. To read the items of one, pass "
            f"field={arrays[-1]!r}. To read the object as one sample, pass lines=False."
        )


def split_values(data: bytes, last: bool, dialect: Any) -> Records:
    """The items of an array whose opening bracket is behind, or documents one after another.

    An array's final item is left for a `last` call, which also judges what follows it.
    """
    found, signs, depths = structure(data)
    if array := dialect["layout"] == ARRAY:
        count = np.append(np.flatnonzero(depths < 0), len(found))[0]
        stops = found[:count][(depths[:count] == 0) & (signs[:count] == ord(","))]
        stops = np.append(stops, found[count : count + last])
    else:
        stops = found[(depths <= 0) & (signs == ord("}"))] + 1
    starts = np.append(0, stops + array)
    used = len(data) if last else int(starts[-1])
    trailing = last and not dialect["nested"] and NOT_SPACE.search(data, int(starts[-1])) is not None
    starts, stops = (starts, np.append(stops, used)) if trailing else (starts[:-1], stops)
    starts, stops = _trimmed(as_array(data), starts, stops)
    starts, stops = starts[starts < stops], stops[starts < stops]
    cause = "there is more after the end of the array. For an array on each line, pass lines=True."
    ends = line_ends(data[:used], True) if used else found[:0]
    faults = {int(starts[-1]): cause} if trailing and array and len(starts) else {}
    return Records(starts, stops, ends.searchsorted(starts), used, len(ends), faults)


def _trimmed(view: Array, starts: Array, stops: Array) -> tuple[Array, Array]:
    solid = view > ord(" ")
    begins = np.append(np.flatnonzero(solid[1:] & ~solid[:-1]) + 1, len(view))
    ends = np.append(0, np.flatnonzero(solid[:-1] & ~solid[1:]) + 1)
    after = begins.take(begins.searchsorted(starts), mode="clip")
    starts = np.minimum(np.where(solid.take(starts, mode="clip"), starts, after), stops)
    before = ends[ends.searchsorted(stops, "right") - 1]
    return starts, np.maximum(np.where(solid.take(stops - 1, mode="clip"), stops, before), starts)
