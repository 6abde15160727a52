"""From what a user names to a list of files."""

import errno
import os
from collections.abc import Iterable
from glob import has_magic
from typing import Any, NamedTuple, TypeAlias

import fsspec
from fsspec.implementations.local import LocalFileSystem

from batchloom.files.limits import FileChangedError

Paths: TypeAlias = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]
VERSION_KEYS = ("ETag", "etag", "generation", "mtime", "LastModified", "last_modified", "created")


class File(NamedTuple):
    fs: Any
    path: str
    size: int
    version: str
    """Changes when the file does. It is empty if the file system cannot tell."""
    folder: str | None = None
    """The folder that was named, if the file was found by looking through one."""

    @property
    def local(self) -> bool:
        return isinstance(self.fs, LocalFileSystem)

    @property
    def name(self) -> str:
        """For messages. A URL's query is left out, since it may hold a signature."""
        return self.path if self.local else self.fs.unstrip_protocol(self.path).partition("?")[0]

    @property
    def base(self) -> str:
        return self.name.rpartition("/")[2]

    def check_unchanged(self) -> None:
        if not self.version:
            return
        self.fs.invalidate_cache(self.path)
        now = _described(self.fs, self.path, self.fs.info(self.path))
        comparable = now.version.partition(" ")[0] == self.version.partition(" ")[0]  # a listing may tell less
        if now.size != self.size or (comparable and now.version != self.version):
            raise self.changed()

    def out_of_memory(self, error: MemoryError) -> MemoryError:
        return MemoryError(f"{self.name} needs more memory than there is, or a length in it is damaged: {error}")

    def changed(self) -> OSError:
        return FileChangedError(f"{self.name} has changed since it was opened. Call read() again to see it as it is.")


def find(paths: Paths, storage_options: dict[str, Any] | None) -> list[list[File]]:
    """For each of `paths` its files, sorted by name."""
    if isinstance(paths, bytes) or hasattr(paths, "read") or not isinstance(paths, str | os.PathLike | Iterable):
        raise TypeError(f"read() takes a path, a glob, a URL or a list of them, not a {type(paths).__name__}")
    names = [os.fspath(each) for each in ([paths] if isinstance(paths, str | os.PathLike) else paths)]
    if not names or not all(names):
        raise ValueError("read() was given no path")
    return [_expanded(name, storage_options or {}) for name in names]


def _expanded(name: str, storage_options: dict[str, Any]) -> list[File]:
    fs, path = fsspec.core.url_to_fs(name, **storage_options)
    fs.invalidate_cache(path)
    try:
        info = fs.info(path)
    except FileNotFoundError:
        if not has_magic(path):
            raise FileNotFoundError(errno.ENOENT, "no such file or folder", name.partition("?")[0]) from None
        return _matches(fs, path, name)
    if info["type"] != "directory":
        return [_described(fs, path, info)]
    if not (files := _inside(fs, path.rstrip("/"))):
        raise FileNotFoundError(errno.ENOENT, "the folder holds no files", name)
    return files


def _matches(fs: Any, pattern: str, name: str) -> list[File]:
    fixed = pattern[: min(pattern.index(sign) for sign in "*?[" if sign in pattern)]
    root = fixed.rpartition("/")[0]
    found: dict[str, File] = {}
    for path, info in sorted(fs.glob(pattern, detail=True).items()):
        if _hidden(path[len(root) :]) and not _hidden(pattern[len(root) :]):
            continue
        if info["type"] != "directory":
            found[path] = _described(fs, path, info)
        elif "**" not in pattern:
            found |= {file.path: file for file in _inside(fs, path)}
    if not found:
        raise FileNotFoundError(errno.ENOENT, "no file matches the pattern", name)
    return list(found.values())


def _inside(fs: Any, folder: str) -> list[File]:
    if isinstance(fs, LocalFileSystem):  # fsspec does not follow links to folders
        listed = {path: fs.info(path) for path in _walk(folder or "/", frozenset())}
    else:
        listed = fs.find(folder, detail=True)
    return [
        _described(fs, path, info)._replace(folder=folder)
        for path, info in sorted(listed.items())
        if not _hidden(path[len(folder) :]) and not path.endswith("/")
    ]


def _walk(folder: str, above: frozenset[str]) -> Iterable[str]:
    if (real := os.path.realpath(folder)) not in above:
        for name in os.listdir(folder):
            if not _hidden(name):
                path = f"{folder.rstrip('/')}/{name}"
                yield from _walk(path, above | {real}) if os.path.isdir(path) else [path]


def _hidden(path: str) -> bool:
    """What systems and jobs leave beside data: .DS_Store, ._a.csv, __MACOSX, _SUCCESS, Excel's lock files."""
    return any(part.startswith((".", "_", "~$")) and "=" not in part for part in path.split("/"))


def _described(fs: Any, path: str, info: dict[str, Any]) -> File:
    if info["type"] == "other" or info.get("size") is None:
        name = File(fs, path, 0, "").name
        raise OSError(f"{name} has no size, as a pipe has none, so it cannot be read in place. Save it to a file.")
    if isinstance(fs, LocalFileSystem):
        status = os.stat(path)
        return File(fs, path, status.st_size, f"times {status.st_mtime_ns} {status.st_ctime_ns}")
    return File(fs, path, info["size"], next((f"{key} {info[key]}" for key in VERSION_KEYS if info.get(key)), ""))
