"""What bucketing needs to know of its rows: their lengths, and the widths that those pad to."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from batchloom.blocks.block import Effort
from batchloom.blocks.origins import Origins
from batchloom.blocks.stages.by_column import fields_of
from batchloom.blocks.stages.calls import function_name, unpacking
from batchloom.columns.column import Column, Objects
from batchloom.columns.forms import Array
from batchloom.columns.layout import Path, field_name
from batchloom.columns.lengths import leaves, sequence_lengths
from batchloom.columns.pad import Pad
from batchloom.plan.side_reads import NoteTaker
from batchloom.plan.windowed import Notes

LONGEST, BY = "longest", "by="


class Boundaries:
    """The lengths to pad to: one ascending list, or one for each field."""

    def __init__(self, given: Any) -> None:
        if not isinstance(given, Mapping) and len(given) and hasattr(given[0], "__len__"):
            given = dict(enumerate(given))
        self.per_field = isinstance(given, Mapping)
        self.lists = {key: np.array(each) for key, each in (given if self.per_field else {None: given}).items()}
        for each in self.lists.values():
            if each.ndim != 1 or each.dtype.kind not in "iu" or each[0] < 1 or (each[1:] <= each[:-1]).any():
                raise ValueError(f"boundaries must be positive integers that ascend, not {each.tolist()}")

    def of(self, path: Path) -> Array | None:
        return self.lists.get(path[0] if self.per_field and path else None)

    def round_up(self, path: Path, lengths: Array) -> Array:
        """Lengths past the last boundary stay as they are."""
        steps = self.of(path)
        if steps is None:
            return lengths
        return np.maximum(steps.take(steps.searchsorted(lengths), mode="clip"), lengths)


@dataclass(frozen=True)
class PadToBoundaries:
    """Pads to boundaries the fields that are known to vary, and any other in a batch where it does."""

    boundaries: Boundaries
    varying: Sequence[str]

    def __call__(self, path: Path, shortest: Array, longest: Array) -> Array:
        rounded = self.boundaries.round_up(path, longest)
        return rounded if field_name(path) in self.varying else np.where(shortest < longest, rounded, longest)


class Measurer(NoteTaker):
    """Notes, for each field of sequences: its lengths, the widths that they pad to, and its last boundary."""

    def __init__(self, by: Any, pad: Any, boundaries: Boundaries | None) -> None:
        super().__init__(function_name("by", by) if callable(by) else "bucket_batch")
        self.by, self.boundaries = by, boundaries
        self.pad = pad if _rounds(pad) else None
        if callable(by):
            self.fn, self.effort = by, Effort.PER_SAMPLE
        elif self.pad is None and not (boundaries and boundaries.per_field) and not (isinstance(by, int) and by < 0):
            self.field = by

    def no_notes(self) -> Notes:
        return {LONGEST: np.empty(0, np.int64)}

    def notes(self, column: Column, origins: Origins) -> Notes:
        notes: Notes = {}
        chosen = None
        if callable(self.by):
            self._note(notes, BY, (), _as_lengths(Objects(list(map(unpacking(self.by), column.samples())))), None)
        elif self.by is not None:
            layout = (column := fields_of(column, self.by)).layout
            chosen = layout.keys[layout.position(self.by)]
        for path, leaf, pad in leaves(column, origins.name, self.pad):
            lengths = sequence_lengths(leaf)
            if lengths is not None:
                self._note(notes, field_name(path), path, lengths, pad)
            if chosen is not None and path[0] == chosen:
                notes["chosen", field_name(path)] = np.ones(len(column), bool)
                if lengths is None:
                    self._note(notes, field_name(path), path, _as_lengths(leaf), None)
        lengths_noted = [note for key, note in notes.items() if isinstance(key, tuple) and key[0] == "length"]
        if not lengths_noted:
            raise ValueError("bucket_batch() found no sequences in the samples. Pass by= to say what has the length.")
        notes[LONGEST] = reduce(np.maximum, lengths_noted)
        return notes

    def _note(self, notes: Notes, name: str, path: Path, lengths: Array, pad: Any) -> None:
        if isinstance(pad, Pad) and pad.truncate:
            lengths = np.minimum(lengths, pad.to)  # type: ignore[arg-type]
        widths = lengths
        if self.boundaries is not None and (steps := self.boundaries.of(path)) is not None:
            widths = self.boundaries.round_up(path, lengths)
            notes["over", name] = lengths > steps[-1]
        notes["length", name] = lengths
        notes["width", name] = pad.width(widths) if isinstance(pad, Pad) else widths


def _rounds(pad: Any) -> bool:
    if isinstance(pad, dict | tuple):
        return any(map(_rounds, pad.values() if isinstance(pad, dict) else pad))
    return isinstance(pad, Pad) and (pad.to is not None or pad.multiple > 1)


def _as_lengths(column: Column) -> Array:
    """Of text, its length; of numbers, themselves."""
    lengths = sequence_lengths(column, text=True)
    if lengths is not None:
        return lengths
    values = np.array(list(column.samples()))
    if values.dtype.kind not in "iuf" or not (np.isfinite(values) & (values >= 0)).all():
        raise ValueError("by= must give a sequence, or a length that is a number and not negative")
    return np.ceil(values).astype(np.int64)
