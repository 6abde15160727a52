"""filter, and random access to what a filter keeps."""

from collections.abc import Callable, Sequence
from dataclasses import field, replace
from typing import Any

import numpy as np

from batchloom.blocks.block import Block, Effort, Ready
from batchloom.blocks.scope import Scope
from batchloom.blocks.stages.by_column import Batched
from batchloom.blocks.stages.calls import Function, function_name
from batchloom.blocks.stages.per_sample import PerSample
from batchloom.columns.column import Column, Dense, Objects
from batchloom.columns.forms import Array
from batchloom.plan.graph import rebuild, unsettled
from batchloom.plan.node import Job, Length, Node, NoLength, Runner, Unary, Walk, is_endless, node
from batchloom.plan.positions import Positions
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
        if block.effort == Effort.GATHER and not failures:
            return Noting({"keep": keep}, None)
        if isinstance(column, Objects):  # what is dropped need not travel back
            items = [item if kept else None for item, kept in zip(column.items, keep.tolist(), strict=True)]
            column = Objects(items, column.kept)
        return Noting({"keep": keep}, column)


class _Verdicts(Batched):
    def apply(self, column: Column) -> Column:
        verdicts = super().apply(column)
        if not isinstance(verdicts, Dense) or verdicts.array.ndim != 1 or verdicts.array.dtype.kind not in "biu":
            raise TypeError("a batched filter must return one boolean for each row")
        return Dense(verdicts.view().astype(bool))


@node
class Filter(Windowed):
    kind = "filter"
    judge: Judge

    def job(self) -> Job:
        return self.judge

    def step(self, window: Window) -> Step:
        return Step(window.rows.take(np.flatnonzero(window.notes["keep"])))

    def shuffled(self, shuffle: Callable[[Node], Node | None]) -> Node | None:
        parent = shuffle(self.parent)
        return None if parent is None else replace(self, parent=parent)


@node
class Sifted(Unary):
    """A filter made indexed, by running it once to learn which positions it keeps."""

    kind = "filter"
    judge: Judge
    found: list[Array] = field(default_factory=list)

    def length(self) -> Length:
        return len(self.found[0]) if self.found else NoLength("the count after filter() depends on the data")

    def prepare(self, runner: Runner) -> None:
        super().prepare(runner)
        if self.found:
            return
        kept, start = [NOTHING], 0
        chunks = self.parent.chunks(Walk(runner), None)
        for chunk, (notes, column) in runner.each(self.judge, chunks, self.source_rows):
            kept.append(start + np.flatnonzero(notes["keep"]))
            start += len(chunk.block)
            # A row that failed before the filter fails again when it is read, but the predicate is not asked again.
            for failure in column.failures().values() if column else ():
                if failure.stage == self.judge.name:
                    raise failure.to_raise()
        self.found.append(np.concatenate(kept))

    def read(self, positions: Positions) -> Block:
        return self.parent.read(positions.at(self.found[0].take(positions.numbers)))

    def stages(self) -> Sequence[Job]:
        return (self.judge,)


def random_access(plan: Node) -> Node | None:
    """`plan` as an indexed node, if only filters that keep the same rows in every epoch stand in the way."""
    if plan.indexed:
        return plan

    def sift(each: Node) -> Node:
        if not isinstance(each, Filter) or not each.parent.indexed or is_endless(each.parent.length()):
            return each
        return each if unsettled(each, orders_only=False) else Sifted(each.parent, each.judge)

    sifted = rebuild(plan, sift)
    return sifted if sifted.indexed else None
