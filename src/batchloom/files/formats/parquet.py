"""Parquet. A piece is a row group, or a stretch of one that is too large for the budget."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from batchloom.columns.column import Column, Dense, Struct
from batchloom.columns.layout import Layout
from batchloom.files import streams
from batchloom.files.file import File
from batchloom.files.format import OBJECT_BYTES, Decoded, Index, Piece
from batchloom.files.formats.arrow.columns import numpy_view
from batchloom.files.formats.arrow.tables import Path, Tabular, damaged, gaps_in, whole_fields
from batchloom.files.formats.pages import Shelves, number_lists

WIDTHS = {"BOOLEAN": 1, "INT32": 4, "INT64": 8, "INT96": 8, "FLOAT": 4, "DOUBLE": 8}
LARGEST, STRETCH = 1 / 8, 1 / 512
"""The shares of the budget that a row group may take if it is decoded at once, and that a stretch of one takes."""
COLUMN_BYTES = 3 << 20
"""What an open column holds as files are usually written: a buffer, a page and a dictionary."""
BUFFER = 1 << 20
NANOSECOND_REACH = np.iinfo(np.int64).max // 1000
"""In microseconds from 1970, which is from 1677 to 2262."""


class Footer(NamedTuple):
    metadata: Any
    leaves: list[int]
    """The chosen columns, as the file numbers them."""
    constants: dict[str, str | None]
    gaps: set[Path]
    in_microseconds: Any
    """The schema with INT96 timestamps in that unit, if it has any."""
    far: bool
    """Whether one of them is beyond the reach of nanoseconds."""
    shelves: Shelves | None
    """None past the budget, where each piece has to go alone."""


@dataclass(frozen=True, kw_only=True)
class Parquet(Tabular):
    name = "parquet"

    def open_index(self, file: File) -> Index:
        with streams.arrow_file(file) as source:
            opened = pq.ParquetFile(source)
            metadata, stored = opened.metadata, opened.schema_arrow
            constants = {name: value for name, value in _partition(file).items() if name not in stored.names}
            added = [pa.field(name, pa.string()) for name in constants]
            schema = self.narrowed(file, pa.schema([*stored, *added]))
            names = set(schema.names)
            leaves = [leaf for leaf, path in enumerate(opened.reader.column_paths) if path[0] in names]
            _check_chunks(file, metadata, leaves)
            footer = Footer(metadata, leaves, constants, set(_gaps(opened, leaves, schema)), None, False, Shelves())
            if times := [leaf for leaf in leaves if metadata.schema.column(leaf).physical_type == "INT96"]:
                coarse = pq.ParquetFile(source, metadata=metadata, coerce_int96_timestamp_unit="us")
                footer = footer._replace(
                    in_microseconds=self.narrowed(file, pa.schema([*coarse.schema_arrow, *added])),
                    far=any(_is_far(table) for leaf in times for table in _groups_of(coarse, leaf)),
                )
        pieces = []
        for number in range(metadata.num_row_groups):
            group = metadata.row_group(number)
            weight = sum(_weight(group.column(leaf), metadata.schema.column(leaf), group.num_rows) for leaf in leaves)
            if group.num_rows > 0:
                pieces.append(Piece(0, group.num_rows, group.num_rows, weight + 8 * group.num_rows, number))
        return Index(pieces, schema, footer)

    def agreed(self, indexes: Sequence[Index]) -> Sequence[Index]:
        """INT96 timestamps are nanoseconds, unless one in any file would overflow those, as Spark's 9999-12-31 does."""
        if not any(index.dialect and index.dialect.far for index in indexes):
            return indexes
        return [
            index._replace(schema=footer.in_microseconds, dialect=footer._replace(far=True))
            if (footer := index.dialect) and footer.in_microseconds is not None
            else index
            for index in indexes
        ]

    def divided(self, index: Index) -> Index:
        """Stretches let a shuffle keep more row groups open, if an open one holds much less than a decoded one."""
        if index.dialect is None:
            return index
        largest = min(LARGEST * self.budget, 3 * self._open_bytes(index))
        parts = ([group] if group.weight <= largest else self._stretches(group) for group in index.pieces)
        pieces = [piece for pieces in parts for piece in pieces]
        return index._replace(pieces=pieces, dialect=index.dialect._replace(shelves=None))

    def _open_bytes(self, index: Index) -> int:
        return len(index.dialect.leaves) * COLUMN_BYTES + int(3 * STRETCH * self.budget)

    def chain_bytes(self, index: Index) -> int:
        groups = Counter[int]()
        for piece in index.pieces:
            groups[piece.place] += piece.weight
        largest = max((groups[piece.place] for piece in index.pieces if piece.chained), default=0)
        return min(largest, self._open_bytes(index)) if largest else 1

    def _stretches(self, group: Piece) -> list[Piece]:
        step = max(1, int(group.rows * self.budget * STRETCH / group.weight))
        return [
            Piece(
                start, stop, stop - start, group.weight * (stop - start) // group.rows, group.place, chained=start > 0
            )
            for start, stop in pairwise([*range(0, group.rows, step), group.rows])
        ]

    def decode(self, file: File, index: Index, schema: Any, first: int) -> Iterator[Decoded]:
        metadata, leaves, constants, _, _, far, _ = index.dialect
        piece = index.pieces[first]
        whole = piece.rows == metadata.row_group(piece.place).num_rows
        lists = _lists(file, index.dialect, piece.place, schema) if whole and file.local else {}
        ready = constants.keys() | lists.keys()
        leaves = [leaf for leaf in leaves if _top(metadata.schema.column(leaf)) not in lists]
        stored = pa.schema([field for field in schema if field.name not in ready])
        number = first
        try:
            with streams.arrow_file(file) as source:
                reader = pq.ParquetFile(
                    source,
                    metadata=metadata,
                    read_dictionary=_repeating(metadata.row_group(piece.place), leaves, stored),
                    pre_buffer=whole and not file.local,
                    buffer_size=0 if whole else BUFFER,
                    coerce_int96_timestamp_unit="us" if far else None,
                    page_checksum_verification=True,
                ).reader
                if whole:
                    tables: Any = [
                        reader.read_row_group(piece.place, leaves, use_threads=file.local and len(index.pieces) == 1)
                    ]
                else:
                    tables = _tables(reader, leaves, index.pieces[first - (piece.start > 0)].rows, piece)
                for table in tables:
                    if table.num_rows != index.pieces[number].rows:
                        raise pa.ArrowInvalid("it does not hold the number of rows that the footer gives")
                    yield Decoded(_completed(self.converted(table, stored), schema, constants, lists), {})
                    number += 1
                raise pa.ArrowInvalid("it holds fewer rows than the footer gives")
        except Exception as error:
            cause = self.cause(error, f"row group {piece.place}")
        yield from (damaged(each, cause) for each in index.pieces[number:])


