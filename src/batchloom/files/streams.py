"""The bytes of a file: fetched by ranges, decompressed, and turned into UTF-8."""

import bz2
import codecs
import errno
import gzip
import io
import lzma
import re
import sys
import zlib
from collections.abc import Generator, Iterator
from contextlib import ExitStack
from functools import partial
from typing import IO, Any

import pyarrow as pa

from batchloom.blocks.threads import threaded_map
from batchloom.blocks.waiting import PATIENCE
from batchloom.files.file import File
from batchloom.files.requests import REQUESTS

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

RANGE = 1 << 21
STEP = 1 << 16
"""How much is decompressed at a call. What a damaged stream yields depends on it, so it is fixed."""
ABSURD_SIZE = re.compile(r"of size \d{12}|overflow")
"""How Arrow fails on a damaged length: it asks for 100 GB or more."""
LONG_WINDOW: dict[int, int] = {zstd.DecompressionParameter.window_log_max: 31}
"""For what `zstd --long=31` wrote, which Arrow's decoder refuses."""
OPENERS: dict[str, Any] = {
    "gzip": gzip.open,
    "bz2": bz2.open,
    "xz": lzma.open,
    "zstd": partial(zstd.open, options=LONG_WINDOW),
}
SIGNATURES = {b"\x1f\x8b\x08": "gzip", b"\x28\xb5\x2f\xfd": "zstd", b"\xfd7zXZ\x00": "xz"}
SIGNATURES[b"\x50\x2a\x4d\x18\x04\x00\x00\x00"] = "zstd"  # the frame that pzstd begins with


def read_range(file: File, start: int, stop: int) -> bytes:
    stop = min(stop, file.size)
    if start >= stop:
        return b""
    data = file.volume.read(file, start, stop)
    if len(data) != stop - start:
        raise file.changed()
    return data


class Ranged(io.RawIOBase):
    """A file object whose every read is one ranged request."""

    def __init__(self, file: File) -> None:
        self.file, self.position = file, 0
        self.read_range = partial(PATIENCE.get().applied, read_range, file)  # Arrow reads from threads of its own

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self.position = max(0, (0, self.position, self.file.size)[whence] + offset)
        return self.position

    def read(self, size: int = -1) -> bytes:
        data = self.read_range(self.position, self.file.size if size < 0 else self.position + size)
        self.position += len(data)
        return data

    def readinto(self, buffer: Any) -> int:
        data = self.read(len(buffer))
        memoryview(buffer).cast("B")[: len(data)] = data
        return len(data)


def buffered(file: File, step: int = STEP) -> IO[bytes]:
    return open(file.path, "rb") if file.local else io.BufferedReader(Ranged(file), step)


def arrow_file(file: File) -> Any:
    """What PyArrow reads fastest."""
    return pa.OSFile(file.path) if file.local else pa.PythonFile(Ranged(file), "r")


def compression_of(head: bytes) -> str | None:
    if head.startswith(b"BZh") and head[4:10] in (b"1AY&SY", b"\x17rE8P\x90"):
        return "bz2"
    return next((name for signature, name in SIGNATURES.items() if head.startswith(signature)), None)


def is_damage(error: Exception) -> bool:
    """Whether a decoder has refused its input, rather than the system having failed to supply it."""
    if isinstance(error, MemoryError):
        return ABSURD_SIZE.search(str(error)) is not None
    if type(error) is OSError:
        return error.errno in (None, errno.EINVAL)  # the latter is a seek to where a damaged offset points
    return isinstance(
        error, pa.ArrowException | EOFError | zlib.error | lzma.LZMAError | gzip.BadGzipFile | zstd.ZstdError
    )


def plain_chunks(file: File) -> Iterator[bytes]:
    step = STEP if file.local else RANGE
    ranges = ((file, start, start + step) for start in range(0, file.size, step))
    return threaded_map(partial(PATIENCE.get().applied, read_range), ranges, 1 if file.local else REQUESTS // 2)


def decompressed_chunks(file: File, compression: str, step: int = RANGE) -> Generator[bytes, None, None]:
    with ExitStack() as stack:
        raw = stack.enter_context(buffered(file, step))
        if compression == "zlib":
            yield from _inflated(raw)
            return
        yield from iter(partial(stack.enter_context(OPENERS[compression](raw)).read1, STEP), b"")


def _inflated(raw: IO[bytes]) -> Iterator[bytes]:
    inflater = zlib.decompressobj()
    while not inflater.eof:
        data = inflater.unconsumed_tail or raw.read(STEP)
        if not (chunk := inflater.decompress(data, STEP)) and not data:
            raise EOFError("it ends before its end mark")
        yield chunk


def as_utf8(chunks: Iterator[bytes], encoding: str) -> Iterator[bytes]:
    return (text.encode(errors="surrogatepass") for text in codecs.iterdecode(chunks, encoding))


class Stream:
    """Bytes read forwards. It ends early where they cannot be decoded, and `damage` then says why."""

    def __init__(self, chunks: Iterator[bytes]) -> None:
        self.chunks, self.offset = chunks, 0
        self.damage: str | None = None
        self._buffered, self._used = b"", 0

    def peek(self, size: int) -> bytes:
        """The next `size` bytes, or all that are left."""
        if (buffered := len(self._buffered) - self._used) < size:
            parts: list[Any] = [memoryview(self._buffered)[self._used :]]
            while buffered < size and (chunk := self._next()) is not None:
                parts.append(chunk)
                buffered += len(chunk)
            if len(parts) > 1:
                self._buffered, self._used = b"".join(parts), 0
        return self._buffered[self._used : self._used + size]

    def skip(self, size: int) -> None:
        self.offset += size
        self._used += size
        while self._used > len(self._buffered) and (chunk := self._next()) is not None:
            self._buffered, self._used = chunk, self._used - len(self._buffered)
        if (beyond := self._used - len(self._buffered)) > 0:
            self.offset, self._used = self.offset - beyond, len(self._buffered)

    def _next(self) -> bytes | None:
        try:
            return next(self.chunks, None)
        except UnicodeError as error:
            self.damage = f"from about here the text cannot be decoded ({error}). Pass the right encoding=."
        except Exception as error:
            if not is_damage(error):
                raise
            self.damage = f"the compressed data is cut short or damaged ({error}). Copy or write the file again."
        return None


class LocalStream(Stream):
    """A plain local file needs no buffer of ours, which saves two copies of it."""

    def __init__(self, file: File) -> None:
        super().__init__(iter(()))
        self.file = file

    def peek(self, size: int) -> bytes:
        return read_range(self.file, self.offset, self.offset + size)

    def skip(self, size: int) -> None:
        self.offset = min(self.offset + size, self.file.size)


def first_bytes(file: File, size: int) -> bytes:
    """After any decompression."""
    head = read_range(file, 0, size)
    compression = compression_of(head)
    return head if compression is None else Stream(decompressed_chunks(file, compression, STEP)).peek(size)
