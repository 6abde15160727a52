"""flat_map and unbatch."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from batchloom.blocks.block import Block, Effort, Ready
from batchloom.blocks.scope import Scope
from batchloom.blocks.stages.calls import Function, function_name, unpacking
from batchloom.blocks.stages.per_sample import PerSample
from batchloom.columns.column import Column, Objects
from batchloom.columns.failure import Failure
from batchloom.columns.joining import concatenate
from batchloom.columns.snapshot import snapshot
from batchloom.columns.tables import from_tree
from batchloom.plan.graph import nodes
from batchloom.plan.node import Job, Length, node
from batchloom.plan.ops.batch import Batch
from batchloom.plan.windowed import Noting, Step, Window, Windowed


class Expand(Job):
    """Makes a column of outputs from each row."""

    def __init__(self, name: str, expand: Function, effort: Effort, fn: Function | None = None) -> None:
        super().__init__(name)
        self.stage, self.effort, self.fn = PerSample(name, expand), effort, fn

    def settings(self) -> Any:
        return self.fn

    def __call__(self, block: Block, scope: Scope) -> Noting:
        outputs = self.stage.call(self.stage.fn, block.rows(scope), block, scope)
        columns = [Objects([each]) if type(each) is Failure else each for each in outputs]
        scope.peak_bytes = max(
            scope.peak_bytes, sum(len(column) * column.row_bytes() for column in columns[:1]) * len(columns)
        )
        return Noting({}, Objects(columns))


def flat_mapping(fn: Function, check: Function) -> Expand:
    """`check` sees each iterable that `fn` returns."""
    return Expand(function_name("flat_map", fn), partial(_outputs, unpacking(fn), check), Effort.PER_SAMPLE, fn)


def _outputs(fn: Function, check: Function, sample: Any) -> Column:
    check(outputs := fn(sample))
    if isinstance(outputs, Mapping):
        raise TypeError("flat_map's function returned a dict. Return a list of samples, or use map().")
    return Objects(list(map(snapshot, outputs)))


def unbatching() -> Expand:
    return Expand("unbatch", partial(from_tree, source=False), Effort.GATHER)


@node
class FlatMap(Windowed):
    kind = "flat_map"
    expand: Expand

    @property
    def batched(self) -> bool:
        return False

    def job(self) -> Job:
        return self.expand

    def step(self, window: Window) -> Step:
        columns: list[Column] = list(window.rows.rows(Scope()))
        counts = np.fromiter(map(len, columns), np.int64, len(columns))
        if not counts.any():
            return Step(None)
        origins = window.rows.origins.take(np.repeat(np.arange(len(counts)), counts))
        return Step(Ready(concatenate([column for column in columns if len(column)]), origins))


@node
class Unbatch(FlatMap):
    kind = "unbatch"

    @property
    def source_rows(self) -> int:
        return self.parent.parent.source_rows if isinstance(self.parent, Batch) else 1

    def input_size(self, wanted: int) -> int:
        return max(1, wanted // self.parent.source_rows)

    def length(self) -> Length:
        batch = self.parent
        if isinstance(batch, Batch) and batch.stage.fn is None and isinstance(count := batch.length(), int):
            if not any(each.name == "skip_errors" for node_ in nodes(batch) for each in node_.stages()):
                return batch.parent.length() if batch.stage.last_batch == "keep" else count * batch.size
        return super().length()
