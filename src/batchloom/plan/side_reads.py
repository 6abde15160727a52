"""Side reads: what an operation must know of its rows, from one field alone where that can be had."""

from collections.abc import Hashable, Iterable, Iterator
from typing import Any

import numpy as np

from batchloom.blocks.block import Block, Effort, Mapped, Ready
from batchloom.blocks.combined import Zipped
from batchloom.blocks.origins import Origins
from batchloom.blocks.scope import Scope
from batchloom.blocks.stages.by_column import field_of
from batchloom.blocks.stages.calls import unpacking
from batchloom.blocks.stages.per_sample import PerSample
from batchloom.columns.column import Column, Dense, Objects, good_rows, object_array
from batchloom.columns.failure import Failure
from batchloom.columns.forms import Array
from batchloom.columns.layout import Layout, field_name
from batchloom.columns.tables import to_tree
from batchloom.plan.chunks import Chunk
from batchloom.plan.graph import bind_any
from batchloom.plan.node import SCAN_ROWS, Node, count_of
from batchloom.plan.positions import Positions
from batchloom.plan.walk import Job
from batchloom.plan.windowed import Notes, Noting, Window

FAILURE = "failure"
PLAIN = {str, bytes, int, bool, type(None)}


class NoteTaker(Job):
    """Takes notes on the rows that hold samples. The others get zeros, and their failure as a note."""

    field: Hashable = None
    """The one field that the notes need, if there is one."""

    def settings(self) -> Any:
        return self.field

    def notes(self, column: Column, origins: Origins) -> Notes:
        raise NotImplementedError

    def needs(self, block: Block) -> Block:
        alone = None if self.field is None else block.field(self.field)
        if alone is None or alone.effort > Effort.GATHER:
            return block
        return Zipped(Layout(dict, (self.field,)), [alone])

    def __call__(self, block: Block, scope: Scope) -> Noting:
        column = block.compute(scope)
        scope.peak_bytes = (
            max(scope.peak_bytes, len(column) * column.row_bytes()) if block.effort > Effort.GATHER else 0
        )
        if failures := column.failures():
            good = good_rows(len(column), failures)
            notes: Notes = {FAILURE: object_array([failures.get(row, 0) for row in range(len(column))])}
            found = self.notes(column.take(good), block.origins.take(good)) if len(good) else self.no_notes()
            for key, note in found.items():
                notes[key] = np.zeros(len(column), note.dtype)
                notes[key][good] = note
        else:
            notes = self.notes(column, block.origins)
        return Noting(notes, None if block.effort == Effort.GATHER else column)

    def no_notes(self) -> Notes:
        raise NotImplementedError


def failures_in(window: Window) -> dict[int, Failure]:
    note = window.notes.get(FAILURE)
    return {} if note is None else {row: note[row] for row in np.flatnonzero(note).tolist()}


def after_failures(window: Window, failures: dict[int, Failure], outputs: Block | None) -> list[Block]:
    """`outputs`, preceded by the failures that nothing has skipped yet, as elements of their own."""
    raised = {row: failure for row, failure in sorted(failures.items()) if not failure.skipped}
    blocks = [Ready(Objects([*raised.values()]), window.rows.origins.take(np.array([*raised])))] if raised else []
    return [*blocks, *([] if outputs is None else [outputs])]


class Labeller(NoteTaker):
    """Notes the values of a field or a function, as labels that can be compared."""

    def __init__(self, name: str, field: Hashable) -> None:
        super().__init__(name)
        self.fn: Any = field if callable(field) else None
        self.field = None if callable(field) else field
        self.effort = self.effort if self.fn is None else Effort.PER_SAMPLE

    def settings(self) -> Any:
        return self.fn or self.field

    def notes(self, column: Column, origins: Origins) -> Notes:
        if self.fn is not None:
            return {"label": comparable(Objects(list(map(unpacking(self.fn), column.samples()))))}
        return {"label": comparable(field_of(column, self.field))}

    def no_notes(self) -> Notes:
        return {"label": np.empty(0, object)}


def comparable(column: Column) -> Array:
    """One value for each row: numbers as they are, and anything else as a hashable object."""
    if isinstance(column, Dense) and column.array.ndim == 1 and column.array.dtype.kind in "biufM":
        if column.array.dtype.kind in "biu" or not (column.view() != column.view()).any():
            return column.gather()
    values = _listed(to_tree(column))
    values = values if isinstance(values, list) else list(column.samples())
    return object_array(values if set(map(type, values)) <= PLAIN else list(map(_hashable, values)))


