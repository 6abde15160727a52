"""flat_map."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import field
from itertools import chain, islice
from typing import Any

import numpy as np

from batchloom.blocks.block import Block, Effort, Ready
from batchloom.blocks.origins import Origins
from batchloom.blocks.scope import Scope
from batchloom.blocks.stages.calls import Function, function_name
from batchloom.blocks.stages.per_sample import PerSample
from batchloom.columns import memory
from batchloom.columns.column import Objects
from batchloom.columns.failure import Failure
from batchloom.columns.snapshot import snapshot
from batchloom.plan.facts import Access, By, Facts, Gives, Neighbours
from batchloom.plan.node import UNSIGNED, node
from batchloom.plan.walk import Job
from batchloom.plan.windowed import Noting, Step, Window, Windowed

PORTION_BYTES = 1 << 23
"""How much of what `flat_map` makes is held at once."""


class _Rest:
    """The outputs of a sample that did not fit a task: those that were made, and the iterator of the others.

    No iterator can leave a worker, so the calling process begins such a sample again.
    """

    def __init__(self, sample: Any, made: Sequence[Any] = (), outputs: Iterator[Any] | None = None) -> None:
        self.sample, self.made, self.outputs = sample, made, outputs

    def __reduce__(self) -> tuple[Any, ...]:
        return _Rest, (self.sample,)


class Expand(Job):
    """Makes a list of outputs from each row. `check` sees each iterable that `fn` returns."""

    effort = Effort.PER_SAMPLE

    def __init__(self, fn: Function, check: Function) -> None:
        super().__init__(function_name("flat_map", fn))
        self.fn, self.check, self.stage = fn, check, PerSample(self.name, fn)

    def settings(self) -> Any:
        return self.fn

    def __call__(self, block: Block, scope: Scope) -> Noting:
        size = 0

        def expanded(sample: Any) -> Any:
            nonlocal size
            if size > 2 * PORTION_BYTES:
                return _Rest(sample)
            made, weight = _portion(outputs := self._opened(sample))
            size += weight
            return made if weight < PORTION_BYTES else _Rest(sample, made, outputs)

        column = Objects(list(self.stage.call(expanded, block.rows(scope), block, scope)))
        scope.peak_bytes = max(scope.peak_bytes, size)
        return Noting({}, column)

    def _opened(self, sample: Any) -> Iterator[Any]:
        self.check(outputs := self.stage.on_sample(sample))
        if isinstance(outputs, Mapping):
            raise TypeError("flat_map's function returned a dict. Return a list of samples, or use map().")
        return map(snapshot, chain(outputs))

    def portions(self, rest: _Rest, origins: Origins) -> Iterator[Sequence[Any]]:
        try:
            outputs = self._opened(rest.sample) if rest.outputs is None else rest.outputs
            made, rest.made = rest.made or _portion(outputs)[0], ()
            while made:
                yield made
                made = _portion(outputs)[0]
        except Exception as error:
            yield [origins.failure(0, error, self.name)]


def _portion(outputs: Iterator[Any]) -> tuple[list[Any], int]:
    """The next outputs, and about their bytes. Those are under PORTION_BYTES only if no more follow."""
    made: list[Any] = []
    size, wanted = 0, 1
    while size < PORTION_BYTES:
        before = len(made)
        made.extend(islice(outputs, wanted))
        if len(made) == before:
            break
        weight = memory.weight(made[-1]) + memory.OBJECT
        size += weight * (len(made) - before)
        if len(made) - before < wanted:
            break
        wanted = min(16 * wanted, (PORTION_BYTES - size) // weight + 1)
    return made, size


@node
class FlatMap(Windowed):
    kind = "flat_map"
    facts = Facts(Access.IN_ORDER, Gives.NEW, By.DATA, Neighbours.NEW, True, None, None)
    expand: Expand = field(metadata=UNSIGNED)

    def job(self) -> Job:
        return self.expand

    def step(self, window: Window) -> Step:
        return Step(self._outputs(list(window.rows.rows(Scope())), window.rows.origins))

    def _outputs(self, made: list[Any], origins: Origins) -> Iterator[Block]:
        start = 0
        for stop in [*(row for row, each in enumerate(made) if type(each) is _Rest), len(made)]:
            lists = [[each] if type(each) is Failure else each for each in made[start:stop]]
            rows = np.arange(start, stop).repeat(list(map(len, lists)) or 0)
            yield Ready(Objects(list(chain.from_iterable(lists))), origins.take(rows))
            for portion in (
                self.expand.portions(made[stop], origins.take(slice(stop, stop + 1))) if stop < len(made) else ()
            ):
                yield Ready(Objects(portion), origins.take(np.full(len(portion), stop)))
            start = stop + 1
