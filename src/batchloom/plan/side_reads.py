"""Side reads: what an operation must know of its rows, from one field alone where that can be had."""

from collections.abc import Hashable
from typing import Any

import numpy as np

from batchloom.blocks.block import Block, Effort, Ready
from batchloom.blocks.combined import Zipped, join
from batchloom.blocks.origins import Origins
from batchloom.blocks.scope import Scope
from batchloom.blocks.stages.by_column import fields_of
from batchloom.columns.column import Column, Dense, Objects, good_rows, object_array
from batchloom.columns.failure import Failure
from batchloom.columns.forms import Array
from batchloom.columns.layout import Layout
from batchloom.columns.tables import to_tree
from batchloom.plan.node import SCAN_ROWS, Job, Node, count_of
from batchloom.plan.positions import Positions
from batchloom.plan.windowed import Notes, Noting, Window

FAILURE = "failure"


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


def after_failures(window: Window, failures: dict[int, Failure], outputs: Block | None) -> Block | None:
    """`outputs`, preceded by the failures that nothing has skipped yet, as elements of their own."""
    raised = {row: failure for row, failure in sorted(failures.items()) if not failure.skipped}
    if not raised:
        return outputs
    block = Ready(Objects([*raised.values()]), window.rows.origins.take(np.array([*raised])))
    return block if outputs is None else join([block, outputs])


class Labeller(NoteTaker):
    """Notes the values of a field, as labels that can be compared."""

    def __init__(self, name: str, field: Hashable) -> None:
        super().__init__(name)
        self.field = field

    def notes(self, column: Column, origins: Origins) -> Notes:
        whole = fields_of(column, self.field)
        return {"label": comparable(whole.fields[whole.layout.position(self.field)])}

    def no_notes(self) -> Notes:
        return {"label": np.empty(0, object)}


def comparable(column: Column) -> Array:
    """One value for each row: numbers as they are, and anything else as a hashable object."""
    if isinstance(column, Dense) and column.array.ndim == 1 and column.array.dtype.kind in "biuOM":
        return column.gather()
    return object_array(list(map(_hashable, _listed(to_tree(column)))))


def _listed(values: Any) -> Any:
    return values.tolist() if hasattr(values, "tolist") else values


def _hashable(value: Any) -> Hashable:
    value = _listed(value)
    if isinstance(value, list):
        return tuple(map(_hashable, value))
    return None if value != value else value  # every NaN is the same label


def label_codes(plan: Node, labels: Any, name: str, epoch: int = 0) -> Array:
    """A number for each sample of an indexed plan, the same for equal labels, or -1 for a skipped sample.

    `labels` names a field, or holds one label for each sample.
    """
    count = count_of(plan)
    if not isinstance(labels, str | int):
        values = comparable(Objects(list(_listed(labels)))) if count else np.empty(0, object)
        if len(values) != count:
            raise ValueError(f"{name}= holds {len(values)} labels, but the dataset has {count} samples")
        return _codes(values)
    job, parts, holes, start, step = Labeller(name, labels), [np.empty(0, bool)], [], 0, 16
    while start < count:
        scope, stop = Scope(), min(start + step, count)
        notes = job(job.needs(plan.read(Positions(np.arange(start, stop), epoch))), scope).notes
        for row in np.flatnonzero(notes.get(FAILURE, ())).tolist():
            if not notes[FAILURE][row].skipped:
                raise notes[FAILURE][row].to_raise()
            holes.append(start + row)
        parts.append(notes["label"])
        start, step = stop, max(1, min(4 * SCAN_ROWS, step * (1 << 23) // (scope.peak_bytes + 1), 4 * step))
    codes = _codes(np.concatenate(parts[1:] or parts))
    codes[holes] = -1
    return codes


def _codes(labels: Array) -> Array:
    """Labels numbered in order of first appearance, whatever their type."""
    if labels.dtype != object:
        _, first, codes = np.unique(labels, return_index=True, return_inverse=True)
        return np.argsort(np.argsort(first)).take(codes)
    numbers: dict[Hashable, int] = {}
    return np.array([numbers.setdefault(label, len(numbers)) for label in labels.tolist()], np.int64)
