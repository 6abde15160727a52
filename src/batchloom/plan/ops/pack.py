"""pack: whole samples fitted into rows of one length."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from batchloom.blocks.block import Ready, Stage
from batchloom.blocks.combined import Zipped
from batchloom.blocks.grouped import Grouped
from batchloom.blocks.origins import Origins
from batchloom.blocks.stages.pack_rows import ADDED, PackRows
from batchloom.columns.column import Column, Dense, Objects, Struct
from batchloom.columns.gaps import as_batched
from batchloom.columns.kernels import best_fit, offsets_of, run_indices
from batchloom.columns.layout import FieldError, field_name, tuple_layout
from batchloom.columns.lengths import sequence_lengths
from batchloom.columns.stacking import split
from batchloom.plan.chunks import Tape
from batchloom.plan.node import Job, node
from batchloom.plan.side_reads import NoteTaker, after_failures, failures_in
from batchloom.plan.windowed import Notes, Step, Window, Windowed, budget_window

OPEN_ROWS = 32
WINDOW_ROWS = 512
"""How many packed rows' worth of samples a window holds."""
MAX_WINDOW_SAMPLES = 1 << 14


class Counter(NoteTaker):
    """Notes each sample's length, which all its fields must share."""

    def no_notes(self) -> Notes:
        return {"length": np.empty(0, np.int64)}

    def notes(self, column: Column, origins: Origins) -> Notes:
        column = split(column, origins.name) if isinstance(column, Objects) else column
        if not isinstance(column, Struct) or not column.layout.is_mapping or not column.fields:
            raise TypeError(
                "pack() takes dict samples of sequences. Make them with map(lambda ids: {'input_ids': ids})."
            )
        keys, found = column.layout.keys, []
        for key, field in zip(keys, column.fields, strict=True):
            lengths = sequence_lengths(as_batched(field))
            if key in ADDED:
                raise FieldError(f"pack() adds the field {key!r}, but the samples have one. Rename or drop theirs.")
            if lengths is None:
                raise ValueError(f"cannot pack {field_name((key,))}: it is not a sequence. Drop it with map() first.")
            found.append(lengths)
            if len(rows := np.flatnonzero(lengths != found[0])):
                raise ValueError(
                    f"cannot pack {origins.name(rows[0])}: {field_name((key,))} has length {lengths[rows[0]]}, "
                    f"but {field_name(keys[:1])} has {found[0][rows[0]]}. All fields must be equally long."
                )
        return {"length": found[0]}


COUNTER = Counter("pack")


@node
class Pack(Windowed):
    """Best fit over a few open rows, whose samples are the carry."""

    kind = "pack"
    stage: PackRows
    overlong: str

    @property
    def source_rows(self) -> int:
        return 16 * self.parent.source_rows

    def job(self) -> Job:
        return COUNTER

    def stages(self) -> Sequence[Stage]:
        return self.stage, COUNTER

    def input_size(self, wanted: int) -> int:
        return 256

    def next_window(self, tape: Tape) -> tuple[int, bool]:
        return budget_window(tape, MAX_WINDOW_SAMPLES, "length", WINDOW_ROWS * self.stage.length)

    def step(self, window: Window) -> Step:
        width, lengths, failures = self.stage.length, window.notes["length"], failures_in(window)
        if self.overlong == "error":
            for row in np.flatnonzero(lengths > width).tolist():
                origins = window.rows.take(slice(row, row + 1)).origins
                cause = f"{origins.name(0)} has length {lengths[row]}, which does not fit a row of {width}"
                error = ValueError(f"{cause}. Pass overlong='truncate' or overlong='split'.")
                failures[row] = origins.failure(0, error, "pack")
            lengths = np.where(lengths > width, 0, lengths)
        elif self.overlong == "truncate":
            lengths = np.minimum(lengths, width)

        # A sample is cut into pieces of a row each, and a rest. Only a rest is ever carried.
        stops = -(-lengths // width)
        firsts = np.zeros_like(stops)
        firsts[: window.carried] = stops[: window.carried] - 1
        samples = np.arange(len(lengths)).repeat(stops - firsts)
        skips = run_indices(firsts, stops - firsts) * width
        counts = np.minimum(lengths.take(samples) - skips, width)

        room, numbers, rows = np.zeros(OPEN_ROWS, np.int64), np.full(OPEN_ROWS, -1), np.empty_like(counts)
        done = np.ones(best_fit.for_rows(len(counts))(counts, width, room, numbers, rows), bool)
        done[numbers[room > width // 256]] = window.last
        leaving = done.take(rows)
        order = np.flatnonzero(leaving)
        order = order[np.argsort(rows.take(order).astype(np.min_scalar_type(len(done))), kind="stable")]
        outputs = None
        if len(order):
            block = window.rows.take(samples.take(order))
            extents = (Ready(Dense(each.take(order)), block.origins) for each in (skips, counts))
            outputs = Grouped(
                self.stage, Zipped(tuple_layout(3), [block, *extents]), offsets_of(np.bincount(rows)[done])
            )
        return Step(after_failures(window, failures, outputs), samples[~leaving])

    def options(self) -> Sequence[Any]:
        return self.stage.length, self.overlong
