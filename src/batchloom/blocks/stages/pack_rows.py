"""Writing pieces of samples into packed rows."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from batchloom.blocks.grouped import Grouped, GroupStage
from batchloom.blocks.scope import Scope
from batchloom.columns import memory
from batchloom.columns.collation import check_pad_values, field_pads
from batchloom.columns.column import Column, Dense, Jagged, Objects, Struct, slices
from batchloom.columns.forms import NUMPY, PYTHON, Array, Form
from batchloom.columns.gaps import as_batched
from batchloom.columns.joining import concatenate
from batchloom.columns.kernels import RunCopier, offsets_of
from batchloom.columns.layout import Layout, field_name, spread
from batchloom.columns.pad import Pad
from batchloom.columns.padding import pad_value
from batchloom.columns.stacking import Namer, split, stack
from batchloom.columns.tables import uniform

ADDED = ("segment_ids", "positions")


class PackRows(GroupStage):
    """Its input rows are (sample, first token, token count)."""

    def __init__(self, length: int, pad: Any, mask_first: Mapping[Any, Any]) -> None:
        super().__init__("pack")
        self.length, self.pad, self.mask_first = length, pad, mask_first

    def settings(self) -> Any:
        return self.pad, self.mask_first

    def compute(self, block: Grouped, scope: Scope) -> Column:
        pieces, name = block.child.compute(scope), block.child.origins.name
        assert isinstance(pieces, Struct)
        samples = pieces.fields[0]
        if isinstance(samples, Objects):
            samples = split(samples, name)
        assert isinstance(samples, Struct)
        skips, counts = (field.view() for field in pieces.fields[1:] if isinstance(field, Dense))
        if not all(map(_one_dtype, samples.fields)) and len(block) > 1:
            return concatenate([self.compute(block.take(rows), scope) for rows in slices(range(len(block) + 1))])

        offsets, firsts = offsets_of(counts), block.bounds[:-1]
        rows = np.arange(len(block)).repeat(block.sizes)
        places = offsets[:-1] + (np.arange(len(block)) * self.length - offsets.take(firsts)).take(rows)
        layout = samples.layout
        check_pad_values(self.pad, layout.keys)
        fields: list[Column] = []
        options = zip(field_pads(self.pad, layout), spread(self.mask_first, layout, "mask_first"), strict=True)
        for key, field, (pad, first) in zip(layout.keys, samples.fields, options, strict=True):
            runs = _runs(field, name, key)
            if not isinstance(pad, Pad):
                raise TypeError(f"pack() pads with plain values, but pad= gives {field_name((key,))} none")
            fill = pad_value(pad.value, runs.values.dtype, runs.form, (key,))
            packed = self._rows(len(block), fill, runs.values, runs.starts + skips, counts, places)
            if first is not None:
                packed.reshape(-1, *packed.shape[2:])[places] = pad_value(first, packed.dtype, runs.form, (key,))
            fields.append(Dense(packed, NUMPY if runs.form == PYTHON else runs.form, owned=True))
        form: Form = runs.form.plain()
        segments = np.zeros(2 * len(counts), np.int64)
        segments[::2] = np.arange(1, len(counts) + 1) - firsts.take(rows)
        spans = np.stack([counts, np.diff(places, append=len(block) * self.length) - counts], axis=1)
        fields.append(Dense(segments.repeat(spans.reshape(-1)).reshape(len(block), -1), form, owned=True))
        counting = np.arange(self.length)
        positions = self._rows(len(block), np.zeros((), np.int64), counting, np.zeros_like(counts), counts, places)
        fields.append(Dense(positions, form, owned=True))
        return Struct(Layout(dict, (*layout.keys, *ADDED)), fields, len(block))

    def _rows(self, count: int, fill: Array, values: Array, starts: Array, counts: Array, places: Array) -> Array:
        rows = memory.empty((count, self.length, *values.shape[1:]), values.dtype)
        return RunCopier(values, starts, counts, places, fill).into(rows, 0, len(counts))


def pieces_of(sample: Column, name: Namer, skips: Array, counts: Array) -> Struct:
    """The stretches of one sample as rows, which share its memory."""
    whole = split(sample, name) if isinstance(sample, Objects) else sample
    assert isinstance(whole, Struct)
    fields = (_runs(field, name, key) for key, field in zip(whole.layout.keys, whole.fields, strict=True))
    return Struct(
        whole.layout, [Jagged(each.values, each.starts + skips, counts, each.form) for each in fields], len(skips)
    )


def _one_dtype(field: Column) -> bool:
    """Whether stacking many rows' samples at once gives each row the dtype that it would have alone."""
    return not isinstance(field, Objects) or uniform(field.items, set(map(type, field.items)))


def _runs(field: Column, name: Namer, key: Any) -> Jagged:
    if isinstance(field := as_batched(field), Objects):
        field = stack(field, name, (key,))
    if isinstance(field, Jagged) or (isinstance(field, Dense) and field.array.ndim > 1):
        return Jagged.of(field)
    raise ValueError(f"cannot pack {field_name((key,))}: it must hold sequences of numbers that differ only in length")
