"""NumPy's NPY and NPZ files, and idx files. Arrays of objects are refused, since loading them would run a pickle."""

import io
import math
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import pairwise
from tokenize import TokenError
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.lib import format as npy

from batchloom.columns.column import Column, Dense
from batchloom.columns.forms import Array
from batchloom.files import streams
from batchloom.files.compact import record
from batchloom.files.file import File
from batchloom.files.format import Decoded, Format, Index, Piece, Scanned, changed_type, check_same_names
from batchloom.files.formats.arrow.tables import damaged, unreadable
from batchloom.files.formats.idx import idx_header, is_idx
from batchloom.files.limits import MAX_RECORD, FileError, too_large
from batchloom.sources.zips import zip_file

BARE = "the array"
MAX_HEADER = 1 << 16
MAX_RATIO = 1 << 16
"""A compressed file that claims to grow by more has a damaged header."""
DAMAGE = zipfile.BadZipFile, NotImplementedError, RuntimeError, SyntaxError, TokenError, TypeError, ValueError


class Stored(NamedTuple):
    """An array's header, and where its values begin in its file or zip member."""

    member: str | None
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    fortran: bool
    offset: int
    compression: str | None = None
    """That of the whole file."""

    @property
    def row_bytes(self) -> int:
        return self.dtype.itemsize * math.prod(self.shape[1:])

    def __str__(self) -> str:
        return f"{self.dtype} with rows of shape {self.shape[1:]}"


def _npy_header(head: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    version = npy.read_magic(head)
    if version == (3, 0):  # the same as 2.0, but for the encoding of the names of fields
        text = head.read(int.from_bytes(head.read(4), "little")).decode().encode("ascii", "backslashreplace")
        return npy.read_array_header_2_0(io.BytesIO(len(text).to_bytes(4, "little") + text))
    return (npy.read_array_header_1_0 if version == (1, 0) else npy.read_array_header_2_0)(head)


def _header(opened: IO[bytes], size: int, member: str | None) -> Stored:
    head = io.BytesIO(opened.read(MAX_HEADER))
    if is_idx(head.getvalue()):
        (shape, dtype, offset), fortran = idx_header(head.getvalue()), False
    else:
        (shape, fortran, dtype), offset = _npy_header(head), head.tell()
    if dtype.hasobject:
        raise FileError("holds Python objects, which only a pickle can load. Save numbers or text, or use Parquet.")
    if not shape:
        raise FileError("is a single value, which has no rows.")
    stored = Stored(member, dtype, shape, fortran and len(shape) > 1, offset)
    if min(shape) < 0 or stored.offset + stored.row_bytes * shape[0] > size:
        raise ValueError(f"the shape {shape} needs more bytes than there are")
    if stored.row_bytes > MAX_RECORD:
        raise FileError(too_large("has rows of which each", MAX_RECORD))
    return stored


def _column(array: Array) -> Column:
    if array.dtype.names:
        return record({name: _column(array[name]) for name in array.dtype.names}, len(array))
    return Dense(array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("=")))


