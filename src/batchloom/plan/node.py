"""The two node protocols.

Every node is a *stream*: it yields chunks from a cursor. An *indexed* node can also `read` any
positions, and is by default streamed by reading them in order.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, ClassVar, NamedTuple, Protocol, Self, TypeAlias, TypeVar, dataclass_transform

import numpy as np

from batchloom.blocks.block import Block, Stage
from batchloom.blocks.scope import Scope
from batchloom.columns.column import Column
from batchloom.columns.failure import Failure
from batchloom.order.hashing import stage_key
from batchloom.plan.chunks import Chunk, Cursor
from batchloom.plan.positions import Positions

T = TypeVar("T")
SCAN_ROWS = 16384
"""How many source rows a scan plans at once. It spreads the cost of arithmetic, and no result depends on it."""


@dataclass_transform(frozen_default=True)
def node(kind: type[T]) -> type[T]:
    """Makes a class a value that is compared by identity. mypy keeps it frozen, which costs no time at import."""
    kind.__doc__ = kind.__doc__ or kind.__name__  # or dataclass() works out a signature
    return dataclass(eq=False, repr=False)(kind)


class NoLength(NamedTuple):
    reason: str
    endless: bool = False


Length: TypeAlias = int | NoLength
ENDLESS = NoLength("it repeats without end", endless=True)


def is_endless(length: Length) -> bool:
    return isinstance(length, NoLength) and length.endless


class Job(Stage):
    """Work on a block whose result a node needs before it can go on, such as a filter's verdicts."""

    def needs(self, block: Block) -> Block:
        """The part of `block` to call the job on."""
        return block

    def __call__(self, block: Block, scope: Scope) -> Any:
        raise NotImplementedError


class Runner(Protocol):
    """Where a node has its jobs done."""

    peeking: bool
    """Whether this is only a look, which must not use up a one-shot source."""

    def for_peek(self) -> Runner: ...

    def skip(self, failure: Failure, limit: int | None) -> None:
        """Record a skipped sample."""

    def charge(self, stage: str, seconds: float) -> None:
        """Record time spent in user code that is not a stage."""

    def opened(self, plan: Node) -> None:
        """Check a plan that has joined the pass on its way, as the rest were checked at its start."""

    def each(self, job: Job, chunks: Iterator[Chunk], source_rows: int) -> Iterator[tuple[Chunk, Any]]:
        """`chunks` in pieces, in order, each with the job's result. A row stands for `source_rows` samples."""


class Walk(NamedTuple):
    """One pass over a stream. `size` is how many rows its reader needs at a time."""

    runner: Runner
    epoch: int = 0
    size: int = 1
    by_column: bool = False
    """Whether its reader works on columns and not on samples. No result depends on it."""


@node
class Node:
    kind: ClassVar[str]
    """The operation's name, in messages and in saved states."""

    @property
    def parents(self) -> Sequence[Node]:
        return ()

    @property
    def running_parents(self) -> Sequence[Node]:
        """The parents that still have to run."""
        return self.parents

    def with_parents(self, parents: Sequence[Node]) -> Self:
        return self

    def length(self) -> Length:
        raise NotImplementedError

    @property
    def indexed(self) -> bool:
        return all(parent.indexed for parent in self.parents)

    @property
    def seekable(self) -> bool:
        """Whether opening it at a cursor skips what lies before, rather than reading through it."""
        return all(parent.seekable for parent in self.parents)

    @property
    def batched(self) -> bool:
        """Whether its elements are batches."""
        return any(parent.batched for parent in self.parents)

    @property
    def source_rows(self) -> int:
        """About how many source rows one element is made of."""
        return max((parent.source_rows for parent in self.parents), default=1)

    def read(self, positions: Positions) -> Block:
        """The rows at `positions`, of which there is at least one."""
        raise NotImplementedError

    def chunks(self, walk: Walk, cursor: Cursor) -> Iterator[Chunk]:
        length, start = self.length(), cursor or 0
        step = walk.size * max(1, SCAN_ROWS // (self.source_rows * walk.size))
        while not isinstance(length, int) or start < length:
            stop = min(start + step, length) if isinstance(length, int) else start + step
            yield Chunk(self.read(Positions(np.arange(start, stop), walk.epoch)), int, start)
            start = stop

    def column(self) -> Column | None:
        """All its rows, if they lie in order in memory."""
        return None

    def shuffled(self, shuffle: Callable[[Node], Node | None]) -> Node | None:
        """This node over `shuffle(parent)`, if that is a full shuffle and this node cannot take one itself."""
        return None

    def options(self) -> Sequence[Any]:
        """What decides its order and count, besides its seed and parents, as JSON."""
        return ()

    def stages(self) -> Sequence[Stage]:
        return ()

    def for_pass(self) -> Self:
        """This node with whatever is read live, such as a length, fixed for one pass."""
        return self

    def prepare(self, runner: Runner) -> None:
        """Do what must be done before the first row, such as filling a cache."""
        for parent in self.parents:
            parent.prepare(runner)

    def __getstate__(self) -> dict[str, Any]:
        return {each.name: getattr(self, each.name) for each in fields(self)}  # without cached properties

    def content(self) -> Any:
        """A source's data, or what stands for it, so that a disk cache can tell when it has changed."""
        return None


@node
class Unary(Node):
    parent: Node

    @property
    def parents(self) -> Sequence[Node]:
        return (self.parent,)

    def with_parents(self, parents: Sequence[Node]) -> Self:
        return replace(self, parent=parents[0])

    def length(self) -> Length:
        return self.parent.length()


@node
class Nary(Node):
    sources: Sequence[Node]

    @property
    def parents(self) -> Sequence[Node]:
        return self.sources

    def with_parents(self, parents: Sequence[Node]) -> Self:
        return replace(self, sources=parents)


class Seeded:
    """A node that draws. Its `seed` is None until a pass gives it one."""

    kind: ClassVar[str]
    seed: int | None
    draws: ClassVar[bool] = True
    """False if it only hands seeds on, to plans that it opens."""
    orders: ClassVar[bool] = True
    """Whether its draws decide which rows come where."""

    @property
    def redraws(self) -> bool:
        """Whether it draws anew in each epoch."""
        return True

    @property
    def key(self) -> int:
        assert self.seed is not None
        return stage_key(self.kind, self.seed)


def count_of(plan: Node) -> int:
    """The length of a node that is known to have one."""
    length = plan.length()
    assert isinstance(length, int), length
    return length
