"""concatenate."""

from collections.abc import Iterator, Sequence
from itertools import accumulate

import numpy as np

from batchloom.blocks.block import Block
from batchloom.blocks.combined import locate, scattered
from batchloom.columns.column import Column, Objects, Struct
from batchloom.columns.layout import Path, field_name
from batchloom.plan.chunks import Chunk, Cursor
from batchloom.plan.facts import Access, By, Facts, Gives, Neighbours
from batchloom.plan.node import Length, Nary, Node, NoLength, checked_length, count_of, is_endless, node
from batchloom.plan.ops.repeat import labelled
from batchloom.plan.paging import Pages, joined_pages
from batchloom.plan.positions import Positions
from batchloom.plan.walk import Walk


@node
class Concatenate(Nary):
    kind = "concatenate"

    @property
    def facts(self) -> Facts:
        return Facts(Access.AT_RANDOM, Gives.SAME, By.POSITION, Neighbours.KEPT, False, self._pages, None)

    def _pages(self, *found: Pages | None) -> Pages:
        return joined_pages(found, list(map(count_of, self.sources)))

    def length(self) -> Length:
        lengths = [source.length() for source in self.sources]
        unknown = [length for length in lengths if isinstance(length, NoLength)]
        return max(unknown, key=is_endless) if unknown else checked_length(sum(lengths))  # type: ignore[arg-type]

    def read(self, positions: Positions) -> Block:
        edges = np.array([0, *accumulate(map(count_of, self.sources[:-1])), np.iinfo(np.int64).max])
        found = locate(positions.numbers, edges)
        return scattered([(self.sources[part].read(positions.only(rows, inner)), rows) for part, rows, inner in found])

    def chunks(self, walk: Walk, cursor: Cursor) -> Iterator[Chunk]:
        return super().chunks(walk, cursor) if self.traits.indexed else self._streamed(walk, cursor)

    def _streamed(self, walk: Walk, cursor: Cursor) -> Iterator[Chunk]:
        first, inner = cursor or (0, None)
        for part in range(first, len(self.sources)):
            for chunk in self.sources[part].chunks(walk, inner if part == first else None):
                yield Chunk(chunk.block, labelled(part, chunk.places()))


def concatenated(plans: Sequence[Node]) -> Node:
    if any(is_endless(plan.length()) for plan in plans[:-1]):
        raise ValueError("nothing can follow an endless dataset. Use take() on it first, or mix() the two.")
    check_alike("concatenate", plans)
    return Concatenate([part for plan in plans for part in (plan.sources if isinstance(plan, Concatenate) else [plan])])


def check_alike(operation: str, plans: Sequence[Node]) -> None:
    """Refuse sources whose structure is known to differ. Collation finds the rest."""
    known = [(place, fields) for place, plan in enumerate(plans) if (fields := _known_fields(plan)) is not None]
    for place, fields in known[1:]:
        if set(fields) != set(known[0][1]):
            first, other = (
                ", ".join(map(field_name, each)) if each != [()] else "no fields" for each in (known[0][1], fields)
            )
            raise ValueError(
                f"cannot {operation} datasets of different structure: dataset {known[0][0]} has {first}, "
                f"but dataset {place} has {other}. Use map() to give them the same fields."
            )
    if len({plan.traits.batched for plan in plans}) > 1:
        raise ValueError(f"cannot {operation} a dataset of batches and one of samples. Batch both, or neither.")


def _known_fields(plan: Node) -> list[Path] | None:
    while len(plan.parents) == 1 and plan.facts.gives is Gives.SAME:
        plan = plan.parents[0]
    if isinstance(plan, Concatenate):
        return _known_fields(plan.sources[0])
    column = plan.column()
    return None if column is None or not len(column) else _leaves(column, ())


def _leaves(column: Column, path: Path) -> list[Path] | None:
    if not isinstance(column, Struct):
        return None if isinstance(column, Objects) else [path]
    keys = range(len(column.fields)) if issubclass(column.layout.kind, tuple) else column.layout.keys
    parts = [_leaves(field, (*path, key)) for key, field in zip(keys, column.fields, strict=True)]
    return None if None in parts else [leaf for part in parts for leaf in part or ()]