def _top(column: Any) -> str:
    """The field that a list's values belong to. Its name may have dots of its own."""
    return column.path.removesuffix(".list.element").removesuffix(".list.item")


def _lists(file: File, footer: Footer, group: int, schema: Any) -> dict[str, Column]:
    """Those fields of a row group that need not go through Arrow."""
    found: dict[str, Column] = {}
    for leaf in footer.leaves:
        column = footer.metadata.schema.column(leaf)
        if column.max_repetition_level == 1 and (name := _top(column)) in schema.names:
            rows = number_lists(file, footer.metadata, group, leaf, schema.field(name).type, footer.shelves)
            found |= {} if rows is None else {name: rows}
    return found


def _tables(reader: Any, leaves: list[int], step: int, first: Piece) -> Iterator[Any]:
    """Tables of `step` rows of a row group, from `first` on."""
    held, count, start = [], 0, 0
    for batch in reader.iter_batches(step, [first.place], leaves, use_threads=False):
        start += batch.num_rows
        if start > first.start:
            held.append(batch.slice(max(0, batch.num_rows - (start - first.start))))
            count += held[-1].num_rows
        if count >= step:
            table = pa.Table.from_batches(held)
            held, count = table.slice(step).to_batches(), count - step
            yield table.slice(0, step)
    if count:
        yield pa.Table.from_batches(held)


