"""The loops over a TFRecord file's bytes. Numba checks no index, so every read here is checked against an end first."""

from typing import Any

import numpy as np
from numba.extending import register_jitable

from batchloom.columns.forms import Array
from batchloom.columns.kernels import Kernel

HEADER, FOOTER = 12, 4
GOOD, BAD_CHECKSUM, BAD_MESSAGE, TOO_MANY = range(4)
NONE, BYTES, FLOATS, INTEGERS, STEPS = range(5)
"""What an entry holds. The first four are the field numbers of a Feature; STEPS opens a feature list."""
RECORD, FEATURE, KIND, COUNT, IS_STEP = range(5)
"""The columns of the table of entries."""
ENTRIES, NAMES = 0, 4
"""Places among the totals, between which lie those of the three kinds of value."""


def _crc_tables() -> Array:
    tables = np.empty((8, 256), np.uint32)
    row = np.arange(256, dtype=np.uint32)
    for table in tables:
        for _ in range(8):
            row = row >> 1 ^ (row & 1) * np.uint32(0x82F63B78)
        table[:] = row
    return tables


TABLES = _crc_tables()


def jitable(function: Any) -> Any:
    """Without reference counts, which would cost more than most of these functions do."""
    return register_jitable(_nrt=False)(function)


@jitable
def _byte(data: Array, at: int) -> int:
    return np.int64(data[np.uint64(at)])  # type: ignore[return-value]  # unsigned, an index needs no test for its sign


@jitable
def _word(data: Array, at: int) -> int:
    return _byte(data, at) | _byte(data, at + 1) << 8 | _byte(data, at + 2) << 16 | _byte(data, at + 3) << 24


@jitable
def _entry(table: int, index: int) -> int:
    return np.int64(TABLES[table, np.uint64(index & 255)])  # type: ignore[return-value]


@jitable
def _matches(data: Array, at: int, stop: int) -> bool:
    """Whether the bytes up to `stop` are followed by their masked CRC32C."""
    crc = 0xFFFFFFFF
    while at + 8 <= stop:
        crc ^= _word(data, at)
        rest = _entry(3, _byte(data, at + 4)) ^ _entry(2, _byte(data, at + 5))
        rest ^= _entry(1, _byte(data, at + 6)) ^ _entry(0, _byte(data, at + 7))
        crc = rest ^ _entry(7, crc) ^ _entry(6, crc >> 8) ^ _entry(5, crc >> 16) ^ _entry(4, crc >> 24)
        at += 8
    while at < stop:
        crc = _entry(0, crc ^ _byte(data, at)) ^ crc >> 8
        at += 1
    crc ^= 0xFFFFFFFF
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF == _word(data, stop)


@Kernel
def find_records(data: Array, bounds: Array) -> tuple[int, int]:
    """Write where whole records begin and end. Returns their count, and the size of the next or -1 if it is damaged."""
    count = at = bounds[0] = 0
    while at + HEADER <= len(data) and count + 1 < len(bounds):
        if not _matches(data, at, at + 8):
            return count, -1
        size = HEADER + FOOTER + (_word(data, at) | min(_word(data, at + 4), 1 << 20) << 32)
        if at + size > len(data):
            return count, size
        at += size
        count += 1
        bounds[count] = at
    return count, HEADER


@Kernel
def find_header(data: Array) -> int:
    for at in range(len(data) - HEADER + 1):
        if _word(data, at + 4) == 0 and _matches(data, at, at + 8):
            return at
    return -1


@Kernel
def check_records(data: Array, bounds: Array, states: Array) -> None:
    for row in range(len(states)):
        states[row] = GOOD if _matches(data, bounds[row] + HEADER, bounds[row + 1] - FOOTER) else BAD_CHECKSUM


@jitable
def _varint(data: Array, at: int, stop: int) -> tuple[int, int]:
    """The value and the position after it, which is -1 if there is no valid one."""
    value = shift = 0
    while at < stop and shift < 70:
        byte = _byte(data, at)
        value |= (byte & 127) << shift
        at += 1
        if byte < 128:
            return value, at
        shift += 7
    return 0, -1


@jitable
def _field(data: Array, at: int, stop: int) -> tuple[int, int, int]:
    """A field's tag, and where its value starts and stops. The tag is -1 if it is not valid."""
    tag, at = _varint(data, at, stop)
    if at < 0 or tag < 8:
        return -1, 0, 0
    wire, size = tag & 7, -1
    if wire == 0:
        size = _varint(data, at, stop)[1] - at
    elif wire == 2:
        size, at = _varint(data, at, stop)
    elif wire == 1 or wire == 5:
        size = 8 if wire == 1 else 4
    if at < 0 or size < 0 or size > stop - at:
        return -1, 0, 0
    return tag, at, at + size


