"""What a stream is told by the pass that reads it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from operator import attrgetter
from typing import Any, NamedTuple, Protocol

from batchloom.blocks.block import Block, Stage
from batchloom.blocks.origins import Origins
from batchloom.blocks.scope import Scope
from batchloom.plan.chunks import Chunk


class Job(Stage):
    """Work on a block whose result a node needs before it can go on, such as a filter's verdicts."""

    def needs(self, block: Block) -> Block:
        """The part of `block` to call the job on."""
        return block

    def __call__(self, block: Block, scope: Scope) -> Any:
        raise NotImplementedError


class Runner(Protocol):
    """Where a node has its work done."""

    number: int
    """Tells it from the runner of any other pass."""

    def each(self, job: Job, chunks: Iterator[Chunk], source_rows: int) -> Iterator[tuple[Chunk, Any]]:
        """`chunks` in pieces, in order, each with the job's result. A row stands for `source_rows` samples."""

    def scope(self) -> Scope:
        """For work in the calling thread."""


class Walk(NamedTuple):
    """One pass over a stream. `size` is how many rows its reader needs at a time."""

    runner: Runner
    bind: Callable[[Any, list[int]], Any]
    """Checks a plan that joins the pass on its way, and gives it these seeds."""
    epoch: int = 0
    size: int = 1
    by_column: bool = False
    """Whether its reader works on columns and not on samples. No result depends on it."""
    peeking: bool = False
    """Whether it must not use up a source that can be read only once."""
    steady: bool = False
    """Whether its reader relies on the same order in every pass."""
    origins: Callable[[Block], Origins] = attrgetter("origins")
    """What is kept of where a block's rows came from, once they are computed."""

    def checking(self, check: Callable[[Any], object]) -> Walk:
        """This walk, with `check` called on each plan that joins it."""

        def bind(plan: Any, seeds: list[int]) -> Any:
            check(plan)
            return self.bind(plan, seeds)

        return self._replace(bind=bind)


class Aside:
    """A runner for a few rows, which works in the calling thread and reports nothing to any pass."""

    number = -1

    def each(self, job: Job, chunks: Iterator[Chunk], source_rows: int) -> Iterator[tuple[Chunk, Any]]:
        size = 1
        for chunk in chunks:
            start = 0
            while start < len(chunk.block):
                piece = chunk.cut(start, min(start + size, len(chunk.block)))
                yield piece, job(job.needs(piece.block), Scope())
                start, size = start + size, min(2 * size, 64)

    def scope(self) -> Scope:
        return Scope()
