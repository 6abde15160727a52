"""filter, and random access to what a filter keeps."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import field, replace
from typing import Any

import numpy as np

from batchloom.blocks.block import Block, Effort, Mapped, Ready, RowStage
from batchloom.blocks.scope import Scope
from batchloom.blocks.stages.by_column import Batched
from batchloom.blocks.stages.calls import Function, function_name
from batchloom.blocks.stages.per_sample import PerSample
from batchloom.columns.column import Column, Dense, Objects
from batchloom.columns.forms import Array
from batchloom.columns.gaps import has_gaps, loosened
from batchloom.plan.facts import Access, By, Facts, Gives, Neighbours
from batchloom.plan.graph import rebuild, unsettled
from batchloom.plan.node import UNSIGNED, Length, Node, NoLength, Unary, is_endless, node
from batchloom.plan.paging import Pages, chosen_pages
from batchloom.plan.positions import Positions
from batchloom.plan.walk import Job, Walk
from batchloom.plan.windowed import NOTHING, Noting, Step, Window, Windowed


class Judge(Job):
    """Notes which rows a predicate keeps. Failures are kept, to be raised or skipped in their turn."""

    def __init__(self, fn: Function, batched: bool) -> None:
        super().__init__(function_name("filter", fn))
        self.fn = fn
        self.predicate = _Verdicts(self.name, fn) if batched else PerSample(self.name, fn)
        self.effort = self.predicate.effort

    def settings(self) -> Any:
        return self.fn

    def __call__(self, block: Block, scope: Scope) -> Noting:
        column = block.compute(scope)
        scope.peak_bytes = max(scope.peak_bytes, len(column) * column.row_bytes())
        ready, predicate = Ready(column, block.origins), self.predicate
        if isinstance(predicate, Batched):
            verdicts = predicate.over(column, ready.origins, scope)
        else:
            ask = predicate.on_sample
            verdicts = Objects(list(predicate.call(lambda sample: bool(ask(sample)), column.samples(), ready, scope)))
        if failures := verdicts.failures():
            keep = np.fromiter(map(bool, verdicts.samples()), bool, len(column))
            column = Objects([failures.get(row, sample) for row, sample in enumerate(column.samples())])
        else:
            keep = verdicts.view() if isinstance(verdicts, Dense) else np.fromiter(verdicts.samples(), bool)
        if has_gaps(column):  # those that the predicate drops must not count against the rest
            return Noting({"keep": keep}, loosened(column))
        if block.effort == Effort.GATHER and not failures:
            return Noting({"keep": keep}, None)
        if isinstance(column, Objects):  # what is dropped need not travel back
            items = [item if kept else None for item, kept in zip(column.items, keep.tolist(), strict=True)]
            column = Objects(items, column.kept)
        return Noting({"keep": keep}, column)


class _Loosen(RowStage):
    def leaves_alone(self, field: Hashable) -> bool:
        return True

    def for_field(self, field: Hashable) -> RowStage:
        return self

    def compute(self, block: Mapped, scope: Scope) -> Column:
        return loosened(block.child.compute(scope))


LOOSEN = _Loosen("filter")


class _Verdicts(Batched):
    def apply(self, column: Column) -> Column:
        verdicts = super().apply(column)
        if not isinstance(verdicts, Dense) or verdicts.array.ndim != 1 or verdicts.array.dtype.kind not in "biu":
            raise TypeError("a batched filter must return one boolean for each row")
        return Dense(verdicts.view().astype(bool))


@node
class Filter(Windowed):
    kind = "filter"
    facts = Facts(Access.IN_ORDER, Gives.SAME, By.DATA, Neighbours.KEPT, False, None, None)
    judge: Judge = field(metadata=UNSIGNED)

    def job(self) -> Job:
        return self.judge

    def step(self, window: Window) -> Step:
        return Step([window.rows.take(np.flatnonzero(window.notes["keep"]))])

    def shuffled(self, shuffle: Callable[[Node], Node | None]) -> Node | None:
        parent = shuffle(self.parent)
        return None if parent is None else replace(self, parent=parent)

    def in_order(self) -> Node:
        return replace(self, parent=self.parent.in_order())


@node
class Sifted(Unary):
    """A filter made indexed, by running it once to learn which positions it keeps."""

    kind = "filter"
    judge: Judge = field(metadata=UNSIGNED)
    found: list[tuple[Array, bool]] = field(default_factory=list, metadata=UNSIGNED)
    """The positions, and whether a field has gaps."""

    @property
    def facts(self) -> Facts:
        return Facts(Access.AT_RANDOM, Gives.SAME, By.DATA, Neighbours.KEPT, False, self._pages, None)

    def _pages(self, pages: Pages) -> Pages | None:
        return chosen_pages(self.found[0][0], pages)

    def length(self) -> Length:
        return len(self.found[0][0]) if self.found else NoLength("the count after filter() depends on the data")

    def prepare(self, walk: Walk) -> None:
        super().prepare(walk)
        if self.found:
            return
        kept, start, gapped = [NOTHING], 0, False
        chunks = self.parent.chunks(walk, None)
        for chunk, (notes, column) in walk.runner.each(self.judge, chunks, self.source_rows):
            kept.append(start + np.flatnonzero(notes["keep"]))
            start, gapped = start + len(chunk.block), gapped or (column is not None and has_gaps(column))
            # A row that failed before the filter fails again when it is read, but the predicate is not asked again.
            for failure in column.failures().values() if column else ():
                if failure.stage == self.judge.name:
                    raise failure.to_raise()
        self.found.append((np.concatenate(kept), gapped))

    def read(self, positions: Positions) -> Block:
        kept, gapped = self.found[0]
        block = self.parent.read(positions.at(kept.take(positions.numbers)))
        return Mapped(LOOSEN, block) if gapped else block

    def stages(self) -> Sequence[Job]:
        return (self.judge,)


def random_access(plan: Node) -> Node | None:
    """`plan` as an indexed node, if only filters that keep the same rows in every epoch stand in the way."""
    if plan.traits.indexed:
        return plan

    def sift(each: Node) -> Node:
        if not isinstance(each, Filter) or not each.parent.traits.indexed or is_endless(each.parent.length()):
            return each
        return each if unsettled(each, values=True) else Sifted(each.parent, each.judge)

    sifted = rebuild(plan, sift)
    return sifted if sifted.traits.indexed else None
