"""Plain text, a line to a sample."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from batchloom.columns.column import Dense, object_array
from batchloom.columns.forms import Array
from batchloom.files.file import File
from batchloom.files.format import OBJECT_BYTES, Decoded, Index
from batchloom.files.formats.framing import Parsed, Span
from batchloom.files.formats.lines import Records, Textual, causes_of, line_ends, placed, records_between


@dataclass(frozen=True, kw_only=True)
class Text(Textual):
    name = "text"
    keep_blank: bool = False

    def records(self, data: bytes, last: bool, dialect: Any) -> Records:
        return records_between(data, line_ends(data, last), last)

    def parse(self, span: Span, dialect: Any, schema: Any, settled: bool) -> Parsed:
        data, records = span.data, self.records_of(span, dialect)
        if not self.keep_blank:
            records = records.without_blanks(data)
        places = records.lines + span.place

        def decode() -> Decoded:
            causes = causes_of(data, records)
            lines = [text.decode() for row, text in enumerate(records.texts(data)) if row not in causes]
            return Decoded(Dense(object_array(lines)), placed(causes, places))

        note = _note(places) if len(places) and not settled else None
        return Parsed(places, len(data) + OBJECT_BYTES * len(places), "text", decode, note)

    def left_out(self, indexes: Sequence[Index]) -> tuple[int, int]:
        """Each piece has noted the line of its last row, and the checksum of its rows' lines."""
        count = checksum = before = 0
        for index in indexes:
            notes = [piece.note or _note(np.array([piece.place])) for piece in index.pieces]
            last, rows = notes[-1][0] if notes else 0, sum(piece.rows for piece in index.pieces)
            blanks = _checksum(np.array([1]), np.array([last + 1])) - sum(part for _, part in notes)
            count, checksum, before = count + last - rows, checksum + (2 * before + 1) * blanks, before + rows
        return count, checksum % (1 << 64)

    def widen(self, schema: Any, other: Any) -> Any:
        return schema

    def unify(self, schemas: Sequence[tuple[File, Any]]) -> Any:
        return "text"


def _note(lines: Array) -> list[int]:
    return [int(lines[-1]), _checksum(lines, lines + 1)]


def _checksum(starts: Array, stops: Array) -> int:
    """Of the lines in these ranges. It is a sum of differences, so it is the same however they are divided."""
    ends = np.array([starts, stops], np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    ends = (ends ^ ends >> np.uint64(29)) * np.uint64(0xBF58476D1CE4E5B9)
    return int((ends[1] - ends[0]).sum())
