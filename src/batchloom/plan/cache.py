"""cache: every row computed once, then read at random from memory or from a file."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from batchloom.blocks.block import Block, Mapped, Ready
from batchloom.blocks.combined import scattered
from batchloom.blocks.origins import Origins
from batchloom.blocks.scope import Scope
from batchloom.columns.column import Column, Dense, Objects, Struct, good_rows
from batchloom.columns.failure import Failure
from batchloom.columns.forms import Array
from batchloom.columns.joining import concatenate
from batchloom.columns.tables import from_samples
from batchloom.plan.chunks import Chunk
from batchloom.plan.graph import nodes
from batchloom.plan.node import Job, Length, Node, Runner, Seeded, Unary, Walk, node
from batchloom.plan.positions import Positions
from batchloom.plan.slice import Slice
from batchloom.stages.guard import Guard

PROBES = 3
"""How many samples are computed again to check a disk cache."""
REPORT_AGAIN = Guard(limit=None)


class _Collect(Job):
    """Gives a block's samples in compact form, and its failures."""

    def __call__(self, block: Block, scope: Scope) -> tuple[Column, dict[int, Failure]]:
        column = block.compute(scope)
        if failures := column.failures():
            column = column.take(good_rows(len(column), failures))
        scope.held = max(scope.held, len(column) * column.row_bytes())
        return _kept(column), failures


COLLECT = _Collect("cache")


def _kept(column: Column) -> Column:
    """`column` in a form that can be read again and again."""
    if isinstance(column, Struct):
        return Struct(column.layout, list(map(_kept, column.fields)), len(column))
    if isinstance(column, Objects) and not column.kept:
        return from_samples(column.items)
    return Dense(column.array, column.form, column.index) if isinstance(column, Dense) else column


@dataclass(frozen=True)
class _Filled:
    count: int
    read_good: Any
    """Reads the rows that are not holes, which it numbers without gaps."""
    holes: dict[int, Failure]
    column: Column | None = None

    def read(self, numbers: Array) -> Block:
        origins = Origins(numbers)
        if not self.holes:
            return self.read_good(numbers, origins)
        holes = np.array(list(self.holes))
        before = holes.searchsorted(numbers)
        missing = holes.take(before, mode="clip") == numbers
        pieces = []
        if len(rows := np.flatnonzero(~missing)):
            pieces.append((self.read_good((numbers - before)[rows], origins.take(rows)), rows))
        if len(rows := np.flatnonzero(missing)):
            failures = Objects([replace(self.holes[number], skipped=False) for number in numbers[rows].tolist()])
            pieces.append((Mapped(REPORT_AGAIN, Ready(failures, origins.take(rows))), rows))
        return scattered(pieces)


@node
class Cache(Unary):
    kind = "cache"
    folder: Path | None
    key: str | None
    filled: list[_Filled] = field(default_factory=list)
    """Shared by every copy of the node, so that it is filled once."""

    @property
    def indexed(self) -> bool:
        return True

    @property
    def seekable(self) -> bool:
        return True

    @property
    def feeders(self) -> Sequence[Node]:
        return () if self.filled else self.parents

    def length(self) -> Length:
        return self.filled[0].count if self.filled else self.parent.length()

    def read(self, positions: Positions) -> Block:
        return self.filled[0].read(positions.numbers)

    def column(self) -> Column | None:
        return self.filled[0].column if self.filled else None

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "filled": self.filled if self.folder is None else []}

    def prepare(self, runner: Runner) -> None:
        if not self.filled:
            self.filled.append(self._in_memory(runner) if self.folder is None else self._on_disk(runner, self.folder))

    def _columns(self, runner: Runner, holes: dict[int, Failure]) -> Iterator[Column]:
        self.parent.prepare(runner)
        start = 0
        for chunk, (column, failures) in runner.each(
            COLLECT, self.parent.chunks(Walk(runner, size=64), None), self.span
        ):
            for row, failure in failures.items():
                if not failure.skipped:
                    error = failure.to_raise()
                    error.add_note("To leave such samples out of a cache, put skip_errors() before cache().")
                    raise error
                holes[start + row] = failure
            start += len(chunk.block)
            if len(column):
                yield column

    def _in_memory(self, runner: Runner) -> _Filled:
        holes: dict[int, Failure] = {}
        column = _kept(concatenate(list(self._columns(runner, holes)) or [Objects([])]))
        return _Filled(len(column) + len(holes), partial(_read_column, column), holes, None if holes else column)

    def _on_disk(self, runner: Runner, folder: Path) -> _Filled:
        from filelock import FileLock

        from batchloom.storage import cache_file, digest

        self.parent.prepare(runner)
        path, scratch = folder / "batchloom.cache", folder / "batchloom.partial"
        fingerprint = digest.digest([self.key, *map(_identity, nodes(self.parent))], code=self.key is None)

        def load(probe: bool) -> _Filled | None:
            found = cache_file.read(path, lambda index: index["fingerprint"] == fingerprint)
            if found is None:
                return None
            index, read = found
            holes = {
                row: Failure(RuntimeError(error), stage, number, sample, skipped=True)
                for row, error, stage, number, sample in index["holes"]
            }
            filled = _Filled(sum(count for _, count in index["runs"]) + len(holes), read, holes)
            if probe and self.key is None:
                cached, fresh = self._probes(filled, runner.for_a_look())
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

    def _probes(self, filled: _Filled, runner: Runner) -> tuple[list[Any], list[Any]]:
        """A few samples as cached, and as they are now."""
        if self.parent.indexed and filled.count:
            numbers = np.unique(np.linspace(0, filled.count - 1, PROBES).astype(np.int64))
            chunks: Iterator[Chunk] = iter([Chunk(self.parent.read(Positions(numbers)), int)])
        else:
            numbers = np.arange(min(PROBES, filled.count))
            chunks = Slice(self.parent, stop=PROBES).chunks(Walk(runner, size=PROBES), None)
        results = runner.each(COLLECT, chunks, self.span)
        fresh = [sample for _, (column, _) in results for sample in column.samples()]
        return list(COLLECT(filled.read(numbers), Scope())[0].samples()) if len(numbers) else [], fresh


def _read_column(column: Column, rows: Array, origins: Origins) -> Block:
    return Ready(column.take(rows), origins)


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
