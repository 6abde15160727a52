"""Formats that are records end to end, which only a scan can count: text of all kinds, TFRecord, RecordIO and tar."""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from batchloom.blocks.threads import threaded_map
from batchloom.columns.column import Objects
from batchloom.columns.forms import Array
from batchloom.files import streams
from batchloom.files.file import File
from batchloom.files.format import Decoded, Format, Index, Piece, Scanned
from batchloom.files.limits import FileError
from batchloom.files.requests import thread_count
from batchloom.files.streams import Stream

MAX_MARKS = 1024
HEAD = 512


class Span(NamedTuple):
    """Whole records from offset `start`, or a fault in their stead."""

    start: int
    place: int
    data: bytes = b""
    fault: str | None = None
    records: Any = None
    """Where in `data` they lie, if the format has had to work that out."""


class Parsed(NamedTuple):
    places: Array
    """The line or offset of each row, good or bad."""
    weight: int
    schema: Any
    decode: Callable[[], Decoded]
    note: Any = None


NO_ROWS = Parsed(np.empty(0, np.int64), 0, None, lambda: Decoded(Objects([]), {}))


@dataclass(frozen=True, kw_only=True)
class Framed(Format):
    unit = "offset"
    scans = True

    def dialect(self, file: File, stream: Stream) -> Any:
        """Reads what comes before the records. The result is JSON."""
        return {}

    def dialect_of(self, index: Index) -> Any:
        """The same again, from an index that may have been saved."""
        return index.dialect

    @abstractmethod
    def spans(self, stream: Stream, dialect: Any) -> Iterator[Span]:
        """The rest of the file, about `piece_bytes` at a time."""

    @abstractmethod
    def parse(self, span: Span, dialect: Any, schema: Any, settled: bool) -> Parsed:
        """If `settled`, the rows take `schema`. If not, it is that of some earlier rows of the file, or None."""

    @abstractmethod
    def widen(self, schema: Any, other: Any) -> Any:
        """The schema that holds the rows of both."""

    def wrapping(self, file: File) -> tuple[str | None, str | None]:
        """The file's compression, and its encoding if that has to be undone."""
        return streams.compression_of(streams.read_range(file, 0, HEAD)), None

    def stream(self, file: File, compression: str | None, encoding: str | None) -> Stream:
        if file.local and compression is encoding is None:
            return streams.LocalStream(file)
        chunks = streams.plain_chunks(file) if compression is None else streams.decompressed_chunks(file, compression)
        return Stream(chunks if encoding is None else streams.as_utf8(chunks, encoding))

    def index(self, file: File, seen: Callable[[Scanned], None]) -> Index:
        wrapping = self.wrapping(file)
        stream = self.stream(file, *wrapping)
        pieces: list[Piece] = []
        try:
            dialect, schema = self.dialect(file, stream), None
            spans = ((span, dialect, schema) for span in self._spans(stream, dialect))
            for scanned in threaded_map(self._scanned, spans, thread_count(True)):
                if scanned.schema is not None:
                    schema = scanned.schema if schema is None else self.widen(schema, scanned.schema)
                if scanned.piece.rows:
                    pieces.append(scanned.piece._replace(chained=any(wrapping) and bool(pieces)))
                    seen(scanned)
        except FileError as error:
            raise FileError(f"{file.name}: {stream.damage or error}") from None
        return Index(pieces, schema, dialect, wrapping)

    def _spans(self, stream: Stream, dialect: Any) -> Iterator[Span]:
        """Where the stream broke off, that is the one fault, and not the record that it cut."""
        for span in self.spans(stream, dialect):
            if span.fault is not None and stream.damage is not None and not stream.peek(1):
                yield span._replace(fault=stream.damage)
                return
            yield span
        if stream.damage is not None:
            yield Span(stream.offset, stream.offset, fault=stream.damage)

    def _scanned(self, span: Span, dialect: Any, schema: Any) -> Scanned:
        if span.fault is not None:
            return Scanned(Piece(span.start, span.start, 1, 0, span.place, [[0, span.place]], fault=span.fault))
        places, weight, schema, decode, note = self.parse(span, dialect, schema, False)
        rows = np.flatnonzero(np.diff(places, prepend=-2) != 1)
        marks = np.column_stack([rows, places[rows]]).tolist() if len(rows) <= MAX_MARKS else []
        piece = Piece(span.start, span.start + len(span.data), len(places), weight, span.place, marks, note=note)
        return Scanned(piece, schema, decode)

    def decode(self, file: File, index: Index, schema: Any, first: int) -> Iterator[Decoded]:
        dialect = self.dialect_of(index)
        stream = self.stream(file, *index.wrapping) if any(index.wrapping) else None
        for number in range(first, len(index.pieces)):
            if (piece := index.pieces[number]).fault is None:
                yield self.parse(_span(file, piece, stream), dialect, schema, True).decode()


def _span(file: File, piece: Piece, stream: Stream | None) -> Span:
    if stream is None:
        return Span(piece.start, piece.place, streams.read_range(file, piece.start, piece.stop))
    stream.skip(piece.start - stream.offset)
    return Span(piece.start, piece.place, stream.peek(piece.stop - piece.start))
