"""Parquet's pages for a column of lists of numbers, such as token IDs, which Arrow assembles value by value.

Only the usual, sound chunk is decoded here. Any other is left to Arrow, which also has the words for damage.
"""

import zlib
from collections.abc import Iterator
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import numpy as np
import pyarrow as pa

from batchloom.columns.column import Jagged
from batchloom.columns.forms import Array
from batchloom.columns.kernels import jit, offsets_of
from batchloom.files import streams
from batchloom.files.file import File
from batchloom.files.formats.arrow.columns import dtype_of

WORTH_IT = 1 << 17
"""Values in a chunk. Fewer are not worth waiting for Numba."""
DTYPES = {"INT32": "<i4", "INT64": "<i8", "FLOAT": "<f4", "DOUBLE": "<f8"}
CODECS = {"UNCOMPRESSED": None, "SNAPPY": "snappy", "ZSTD": "zstd"}
DATA_PAGE, DICTIONARY_PAGE, DATA_PAGE_V2 = 0, 2, 3
PLAIN, PLAIN_DICTIONARY, RLE, RLE_DICTIONARY = 0, 2, 3, 8
KIND, SIZE, PACKED_SIZE, CHECKSUM, DATA_HEADER, DICTIONARY_HEADER, DATA_HEADER_V2 = 1, 2, 3, 4, 5, 7, 8
"""The numbers of the fields of Thrift's PageHeader."""
MAX_PAGE = 1 << 28
BEGINS_A_ROW = np.array([True, False])


class _Unusual(Exception):
    pass


class Page(NamedTuple):
    values: int
    encoding: int
    data: bytes
    """With eight more bytes at its end, so that a word can be loaded at any of its own."""
    levels: tuple[range, ...] = ()
    """Where its repetition and definition levels lie, before the values. A dictionary has none."""


class Shelves:
    """For each column of a file, one array that its row groups are decoded into, so that they join with no copy."""

    def __init__(self) -> None:
        self.arrays: WeakValueDictionary[int, Array] = WeakValueDictionary()
        self.offsets: dict[int, Array] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Shelves, ()

    def place(self, metadata: Any, group: int, leaf: int, dtype: np.dtype[Any]) -> tuple[Array, int]:
        """The array, and where the group's values begin in it."""
        if leaf not in self.offsets:
            counts = [metadata.row_group(each).column(leaf).num_values for each in range(metadata.num_row_groups)]
            self.offsets[leaf] = offsets_of(np.array(counts, np.int64).clip(0))
        offsets = self.offsets[leaf]
        return self.arrays.setdefault(leaf, np.empty(offsets[-1], dtype)), int(offsets[group])


def number_lists(file: File, metadata: Any, group: int, leaf: int, kind: Any, shelves: Shelves | None) -> Jagged | None:
    """A column of a row group, if its rows are lists of numbers with no gap and none is empty."""
    chunk, column = metadata.row_group(group).column(leaf), metadata.schema.column(leaf)
    if not (pa.types.is_list(kind) or pa.types.is_large_list(kind)) or (count := chunk.num_values) < WORTH_IT:
        return None
    item, stored = kind.value_type, DTYPES.get(column.physical_type)
    if not (pa.types.is_integer(item) or pa.types.is_floating(item)) or stored is None:
        return None
    if chunk.compression not in CODECS or chunk.physical_type != column.physical_type:
        return None
    first, dtype = max(0, min(chunk.data_page_offset, chunk.dictionary_page_offset or file.size)), dtype_of(item)
    try:
        values, at = (np.empty(count, dtype), 0) if shelves is None else shelves.place(metadata, group, leaf, dtype)
        pages = _pages(streams.read_range(file, first, first + chunk.total_compressed_size), chunk.compression)
        starts = np.concatenate(list(_decoded(pages, column.max_definition_level, stored, values[at : at + count])))
    except (_Unusual, LookupError, MemoryError, RecursionError, TypeError, ValueError):
        return None
    if len(starts) != metadata.row_group(group).num_rows or starts[0]:
        return None
    return Jagged(values, starts + at, np.diff(starts, append=count))


def _pages(data: bytes, compression: str) -> Iterator[Page]:
    position = 0
    while position < len(data):
        header, start = _struct(data, position)
        position = start + header[PACKED_SIZE]
        packed = memoryview(data)[start:position]
        if not (start <= position <= len(data) and 0 <= header[SIZE] <= MAX_PAGE):
            raise _Unusual
        if CHECKSUM in header and zlib.crc32(packed) != header[CHECKSUM] % (1 << 32):
            raise _Unusual
        yield _page(header, packed, CODECS[compression])


