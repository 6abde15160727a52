"""JPEG's Huffman codes, as tables that tell where a block ends without working out its coefficients."""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from batchloom.columns.forms import Array
from batchloom.vision.bits import leading, load, peek
from batchloom.vision.compiling import INTEGER, at, kernel, part, reads, signed, writes

LONGEST, WINDOW, COEFFICIENTS, DC_SIZES = 16, 12, 64, 12
SYMBOLS, STRIDES, LIMITS, OFFSETS, VALUES, CODES, LENGTHS, TABLE = np.cumsum(
    [0, 1 << WINDOW, 2 << WINDOW, 1 + LONGEST, 1 + LONGEST, 256, DC_SIZES, DC_SIZES]
).tolist()
"""The parts of a table.

SYMBOLS has the first code's length and symbol for each window of bits. Longer codes are found by the last code
of each length in LIMITS. STRIDES has, for each window of each width up to WINDOW, the bits and the coefficients
that all the AC codes within it take together. CODES and LENGTHS are for writing the first symbols:
the sizes of DC values, or the end of a block.
"""
STRIDE_BITS = 6
END_OF_BLOCK, UNKNOWN = 256, 512
"""Counts of coefficients that no window reaches."""
MAX_BLOCK_BYTES = COEFFICIENTS * 4
AC = 0x10
"""A table's name is this, or 0 for DC, plus its number."""


class Codes(NamedTuple):
    tables: Array
    names: bytes
    """Those of `tables`."""
    definitions: bytes
    """As in a file, with a DC code for every size. A file that is optimised lacks those it has no use for."""


@lru_cache(16)
def codes(definitions: bytes) -> Codes | None:
    """From the content of a file's DHT segments; None if that is damaged."""
    found, place = {}, 0
    while place < len(definitions):
        name, counts = definitions[place], definitions[place + 1 : place + 1 + LONGEST]
        start, place = place + 1 + LONGEST, place + 1 + LONGEST + sum(counts)
        symbols = definitions[start:place]
        missing = b"" if name & AC else bytes(range(DC_SIZES)).translate(None, symbols)
        if place > len(definitions) or name & ~(AC | 3) or len(symbols) + len(missing) > 255:
            return None
        found[name] = counts[:-1] + bytes([counts[-1] + len(missing)]) + symbols + missing  # no other code changes
    tables = np.zeros((len(found), TABLE), np.uint16)
    for table, (name, definition) in zip(tables, found.items(), strict=True):
        if not _fill(np.frombuffer(definition, np.uint8), name & AC, table):
            return None
    return Codes(tables, bytes(found), b"".join(bytes([name]) + definition for name, definition in found.items()))


@part
def _coefficients(symbol: int) -> int:
    return (symbol >> 4) + 1 if symbol & 15 or symbol == 0xF0 else END_OF_BLOCK


@part
def _fill_strides(table: Array, width: int) -> None:
    """From those of narrower windows. The last code of a window may have its value's bits beyond it."""
    window, strides = 0, table[STRIDES + (1 << width) :]
    while window < 1 << width:
        entry = signed(table[SYMBOLS + (window << WINDOW - width)])
        length, symbol = entry >> 8, entry & 255
        if not 0 < length <= width:
            strides[window : 1 << width] = UNKNOWN << STRIDE_BITS if width == WINDOW else 0
            return
        taken, coefficients = length + (symbol & 15), _coefficients(symbol)
        rest = 0 if coefficients == END_OF_BLOCK else max(width - taken, 0)
        for each in range(1 << width - length):
            after = table[at(STRIDES + (1 << rest) + (each & (1 << rest) - 1))]
            strides[at(window + each)] = (coefficients << STRIDE_BITS) + taken + after
        window += 1 << width - length


@kernel((reads("uint8", 1), INTEGER, writes("uint16", 1)))
def _fill(definition: Array, ac: int, table: Array) -> bool:
    """Whether the codes fit their lengths."""
    code = number = 0
    for length in range(1, LONGEST + 1):
        table[OFFSETS + length] = (number - code) & 255
        for _ in range(definition[length - 1]):
            if code + 1 >= 1 << length:
                return False
            table[VALUES + number] = symbol = signed(definition[LONGEST + number])
            if length <= WINDOW:
                table[SYMBOLS + (code << WINDOW - length) : SYMBOLS + (code + 1 << WINDOW - length)] = (
                    length << 8 | symbol
                )
            if symbol < DC_SIZES:
                table[CODES + symbol], table[LENGTHS + symbol] = code, length
            code, number = code + 1, number + 1
        table[LIMITS + length] = code
        code *= 2
    for width in range(1, WINDOW + 1 if ac else 0):
        _fill_strides(table, width)
    return True


@part
def first_symbol(tables: Array, row: int, word: Any) -> tuple[int, int]:
    """The length of the code that `word` starts with, or 0 if there is none, and its symbol."""
    entry = signed(tables[at(row), at(SYMBOLS + leading(word, WINDOW))])
    if entry:
        return entry >> 8, entry & 255
    for length in range(WINDOW + 1, LONGEST + 1):
        code = leading(word, length)
        if code < tables[at(row), at(LIMITS + length)]:
            return length, signed(tables[at(row), at(VALUES + (code + tables[at(row), at(OFFSETS + length)] & 255))])
    return 0, 0


@part
def skip(tables: Array, row: int, data: Array, bit: int, coefficient: int, stop: int) -> tuple[int, int]:
    """Past the AC codes from `coefficient` to `stop`, or a little beyond within the block.

    It gives the bit and the coefficient that it has reached, or a bit of -1 for a code that does not exist.
    """
    # `word` holds `count` bits. Topping it up from a place that is known a turn ahead keeps loads out of the way.
    word, place, count = peek(data, bit), (bit >> 3) + 7, 56 - (bit & 7)
    while coefficient < stop:
        stride = signed(tables[at(row), at(STRIDES + (1 << WINDOW) + leading(word, WINDOW))])
        word |= load(data, place) >> at(count)
        place, count = place + (63 - count >> 3), count | 56
        taken, reached = stride & (1 << STRIDE_BITS) - 1, coefficient + (stride >> STRIDE_BITS)
        if reached > COEFFICIENTS:
            if END_OF_BLOCK <= reached < END_OF_BLOCK + COEFFICIENTS:
                return 8 * place - count + taken, reached
            length, symbol = first_symbol(tables, row, word)  # a long code, or a full block ends within the window
            if not length:
                return -1, COEFFICIENTS
            taken, reached = length + (symbol & 15), coefficient + _coefficients(symbol)
        word, count, coefficient = word << at(taken), count - taken, reached
    return 8 * place - count, coefficient
