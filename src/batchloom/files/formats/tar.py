"""WebDataset: a tar file in which neighbouring members with the same name, up to its first dot, are one sample."""

import io
import json
import re
import sys
import tarfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from batchloom.columns.column import Column, Dense, Objects, object_array
from batchloom.columns.forms import PYTHON
from batchloom.columns.gaps import with_missing
from batchloom.files.compact import record
from batchloom.files.file import File
from batchloom.files.format import (
    OBJECT_BYTES,
    Decoded,
    Fault,
    Index,
    check_field_count,
    check_same_names,
    listed,
    unknown_column,
)
from batchloom.files.formats.binary import Binary, Frames
from batchloom.files.formats.framing import Parsed, Span
from batchloom.files.formats.json.layout import depth_of
from batchloom.files.limits import MAX_DEPTH, FileError
from batchloom.files.streams import Stream

BLOCK, KEY = tarfile.BLOCKSIZE, "__key__"
END = bytes(BLOCK)
TYPE_AT = 156
NAMES = re.compile(r"((?:.*/)?[^./]+)\.([^/]*)", re.DOTALL)
METADATA = re.compile(r"(^|/)__[^/]*__($|/)|^__MACOSX/")
INTEGERS, TEXTS = ("cls", "cls2", "class", "index", "inx", "id"), ("txt", "text", "transcript")
REMEMBERED = 100_000
"""How many of a file's first samples are looked for again further on."""
UNENDED = "the archive has no end mark, so it is cut short. Copy or write it again."


class Member(NamedTuple):
    field: str
    content: slice | None
    """None for a link, or another entry that does not hold its own bytes."""


class TarSample(NamedTuple):
    start: int
    key: str
    members: list[Member]


class _Beyond(Exception):
    """A header goes on past the bytes at hand, to the offset that is given."""


class _Headers(io.BytesIO):
    """Some of an archive, for tarfile to parse."""

    def __init__(self, data: bytes) -> None:
        super().__init__(data)
        self.size = len(data)
        self.archive = tarfile.TarFile(fileobj=io.BytesIO(END), encoding="utf-8")
        self.archive.fileobj = self

    def read(self, size: int | None = -1) -> bytes:
        if size is None or size < 0:
            raise ValueError("a negative size")
        if (stop := self.tell() + size) > self.size:
            raise _Beyond(stop + BLOCK * (size != BLOCK))  # a member's header follows an extended one
        return super().read(size)

    def member(self, position: int) -> tuple[tarfile.TarInfo, int]:
        """The member that begins there, and where the next one does."""
        self.seek(position)
        self.archive.pax_headers = {}  # a piece is read the same with or without those before it
        info = tarfile.TarInfo.fromtarfile(self.archive)
        if info.size < 0 or self.archive.offset < info.offset_data:
            raise ValueError("a negative size")
        return info, self.archive.offset


@dataclass(frozen=True, kw_only=True)
class Tar(Binary):
    """The schema lists the fields."""

    name = "tar"
    decode_fields: bool = False

    def dialect(self, file: File, stream: Stream) -> dict[str, Any]:
        """The scan adds the offsets at which damage begins and ends, and the fields that every sample has."""
        return {"damage": [], "always": None}

    def frames(self, data: bytes, last: bool) -> Frames:
        samples: list[TarSample] = []
        headers, position = _Headers(data), 0
        needed, fault, ended = 0, None, False
        while (needed := position + BLOCK) <= len(data):
            if data[position:needed] == END:
                ended, position = True, needed
                break
            try:
                if data[position + TYPE_AT] == tarfile.XGLTYPE[0]:  # it is of the archive, and begins no sample
                    size = tarfile.TarInfo.frombuf(data[position:needed], "utf-8", "surrogateescape").size
                    position = needed + abs(size) + -abs(size) % BLOCK
                    continue
                info, after = headers.member(position)
            except _Beyond as beyond:
                needed = beyond.args[0]
                break
            except (tarfile.TarError, ValueError, IndexError, OverflowError, RecursionError):
                fault = "the member's header is damaged, or this is not a tar file"
                break
            if not info.isdir() and not METADATA.search(info.name) and (named := NAMES.fullmatch(info.name)):
                if not samples or samples[-1].key != named[1]:
                    samples.append(TarSample(position, named[1], []))
                content = slice(info.offset_data, info.offset_data + info.size)
                plain = info.isreg() and not info.issparse() and content.stop <= after
                samples[-1].members.append(Member(named[2].lower(), content if plain else None))
            position = after
        if ended:  # archives may be joined end to end, so the scan goes on after the padding
            used = position + (len(data) - position - len(data[position:].lstrip(b"\0"))) // BLOCK * BLOCK
            return Frames(len(data) if last and not data[used:].strip(b"\0") else used, records=samples)
        if fault is not None or (last and position == len(data)):
            return Frames(position, needed, fault, samples)
        used = samples.pop().start if samples else position if position <= len(data) else 0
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
        closed, seen = False, _Seen()
        for span in super().spans(stream, dialect):
            closed = span.fault is not None or _is_closed(span)
            if span.fault is not None:
                dialect["damage"] += [span.start, stream.offset]
                seen.damage()
            for sample in span.records or ():
                seen.add(sample)
            yield span
        if closed:
            seen.settle()
        dialect["always"] = None if seen.always is None else sorted(seen.always)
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
            fields = {name: self._column(name, [each.get(name) for each in rows]) for name in schema}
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

    def gaps(self, indexes: Sequence[Index], schema: Any) -> set[tuple[str, ...]]:
        always = [index.dialect["always"] for index in indexes if index.dialect["always"] is not None]
        return {(name,) for name in schema if self._is_integer(name) and not all(name in each for each in always)}

    def _is_integer(self, name: str) -> bool:
        return self.decode_fields and name.rpartition(".")[2] in INTEGERS

    def _column(self, name: str, values: list[Any]) -> Column:
        if self._is_integer(name):
            with suppress(OverflowError):
                present = np.array([value for value in values if value is not None], np.int64)
                return with_missing(Dense(present, PYTHON), np.array([value is not None for value in values], bool))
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


class _Seen:
    """The samples of a scan. Those beside damage may have lost members, so they say nothing of the others."""

    def __init__(self) -> None:
        self.always: frozenset[str] | None = None
        self.first: dict[str, tuple[str, ...]] = {}
        self.last: tuple[str, ...] | None = None
        self.after_damage = False

    def add(self, sample: TarSample) -> None:
        self.settle()
        fields = tuple(sys.intern(member.field) for member in sample.members)
        if self.after_damage:
            self.after_damage = False
            return
        if (earlier := self.first.get(sample.key)) and set(earlier).isdisjoint(fields):
            raise FileError(
                f"the members of the sample {sample.key!r} are not neighbours: {listed(earlier)} and {listed(fields)} "
                "lie apart. Write the archive in the order of the names, as with tar --sort=name."
            )
        if len(self.first) < REMEMBERED:
            self.first[sample.key] = fields
        self.last = fields

    def settle(self) -> None:
        if self.last is not None:
            self.always = frozenset(self.last) if self.always is None else self.always.intersection(self.last)

    def damage(self) -> None:
        self.last, self.after_damage = None, True


def _is_closed(span: Span) -> bool:
    """Whether it ends with an end mark, and not with a member that happens to end in zeros."""
    contents = [member.content for sample in span.records[-1:] for member in sample.members if member.content]
    tail = span.data[contents[-1].stop if contents else 0 :]
    return tail.endswith(END) or not (span.records or tail.strip(b"\0"))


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
