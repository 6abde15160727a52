"""pack: whole samples fitted into rows of one length."""

from collections.abc import Sequence
from dataclasses import field

import numpy as np

from batchloom.blocks.block import Block, Ready, Stage
from batchloom.blocks.combined import Zipped, scattered
from batchloom.blocks.grouped import Grouped
from batchloom.blocks.origins import Origins
from batchloom.blocks.scope import Scope
from batchloom.blocks.stages.pack_rows import ADDED, PackRows, pieces_of
from batchloom.columns.column import Column, Dense, Objects, Struct
from batchloom.columns.forms import Array
from batchloom.columns.gaps import as_batched
from batchloom.columns.kernels import best_fit, offsets_of, run_indices
from batchloom.columns.layout import FieldError, field_name, tuple_layout
from batchloom.columns.lengths import sequence_lengths
from batchloom.columns.stacking import split
from batchloom.plan.chunks import Tape
from batchloom.plan.facts import Access, By, Facts, Gives, Neighbours
from batchloom.plan.node import VALUES_ONLY, node
from batchloom.plan.side_reads import NoteTaker, after_failures, failures_in
from batchloom.plan.walk import Job
from batchloom.plan.windowed import Notes, Step, Window, Windowed, budget_window

OPEN_ROWS = 32
WINDOW_ROWS = 512
"""How many packed rows' worth of samples a window holds."""
MAX_WINDOW_SAMPLES = 1 << 14
MANY_PIECES = 4


class _Lengths(NoteTaker):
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
        for key, values in zip(keys, column.fields, strict=True):
            lengths = sequence_lengths(as_batched(values))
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


LENGTHS = _Lengths("pack")


@node
class Pack(Windowed):
    """Best fit over a few open rows, whose samples are the carry."""

    kind = "pack"
    width: int
    overlong: str
    stage: PackRows = field(metadata=VALUES_ONLY)

    @property
    def facts(self) -> Facts:
        return Facts(Access.IN_ORDER, Gives.GROUPS, By.DATA, Neighbours.NEW, self.overlong == "split", None, None)

    @property
    def source_rows(self) -> int:
        return 16 * self.parent.source_rows

    def job(self) -> Job:
        return LENGTHS

    def stages(self) -> Sequence[Stage]:
        return self.stage, LENGTHS

    def input_size(self, wanted: int) -> int:
        return 256

    def next_window(self, tape: Tape) -> tuple[int, bool]:
        return budget_window(tape, MAX_WINDOW_SAMPLES, {"length": WINDOW_ROWS * self.width})

    def step(self, window: Window) -> Step:
        width, lengths, failures = self.width, window.notes["length"], failures_in(window)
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
            skips, counts = skips.take(order), counts.take(order)
            block = _pieces(window.rows, samples.take(order), stops, skips, counts)
            extents = (Ready(Dense(each), block.origins) for each in (skips, counts))
            outputs = Grouped(
                self.stage, Zipped(tuple_layout(3), [block, *extents]), offsets_of(np.bincount(rows)[done])
            )
        return Step(after_failures(window, failures, outputs), samples[~leaving])


def _pieces(rows: Block, samples: Array, piece_counts: Array, skips: Array, counts: Array) -> Block:
    """A row for each piece. A sample of many is cut here, with its `skips` zeroed; any other row is a whole sample."""
    long = piece_counts.take(samples) > MANY_PIECES
    if not long.any():
        return rows.take(samples)
    places = np.flatnonzero(long)
    places = places[np.argsort(samples.take(places), kind="stable")]
    parts = [(rows.take(samples[~long]), np.flatnonzero(~long))] if not long.all() else []
    for own in np.split(places, np.flatnonzero(np.diff(samples.take(places))) + 1):
        sample = rows.take(samples.take(own[:1]))
        cut = pieces_of(sample.compute(Scope()), sample.origins.name, skips.take(own), counts.take(own))
        parts.append((Ready(cut, sample.origins.take(np.zeros_like(own))), own))
    skips[long] = 0
    return scattered(parts)