class _Unread(streams.Ranged):
    def read(self, size: int = -1) -> bytes:
        raise BlockingIOError


def _check_chunks(file: File, metadata: Any, leaves: list[int]) -> None:
    """A chunk's damaged description ends the process if Python asks for it, but is an error in planning a read."""
    with suppress(BlockingIOError), pa.PythonFile(_Unread(file), "r") as source:
        reader = pq.ParquetFile(source, metadata=metadata, pre_buffer=True).reader
        next(reader.iter_batches(1, range(metadata.num_row_groups), leaves, use_threads=False), None)


def _gaps(opened: Any, leaves: list[int], schema: Any) -> Iterator[Path]:
    """By the footer's counts of nulls. A column that has none is read."""
    metadata, wanted, paths = opened.metadata, set(whole_fields(schema)), opened.reader.column_paths
    for leaf in leaves:
        column = metadata.schema.column(leaf)
        if (path := tuple(paths[leaf])) in wanted and column.max_definition_level:
            counts = {
                _nulls(metadata.row_group(group).column(leaf), column) for group in range(metadata.num_row_groups)
            }
            if any(counts) or (None in counts and any(path in gaps_in(table) for table in _groups_of(opened, leaf))):
                yield path


def _nulls(chunk: Any, column: Any) -> int | None:
    if not chunk.num_values:
        return 0
    # Where damage has made the types differ, asking for the statistics ends the process.
    statistics = chunk.statistics if chunk.physical_type == column.physical_type else None
    return None if statistics is None else statistics.null_count


def _groups_of(opened: Any, leaf: int) -> Iterator[Any]:
    """One column of each row group. A damaged group is left for its turn to report."""
    for group in range(opened.metadata.num_row_groups):
        try:
            yield opened.reader.read_row_group(group, [leaf], use_threads=False)
        except Exception as error:
            if not streams.is_damage(error):
                raise


def _is_far(table: Any) -> bool:
    for times in table.column(0).chunks:
        while pa.types.is_nested(times.type):
            times = times.field(0) if pa.types.is_struct(times.type) else times.values
        if (np.abs(numpy_view(times.drop_null()).view(np.int64)) > NANOSECOND_REACH).any():
            return True
    return False


def _repeating(group: Any, leaves: list[int], schema: Any) -> list[str]:
    """The text columns that are stored as dictionaries. Read as such, equal texts are one object."""
    texts = {field.name for field in schema if field.type in (pa.string(), pa.binary())}
    chunks = map(group.column, leaves)
    return [chunk.path_in_schema for chunk in chunks if chunk.path_in_schema in texts and chunk.has_dictionary_page]


def _weight(chunk: Any, column: Any, rows: int) -> int:
    count, depth = max(0, chunk.num_values), column.max_repetition_level
    lists = rows * (16 * depth + 2 * OBJECT_BYTES * max(0, depth - (chunk.physical_type in WIDTHS)))
    if chunk.physical_type in WIDTHS:
        return int(lists + count * WIDTHS[chunk.physical_type])
    return int(lists + count * OBJECT_BYTES + chunk.total_uncompressed_size)


def _partition(file: File) -> dict[str, str | None]:
    """The columns that Hive and Spark keep in the names of folders, such as split=train."""
    folders = [] if file.folder is None else file.path[len(file.folder) :].split("/")[:-1]
    pairs = (map(unquote, folder.split("=", 1)) for folder in folders if "=" in folder)
    return {name: None if value == "__HIVE_DEFAULT_PARTITION__" else value for name, value in pairs}


def _completed(stored: Struct, schema: Any, constants: dict[str, str | None], lists: dict[str, Column]) -> Column:
    fields = dict(zip(stored.layout.keys, stored.fields, strict=True)) | lists
    fields |= {name: Dense(np.full(len(stored), value, object)) for name, value in constants.items()}
    return Struct(Layout(dict, tuple(schema.names)), [fields[name] for name in schema.names], len(stored))
