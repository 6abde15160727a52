"""unbatch."""

from functools import partial

import numpy as np

from batchloom.blocks.block import Block, Mapped, Ready
from batchloom.blocks.grouped import Grouped
from batchloom.blocks.origins import join_origins
from batchloom.blocks.scope import Scope
from batchloom.blocks.stages.per_sample import PerSample
from batchloom.columns.column import Objects, object_array, slices
from batchloom.columns.failure import Failure
from batchloom.columns.joining import concatenate
from batchloom.columns.tables import from_tree
from batchloom.plan.facts import Access, By, Facts, Gives, Neighbours
from batchloom.plan.node import Batching, Length, node
from batchloom.plan.walk import Job, Walk
from batchloom.plan.windowed import Noted, Noting, Step, Window, Windowed


class _Rows(Job):
    """Makes a column of each element."""

    stage = PerSample("unbatch", partial(from_tree, source=False))

    def __call__(self, block: Block, scope: Scope) -> Noting:
        outputs = self.stage.call(self.stage.fn, block.rows(scope), block, scope)
        columns = [Objects([each]) if type(each) is Failure else each for each in outputs]
        scope.peak_bytes = max(scope.peak_bytes, len(columns[0]) * columns[0].row_bytes() * len(columns))
        return Noting({}, Objects(columns))


ROWS = _Rows("unbatch")


@node
class Unbatch(Windowed):
    kind = "unbatch"

    @property
    def facts(self) -> Facts:
        if self.parent.traits.batched:
            return Facts(Access.IN_ORDER, Gives.NEW, By.POSITION, Neighbours.KEPT, False, None, None)
        return Facts(Access.IN_ORDER, Gives.NEW, By.DATA, Neighbours.NEW, True, None, None)

    @property
    def source_rows(self) -> int:
        return self.parent.parents[0].source_rows if isinstance(self.parent, Batching) else 1

    def job(self) -> Job:
        return ROWS

    def input_size(self, wanted: int) -> int:
        return max(1, wanted // self.parent.source_rows)

    def length(self) -> Length:
        count = self.parent.batched_rows() if isinstance(self.parent, Batching) else None
        return super().length() if count is None else count

    def noted(self, block: Block, noting: Noting, walk: Walk) -> Noted:
        """With the origins of each element's rows: those of a batch's own if it has as many, or else the element's."""
        assert isinstance(noting.column, Objects)
        counts, elements = list(map(len, noting.column.items)), walk.origins(block)
        while isinstance(block, Mapped):
            block = block.child
        origins = [elements.take(np.full(count, row)) for row, count in enumerate(counts)]
        if isinstance(block, Grouped):
            members = map(walk.origins(block.child).take, slices(block.bounds.tolist()))
            origins = [
                own if len(own.numbers) == len(whole.numbers) else whole
                for own, whole in zip(members, origins, strict=True)
            ]
        return Noted(Ready(noting.column, elements), {"origins": object_array(origins)})

    def step(self, window: Window) -> Step:
        columns = list(window.rows.rows(Scope()))
        return Step([Ready(concatenate(columns), join_origins(window.notes["origins"].tolist()))])