@dataclass(frozen=True, kw_only=True)
class Npy(Format):
    """The schema is a dict of `Stored` arrays."""

    name = "npy"

    def index(self, file: File, seen: Callable[[Scanned], None]) -> Index:
        try:
            arrays = self._arrays(file)
        except Exception as error:
            if isinstance(error, FileError | KeyError) or not (isinstance(error, DAMAGE) or streams.is_damage(error)):
                raise
            return unreadable(f"the file is cut short or damaged, or is not NPY, NPZ or idx: {error}")
        (first, one), *others = arrays.items()
        for name, other in others:
            if other.shape[0] != one.shape[0]:
                raise FileError(
                    f"{file.name}: {name!r} has {other.shape[0]} rows, but {first!r} has {one.shape[0]}. "
                    "Name arrays of one length with columns=."
                )
        rows, size = one.shape[0], max(1, sum(each.row_bytes for each in arrays.values()))
        whole = any(each.fortran for each in arrays.values())
        step = max(1, rows if whole else 2 * self.piece_bytes // size)
        chained = one.member is not None or one.compression is not None
        bounds = pairwise([*range(0, rows, step), rows])
        return Index([Piece(a, b, b - a, (b - a) * size, chained=chained and a > 0) for a, b in bounds], arrays)

    def _arrays(self, file: File) -> dict[str, Stored]:
        arrays, name = {}, BARE
        with streams.buffered(file) as opened:
            head = opened.read(16)
            zipped, compression = head.startswith(b"PK"), streams.compression_of(head)
            opened.seek(0)
            if not zipped and self.columns is not None:
                raise FileError(f"{file.name} holds one array, so columns= has nothing to choose from")
            try:
                if compression is not None:
                    with streams.OPENERS[compression](opened) as inner:
                        stored = _header(inner, MAX_RATIO * file.size, None)
                    return {BARE: stored._replace(compression=compression)}
                if not zipped:
                    return {BARE: _header(opened, file.size, None)}
                archive = zip_file(opened)
                members = {info.filename.removesuffix(".npy"): info for info in archive.infolist()}
                for key in self.chosen(file, members):
                    info, name = members[key], f"the array {key!r}"
                    with archive.open(info) as member:
                        arrays[key] = _header(member, info.file_size, info.filename)
            except FileError as error:
                fix = " Leave it out with columns=." if zipped else ""
                raise FileError(f"{file.name}: {name} {error}{fix}") from None
        if not arrays:
            raise FileError(f"{file.name} holds no arrays")
        return arrays

    def can_map(self, file: File, index: Index) -> bool:
        stored = (index.schema or {}).get(BARE)
        return file.local and stored is not None and stored.dtype.isnative and stored.compression is None

    def mapped(self, file: File, index: Index) -> Column:
        stored: Stored = index.schema[BARE]
        order: Any = "F" if stored.fortran else "C"
        return _column(np.asarray(np.memmap(file.path, stored.dtype, "r", stored.offset, stored.shape, order)))

    def unify(self, schemas: Sequence[tuple[File, Any]]) -> Any:
        check_same_names(schemas)
        (file, first), *others = schemas
        for other, arrays in others:
            for name, one in first.items():
                two = arrays[name]
                texts = one.dtype.kind == two.dtype.kind in "SU"
                if one.shape[1:] != two.shape[1:] or not (texts or np.can_cast(one.dtype, two.dtype, "equiv")):
                    raise changed_type(name, (file, one), (other, two), "Pair them with Dataset.zip" * (name == BARE))
        return first

    def decode(self, file: File, index: Index, schema: Any, first: int) -> Iterator[Decoded]:
        number = first
        try:
            with ExitStack() as stack:
                readers = {name: _reader(stack, file, index.schema[name], index.pieces[first].start) for name in schema}
                for number in range(first, len(index.pieces)):
                    rows = index.pieces[number].rows
                    fields = {name: _column(_rows(readers[name], index.schema[name], rows)) for name in schema}
                    if number + 1 == len(index.pieces):  # a checksum is verified on reaching the end
                        for reader in readers.values():
                            reader.read(1)
                    yield Decoded(fields[BARE] if BARE in fields else record(fields, rows), {})
        except Exception as error:
            if isinstance(error, FileError) or not (isinstance(error, DAMAGE) or streams.is_damage(error)):
                raise
            yield from (damaged(piece, f"the file is cut short or damaged: {error}") for piece in index.pieces[number:])


def _reader(stack: ExitStack, file: File, stored: Stored, row: int) -> IO[bytes]:
    opened = stack.enter_context(streams.buffered(file))
    if stored.member is not None:
        opened = stack.enter_context(zip_file(opened).open(stored.member))
    if stored.compression is not None:
        opened = stack.enter_context(streams.OPENERS[stored.compression](opened))
    opened.seek(stored.offset + row * stored.row_bytes)
    return opened


def _rows(opened: IO[bytes], stored: Stored, count: int) -> Array:
    data = opened.read(count * stored.row_bytes)
    array = np.ndarray((count, *stored.shape[1:]), stored.dtype, data, order="F" if stored.fortran else "C")
    return np.ascontiguousarray(array)
