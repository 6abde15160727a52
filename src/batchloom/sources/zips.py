"""The members of a zip archive as ranges of its bytes, so that threads and processes need share no handle."""

import stat
import struct
import zipfile
import zlib
from collections.abc import Callable
from contextlib import suppress
from typing import IO, NamedTuple

Read = Callable[[int, int], bytes]
"""The bytes of an archive between two offsets."""
HEADER = struct.Struct("<4s22xHH")
ENCRYPTED, UTF8 = 1, 1 << 11
UNREADABLE = -1
DAMAGED = "its bytes in the archive are damaged. Copy or write the archive again."


class ZipMember(NamedTuple):
    header: int
    packed_size: int
    size: int
    method: int
    checksum: int

    def start(self, read: Read) -> int:
        """Where its bytes begin."""
        if self.method not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise zipfile.BadZipFile(
                "it is encrypted, a link, or compressed by another method than deflate. Unpack the archive."
            )
        head = read(self.header, self.header + HEADER.size) if self.header >= 0 else b""
        if len(head) < HEADER.size or not head.startswith(b"PK\x03\x04"):
            raise zipfile.BadZipFile(DAMAGED)
        return self.header + HEADER.size + sum(HEADER.unpack(head)[1:])

    def content(self, read: Read) -> bytes:
        start = self.start(read)
        with suppress(zlib.error):
            data = read(start, start + self.packed_size)
            if self.method == zipfile.ZIP_DEFLATED:
                data = zlib.decompressobj(-zlib.MAX_WBITS).decompress(data, self.size + 1)
            if len(data) == self.size and zlib.crc32(data) == self.checksum:
                return data
        raise zipfile.BadZipFile(DAMAGED)


def zip_file(opened: IO[bytes]) -> zipfile.ZipFile:
    try:
        return zipfile.ZipFile(opened)
    except zipfile.BadZipFile as error:
        failure = error.__context__  # zipfile blames the archive for any read that fails
        raise failure if isinstance(failure, OSError) and type(failure) is not OSError else error from None


def zip_members(opened: IO[bytes], name: str) -> dict[str, ZipMember]:
    """By their paths. A folder's ends with a slash."""
    try:
        infos = zip_file(opened).infolist()
    except (zipfile.BadZipFile, NotImplementedError, UnicodeError) as error:
        raise zipfile.BadZipFile(f"{name} is cut short or damaged, or is not a zip archive: {error}") from None
    return {_path(info): _member(info) for info in infos}


def _member(info: zipfile.ZipInfo) -> ZipMember:
    odd = info.flag_bits & ENCRYPTED or stat.S_ISLNK(info.external_attr >> 16)
    method = UNREADABLE if odd else info.compress_type
    return ZipMember(info.header_offset, info.compress_size, info.file_size, method, info.CRC)


def _path(info: zipfile.ZipInfo) -> str:
    path = info.filename
    if not info.flag_bits & UTF8:
        with suppress(UnicodeError):  # macOS and Linux write UTF-8 without saying so
            path = path.encode("cp437").decode()
    return path.replace("\\", "/").removeprefix("./").lstrip("/")