def _page(header: dict[int, Any], packed: memoryview, codec: str | None) -> Page:
    if header[KIND] == DATA_PAGE_V2:
        count, nulls, _, encoding, definitions, repetitions = map(header[DATA_HEADER_V2].get, range(1, 7))
        if nulls or min(definitions, repetitions, len(packed) - (plain := definitions + repetitions)) < 0:
            raise _Unusual
        data = _unpacked(packed, plain, header[SIZE], codec if header[DATA_HEADER_V2].get(7, True) else None)
        return Page(count, encoding, data, (range(repetitions), range(repetitions, plain)))
    data = _unpacked(packed, 0, header[SIZE], codec)
    if header[KIND] == DICTIONARY_PAGE:
        return Page(header[DICTIONARY_HEADER][1], header[DICTIONARY_HEADER][2], data)
    count, encoding, *of_levels = map(header[DATA_HEADER].get, range(1, 5))
    if header[KIND] != DATA_PAGE or of_levels != [RLE, RLE]:
        raise _Unusual
    first = range(4, 4 + int.from_bytes(data[:4], "little"))
    size = int.from_bytes(data[first.stop : first.stop + 4], "little")
    return Page(count, encoding, data, (first, range(first.stop + 4, first.stop + 4 + size)))


def _unpacked(packed: memoryview, plain: int, size: int, codec: str | None) -> bytes:
    """The first `plain` bytes are not compressed."""
    try:
        rest = packed[plain:] if codec is None else pa.decompress(packed[plain:], size - plain, codec)
    except (OSError, pa.ArrowException):
        raise _Unusual from None
    # Arrow does not say when Snappy's bytes, which begin with their number, come to fewer than were asked for.
    if plain + (_varint(packed, plain)[0] if codec == "snappy" else len(rest)) != size:
        raise _Unusual
    return b"".join([packed[:plain], rest, bytes(8)])


def _decoded(pages: Iterator[Page], depth: int, stored: str, values: Array) -> Iterator[Array]:
    """Fills `values`, and gives for each page where rows begin."""
    dictionary, done, unpack = values[:0], 0, jit(_unpack)
    tables = BEGINS_A_ROW, np.arange(depth + 1) == depth
    for count, encoding, data, levels in pages:
        start, stop, out = levels[-1].stop if levels else 0, len(data) - 8, values[done : done + count]
        if count < 0 or start > stop or (levels and len(out) != count):
            raise _Unusual
        if not levels and not len(dictionary) and encoding in (PLAIN, PLAIN_DICTIONARY):
            dictionary = np.frombuffer(memoryview(data)[:stop], stored, count).astype(values.dtype)
            continue
        words, flags = np.ndarray(stop + 1, "<i8", data, strides=1), np.empty((2, len(out)), bool)
        sound = all(
            unpack(words, span.start, span.stop, (len(table) - 1).bit_length(), table, into)
            for span, table, into in zip(levels, tables, flags, strict=True)
        )
        if not (sound and flags[1].all()):
            raise _Unusual
        if encoding == PLAIN:
            out[:] = np.frombuffer(memoryview(data)[start:stop], stored, count)
        elif not (
            encoding in (PLAIN_DICTIONARY, RLE_DICTIONARY)
            and data[start] <= 32
            and unpack(words, start + 1, stop, data[start], dictionary, out)
        ):
            raise _Unusual
        yield np.flatnonzero(flags[0]) + done
        done += count
    if done != len(values):
        raise _Unusual


def _unpack(words: Array, position: int, stop: int, width: int, table: Array, out: Array) -> bool:
    """Fills `out` with the entries of `table` that runs of repeated or bit-packed numbers name, if they are sound."""
    done, mask, entries = 0, (1 << width) - 1, np.uint64(len(table))
    while done < len(out):
        header = shift = 0
        while True:
            if position >= stop or shift > 28:
                return False
            byte = words[position] & 255
            header, shift, position = header | (byte & 127) << shift, shift + 7, position + 1
            if byte < 128:
                break
        packed = header & 1
        run = out[done : done + (header >> 1) * (8 if packed else 1)]
        if not len(run) or position + ((len(run) if packed else 1) * width + 7) // 8 > stop:
            return False
        if packed:
            for place in range(len(run)):
                bit = place * width
                entry = np.uint64(words[np.uint64(position + (bit >> 3))] >> (bit & 7) & mask)
                if entry >= entries:
                    return False
                run[place] = table[entry]
            position += (header >> 1) * width
        else:
            entry = np.uint64(words[position] & (1 << (width + 7) // 8 * 8) - 1)
            if entry >= entries:
                return False
            run[:] = table[entry]
            position += (width + 7) // 8
        done += len(run)
    return True


def _struct(data: bytes, position: int) -> tuple[dict[int, Any], int]:
    """A struct in Thrift's compact encoding, by the numbers of its fields, and where it ends."""
    fields: dict[int, Any] = {}
    number = 0
    while data[position]:
        (step, kind), position = divmod(data[position], 16), position + 1
        number += step
        if not step or kind not in (1, 2, 5, 6, 8, 12):  # true, false, two kinds of integer, bytes, a struct
            raise _Unusual
        if kind == 12:
            fields[number], position = _struct(data, position)
        elif kind <= 2:
            fields[number] = kind == 1
        else:
            value, position = _varint(data, position)
            fields[number] = value >> 1 ^ -(value & 1)
            position += value if kind == 8 else 0
    return fields, position + 1


def _varint(data: bytes | memoryview, position: int) -> tuple[int, int]:
    value = 0
    for count in range(10):
        value |= (data[position + count] & 127) << 7 * count
        if data[position + count] < 128:
            return value, position + count + 1
    raise _Unusual
