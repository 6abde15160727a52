"""Records whose kinds are known, parsed by Arrow. It is slow at lists of integers, so those are lifted out first."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.json

from batchloom.columns.column import Column, Jagged
from batchloom.columns.forms import PYTHON, Array
from batchloom.columns.gaps import with_missing
from batchloom.columns.kernels import COMPILE_AFTER, Kernel
from batchloom.files.compact import record
from batchloom.files.formats.arrow.columns import from_arrow, numpy_view, validity
from batchloom.files.formats.json.kinds import Kind
from batchloom.files.formats.lines import as_array
from batchloom.files.formats.scalars import DTYPES, GAP, INT, STRING, base, is_exact, scalar_column

QUOTE, BACKSLASH, COMMA, MINUS, SPACE, ZERO, NINE, OPEN_LIST, CLOSE_LIST, OPEN, CLOSE = b'"\\,- 09[]{}'
MAX_DIGITS = 15


@Kernel
def lift_lists(data: Array, rest: Array, values: Array, ends: Array) -> int:
    """Copy `data` to `rest`, with each list that starts with a number and is a record's own field as `[its number]`.

    Returns the size of `rest`, or -1 if a list holds anything but short integers.
    The last byte of `data` is a space or a line end, which stops every inner loop.
    """
    at = size = depth = lists = count = 0
    last, quoted = len(data) - 1, False
    while at < last:
        byte = rest[size] = data[at]
        at, size = at + 1, size + 1
        if quoted:
            if byte == BACKSLASH:
                rest[size] = data[at]
                at, size = at + 1, size + 1
            quoted = byte != QUOTE
        elif byte == QUOTE:
            quoted = True
        elif byte in (CLOSE, CLOSE_LIST):
            depth -= 1
        elif byte in (OPEN, OPEN_LIST):
            depth += 1
            while at < last and data[at] == SPACE:
                at += 1
            if byte == OPEN_LIST and data[at] < SPACE:
                return -1
            if byte == OPEN or depth != 2 or not (data[at] == MINUS or ZERO <= data[at] <= NINE):
                continue
            while True:
                negative = data[at] == MINUS
                start = at = at + negative
                value = 0
                while ZERO <= data[np.uint64(at)] <= NINE:
                    value = 10 * value + data[np.uint64(at)] - ZERO
                    at += 1
                if at == start or at - start > MAX_DIGITS or (data[start] == ZERO and at - start > 1):
                    return -1
                values[count] = -value if negative else value
                count += 1
                if data[at] != COMMA:
                    break
                at += 1
                while at < last and data[at] == SPACE:
                    at += 1
            if data[at] != CLOSE_LIST or size + 10 + len(data) - at > len(rest):
                return -1
            number = lists = lists + 1
            for place in range(size + 8, size - 1, -1):
                rest[place], number = ZERO + number % 10 if number else SPACE, number // 10
            size, ends[lists] = size + 9, count
    return size


def parsed(data: bytes, kinds: dict[str, Kind], others: str, lift: bool) -> dict[str, Any] | None:
    """Each field as Arrow's array, or as its column if it was lifted. None if the records do not have these kinds."""
    lists = {kind[0] for kind in kinds.values() if isinstance(kind, list) and isinstance(kind[0], int)}
    text, size = as_array(data), -1
    if lift and INT in lists and lists <= {INT, STRING}:
        view = text if data[-1:].isspace() else as_array(data + b" ")
        most = int(np.count_nonzero(view == OPEN_LIST))
        values, ends = np.empty(most + np.count_nonzero(view == COMMA), np.int64), np.zeros(most + 1, np.int64)
        rest = np.empty(len(view) + 10 * most + 10, np.uint8)
        size = lift_lists.for_rows(COMPILE_AFTER + 1)(view, rest, values, ends)
        text = text if size < 0 else rest[:size]
    try:
        reading = pa.json.ReadOptions(use_threads=False, block_size=4 * len(data))
        parsing = pa.json.ParseOptions(pa.schema(_arrow_type(kinds)), unexpected_field_behavior=others)
        table = pa.json.read_json(pa.BufferReader(text), reading, parsing)
    except (pa.ArrowException, KeyError, UnicodeError):
        return None
    fields = {name: table[name].chunk(0) for name in kinds}
    if not all(_fits(fields[name], kind) for name, kind in kinds.items()):
        return None
    for name in (name for name in kinds if size >= 0 and kinds[name] == [INT]):
        numbers, which = fields[name].drop_null(), np.zeros(len(fields[name]) - fields[name].null_count, np.int64)
        which[np.diff(numpy_view(numbers.offsets)) > 0] = numpy_view(numbers.values)
        lengths = np.diff(ends, prepend=0)[which]
        fields[name] = with_missing(Jagged(values, ends[which] - lengths, lengths, PYTHON), validity(fields[name]))
    return fields


def _arrow_type(kind: Kind) -> Any:
    """Raises a KeyError for what Arrow cannot parse."""
    if isinstance(kind, dict) and kind:
        return pa.struct({key: pa.null() if inner == GAP else _arrow_type(inner) for key, inner in kind.items()})
    return pa.list_(_arrow_type(kind[0])) if isinstance(kind, list) else pa.type_for_alias(DTYPES[base(kind or 0)])


def _fits(array: Any, kind: Kind) -> bool:
    if isinstance(kind, dict):
        return all(map(_fits, array.drop_null().flatten(), kind.values()))
    if isinstance(kind, list):
        return _fits(array.values, kind[0])
    return bool(kind & GAP or not array.null_count) and is_exact(array, kind)


def as_column(array: Any, kind: Kind) -> Column:
    if isinstance(kind, dict):
        fields = map(as_column, array.drop_null().flatten(), kind.values())
        return with_missing(
            record(dict(zip(kind, fields, strict=True)), len(array) - array.null_count), validity(array)
        )
    if isinstance(kind, list):
        return array if isinstance(array, Column) else from_arrow(array, PYTHON)
    return scalar_column(array, kind)