def _listed(values: Any) -> Any:
    return values.tolist() if hasattr(values, "tolist") else values


def _hashable(value: Any) -> Hashable:
    value = _listed(value)
    if isinstance(value, list | tuple):
        return tuple(map(_hashable, value))
    return None if value != value else value  # every NaN is the same label


def in_order(labels: Iterable[Any], field: Any) -> list[Any]:
    """The distinct labels that are not missing, sorted."""
    try:
        return sorted(set(labels) - {None})
    except TypeError as error:
        name = "the keys" if callable(field) else field_name((field,))
        raise TypeError(f"cannot sort the values of {name}: {error}. Give them one type with map().") from None


def field_values(chunks: Iterable[Chunk], field: Any, name: str) -> Iterator[tuple[Column, list[int]]]:
    """Portions of a field, or of a function's results, each with the numbers of the skipped rows that it lacks."""
    start, step = 0, 16
    for block in (chunk.block for chunk in chunks):
        alone = None if callable(field) else block.field(field)
        block, first = Mapped(PerSample(name, field), block) if callable(field) else block, 0
        while first < len(block):
            rows = slice(first, min(len(block), first + (step if alone is None or alone.effort else len(block))))
            column = (block if alone is None else alone).take(rows).compute(scope := Scope())
            size = max(scope.peak_bytes, len(column) * column.row_bytes())
            for failure in (failures := column.failures()).values():
                if not failure.skipped:
                    raise failure.to_raise()
            column = column.take(good_rows(len(column), failures)) if failures else column
            if alone is None and not callable(field) and len(column):
                column = field_of(column, field)
            yield column, [start + first + row for row in failures]
            first, step = (
                rows.stop,
                max(1, min(4 * step, (rows.stop - first) * (1 << 23) // size + 1 if size else step)),
            )
        start += len(block)


def all_labels(plan: Node, field: Any, name: str, epoch: int = 0) -> tuple[Array, list[int]]:
    """The labels of the samples of an indexed plan, and the numbers of the skipped ones, whose labels are None."""
    plan, count = bind_any(plan), count_of(plan)
    step = max(1, 4 * SCAN_ROWS // plan.source_rows)
    reads = (Positions(np.arange(start, min(start + step, count)), epoch) for start in range(0, count, step))
    parts = [
        (comparable(column) if len(column) else None, holes)
        for column, holes in field_values((Chunk(plan.read(each), int) for each in reads), field, name)
    ]
    found, holes = [part for part, _ in parts if part is not None], [hole for _, holes in parts for hole in holes]
    if not holes and len({part.dtype for part in found}) == 1:
        return np.concatenate(found), holes
    labels = np.full(count, None)
    labels[good_rows(count, holes)] = np.concatenate([np.empty(0, object), *(part.astype(object) for part in found)])
    return labels, holes


def label_codes(plan: Node, labels: Any, name: str, epoch: int = 0) -> Array:
    """A number for each sample of an indexed plan, the same for equal labels, or -1 for a skipped sample.

    `labels` names a field, is a function of a sample, or holds one label for each sample.
    """
    if isinstance(labels, str | int) or callable(labels):
        values, holes = all_labels(plan, labels, name, epoch)
    else:
        values, holes = comparable(Objects(list(_listed(labels)))) if len(labels) else np.empty(0, object), []
        if len(values) != count_of(plan):
            raise ValueError(f"{name}= holds {len(values)} labels, but the dataset has {count_of(plan)} samples")
    values[holes] = 0  # what a skipped sample's label counts as decides the numbers of the others
    codes = _codes(values)
    codes[holes] = -1
    return codes


def _codes(labels: Array) -> Array:
    """Labels numbered in order of first appearance, whatever their type."""
    if labels.dtype != object:
        _, first, codes = np.unique(labels, return_index=True, return_inverse=True)
        return np.argsort(np.argsort(first)).take(codes)
    values = labels.tolist()
    numbers = {label: number for number, label in enumerate(dict.fromkeys(values))}
    return np.fromiter(map(numbers.__getitem__, values), np.int64, len(values))
