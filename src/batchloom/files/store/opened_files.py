"""The files that a plan's code reads, and those that its samples name."""

import os
import stat
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from batchloom.blocks.scope import Scope
from batchloom.columns.failure import Failure
from batchloom.columns.layout import tree_map
from batchloom.plan.node import Node
from batchloom.plan.walk import Walk

Versions = dict[str, tuple[int, int] | None]
"""By path. None is a file that is written too, and so is no input."""

NO_DATA = (sysconfig.get_path("stdlib"), sysconfig.get_path("purelib"), "/proc/", "/sys/", "/etc/")
EVENTS = frozenset({"open", "os.listdir", "os.scandir"})
CODE = (".py", ".pyc", ".nbi", ".nbc")
PROBED = 16
ABSENT = -1, 0
_watching: list[Versions] = []


def version_of(path: str, kinds: tuple[int, ...] = (stat.S_IFREG,)) -> tuple[int, int] | None:
    """The size and the time of a file, or None if there is none."""
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    return (status.st_size, status.st_mtime_ns) if stat.S_IFMT(status.st_mode) in kinds else None


def state_of(path: str) -> tuple[int, int]:
    """The same for a file or a folder, or else `ABSENT`."""
    return version_of(path, (stat.S_IFREG, stat.S_IFDIR)) or ABSENT


@contextmanager
def watching() -> Iterator[Versions]:
    """The files that any thread of this process tries to open meanwhile and the folders it lists, as they were then."""
    _listen()
    _watching.append(found := Versions())
    try:
        yield found
    finally:
        _watching[:] = [each for each in _watching if each is not found]


@cache
def _listen() -> None:
    sys.addaudithook(_heard)


def _heard(event: str, arguments: tuple[Any, ...]) -> None:
    if _watching and event in EVENTS and isinstance(arguments[0], str | bytes | os.PathLike):
        path = os.path.abspath(os.fsdecode(arguments[0]))
        if not path.startswith(NO_DATA) and not path.endswith(CODE) and not _is_importing(sys._getframe().f_back):
            written, version = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR), state_of(path)
            for found in _watching:
                found[path] = None if written else found.get(path, version)


def _is_importing(frame: Any) -> bool:
    """An import lists the folders of `sys.path`, where checkpoints and logs come and go."""
    return frame is not None and frame.f_globals.get("__name__", "").startswith("importlib")


def named_files(source: Node, walk: Walk) -> Versions:
    """For a source with a field of paths: those files. A library of C's opens them unheard."""
    found: Versions = {}
    fields: set[Any] = set()

    def note(leaf: Any, field: Any) -> None:
        for each in leaf if isinstance(leaf, list) else [leaf]:
            if isinstance(each, str | os.PathLike) and (count < PROBED or field in fields):
                if (version := version_of(path := os.path.abspath(each))) is not None or field in fields:
                    found[path] = version or state_of(path)
                    fields.add(field)

    count = 0
    for chunk in source.chunks(walk, None):
        for sample in chunk.block.rows(Scope()):
            if type(sample) is not Failure:
                tree_map(note, sample)
            if (count := count + 1) == PROBED and not fields:
                return found
    return found
