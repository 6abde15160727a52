"""cache(path): when a file may be reused, and how one is filled safely."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import KW_ONLY
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock

from batchloom.blocks.scope import Scope
from batchloom.columns.failure import Failure
from batchloom.columns.holes import Holes
from batchloom.files.store import cache_file, digest
from batchloom.plan.chunks import Chunk
from batchloom.plan.graph import nodes
from batchloom.plan.node import Node, Runner, Seeded, Walk, node
from batchloom.plan.ops.cache import COLLECT, Cache, Filled
from batchloom.plan.ops.slice import Slice
from batchloom.plan.positions import Positions

PROBES = 3
"""How many samples are computed again to check a file."""


@node
class DiskCache(Cache):
    _: KW_ONLY
    folder: str
    key: str | None

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "filled": []}

    def _fill(self, runner: Runner) -> Filled:
        folder = Path(self.folder)
        self.parent.prepare(runner)
        path, scratch = folder / "batchloom.cache", folder / "batchloom.partial"
        fingerprint = digest.digest([self.key, *map(_identity, nodes(self.parent))], code=self.key is None)

        def load(probe: bool) -> Filled | None:
            found = cache_file.read(path, lambda index: index["fingerprint"] == fingerprint)
            if found is None:
                return None
            index, read = found
            holes = {
                row: Failure(RuntimeError(error), stage, number, sample, skipped=True)
                for row, error, stage, number, sample in index["holes"]
            }
            filled = Filled(sum(count for _, count in index["runs"]) + len(holes), read, Holes(holes))
            if probe and self.key is None:
                cached, fresh = self._probes(filled, runner.for_peek())
                return filled if digest.digest(cached) == digest.digest(fresh) else None
            return filled

        seen = _version_of(path)
        if (filled := load(probe=True)) is not None:
            return filled
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / "batchloom.lock"):
            if _version_of(path) != seen and (filled := load(probe=True)) is not None:
                return filled  # another process has filled it meanwhile
            shutil.rmtree(scratch, ignore_errors=True)
            try:
                scratch.mkdir()
                writer, holes = cache_file.Writer(scratch), dict[int, Failure]()
                for column in self._columns(runner, holes):
                    with _naming(folder):
                        writer.append(column)
                listed = [
                    [row, f"{type(f.error).__name__}: {f.error}", f.stage, f.index, f.sample]
                    for row, f in holes.items()
                ]
                with _naming(folder):
                    writer.finish(path, {"fingerprint": fingerprint, "holes": listed})
            finally:
                shutil.rmtree(scratch, ignore_errors=True)
            if (filled := load(probe=False)) is None:
                raise OSError(f"the cache file {path} was written, but does not read back the same")
        return filled

    def _probes(self, filled: Filled, runner: Runner) -> tuple[list[Any], list[Any]]:
        """A few samples as cached, and as they are now."""
        if self.parent.indexed and filled.size:
            numbers = np.unique(np.linspace(0, filled.size - 1, PROBES).astype(np.int64))
            chunks: Iterator[Chunk] = iter([Chunk(self.parent.read(Positions(numbers)), int)])
        else:
            numbers = np.arange(min(PROBES, filled.size))
            chunks = Slice(self.parent, stop=PROBES).chunks(Walk(runner, size=PROBES), None)
        results = runner.each(COLLECT, chunks, self.source_rows)
        fresh = [sample for _, (column, _) in results for sample in column.samples()]
        return list(COLLECT(filled.read(numbers), Scope())[0].samples()) if len(numbers) else [], fresh


def _identity(each: Node) -> Any:
    seed = each.seed if isinstance(each, Seeded) and each.draws else None
    return (each.kind, list(each.options()), seed, each.content(), [stage.settings() for stage in each.stages()])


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
