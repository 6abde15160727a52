"""Plain text, a line to a sample."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from batchloom.columns.column import Dense, object_array
from batchloom.files.format import OBJECT_BYTES, Decoded
from batchloom.files.formats.framing import Parsed, Span
from batchloom.files.formats.lines import Records, Textual, line_ends, placed, records_between, undecodable
from batchloom.files.paths import File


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
            causes = undecodable(data, records)
            lines = [text.decode() for row, text in enumerate(records.texts(data)) if row not in causes]
            return Decoded(Dense(object_array(lines)), placed(causes, places))

        return Parsed(places, len(data) + OBJECT_BYTES * len(places), "text", decode)

    def widen(self, schema: Any, other: Any) -> Any:
        return schema

    def unify(self, schemas: Sequence[tuple[File, Any]]) -> Any:
        return "text"
