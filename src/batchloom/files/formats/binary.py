"""Binary formats whose records say how long they are."""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from batchloom.files.formats.framing import Framed, Span
from batchloom.files.limits import MAX_RECORD, too_large
from batchloom.files.streams import RANGE, Stream

CUT = "the file ends inside this record, so it is cut short. Copy or write it again."


class Frames(NamedTuple):
    """The whole records at the start of some bytes. If there are none, the other fields say why."""

    used: int
    needed: int = 0
    """How many bytes the first record takes at least."""
    fault: str | None = None
    records: Any = None


@dataclass(frozen=True, kw_only=True)
class Binary(Framed):
    @abstractmethod
    def frames(self, data: bytes, last: bool) -> Frames: ...

    @abstractmethod
    def next_record(self, data: bytes, offset: int) -> int | None:
        """After damage, where in `data` a record seems to begin. `data` lies at `offset` in the file."""

    def joined(self, records: list[bytes]) -> Span:
        """Records from anywhere, to be parsed together."""
        return Span(0, 0, b"".join(records))

    def spans(self, stream: Stream, dialect: Any) -> Iterator[Span]:
        size = self.piece_bytes
        while data := stream.peek(size):
            start, last = stream.offset, len(data) < size
            used, needed, fault, records = self.frames(data, last)
            if used:
                stream.skip(used)
                yield Span(start, start, data[:used], None, records)
                size = self.piece_bytes
            elif fault is None and needed <= MAX_RECORD and not last:
                size = max(needed, min(2 * size, MAX_RECORD))
            else:
                del data
                if fault is None and needed <= MAX_RECORD:
                    stream.skip(size)
                    yield Span(start, start, fault=CUT)
                    return
                self._recover(stream)
                yield Span(start, start, fault=fault or too_large("the record", MAX_RECORD))
                size = self.piece_bytes

    def _recover(self, stream: Stream) -> None:
        stream.skip(1)
        size = 1 << 11
        while data := stream.peek(size):
            if (found := self.next_record(data, stream.offset)) is not None:
                stream.skip(found)
                return
            stream.skip(len(data) if len(data) < size else size - 512)  # a header may lie across the edge
            size = min(2 * size, RANGE)
