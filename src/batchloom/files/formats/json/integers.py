"""Lists of integers, such as token ids, lifted out of JSON text before Arrow sees it: it parses them slowly."""

from typing import Any, NamedTuple

import numpy as np

from batchloom.columns.column import Column, Jagged
from batchloom.columns.forms import PYTHON, Array
from batchloom.columns.gaps import with_missing
from batchloom.columns.kernels import COMPILE_AFTER, Kernel
from batchloom.files.formats.arrow.columns import numpy_view, validity
from batchloom.files.formats.json.kinds import INT, TEXT
from batchloom.files.formats.lines import as_array

WORTHWHILE = 1 << 20
"""The size of file from which it pays to load Numba."""
QUOTE, BACKSLASH, COMMA, MINUS, SPACE, ZERO, NINE, OPEN_LIST, CLOSE_LIST, OPEN, CLOSE = b'"\\,- 09[]{}'
MAX_DIGITS = 15


@Kernel
def lift_lists(data: Array, rest: Array, values: Array, ends: Array) -> tuple[int, int]:
    """Copy `data` to `rest`, with each list that starts with a number and is a record's own field as `[its number]`.

    Returns the size of `rest` and the number of lists, or -1 if one holds anything but short integers.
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
            while at < last and data[at] <= SPACE and byte == OPEN_LIST:
                if data[at] != SPACE:
                    return -1, 0
                at += 1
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
                    return -1, 0
                values[count] = -value if negative else value
                count += 1
                if data[at] != COMMA:
                    break
                at += 1
                while at < last and data[at] == SPACE:
                    at += 1
            if data[at] != CLOSE_LIST or size + 10 + len(data) - at > len(rest):
                return -1, 0
            width, number = 1, lists
            while 10**width <= number:
                width += 1
            for place in range(width - 1, -1, -1):
                rest[size + place], number = ZERO + number % 10, number // 10
            size, lists = size + width, lists + 1
            ends[lists] = count
    return size, lists


class Lifted(NamedTuple):
    rest: Any
    values: Array
    ends: Array

    def column(self, numbers: Any) -> Column | None:
        """The lists that Arrow's column of their `numbers` stands for, or None if it holds others too."""
        if numbers.values.null_count:
            return None
        valid = validity(numbers)
        filled = np.diff(numpy_view(numbers.offsets))[valid] > 0
        starts, lengths = np.zeros((2, len(filled)), np.int64)
        which = numpy_view(numbers.values)
        starts[filled], lengths[filled] = self.ends[which], np.diff(self.ends)[which]
        alone = len(which) == len(self.ends) - 1
        values = self.values if alone else Jagged(self.values, starts, lengths).gather()[0]
        return with_missing(Jagged.packed(values, lengths, PYTHON), valid)


def lifted(data: bytes, schema: dict[str, Any]) -> Lifted | None:
    """None where there is nothing to lift, or it would lift a list of another kind."""
    lists = [kind[0] for kind in schema.values() if isinstance(kind, list) and not isinstance(kind[0], list)]
    if INT not in lists or not set(lists) <= {INT, TEXT}:
        return None
    view = as_array(data if data[-1:].isspace() else data + b" ")
    most = int(np.count_nonzero(view == OPEN_LIST))
    values = np.empty(most + np.count_nonzero(view == COMMA), np.int64)
    rest, ends = np.empty(len(view) + 10 * most + 10, np.uint8), np.zeros(most + 1, np.int64)
    size, count = lift_lists.for_rows(COMPILE_AFTER + 1)(view, rest, values, ends)
    return None if size < 0 else Lifted(rest[:size], values[: ends[count]], ends[: count + 1])
