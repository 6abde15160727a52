"""Text of any kind: its encoding, its lines, and how it is cut into spans of whole records."""

import codecs
import json
import re
from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from batchloom.columns.forms import Array
from batchloom.files import streams
from batchloom.files.file import File
from batchloom.files.format import Fault
from batchloom.files.formats.framing import HEAD, Framed, Span
from batchloom.files.limits import MAX_LINE, too_large
from batchloom.files.streams import Stream

LF, CR = b"\n\r"


class Records(NamedTuple):
    """Where the whole records of some text lie."""

    starts: Array
    stops: Array
    lines: Array
    """How many line ends come before each."""
    used: int
    """The bytes that they take, with what ends the last."""
    line_count: int
    faults: dict[int, str]
    """What is already known to be wrong with some, by their starts."""
    final: bool = False
    """Whether whatever follows them is no record."""

    def only(self, rows: Array) -> "Records":
        return self._replace(starts=self.starts[rows], stops=self.stops[rows], lines=self.lines[rows])

    def without_blanks(self, data: bytes, filler: bytes = b" \t", empty: bytes = rb"[ \t]*") -> "Records":
        """Less those that match `empty`, which takes no bytes but those of `filler`."""
        view, table = as_array(data), np.zeros(256, bool)
        table[list(filler)] = True
        blank = self.starts == self.stops
        unsure = np.flatnonzero(table.take(view.take(self.starts, mode="clip")) & ~blank)
        for step in 1, 2:
            unsure = unsure[table.take(view.take(np.minimum(self.starts[unsure] + step, self.stops[unsure] - 1)))]
        blank[unsure] = [bool(match) for match in map(re.compile(empty).fullmatch, self.only(unsure).texts(data))]
        return self.only(np.flatnonzero(~blank)) if blank.any() else self

    def texts(self, data: bytes) -> list[bytes]:
        return [data[start:stop] for start, stop in zip(self.starts.tolist(), self.stops.tolist(), strict=True)]


def as_array(data: bytes) -> Array:
    return np.frombuffer(data, np.uint8)


def line_ends(data: bytes, last: bool) -> Array:
    """The position of the final byte of each LF, CRLF or CR."""
    view = as_array(data)
    ends = view == LF
    if b"\r" in data:
        ends[:-1] |= (view[:-1] == CR) & ~ends[1:]
        ends[-1] |= last and view[-1] == CR
    return np.flatnonzero(ends)


def first_lines(stream: Stream, count: int, limit: int) -> tuple[bytes, bool]:
    """The next 64 KiB of text, or up to `limit` if that has fewer than `count` lines; and whether it is all."""
    size = 1 << 16
    while len(head := stream.peek(size)) == size < limit and len(line_ends(head.lstrip(), False)) < count:
        size *= 4
    return head, len(head) < size


def skip_lines(stream: Stream, count: int) -> None:
    while count and (head := stream.peek(1 << 16)):
        ends = line_ends(head, False)[:count]
        stream.skip(int(ends[-1]) + 1 if len(ends) else max(1, len(head) - 1))
        count -= len(ends)


def records_between(data: bytes, ends: Array, last: bool, closing: Array | None = None) -> Records:
    """The records that line `ends` part: all of them, or those whose numbers are in `closing`."""
    view = as_array(data)
    closing = np.arange(len(ends)) if closing is None else closing
    stops = ends[closing]
    starts, lines = np.append(0, stops + 1), np.append(0, closing + 1)
    stops = stops - ((stops > starts[:-1]) & (view[stops] == LF) & (view[stops - 1] == CR))
    if last and starts[-1] < len(data):
        return Records(starts, np.append(stops, len(data)), lines, len(data), len(ends), {})
    return Records(starts[:-1], stops, lines[:-1], int(starts[-1]), int(lines[-1]), {})


def causes_of(data: bytes, records: Records) -> dict[int, str]:
    """Why some rows are bad whatever they say: they are not text, or not whole."""
    causes = {int(records.starts.searchsorted(start)): cause for start, cause in records.faults.items()}
    if data.isascii() or _not_utf8(data) is None:
        return causes
    return {row: cause for row, text in enumerate(records.texts(data)) if (cause := _not_utf8(text))} | causes


def _not_utf8(data: bytes) -> str | None:
    try:
        data.decode()
    except UnicodeDecodeError as error:
        return (
            f"the byte 0x{data[error.start]:02x} is not UTF-8. "
            "Pass the file's encoding=, such as 'cp1252' for Excel on a Western Windows."
        )
    return None


def placed(causes: dict[int, str], places: Array) -> dict[int, Fault]:
    return {row: Fault(int(places[row]), causes[row]) for row in sorted(causes)}


@dataclass(frozen=True, kw_only=True)
class Textual(Framed):
    unit = "line"
    encoding: str | None = None

    def __post_init__(self) -> None:
        if self.encoding is not None:
            try:
                "".encode(self.encoding)
            except LookupError:
                raise ValueError(f"encoding={self.encoding!r} is not a text encoding that Python knows") from None

    def wrapping(self, file: File) -> tuple[str | None, str | None]:
        encoding = self.encoding or json.detect_encoding(streams.first_bytes(file, HEAD))
        return super().wrapping(file)[0], None if codecs.lookup(encoding).name.startswith("utf-8") else encoding

    def dialect(self, file: File, stream: Stream) -> Any:
        """A tuple that starts with the number of the first record's line."""
        if stream.peek(3) == codecs.BOM_UTF8:
            stream.skip(3)
        return (1,)

    @abstractmethod
    def records(self, data: bytes, last: bool, dialect: Any) -> Records:
        """The records that end within `data`, as all do if it is the `last` of the text."""

    def records_of(self, span: Span, dialect: Any) -> Records:
        return span.records or self.records(span.data, True, dialect)

    def spans(self, stream: Stream, dialect: Any) -> Iterator[Span]:
        line, size = dialect[0], self.piece_bytes
        while data := stream.peek(size):
            start, ended = stream.offset, len(data) < size
            records = self.records(data, ended and stream.damage is None, dialect)
            if records.used:
                stream.skip(records.used)
                yield Span(start, line, data[: records.used], None, records)
                line, size = line + records.line_count, self.piece_bytes
            elif ended:
                stream.skip(len(data))
                yield Span(start, line, fault=stream.damage)
                return
            elif size <= MAX_LINE:
                size = min(4 * size, MAX_LINE + 2)
            else:
                del data
                skip_lines(stream, 1)
                yield Span(start, line, fault=too_large("the record", MAX_LINE) + ". Is its end, or a quote, missing?")
                line, size = line + 1, self.piece_bytes
        if stream.damage is not None:
            yield Span(stream.offset, line, fault=stream.damage)
