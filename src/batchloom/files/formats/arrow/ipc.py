"""Arrow IPC files and streams, as Feather and Hugging Face's datasets write them."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import pyarrow as pa

from batchloom.files import streams
from batchloom.files.file import File
from batchloom.files.format import Decoded, Index, Piece
from batchloom.files.formats.arrow.columns import weight
from batchloom.files.formats.arrow.tables import Path, Tabular, damaged, gaps_in

MAGIC = b"ARROW1"


class Batches(NamedTuple):
    """How the record batches of a file can be reached, and what they lack."""

    footed: bool
    seekable: bool
    gaps: set[Path]


@dataclass(frozen=True, kw_only=True)
class Arrow(Tabular):
    """A piece is a stretch of a record batch. Its place is the batch's number in a file, and its offset in a stream."""

    name = "arrow"

    def open_index(self, file: File) -> Index:
        pieces: list[Piece] = []
        gaps: set[Path] = set()
        with streams.arrow_file(file) as source:
            footed = streams.read_range(file, 0, len(MAGIC)) == MAGIC
            reader = pa.ipc.open_file(source) if footed else pa.ipc.open_stream(source)
            schema = self.narrowed(file, reader.schema)
            # A stream may redefine its dictionaries at any point, so with those it can only be read from its start.
            seekable = footed or "dictionary<" not in str(reader.schema.types) + reader.schema.to_string()
            try:
                for place, batch in _batches(source, reader, 0):
                    pieces += self._pieces(batch.select(schema.names), place, not seekable and bool(pieces))
                    gaps.update(gaps_in(batch.select(schema.names)))
            except Exception as error:
                pieces.append(Piece(0, 0, 1, 0, fault=self.cause(error, "from here on the file")))
        return Index(pieces, schema, Batches(footed, seekable, gaps))

    def _pieces(self, batch: Any, place: int, chained: bool) -> Iterator[Piece]:
        batch.validate()
        rows, total = batch.num_rows, sum(map(weight, batch.columns))
        step = max(1, rows * 4 * self.piece_bytes // max(1, total))
        for start, stop in pairwise([*range(0, rows, step), rows]):
            size = stop - start
            yield Piece(start, stop, size, total * size // rows + 1, place, chained=chained or start > 0)

    def chain_bytes(self, index: Index) -> int:
        """A record batch is read whole."""
        return max((piece.weight * piece.stop // piece.rows for piece in index.pieces if piece.chained), default=0) + 1

    def decode(self, file: File, index: Index, schema: Any, first: int) -> Iterator[Decoded]:
        (footed, seekable, _), pieces = index.dialect, index.pieces
        with streams.arrow_file(file) as source:
            if footed:
                batches = _batches(source, pa.ipc.open_file(source), pieces[first].place)
            elif seekable:
                batches = _messages(source, pa.ipc.open_stream(source).schema, pieces[first].place)
            else:
                batches = _batches(source, pa.ipc.open_stream(source), 0)
            place, batch = -1, None
            for number in range(first, len(pieces)):
                piece = pieces[number]
                try:
                    while place < piece.place or batch is None:
                        place, batch = next(batches)
                        batch = batch.select(schema.names)
                        batch.validate(full=True)  # Arrow trusts a file's offsets unless told to check them
                    decoded = Decoded(self.converted(batch.slice(piece.start, piece.rows), schema), {})
                except Exception as error:
                    decoded, batch = damaged(piece, self.cause(error, "its record batch")), None
                    yield from (damaged(each, decoded.faults[0].cause) for each in pieces[number:])
                yield decoded


def _batches(source: Any, reader: Any, first: int) -> Iterator[tuple[int, Any]]:
    if isinstance(reader, pa.ipc.RecordBatchFileReader):
        yield from ((number, reader.get_batch(number)) for number in range(first, reader.num_record_batches))
        return
    place = source.tell()
    for batch in reader:
        yield place, batch
        place = source.tell()


def _messages(source: Any, schema: Any, place: int) -> Iterator[tuple[int, Any]]:
    source.seek(place)
    while True:
        yield source.tell(), pa.ipc.read_record_batch(pa.ipc.read_message(source), schema)
