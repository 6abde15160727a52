"""The node protocol.

Every node is a *stream*: it yields chunks from a cursor. An *indexed* node can also `read` any
positions, and is by default streamed by reading them in order.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Self, TypeAlias, TypeVar, dataclass_transform

import numpy as np

from batchloom.blocks.block import Block, Stage
from batchloom.blocks.stages.collate import Collate
from batchloom.columns.column import Column
from batchloom.order.hashing import stage_key
from batchloom.plan.chunks import Chunk, Cursor
from batchloom.plan.facts import Access, Facts, Gives
from batchloom.plan.positions import Positions
from batchloom.plan.walk import Walk

T = TypeVar("T")
SCAN_ROWS = 16384
"""How many source rows a scan plans at once. It spreads the cost of arithmetic, and no result depends on it."""
MAX_DEPTH = 1000
FRAMES = 12
"""The most that one node adds to the interpreter's stack."""

# A state must match every field of a node, but for those that have one of these as their metadata.
UNSIGNED = {"signed": "never"}
VALUES_ONLY = {"signed": "if a later node decides by the data"}
FREE_IF_LAST = {"signed": "unless only maps follow"}


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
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


def checked_length(length: int) -> int:
    if length >> 63:
        raise ValueError(
            f"a dataset of {length:,} elements is past the limit of 2**63 - 1. For an endless one, repeat()."
        )
    return length


class Traits(NamedTuple):
    """What follows from the facts of a node and of all before it."""

    indexed: bool
    seekable: bool
    """Whether opening it at a cursor skips what lies before, rather than reading through it."""
    batched: bool
    depth: int


@node
class Node:
    kind: ClassVar[str]
    """The operation's name, in messages and in saved states."""

    @property
    def facts(self) -> Facts:
        raise NotImplementedError(f"{type(self).__name__} must state its facts")

    @cached_property
    def traits(self) -> Traits:
        (access, gives, *_), before = self.facts, [parent.traits for parent in self.parents]
        stored = access is Access.STORED
        return Traits(
            stored or (access is Access.AT_RANDOM and all(each.indexed for each in before)),
            stored or (access is not Access.FROM_THE_START and all(each.seekable for each in before)),
            gives is Gives.BATCHES or (gives is not Gives.NEW and any(each.batched for each in before)),
            _with_room(1 + max((each.depth for each in before), default=0)),
        )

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

    def in_order(self) -> Node:
        """The same rows, less a last reordering."""
        return self

    def stages(self) -> Sequence[Stage]:
        return ()

    def for_pass(self, seed: int) -> Self:
        """This node with whatever is read live, such as a length, fixed for one pass of a loader with this seed."""
        return self

    def prepare(self, walk: Walk) -> None:
        """Do what must be done before the first row, such as filling a cache."""
        for parent in self.parents:
            parent.prepare(walk)

    def __getstate__(self) -> dict[str, Any]:
        return {each.name: getattr(self, each.name) for each in fields(self)}  # without cached properties


def _with_room(depth: int) -> int:
    """Each node calls the one before it, so a deep plan needs more of a stack than Python allows by default."""
    if depth > MAX_DEPTH:
        raise ValueError(
            f"this plan is more than the limit of {MAX_DEPTH:,} operations deep. Join neighbouring maps or filters "
            "into one function, and concatenate() all parts before the operations that they share."
        )
    if depth > 32 and sys.getrecursionlimit() < 1000 + FRAMES * depth:
        sys.setrecursionlimit(1000 + FRAMES * depth)
    return depth


class Unknown(NamedTuple):
    """Content that may change though what is `known` of it does not."""

    known: Any
    reason: str


@node
class Source(Node):
    def content(self) -> Any:
        """Its data, or what stands for that, so that a disk cache can tell when it has changed."""
        return None

    def identity(self) -> Hashable:
        """Equal for sources whose rows are the same samples."""
        return self


@node
class Unary(Node):
    parent: Node = field(metadata=UNSIGNED)

    @property
    def parents(self) -> Sequence[Node]:
        return (self.parent,)

    def with_parents(self, parents: Sequence[Node]) -> Self:
        return replace(self, parent=parents[0])

    def length(self) -> Length:
        return self.parent.length()


@node
class Nary(Node):
    sources: Sequence[Node] = field(metadata=UNSIGNED)

    @property
    def parents(self) -> Sequence[Node]:
        return self.sources

    def with_parents(self, parents: Sequence[Node]) -> Self:
        return replace(self, sources=parents)


class Seeded:
    """A node that draws, or that seeds plans which it opens. Its `seed` is None until a pass gives it one."""

    kind: ClassVar[str]
    seed: int | None

    @property
    def key(self) -> int:
        assert self.seed is not None
        return stage_key(self.kind, self.seed)


class Batching:
    """What ranks and specs must know of a node that gives batches."""

    @property
    def collate(self) -> Collate:
        raise NotImplementedError

    def batched_rows(self) -> int | None:
        """How many rows all its batches have, if that is known."""
        return None


def count_of(plan: Node) -> int:
    """The length of a node that is known to have one."""
    length = plan.length()
    assert isinstance(length, int), length
    return length
