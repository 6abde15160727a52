"""cache(path): when a file may be reused, and how one is filled safely."""

import os
import shutil
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import KW_ONLY, field
from pathlib import Path
from typing import Any

from filelock import FileLock

from batchloom.blocks.block import Block
from batchloom.blocks.scope import Scope
from batchloom.columns.failure import Failure
from batchloom.columns.holes import Holes
from batchloom.files.store import cache_file
from batchloom.files.store.freshness import Freshness
from batchloom.files.store.opened_files import Versions, watching
from batchloom.plan.node import UNSIGNED, Node, node
from batchloom.plan.ops.cache import Cache, Collect, Collected, Filled
from batchloom.plan.walk import Job, Walk


class _Watched(Collect):
    def __call__(self, block: Block, scope: Scope) -> Collected:
        with watching() as opened:
            return super().__call__(block, scope)._replace(notes=(opened, os.getpid()))


@node
class DiskCache(Cache):
    _: KW_ONLY
    folder: str = field(metadata=UNSIGNED)
    key: str | None = field(metadata=UNSIGNED)
    plan_of: Callable[[Any], Node | None] = field(metadata=UNSIGNED)
    """The plan of a dataset that the user's code names."""

    @property
    def file(self) -> str:
        return os.path.join(self.folder, "batchloom.cache")

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "filled": []}

    def _fill(self, walk: Walk) -> Filled:
        folder, path = Path(self.folder), Path(self.file)
        self.parent.prepare(walk)
        freshness, seen = Freshness(self.parent, self.key, walk, self.plan_of), _version_of(path)
        if (filled := _opened(path, freshness.accepts, freshness.agrees)) is not None:
            return filled
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / "batchloom.lock"):
            freshness.just_written = _version_of(path) != seen  # by another process, while this one waited
            if freshness.just_written and (filled := _opened(path, freshness.accepts, freshness.agrees)) is not None:
                return filled
            if freshness.doubt is not None:
                warnings.warn(
                    f"the cache in {folder} is filled again, since nothing can tell whether it is stale: "
                    f"{freshness.doubt}. Pass cache(key='v1') to keep it until you change the key.",
                    stacklevel=2,
                )
            self._write(folder, path, freshness, walk)
            if (filled := _opened(path, lambda index: True, lambda index, filled: True)) is None:
                raise OSError(f"the cache file {path} was written, but does not read back the same")
        return filled

    def _write(self, folder: Path, path: Path, freshness: Freshness, walk: Walk) -> None:
        scratch, holes, before = folder / "batchloom.partial", dict[int, Failure](), freshness.before()
        shutil.rmtree(scratch, ignore_errors=True)
        try:
            scratch.mkdir()
            writer, opened, elsewhere = cache_file.Writer(scratch), Versions(), False
            with watching() as here:
                for column, _, (found, process) in self._collected(WATCHED, walk, holes):
                    opened |= {name: version and opened.get(name, version) for name, version in found.items()}
                    elsewhere |= process != os.getpid()
                    with _naming(folder):
                        writer.append(column)
            listed = [
                [row, f"{type(f.error).__name__}: {f.error}", f.stage, f.index, f.sample] for row, f in holes.items()
            ]
            if elsewhere:
                freshness.run_here(sum(count for _, count in writer.runs) + len(holes))
            notes = {"holes": listed, **freshness.after(before, here | opened)}
            with _naming(folder):
                writer.finish(path, notes)
        finally:
            shutil.rmtree(scratch, ignore_errors=True)


WATCHED: Job = _Watched("cache")


def _opened(path: Path, accepts: Callable[[Any], bool], agrees: Callable[[Any, Filled], bool]) -> Filled | None:
    if (found := cache_file.read(path, accepts)) is None:
        return None
    index, read = found
    holes = {
        row: Failure(RuntimeError(error), stage, number, sample, skipped=True)
        for row, error, stage, number, sample in index["holes"]
    }
    filled = Filled(sum(count for _, count in index["runs"]) + len(holes), read, Holes(holes))
    return filled if agrees(index, filled) else None


def _version_of(path: Path) -> tuple[int, int] | None:
    with suppress(FileNotFoundError):
        status = path.stat()
        return status.st_ino, status.st_mtime_ns
    return None


@contextmanager
def _naming(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        advice = f"cannot write the cache ({error.strerror}). Make room, or choose another path"
        raise OSError(error.errno, advice, str(folder)) from error
