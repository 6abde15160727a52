"""Folders and their files, on a disk or in a zip archive."""

import os
import zipfile
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, overload

import numpy as np

from batchloom.columns.forms import Array
from batchloom.columns.kernels import offsets_of
from batchloom.sources.zips import ZipMember, zip_members

SEPARATOR = "\0"


class PackedPaths(Sequence[str]):
    """Paths of files, as their folders and one array of their names. Workers share it, and it takes few bytes."""

    def __init__(self, folders: Iterable[tuple[str, list[str]]]) -> None:
        self.folders: list[str] = []
        text, counts, ends = bytearray(), [], [np.zeros(1, np.int64)]
        for folder, names in folders:
            joined = os.fsencode(SEPARATOR.join([*names, ""]))
            ends.append(np.flatnonzero(np.frombuffer(joined, np.uint8) == 0) + (len(text) + 1))
            text += joined
            self.folders.append(os.path.join(folder, ""))
            counts.append(len(names))
        self.text, self.offsets = np.frombuffer(text, np.uint8), np.concatenate(ends)
        self.firsts = offsets_of(np.array(counts, np.int64))

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @overload
    def __getitem__(self, index: int) -> str: ...
    @overload
    def __getitem__(self, index: slice) -> list[str]: ...
    def __getitem__(self, index: int | slice) -> str | list[str]:
        number = range(len(self))[index]
        if isinstance(number, range):
            return [self[each] for each in number]
        name = self.text[self.offsets[number] : self.offsets[number + 1] - 1].tobytes()
        return self.folders[self.firsts.searchsorted(number, "right") - 1] + os.fsdecode(name)

    def __repr__(self) -> str:
        return f"<{len(self):,} paths>"

    def reader(self, number: int) -> Callable[[int], bytes] | None:
        """For a file that cannot be opened by its path, what gives its bytes if they are within a limit."""
        return None

    def versions(self) -> Array:
        """Two numbers for each file that change when it does."""
        return np.fromiter(map(_version, self), (np.int64, 2), len(self))


class ZippedPaths(PackedPaths):
    """Members of an archive, named as if it were a folder."""

    def __init__(self, folders: Iterable[tuple[str, list[str]]], tree: "ZipTree") -> None:
        super().__init__(folders)
        self.archive = tree.archive
        self.members = np.array([tree.members[path] for path in self], np.int64).reshape(-1, len(ZipMember._fields))

    def reader(self, number: int) -> Callable[[int], bytes]:
        return partial(_unzipped, self.archive, ZipMember(*self.members[number].tolist()))

    def versions(self) -> Array:
        return self.members[:, [ZipMember._fields.index(name) for name in ("size", "checksum")]]


class Tree:
    """The folders of the disk."""

    def entries(self, folder: str) -> tuple[list[str], list[str]]:
        """Its files and its folders. A broken link counts as a file, so that reading it reports it."""
        names, folders = [], []
        with os.scandir(folder) as entries:
            for entry in entries:
                if entry.is_dir():
                    folders.append(entry.name)
                else:
                    names.append(entry.name)
        return names, folders

    def identity(self, folder: str) -> Any:
        status = os.stat(folder)
        return (status.st_dev, status.st_ino) if status.st_ino else os.path.realpath(folder)  # some mounts have none


class ZipTree(Tree):
    def __init__(self, archive: str) -> None:
        try:
            with open(archive, "rb") as opened:
                members = zip_members(opened, repr(archive))
        except zipfile.BadZipFile as error:
            raise ValueError(str(error)) from None
        self.archive, self.members = archive, {f"{archive}/{path}": member for path, member in members.items()}
        self.folders: dict[str, tuple[list[str], list[str]]] = {archive: ([], [])}
        for path in self.members:
            folder, _, name = path.rpartition("/")
            missing, above = [], folder
            while above not in self.folders:
                missing.append(above)
                above = above.rpartition("/")[0]
            for each in reversed(missing):
                above, _, last = each.rpartition("/")
                self.folders[above][1].append(last)
                self.folders[each] = [], []
            if name:
                self.folders[folder][0].append(name)

    def entries(self, folder: str) -> tuple[list[str], list[str]]:
        if folder not in self.folders:
            raise FileNotFoundError(f"there is no folder {folder!r}")
        return self.folders[folder]

    def identity(self, folder: str) -> Any:
        return folder


def _version(path: str) -> tuple[int, int]:
    try:
        status = os.stat(path)
    except OSError:
        return -1, -1
    return status.st_size, status.st_mtime_ns


def _unzipped(archive: str, member: ZipMember, limit: int) -> bytes:
    if member.size > limit:
        raise zipfile.BadZipFile(f"its {member.size:,} bytes are more than the limit of {limit:,}")
    with open(archive, "rb", buffering=0) as opened:
        size = os.fstat(opened.fileno()).st_size
        return member.content(lambda start, stop: os.pread(opened.fileno(), max(0, min(stop, size) - start), start))
