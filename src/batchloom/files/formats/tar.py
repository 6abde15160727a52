"""WebDataset: a tar file in which neighbouring members with the same name, up to its first dot, are one sample."""

import json
import re
import tarfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from batchloom.columns.column import Column, Dense, Objects, object_array
from batchloom.files.compact import record
from batchloom.files.format import (
    OBJECT_BYTES,
    Decoded,
    Fault,
    check_field_count,
    check_same_names,
    listed,
    unknown_column,
)
from batchloom.files.formats.binary import Binary, Frames
from batchloom.files.formats.framing import Parsed, Span
from batchloom.files.formats.json.layout import depth_of
from batchloom.files.limits import MAX_DEPTH
from batchloom.files.paths import File
from batchloom.files.streams import Stream

BLOCK, KEY = tarfile.BLOCKSIZE, "__key__"
END = bytes(BLOCK)
NAMES = re.compile(r"((?:.*/)?[^./]+)\.([^/]*)", re.DOTALL)
METADATA = re.compile(r"(^|/)__[^/]*__($|/)|^__MACOSX/")
EXTENSIONS = tarfile.XHDTYPE, tarfile.SOLARIS_XHDTYPE, tarfile.GNUTYPE_LONGNAME, tarfile.GNUTYPE_LONGLINK
EMPTY_TYPES = tarfile.LNKTYPE, tarfile.SYMTYPE, tarfile.DIRTYPE, tarfile.FIFOTYPE, tarfile.CHRTYPE, tarfile.BLKTYPE
PAX_RECORD = re.compile(rb"(\d{1,10}) ([^=]+)=")
INTEGERS, TEXTS = ("cls", "cls2", "class", "index", "inx", "id"), ("txt", "text", "transcript")
UNENDED = "the archive has no end mark, so it is cut short. Copy or write it again."


class Member(NamedTuple):
    field: str
    content: slice | None
    """None for a link, or another entry that does not hold its own bytes."""


class TarSample(NamedTuple):
    start: int
    key: str
    members: list[Member]


