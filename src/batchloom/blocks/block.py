"""The block protocol, and the two simplest blocks."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Sequence
from enum import IntEnum
from typing import Any, Self

import numpy as np

from batchloom.blocks.origins import Origins, join_origins
from batchloom.blocks.scope import Scope, stage_tag
from batchloom.columns.column import Column, Objects, Rows, Struct, pick
from batchloom.columns.forms import Array
from batchloom.columns.joining import concatenate, concatenate_lazily
from batchloom.order.hashing import fold

EAGER_JOIN_BYTES = 1 << 23


class Effort(IntEnum):
    """The dearest kind of work in a block. It decides where the block runs, and in what portions."""

    GATHER = 0
    """Copies in memory, not worth sending anywhere."""
    NATIVE = 1
    """The library's own decoding or reading, which releases the interpreter lock."""
    BATCHED = 2
    """User code that takes many rows at a call."""
    PER_SAMPLE = 3
    """User code that takes one sample, or one batch, at a call."""


class Stage:
    """Code that blocks refer to. Workers are sent a plan's stages once a pass."""

    effort = Effort.GATHER
    skips = False
    """Whether it leaves failed samples out."""

    def __init__(self, name: str) -> None:
        self.name, self.tag = name, stage_tag(name)

    def settings(self) -> Any:
        """The functions and values that decide its results, so that a disk cache can tell when they change."""
        return None


class Block(ABC):
    __slots__ = ()
    effort: Effort

    @property
    @abstractmethod
    def origins(self) -> Origins: ...

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def take(self, rows: Rows) -> Block: ...

    @abstractmethod
    def compute(self, scope: Scope) -> Column:
        """All the rows. A sample that user code fails on becomes a `Failure` row."""

    def rows(self, scope: Scope) -> Iterator[Any]:
        """The same one by one. Code that takes one sample at a call runs only when its row is asked for."""
        return self.compute(scope).samples()

    @property
    def lazy_rows(self) -> bool:
        """Whether `rows` holds only a few at a time, so that the block need not be cut to bound memory."""
        return False

    def field(self, name: Hashable) -> Block | None:
        """One field alone, if it can be had without computing the others."""
        return None

    def regroup(self, arrange: Callable[[Any], Block]) -> Block | None:
        """These batches, with `arrange` applied to their `Grouped` block; None if they have none."""
        return None

    def merge_key(self) -> Hashable:
        """Blocks that may be able to `merge` have equal keys."""
        return id(self)

    def merge(self, blocks: Sequence[Self]) -> Block | None:
        """`blocks`, of which this is the first, as one block of the same kind if that is cheap."""
        return None


class Ready(Block):
    """Rows that are there, or a gather away."""

    __slots__ = ("column", "origins")
    effort = Effort.GATHER
    lazy_rows = True
    origins: Origins

    def __init__(self, column: Column, origins: Origins) -> None:
        self.column, self.origins = column, origins

    def __len__(self) -> int:
        return len(self.origins.numbers)

    def take(self, rows: Rows) -> Ready:
        return Ready(self.column.take(rows), self.origins.take(rows))

    def compute(self, scope: Scope) -> Column:
        return self.column

    def field(self, name: Hashable) -> Block | None:
        if not isinstance(self.column, Struct):
            return None
        return Ready(self.column.fields[self.column.layout.position(name)], self.origins)

    def merge_key(self) -> Hashable:
        return Ready

    def merge(self, blocks: Sequence[Ready]) -> Block | None:
        columns = [block.column for block in blocks]
        column = concatenate_lazily(columns)
        if column is None:
            if sum(len(part) * part.row_bytes() for part in columns) > EAGER_JOIN_BYTES:
                return None
            column = concatenate(columns)
        return Ready(column, join_origins([block.origins for block in blocks]))


class RowStage(Stage):
    """A stage that makes one row from each row. It overrides `compute`, `rows` or both."""

    def compute(self, block: Mapped, scope: Scope) -> Column:
        return Objects(list(self.rows(block, scope)))

    def rows(self, block: Mapped, scope: Scope) -> Iterator[Any]:
        return scope.timed(self, block).samples()

    def leaves_alone(self, field: Hashable) -> bool:
        """Whether this field of the output is that of the input."""
        return False

    def for_field(self, field: Hashable) -> RowStage | None:
        """The stage that makes this field of the output from that of the input alone, if there is one to run."""
        return None


class Mapped(Block):
    """The rows of `child` after `stage`. A random stage has one of `keys` for each row."""

    __slots__ = ("child", "effort", "keys", "stage")

    def __init__(self, stage: RowStage, child: Block, keys: Array | None = None) -> None:
        self.stage, self.child, self.keys = stage, child, keys
        self.effort = stage.effort if stage.effort > child.effort else child.effort

    @property
    def origins(self) -> Origins:
        return self.child.origins

    def __len__(self) -> int:
        return len(self.child)

    def take(self, rows: Rows) -> Mapped:
        return Mapped(self.stage, self.child.take(rows), None if self.keys is None else pick(self.keys, rows))

    def compute(self, scope: Scope) -> Column:
        return scope.timed(self.stage, self)

    def rows(self, scope: Scope) -> Iterator[Any]:
        return self.stage.rows(self, scope)

    def field(self, name: Hashable) -> Block | None:
        stage = self.stage.for_field(name)
        child = self.child.field(name) if stage is not None or self.stage.leaves_alone(name) else None
        return child if stage is None or child is None else Mapped(stage, child)

    def regroup(self, arrange: Callable[[Any], Block]) -> Block | None:
        child = self.child.regroup(arrange)
        if child is None:
            return None
        # Counted from the end, so that a run resumed among these batches gives the rest the same keys.
        keys = None if self.keys is None else fold(int(self.keys[-1]), np.arange(len(child))[::-1])
        return Mapped(self.stage, child, keys)

    def merge_key(self) -> Hashable:
        return self.stage, self.child.merge_key()

    def merge(self, blocks: Sequence[Mapped]) -> Block | None:
        child = self.child.merge([block.child for block in blocks])
        if child is None:
            return None
        keys = [block.keys for block in blocks if block.keys is not None]
        return Mapped(self.stage, child, np.concatenate(keys) if keys else None)
