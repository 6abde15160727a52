"""Making batches of groups of rows."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import chain
from time import perf_counter
from typing import Any

import numpy as np

from batchloom.blocks.block import Effort
from batchloom.blocks.grouped import Grouped, GroupStage
from batchloom.blocks.origins import Origins
from batchloom.blocks.scope import Scope
from batchloom.blocks.stages.calls import function_name
from batchloom.columns import collation
from batchloom.columns.collators import Collator, collate
from batchloom.columns.column import Column, good_rows, slices
from batchloom.columns.forms import NUMPY, TENSOR, Array, is_tensor_type
from batchloom.columns.kernels import offsets_of, run_indices
from batchloom.columns.layout import FieldError, Layout, layout_of, tree_map
from batchloom.columns.padding import Cuts, Seen


class Collate(GroupStage):
    """Stacks, pads with the normalised `pad`, or calls the user's `collate_fn`."""

    lazy_rows = True

    def __init__(
        self,
        name: str,
        last_batch: str,
        size: int | None,
        pad: Any = None,
        collate_fn: Callable[[list[Any]], Any] | None = None,
        seen: Seen | None = None,
    ) -> None:
        if type(collate_fn) is Collator:
            pad, collate_fn = collate_fn.pad, None
        elif collate_fn is collate:
            collate_fn = None
        elif collate_fn is not None:
            name, self.effort = function_name("collate_fn", collate_fn), Effort.PER_SAMPLE
        super().__init__(name)
        self.last_batch, self.pad, self.fn, self.seen = last_batch, pad, collate_fn, seen or Seen()
        self.size = size
        """The rows in a full batch, if any rows may share one."""

    def settings(self) -> Any:
        return self.fn, self.pad

    def rows(self, block: Grouped, scope: Scope) -> Iterator[Any]:
        if block.filler:
            scope = Scope(trail=scope.trail)  # its failures have been reported where the rows are real
        if block.child.effort == Effort.PER_SAMPLE:
            parts = map(block.child.take, slices(block.bounds.tolist()))
            return self._one_by_one(((part.compute(scope), part.origins) for part in parts), block, scope)
        column = block.child.compute(scope)
        if self.fn is not None or collation.holds_samples(column):
            return self._apart(column, block, scope)
        if self.pad is None and block.slots is None and collation.is_dense(column):  # nothing can go wrong
            return self._together(column, block)
        return self._together_or_apart(column, block, scope)

    def _apart(self, column: Column, block: Grouped, scope: Scope, first: int = 0) -> Iterator[Any]:
        origins = block.child.origins
        pairs = ((column.take(rows), origins.take(rows)) for rows in slices(block.bounds[first:].tolist()))
        return self._one_by_one(pairs, block, scope, first)

    def _together_or_apart(self, column: Column, block: Grouped, scope: Scope) -> Iterator[Any]:
        """Where making many batches at once fails, each of the rest is made alone, and only those at fault fail."""
        made = 0
        with suppress(Exception):
            for batch in self._together(column, block):
                made += 1
                yield batch
            return
        yield from self._apart(column, block, scope, made)

    def _together(self, column: Column, block: Grouped) -> Iterator[Any]:
        origins = block.child.origins
        if block.slots is None:
            return collation.batches(column, Cuts(block.bounds, origins.name, self.seen), self.pad)
        bounds = offsets_of(block.slots)
        valid = np.full(bounds[-1], not block.filler)
        if len(valid) > len(column):
            index = run_indices(block.bounds[:-1], block.slots)
            for short in np.flatnonzero(block.sizes < block.slots).tolist():
                (start, stop), (first, last) = bounds[short : short + 2], block.bounds[short : short + 2]
                index[start:stop] = first + _filled(last - first, stop - start)
                valid[start + last - first : stop] = False
            column, origins = column.take(index), origins.take(index)
        cuts = Cuts(bounds, origins.name, self.seen)
        batches = collation.batches(column, cuts, self.pad)
        first = next(batches)
        return map(_marker(first), chain([first], batches), map(valid.__getitem__, slices(cuts.edges)))

    def _one_by_one(
        self, parts: Iterator[tuple[Column, Origins]], block: Grouped, scope: Scope, first: int = 0
    ) -> Iterator[Any]:
        for number, (column, origins) in enumerate(parts, first):
            valid = None
            if (failures := column.failures()) or block.slots is not None:
                raised = [failure for failure in failures.values() if not failure.skipped]
                if raised or len(failures) == len(column):
                    yield next(chain(raised, failures.values()))
                    continue
                index = good = good_rows(len(column), failures)
                if block.slots is not None:
                    valid = np.zeros(block.slots[number], bool)
                    valid[good] = True
                    index = good.take(_filled(len(good), len(valid)))
                    index[good] = good
                    valid &= not block.filler
                column, origins = column.take(index), origins.take(index)
            try:
                batch = self._collate(column, origins, scope)
                batch = batch if valid is None else _marker(batch)(batch, valid)
            except Exception as error:
                batch = origins._replace(grouped=True).failure(0, error, self.name)
            yield batch

    def _collate(self, column: Column, origins: Origins, scope: Scope) -> Any:
        if self.fn is None:
            return collation.batch(column, origins.name, self.pad, self.seen)
        scope.trail[0], scope.trail[1] = self.tag, origins.numbers.item(0)
        samples, start = list(column.samples()), perf_counter()
        batch = self.fn(samples)
        scope.charge(self.name, perf_counter() - start)
        return batch


def _filled(count: int, slots: int) -> Array:
    return np.arange(slots) % count


def _marker(example: Any) -> Callable[[Any, Array], Any]:
    """What adds the mask of valid rows to batches of this structure."""
    kinds: list[type] = []
    tree_map(lambda leaf, path: kinds.append(type(leaf)), example)
    form, layout = (TENSOR if any(map(is_tensor_type, kinds)) else NUMPY), layout_of(example)
    if layout is None or not layout.is_mapping:
        if isinstance(example, tuple):
            return lambda batch, valid: (*batch, form.batch(valid))
        return lambda batch, valid: (batch, form.batch(valid))
    if "valid" in layout.keys:
        raise FieldError("last_batch='pad' adds the field 'valid', but the samples have one. Rename theirs.")
    if layout.kind is dict:
        return lambda batch, valid: {**batch, "valid": form.batch(valid)}
    marked = Layout(layout.kind, (*layout.keys, "valid"))
    return lambda batch, valid: marked.build([*layout.values(batch), form.batch(valid)])
