"""A file as it was when it was found, and the volume that holds its bytes."""

import os
import stat
from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any, NamedTuple

from fsspec.implementations.local import LocalFileSystem

from batchloom.files.limits import FileChangedError

Info = dict[str, Any]
"""What fsspec says of a path."""


class Volume(ABC):
    """The local disk, a server or an archive. Any thread may use it, also in a fork or from a pickle."""

    @abstractmethod
    def name(self, path: str) -> str:
        """For messages, so without any secret."""

    def split_query(self, path: str) -> tuple[str, str]:
        """What may be a pattern, and the rest."""
        return path, ""

    @abstractmethod
    def info(self, path: str) -> Info: ...

    @abstractmethod
    def glob(self, pattern: str) -> dict[str, Info]: ...

    @abstractmethod
    def find(self, folder: str) -> dict[str, Info]:
        """Its files at any depth."""

    @abstractmethod
    def file(self, path: str, info: Info) -> "File": ...

    @abstractmethod
    def read(self, file: "File", start: int, stop: int) -> bytes:
        """Bytes within the file's size. There are fewer only if the file has changed."""

    @abstractmethod
    def has_changed(self, file: "File") -> bool: ...


class File(NamedTuple):
    volume: Volume
    path: str
    """It may hold a secret, as a signed URL does."""
    size: int
    version: str
    """Changes when the file does. It is empty if the file system cannot tell."""
    folder: str | None = None
    """The folder or archive that was named, if the file was found by looking through one."""

    def __repr__(self) -> str:
        return f"<{self.name}>"

    @property
    def local(self) -> bool:
        """Whether `path` can be opened and mapped."""
        return isinstance(self.volume, Disk)

    @property
    def name(self) -> str:
        return self.volume.name(self.path)

    @property
    def base(self) -> str:
        return self.volume.split_query(self.path)[0].rpartition("/")[2]

    def check_unchanged(self) -> None:
        if self.version and self.volume.has_changed(self):
            raise self.changed()

    def out_of_memory(self, error: MemoryError) -> MemoryError:
        return MemoryError(f"{self.name} needs more memory than there is, or a length in it is damaged: {error}")

    def changed(self) -> OSError:
        return FileChangedError(f"{self.name} has changed since it was opened. Call read() again to see it as it is.")


class Disk(Volume):
    def name(self, path: str) -> str:
        return path

    def info(self, path: str) -> Info:
        return LocalFileSystem().info(path)

    def glob(self, pattern: str) -> dict[str, Info]:
        return LocalFileSystem().glob(pattern, detail=True)

    def find(self, folder: str) -> dict[str, Info]:
        return {path: {"type": "file"} for path in _walk(folder or "/", frozenset())}

    def file(self, path: str, info: Info | None = None) -> File:
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode):
            raise OSError(f"{path} has no size, as a pipe has none, so it cannot be read in place. Save it to a file.")
        return File(self, path, status.st_size, f"times {status.st_mtime_ns} {status.st_ctime_ns}")

    def read(self, file: File, start: int, stop: int) -> bytes:
        with open(file.path, "rb") as opened:
            opened.seek(start)
            return opened.read(stop - start)

    def has_changed(self, file: File) -> bool:
        now = self.file(file.path)
        return (now.size, now.version) != (file.size, file.version)


DISK = Disk()


def _walk(folder: str, above: frozenset[str]) -> Iterable[str]:
    """fsspec does not follow links to folders."""
    if (real := os.path.realpath(folder)) not in above:
        for name in os.listdir(folder):
            if not hidden(name):
                path = f"{folder.rstrip('/')}/{name}"
                yield from _walk(path, above | {real}) if os.path.isdir(path) else [path]


def hidden(path: str) -> bool:
    """What systems and jobs leave beside data: .DS_Store, ._a.csv, __MACOSX, _SUCCESS, Excel's lock files."""
    return any(part.startswith((".", "_", "~$")) and "=" not in part for part in path.split("/"))
