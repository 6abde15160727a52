"""What bucketing needs to know of its rows: their lengths, and the widths that those pad to."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from batchloom.blocks.block import Block, Effort
from batchloom.blocks.origins import Origins
from batchloom.blocks.stages.by_column import fields_of
from batchloom.blocks.stages.calls import function_name, unpacking
from batchloom.columns.column import Column, Dense, Objects
from batchloom.columns.forms import Array
from batchloom.columns.layout import Path, field_name
from batchloom.columns.lengths import leaves, row_weights, sequence_lengths, sequence_shapes
from batchloom.columns.pad import Pad
from batchloom.columns.padding import Seen
from batchloom.plan.side_reads import NoteTaker
from batchloom.plan.windowed import Notes

LOAD, BYTES, BY = "load", "bytes", "by="
SCALE = 1 << 16
"""Loads are whole parts of a length, since a sum of floats would depend on where blocks begin."""


@dataclass(init=False)
class Boundaries:
    """The lengths to pad to: one ascending list, or one for each field."""

    lists: dict[Any, Array]

    def __init__(self, given: Any) -> None:
        if not isinstance(given, Mapping) and len(given) and hasattr(given[0], "__len__"):
            given = dict(enumerate(given))
        self.per_field = isinstance(given, Mapping)
        self.lists = {key: np.array(each) for key, each in (given if self.per_field else {None: given}).items()}
        for each in self.lists.values():
            if (
                each.ndim != 1
                or each.dtype.kind not in "iuf"
                or not len(each)
                or not (each[0] > 0 and (each[1:] > each[:-1]).all())
            ):
                raise ValueError(f"boundaries must be positive numbers that ascend, not {each.tolist()}")

    def of(self, path: Path) -> Array | None:
        return self.lists.get(path[0] if self.per_field and path else None)

    def round_up(self, path: Path, lengths: Array) -> Array:
        """Lengths past the last boundary stay as they are."""
        steps = self.of(path)
        if steps is None:
            return lengths
        return np.maximum(steps.take(steps.searchsorted(lengths), mode="clip"), lengths)


class Varying(Seen):
    """Pads to boundaries the fields that are known to vary, and any other in a batch where it does."""

    def __init__(self, boundaries: Boundaries | None, names: Sequence[str]) -> None:
        super().__init__(names)
        self.boundaries, self.names, self.rounds = boundaries, names, boundaries is not None

    def widths(self, path: Path, shortest: Array, longest: Array) -> Array:
        assert self.boundaries is not None
        rounded = np.ceil(self.boundaries.round_up(path, longest)).astype(np.int64)
        return rounded if field_name(path) in self.names else np.where(shortest < longest, rounded, longest)


class Measurer(NoteTaker):
    """Notes, for each field of sequences: its lengths, the widths that they pad to, and its last boundary."""

    weighs = False
    """Whether it notes the bytes of the samples too."""

    def __init__(self, by: Any, budget: Any, pad: Any, boundaries: Boundaries | None) -> None:
        super().__init__(function_name("by", by) if callable(by) else "bucket_batch")
        self.by, self.boundaries, self.pad = by, boundaries, pad
        self.budgets: Mapping[Any, float] = budget if isinstance(budget, Mapping) else {}
        if callable(by):
            self.fn, self.effort = by, Effort.PER_SAMPLE
        elif by is not None and not (_rounds(pad) or self.budgets or (boundaries and boundaries.per_field)):
            if not (isinstance(by, int) and by < 0):
                pads = dict(enumerate(pad)) if isinstance(pad, tuple) else pad if isinstance(pad, dict) else {by: pad}
                self.field, self.pad = by, {by: pads[by]} if by in pads else None

    def no_notes(self) -> Notes:
        return {LOAD: np.empty(0, np.int64)}

    def needs(self, block: Block) -> Block:
        return block if self.weighs else super().needs(block)

    def notes(self, column: Column, origins: Origins) -> Notes:
        notes: Notes = {}
        roles: dict[Any, dict[str, float]] = {}
        if callable(self.by):
            self._note(notes, BY, (), self.lengths(Objects(list(map(unpacking(self.by), column.samples())))), None)
        named = [(key, "budget", budget) for key, budget in self.budgets.items()]
        for key, role, value in named if callable(self.by) or self.by is None else [(self.by, "chosen", 1), *named]:
            layout = (column := fields_of(column, key)).layout
            roles.setdefault(layout.keys[layout.position(key)], {})[role] = value
        for path, leaf, pad in leaves(column, origins.name, self.pad):
            name, own = field_name(path), roles.get(path[0] if path else None, {})
            if not self._note_sequences(notes, path, leaf, pad, origins) and own:
                self._note(notes, name, path, self.lengths(leaf), None)
            notes |= {(role, name): np.full(len(column), value) for role, value in own.items()}
        if not noted(notes, "length"):
            raise ValueError("bucket_batch() found no sequences in the samples. Pass by= to say what has the length.")
        notes[LOAD] = np.ceil(self.load(notes) * SCALE).astype(np.int64)
        if self.weighs:
            notes[BYTES] = row_weights(column)
        return notes

    def load(self, notes: Notes) -> Array:
        """How much of the budget, or of the largest one, each row takes."""
        if self.budgets:
            largest = max(self.budgets.values())
            return longest(notes["length", name] * (largest / notes["budget", name]) for name in noted(notes, "budget"))
        return longest(notes["length", name] for name in chosen(notes) or noted(notes, "length"))

    def lengths(self, column: Column) -> Array:
        """Of text, its length; of numbers, themselves."""
        lengths = sequence_lengths(column, text=True)
        if lengths is not None:
            return lengths
        values = (
            column.view()
            if isinstance(column, Dense) and column.array.dtype != object
            else np.array(list(column.samples()))
        )
        if values.dtype.kind not in "iuf" or not (np.isfinite(values) & (values >= 0)).all():
            raise ValueError("by= must give a sequence, or a length that is a number and not negative")
        return values.astype(np.float64 if values.dtype.kind == "f" else np.int64)

    def _note_sequences(self, notes: Notes, path: Path, leaf: Column, pad: Any, origins: Origins) -> bool:
        if (lengths := sequence_lengths(leaf)) is None:
            return False
        name, shapes = field_name(path), sequence_shapes(leaf, origins.name, path)
        if not isinstance(pad, Pad) or pad.axis is None:
            self._note(notes, name, path, lengths, pad)
            if shapes is not None:
                notes["axes", name] = np.full(len(shapes), shapes.shape[1])
                notes |= {("size", name, axis): sizes for axis, sizes in enumerate(shapes.T)}
            return True
        shapes = lengths[:, None] if shapes is None else shapes
        for axis, own in pad.along(shapes.shape[1], path).items():
            self._note(notes, name, path, shapes[:, axis], own)
        return True

    def _note(self, notes: Notes, name: str, path: Path, lengths: Array, pad: Any) -> None:
        """Of several axes, the longest counts."""
        if isinstance(pad, Pad) and pad.truncate:
            lengths = np.minimum(lengths, pad.to)
        found, widths = {"length": lengths}, lengths
        if self.boundaries is not None and (steps := self.boundaries.of(path)) is not None:
            widths, found["over"] = self.boundaries.round_up(path, lengths), lengths > steps[-1]
        found["width"] = pad.width(widths) if isinstance(pad, Pad) else widths
        notes |= {(key, name): np.maximum(notes.get((key, name), note), note) for key, note in found.items()}


def noted(notes: Notes, kind: str) -> list[str]:
    """The fields that have a note of this kind."""
    return [key[1] for key in notes if isinstance(key, tuple) and key[0] == kind]


def chosen(notes: Notes) -> list[str]:
    """Those that `by=` names."""
    return [name for name in noted(notes, "length") if name == BY or ("chosen", name) in notes]


def longest(lengths: Iterable[Array]) -> Array:
    return reduce(np.maximum, lengths)


def _rounds(pad: Any) -> bool:
    if isinstance(pad, dict | tuple):
        return any(map(_rounds, pad.values() if isinstance(pad, dict) else pad))
    return isinstance(pad, Pad) and (pad.to is not None or pad.multiple > 1)