@jitable
def _values(data: Array, at: int, stop: int, kind: int, totals: Array, out: Any, write: bool) -> bool:
    _, spans, floats, integers = out
    count = totals[kind]
    while at < stop:
        tag, start, at = _field(data, at, stop)
        if tag < 0:
            return False
        if kind == BYTES and tag == 10:
            if write:
                spans[count, 0], spans[count, 1] = start, at
            count += 1
        elif kind == FLOATS and (tag == 10 or tag == 13):
            if (at - start) % 4:
                return False
            for step in range((at - start) // 4 if write else 0):
                floats[np.uint64(count + step)] = _word(data, start + 4 * step)
            count += (at - start) // 4
        elif kind == INTEGERS and (tag == 10 or tag == 8):
            if write:
                value = shift = 0
                for place in range(start, at):  # without branches, since lengths are hard to predict
                    byte = _byte(data, place)
                    value |= (byte & 127) << shift
                    integers[np.uint64(count)] = value
                    more = byte >> 7
                    count += 1 - more
                    value, shift = value & -more, (shift + 7) & -more
            else:
                run = longest = 0
                for place in range(start, at):
                    more = _byte(data, place) >> 7
                    count += 1 - more
                    run = (run + 1) & -more
                    longest = max(longest, run)
                if run or longest > 9:
                    return False
    totals[kind] = count
    return True


@jitable
def _add_entry(row: int, feature: int, kind: int, count: int, step: bool, totals: Array, out: Any, write: bool) -> None:
    if write:
        entry = out[0][totals[ENTRIES]]
        entry[RECORD], entry[FEATURE], entry[KIND], entry[COUNT], entry[IS_STEP] = row, feature, kind, count, step
    totals[ENTRIES] += 1


@jitable
def _feature(data: Array, at: int, stop: int, place: Any, totals: Array, out: Any, write: bool) -> bool:
    kind = first = NONE
    while at < stop:
        tag, start, at = _field(data, at, stop)
        if tag < 0:
            return False
        if tag == 10 or tag == 18 or tag == 26:
            if kind == NONE:
                kind, first = tag >> 3, totals[tag >> 3]
            if kind != tag >> 3 or not _values(data, start, at, kind, totals, out, write):
                return False
    _add_entry(place[0], place[1], kind, totals[kind] - first if kind else 0, place[2], totals, out, write)
    return True


@jitable
def _intern(data: Array, start: int, stop: int, names: Array, slots: Array, totals: Array, fixed: bool) -> int:
    """The number of a name, or -1 if it is new and there is no room or the names are `fixed`."""
    slot = 0
    for at in range(start, stop):
        slot = (slot * 31 + _byte(data, at)) & 0xFFFFFFFF
    slot &= len(slots) - 1
    while slots[slot] >= 0:
        number = slots[slot]
        known, same = names[number, 0], names[number, 1] - names[number, 0] == stop - start
        for step in range(stop - start if same else 0):
            same &= _byte(data, known + step) == _byte(data, start + step)
        if same:
            return number
        slot = (slot + 1) & (len(slots) - 1)
    if fixed or totals[NAMES] == len(names):
        return -1
    fresh = slots[slot] = totals[NAMES]
    names[fresh, 0], names[fresh, 1] = start, stop
    totals[NAMES] += 1
    return fresh


@jitable
def _record(data: Array, at: int, stop: int, row: int, known: Any, totals: Array, out: Any, write: bool) -> int:
    """An Example is a SequenceExample with only a context."""
    names, slots, fixed = known
    while at < stop:
        part, inner, at = _field(data, at, stop)
        if part != 10 and part != 18:
            return BAD_MESSAGE
        while inner < at:
            tag, pair, inner = _field(data, inner, at)
            if tag != 10:
                return BAD_MESSAGE
            key = key_end = value = value_end = 0
            while pair < inner:
                tag, start, pair = _field(data, pair, inner)
                if tag == 10:
                    key, key_end = start, pair
                elif tag == 18:
                    value, value_end = start, pair
                else:
                    return BAD_MESSAGE
            feature = _intern(data, key, key_end, names, slots, totals, fixed)
            if feature < 0:
                if not fixed:
                    return TOO_MANY
            elif part == 10:
                if not _feature(data, value, value_end, (row, feature, False), totals, out, write):
                    return BAD_MESSAGE
            else:
                _add_entry(row, feature, STEPS, 0, False, totals, out, write)
                while value < value_end:
                    tag, start, value = _field(data, value, value_end)
                    if tag != 10 or not _feature(data, start, value, (row, feature, True), totals, out, write):
                        return BAD_MESSAGE
    return GOOD


@Kernel
def walk_records(data: Array, bounds: Array, states: Array, known: Any, totals: Array, out: Any, write: bool) -> None:
    """Count the entries and values of the good records, and mark those that are not. With `write`, fill `out`."""
    for row in range(len(states)):
        if states[row] == GOOD:
            before = totals[0], totals[1], totals[2], totals[3]
            states[row] = _record(data, bounds[row] + HEADER, bounds[row + 1] - FOOTER, row, known, totals, out, write)
            if states[row] != GOOD:
                totals[0], totals[1], totals[2], totals[3] = before


@Kernel
def add_names(data: Array, bounds: Array, names: Array, slots: Array, totals: Array) -> None:
    for name in range(len(bounds) - 1):
        _intern(data, bounds[name], bounds[name + 1], names, slots, totals, False)
