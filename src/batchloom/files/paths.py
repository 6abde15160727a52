"""From what a user names to a list of files."""

import errno
import math
import os
import re
from collections.abc import Iterable, Sequence
from glob import has_magic
from itertools import groupby, product
from typing import Any, TypeAlias

import fsspec

from batchloom.blocks.threads import threaded_map
from batchloom.files.archives import ZipArchive
from batchloom.files.file import DISK, File, Volume, hidden
from batchloom.files.requests import REQUESTS

Paths: TypeAlias = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]
BRACES = re.compile(r"\{(\d+\.\.\d+|[^{}]*,[^{}]*)\}")
MAX_NAMES = 1_000_000
"""How many names the braces of one path may stand for."""
INSIDE_ZIP = re.compile(r"(.*?\.zip)/(.*)", re.IGNORECASE)


def find(paths: Paths, storage_options: dict[str, Any] | None) -> list[list[File]]:
    """For each of `paths` its files, sorted by name. Each zip archive among them counts as a path of its own."""
    if isinstance(paths, bytes) or hasattr(paths, "read") or not isinstance(paths, str | os.PathLike | Iterable):
        raise TypeError(f"read() takes a path, a glob, a URL or a list of them, not a {type(paths).__name__}")
    names = [os.fspath(each) for each in ([paths] if isinstance(paths, str | os.PathLike) else paths)]
    if not names or not all(names):
        raise ValueError("read() was given no path")
    servers: dict[str, Any] = {}

    def located(name: str) -> tuple[Volume, str]:
        if "::" not in name and fsspec.core.split_protocol(name)[0] in (None, "file", "local"):
            return DISK, fsspec.core.url_to_fs(name)[1]
        from batchloom.files.remote.servers import server_for, server_key  # it loads asyncio

        if (key := server_key(name)) not in servers:
            servers[key] = server_for(name, storage_options or {})
        return servers[key], servers[key].path(name)

    places = list(map(located, names))
    groups: list[list[File]] = []
    for files in threaded_map(_expanded, places, REQUESTS if servers else 1):
        for zipped, some in groupby(files, lambda file: file.folder is None and is_zip(file)):
            group = list(some)
            groups += map(unzipped, group) if zipped else [group]
    return groups


def is_zip(file: File) -> bool:
    return file.base.lower().endswith(".zip") and not isinstance(file.volume, ZipArchive)


def unzipped(archive: File, inside: str = "") -> list[File]:
    """Its members. Those of an archive that was found in a folder count as found there too."""
    members = _expanded(ZipArchive(archive), f"{archive.name}/{inside}".rstrip("/"))
    if archive.folder is None:
        return members
    return [member._replace(folder=archive.volume.name(archive.folder)) for member in members]


def _expanded(volume: Volume, path: str) -> list[File]:
    """A name that exists as it is written is never taken for a pattern."""
    plain, query = volume.split_query(path)
    pattern = has_magic(plain.partition("://")[2].partition("/")[2] or plain)
    try:
        info = volume.info(path)
    except (FileNotFoundError, NotADirectoryError, PermissionError) as error:
        if (inside := INSIDE_ZIP.fullmatch(plain)) and not isinstance(volume, ZipArchive):
            archives = _expanded(volume, inside[1] + query)
            if all(file.folder is None for file in archives):
                return [file for archive in archives for file in unzipped(archive, inside[2])]
        if BRACES.search(plain):
            places = ((volume, name + query) for name in _alternatives(plain, volume.name(path)))
            return [file for files in threaded_map(_expanded, places, _threads(volume)) for file in files]
        if pattern:
            return _matches(volume, path)
        if isinstance(error, PermissionError):
            raise
        raise FileNotFoundError(errno.ENOENT, "no such file or folder", volume.name(path)) from None
    if info["type"] != "directory" and not (path.endswith("/") and info.get("size") == 0):
        return [volume.file(path, info)]
    if not (files := _inside(volume, path.rstrip("/"))):
        raise FileNotFoundError(errno.ENOENT, "the folder holds no files", volume.name(path))
    return files


def _alternatives(pattern: str, name: str) -> Iterable[str]:
    """As a shell expands {000..127} and {train,extra}."""
    choices: list[Sequence[Any]] = []
    template = ""
    for number, part in enumerate(BRACES.split(pattern)):
        if number % 2 == 0:
            template += part.replace("%", "%%")
        elif "," in part:
            choices.append(part.split(","))
            template += "%s"
        else:
            ends = part.split("..")
            first, last = map(int, ends)
            step = 1 if first <= last else -1
            choices.append(range(first, last + step, step)[: MAX_NAMES + 1])
            template += f"%0{max(map(len, ends))}d" if any(end[0] == "0" and end != "0" for end in ends) else "%d"
    if math.prod(map(len, choices)) > MAX_NAMES:
        raise ValueError(f"the braces of {name} stand for more than the limit of {MAX_NAMES:,} names")
    return (template % each for each in product(*choices))


def _matches(volume: Volume, pattern: str) -> list[File]:
    fixed = pattern[: min(pattern.index(sign) for sign in "*?[" if sign in pattern)]
    root = fixed.rpartition("/")[0]

    def files(path: str, info: dict[str, Any]) -> list[File]:
        if info["type"] != "directory":
            return [volume.file(path, info)]
        return [] if "**" in pattern else _inside(volume, path)

    shown = hidden(pattern[len(root) :])
    listed = sorted(volume.glob(pattern).items())
    listed = [(path, info) for path, info in listed if _is_data(path, info, "" if shown else path[len(root) :])]
    found = {file.path: file for some in threaded_map(files, listed, _threads(volume)) for file in some}
    if not found:
        raise FileNotFoundError(errno.ENOENT, "no file matches the pattern", volume.name(pattern))
    return list(found.values())


def _inside(volume: Volume, folder: str) -> list[File]:
    return [
        volume.file(path, info)._replace(folder=folder)
        for path, info in sorted(volume.find(folder).items())
        if _is_data(path, info, path[len(folder) :])
    ]


def _is_data(path: str, info: dict[str, Any], below: str) -> bool:
    """Consoles and Hadoop mark the folders of a bucket with empty objects."""
    return not hidden(below) and not (info["type"] != "directory" and path.endswith(("/", "_$folder$")))


def _threads(volume: Volume) -> int:
    return 1 if volume is DISK else REQUESTS