@dataclass(frozen=True, kw_only=True)
class Tar(Binary):
    """The schema lists the fields."""

    name = "tar"
    decode_fields: bool = False

    def dialect(self, file: File, stream: Stream) -> dict[str, Any]:
        """The scan adds the offsets at which damage begins and ends."""
        return {"damage": []}

    def frames(self, data: bytes, last: bool) -> Frames:
        samples: list[TarSample] = []
        position = begun = 0
        extended: dict[bytes, bytes] = {}
        needed, fault, ended = 0, None, False
        while (needed := position + BLOCK) <= len(data):
            if data[position:needed] == END:
                ended, position = True, needed
                break
            try:
                info = tarfile.TarInfo.frombuf(data[position:needed], "utf-8", "surrogateescape")
                size = info.size if info.type in EXTENSIONS else int(extended.get(b"size", info.size))
            except (tarfile.HeaderError, ValueError):
                size = -1
            if size < 0:
                fault = "the member's header is damaged, or this is not a tar file"
                break
            content = slice(needed, needed + (0 if info.type in EMPTY_TYPES else size))
            if info.type not in EXTENSIONS:
                name = extended[b"path"].decode(errors="surrogateescape") if b"path" in extended else info.name
                named = None if info.isdir() or METADATA.search(name) else NAMES.fullmatch(name)
                if named and info.type != tarfile.XGLTYPE:
                    if not samples or samples[-1].key != named[1]:
                        samples.append(TarSample(begun, named[1], []))
                    plain = info.isreg() and not info.issparse() and not any(b"sparse" in key for key in extended)
                    samples[-1].members.append(Member(named[2].lower(), content if plain else None))
            position = content.stop + -content.stop % BLOCK
            if info.type in EXTENSIONS:
                extended |= _extension(info.type, data[content])
            else:
                extended, begun = {}, position
        if ended:  # archives may be joined end to end, so the scan goes on after the padding
            used = position + (len(data) - position - len(data[position:].lstrip(b"\0"))) // BLOCK * BLOCK
            return Frames(len(data) if last and not data[used:].strip(b"\0") else used, records=samples)
        if fault is not None or (last and position == len(data) and not extended):
            return Frames(begun, needed, fault, samples)
        used = samples.pop().start if samples else begun if begun <= len(data) else 0
        return Frames(used, needed, None, samples)

    def next_record(self, data: bytes, offset: int) -> int | None:
        for position in range(-offset % BLOCK, len(data) - BLOCK + 1, BLOCK):
            try:
                tarfile.TarInfo.frombuf(data[position : position + BLOCK], "utf-8", "surrogateescape")
            except tarfile.HeaderError:
                continue
            return position
        return None

    def joined(self, records: list[bytes]) -> Span:
        """Each is framed alone, since two with the same key would otherwise become one."""
        samples, start = [], 0
        for data in records:
            (sample,) = self.frames(data, True).records
            members = [Member(name, at and slice(at.start + start, at.stop + start)) for name, at in sample.members]
            samples.append(TarSample(start, sample.key, members))
            start += len(data)
        return Span(0, 0, b"".join(records), None, samples)

    def spans(self, stream: Stream, dialect: Any) -> Iterator[Span]:
        closed = False
        for span in super().spans(stream, dialect):
            closed = span.fault is not None or _is_closed(span)
            if span.fault is not None:
                dialect["damage"] += [span.start, stream.offset]
            yield span
        if not closed:
            dialect["damage"].append(stream.offset)
        if not closed and stream.damage is None:
            yield Span(stream.offset, stream.offset, fault=UNENDED)

    def parse(self, span: Span, dialect: Any, schema: Any, settled: bool) -> Parsed:
        data = span.data
        samples: list[TarSample] = self.frames(data, True).records if span.records is None else span.records
        places = np.array([sample.start for sample in samples], np.int64) + span.place
        members = [member for sample in samples for member in sample.members]
        members = [member for member in members if self.columns is None or member.field in self.columns]
        if not settled and samples:
            schema = self.widen(schema or [KEY], [member.field for sample in samples for member in sample.members])

        def decode() -> Decoded:
            rows, faults = [], {}
            ends = (span.start, 0), (span.start + len(data), len(samples) - 1)
            suspects = [row for offset, row in ends if dialect is not None and offset in dialect["damage"]]
            for row, sample in enumerate(samples):
                try:
                    found = self._fields(data, sample)
                    if row in suspects and (lost := [name for name in schema if name not in found]):
                        raise ValueError(f"{listed(lost)} seems to be lost in the damage beside it")
                    rows.append(found)
                except ValueError as error:
                    faults[row] = Fault(int(places[row]), f"in the sample {sample.key!r}, {error}")
            fields = {name: self._column([each.get(name) for each in rows]) for name in schema}
            return Decoded(record(fields, len(rows)), faults)

        sizes = sum(member.content.stop - member.content.start for member in members if member.content)
        return Parsed(places, sizes + OBJECT_BYTES * (len(members) + 2 * len(samples)), schema, decode)

    def _fields(self, data: bytes, sample: TarSample) -> dict[str, Any]:
        fields: dict[str, Any] = {KEY: sample.key}
        for name, content in sample.members:
            if name in fields:
                raise ValueError(f"two members are named {name!r}")
            if self.columns is None or name in self.columns:
                if content is None:
                    raise ValueError(
                        f"{name!r} is a link or a sparse file. Write the archive with the files themselves."
                    )
                fields[name] = _decoded(name, data[content]) if self.decode_fields else data[content]
        return fields

    def _column(self, values: list[Any]) -> Column:
        plain = all(isinstance(value, bytes | str | None) for value in values)
        return Dense(object_array(values)) if plain else Objects(values, kept=True)

    def widen(self, schema: Any, other: Any) -> Any:
        names = list(dict.fromkeys([*schema, *other]))
        if self.columns is not None and len(names) > 64:  # enough of the others to suggest one
            return [name for place, name in enumerate(names) if place < 64 or name in self.columns]
        check_field_count(len(names))
        return names

    def unify(self, schemas: Sequence[tuple[File, Any]]) -> Any:
        if self.columns is None:
            check_same_names(schemas)
            return schemas[0][1]
        names = reduce(self.widen, [schema for _, schema in schemas])
        for name in self.columns:
            if name not in names:
                raise unknown_column(schemas[0][0], name, names)
        return list(self.columns)


def _is_closed(span: Span) -> bool:
    """Whether it ends with an end mark, and not with a member that happens to end in zeros."""
    contents = [member.content for sample in span.records[-1:] for member in sample.members if member.content]
    tail = span.data[contents[-1].stop if contents else 0 :]
    return tail.endswith(END) or not (span.records or tail.strip(b"\0"))


def _extension(kind: bytes, content: bytes) -> dict[bytes, bytes]:
    """What a PAX or GNU header says of the next member."""
    if kind in (tarfile.GNUTYPE_LONGNAME, tarfile.GNUTYPE_LONGLINK):
        return {b"path" if kind == tarfile.GNUTYPE_LONGNAME else b"linkpath": content.partition(b"\0")[0]}
    found, position = {}, 0
    while (match := PAX_RECORD.match(content, position)) and position + int(match[1]) > match.end():
        position += int(match[1])
        found[match[2]] = content[match.end() : position - 1]
    return found


def _decoded(name: str, content: bytes) -> Any:
    suffix = name.rpartition(".")[2]
    try:
        if suffix in INTEGERS:
            return int(content)
        if suffix in ("json", "jsn"):
            if content.count(b"[") + content.count(b"{") > MAX_DEPTH and depth_of(content) > MAX_DEPTH:
                raise ValueError(f"it is nested deeper than the limit of {MAX_DEPTH} levels")
            return json.loads(content.decode("utf-8-sig"))
        return content.decode("utf-8-sig") if suffix in TEXTS else content
    except ValueError as error:
        raise ValueError(f"{name!r} cannot be decoded: {str(error)[:200]}") from None
