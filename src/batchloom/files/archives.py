"""A zip archive as a folder. Its members are read in place, from any offset."""

import os
import re
import zipfile
import zlib
from collections import defaultdict
from functools import partial
from threading import Lock
from typing import Any, NamedTuple

from fsspec.utils import glob_translate

from batchloom.files import streams
from batchloom.files.file import File, Info, Volume
from batchloom.files.limits import FileError
from batchloom.sources.zips import DAMAGED, ZipMember, zip_members

MAX_POINTS, MIN_SPACING = 1024, 1 << 20
"""How many points of an archive inflating can start from, at 50 KB each, and the least distance between two."""
RECENT = 32
"""How many members also remember where their last read ended."""
FEED = 1 << 13


class Point(NamedTuple):
    """All that it takes to go on inflating a member."""

    offset: int
    packed_offset: int
    checksum: int
    inflater: Any


class ZipArchive(Volume):
    """A member's path is the archive's name, a slash, and the path inside."""

    def __init__(self, file: File, members: dict[str, ZipMember] | None = None) -> None:
        if members is None:
            try:
                with streams.buffered(file) as opened:
                    inside = zip_members(opened, file.name)
            except zipfile.BadZipFile as error:
                raise FileError(str(error)) from None
            members = {f"{file.name}/{path}": member for path, member in inside.items() if path[-1:] not in "/"}
        self.archive, self.members = file, members
        self.spacing = max(MIN_SPACING, sum(member.size for member in members.values()) // MAX_POINTS)
        self.starts: dict[str, int] = {}
        self.points: defaultdict[str, dict[int, Point]] = defaultdict(dict)
        self.recent: dict[str, Point] = {}
        self.locks: defaultdict[tuple[int, str], Lock] = defaultdict(Lock)

    def __reduce__(self) -> tuple[Any, ...]:
        return ZipArchive, (self.archive, self.members)

    def name(self, path: str) -> str:
        return path

    def info(self, path: str) -> Info:
        if path not in self.members and not self.find(path.rstrip("/")):
            raise FileNotFoundError(path)
        return {"type": "file" if path in self.members else "directory"}

    def find(self, folder: str) -> dict[str, Info]:
        return {path: {"type": "file"} for path in self.members if path.startswith(f"{folder}/")}

    def glob(self, pattern: str) -> dict[str, Info]:
        skipped = len(self.archive.name) + 1
        matches = re.compile(glob_translate(pattern[skipped:])).match
        folders = {
            path[: slash.end() + skipped - 1] for path in self.members for slash in re.finditer("/", path[skipped:])
        }
        kinds = dict.fromkeys(folders, "directory") | dict.fromkeys(self.members, "file")
        return {path: {"type": kind} for path, kind in kinds.items() if matches(path[skipped:])}

    def file(self, path: str, info: Info) -> File:
        return File(self, path, self.members[path].size, self.archive.version)

    def has_changed(self, file: File) -> bool:
        return self.archive.volume.has_changed(self.archive)

    def read(self, file: File, start: int, stop: int) -> bytes:
        member, read = self.members[file.path], partial(streams.read_range, self.archive)
        try:
            if (first := self.starts.get(file.path)) is None:
                first = self.starts[file.path] = member.start(read)
            if member.method == zipfile.ZIP_STORED:
                return read(first + start, first + stop)
            with self.locks[os.getpid(), file.path]:  # so that the same bytes are not inflated side by side
                return self._inflated(file.path, start, stop)
        except (zipfile.BadZipFile, zlib.error) as error:
            self.archive.check_unchanged()
            raise FileError(f"{file.name}: {DAMAGED if isinstance(error, zlib.error) else error}") from None

    def _inflated(self, path: str, start: int, stop: int) -> bytes:
        member, points, first = self.members[path], self.points[path], self.starts[path]
        known = (points.get(min(start // self.spacing, len(points))), self.recent.pop(path, None))
        nearest = max((point for point in known if point and point.offset <= start), key=lambda at: at[0], default=None)
        offset, at, checksum, inflater = nearest or Point(0, first, 0, zlib.decompressobj(-zlib.MAX_WBITS))
        inflater, packed, parts = inflater.copy(), memoryview(b""), []
        while offset < stop:
            if not packed:
                likely = min((stop - offset) * member.packed_size // member.size, 4 * streams.RANGE) + streams.STEP
                packed = memoryview(streams.read_range(self.archive, at, min(at + likely, first + member.packed_size)))
            fed = packed[:FEED]
            chunk = inflater.decompress(fed, min(stop - offset, self.spacing - offset % self.spacing))
            used = len(fed) - len(inflater.unconsumed_tail)
            if not chunk and (inflater.eof or not used):
                raise zlib.error
            if offset + len(chunk) > start:
                parts.append(chunk[max(0, start - offset) :])
            offset, at, checksum, packed = offset + len(chunk), at + used, zlib.crc32(chunk, checksum), packed[used:]
            if chunk and offset % self.spacing == 0:
                points[offset // self.spacing] = Point(offset, at, checksum, inflater.copy())
        if offset == member.size and checksum != member.checksum:
            raise zlib.error
        self.recent[path] = Point(offset, at, checksum, inflater)
        for stale in list(self.recent)[:-RECENT]:
            self.recent.pop(stale, None)
        return b"".join(parts)
