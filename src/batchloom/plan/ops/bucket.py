"""bucket_batch: batches of rows of like length."""

from collections.abc import Callable, Sequence
from functools import cache, cached_property, reduce
from itertools import pairwise
from typing import Any

import numpy as np

from batchloom.blocks.block import Stage
from batchloom.blocks.grouped import Grouped
from batchloom.blocks.stages.collate import Collate
from batchloom.columns.column import good_rows
from batchloom.columns.failure import Failure
from batchloom.columns.forms import Array
from batchloom.columns.kernels import offsets_of, run_indices
from batchloom.columns.layout import FieldError
from batchloom.columns.pad import normalised
from batchloom.order.arguments import choice, whole
from batchloom.order.hashing import fold
from batchloom.order.permutation import permutation
from batchloom.plan.chunks import Tape
from batchloom.plan.node import Job, Node, Seeded, node
from batchloom.plan.ops.batch import LAST_BATCH
from batchloom.plan.ops.measure import BY, LONGEST, Boundaries, Measurer, PadToBoundaries
from batchloom.plan.side_reads import after_failures, failures_in
from batchloom.plan.windowed import Notes, Step, Window, Windowed, budget_window, fixed_window

WINDOW_BATCHES = 128
"""How many batches' worth of rows are sorted together. More wastes less on padding, and mixes less."""
MAX_WINDOW_ROWS = 1 << 16
RUN = 8
"""How many batches of one bucket follow each other, so that the ranks of a step get like work."""


@node
class Bucket(Windowed, Seeded):
    """The carry is the buckets that are not full yet; the memo, the fields that have been seen to vary."""

    kind = "bucket_batch"
    seed: int | None
    batch_size: int | None
    max_tokens: int | None
    measurer: Measurer
    pad: Any
    last_batch: str

    @property
    def batched(self) -> bool:
        return True

    @property
    def source_rows(self) -> int:
        return (self.batch_size or 64) * self.parent.source_rows

    def job(self) -> Job:
        return self.measurer

    def input_size(self, wanted: int) -> int:
        return 256

    def next_window(self, tape: Tape) -> tuple[int, bool]:
        rows = WINDOW_BATCHES * self.batch_size if self.batch_size else MAX_WINDOW_ROWS
        if self.max_tokens is None:
            return fixed_window(tape, rows)
        return budget_window(tape, rows, LONGEST, WINDOW_BATCHES * self.max_tokens)

    @cached_property
    def _collate(self) -> Callable[[tuple[str, ...]], Stage]:
        boundaries, last_batch, pad = self.measurer.boundaries, self.last_batch, self.pad
        return cache(
            lambda varying: Collate(
                "bucket_batch",
                last_batch,
                None,
                pad,
                None,
                PadToBoundaries(boundaries, varying) if boundaries else None,
            )
        )

    def step(self, window: Window) -> Step:
        failures = failures_in(window)
        rows = good_rows(len(window.rows), failures)
        if not len(rows):
            return Step(after_failures(window, failures, None), memo=window.memo)
        notes = {key: note.take(rows) for key, note in window.notes.items()} if failures else window.notes
        names = [key[1] for key in notes if isinstance(key, tuple) and key[0] == "length"]
        varying = sorted({*(window.memo or ()), *(name for name in names if np.ptp(notes["length", name]))})
        chosen = [name for name in names if ("chosen", name) in notes or name == BY]
        keyed = [name for name in names if ("over", name) in notes]
        boundaries = self.measurer.boundaries
        per_field = boundaries is not None and boundaries.per_field
        if boundaries is not None and per_field and len(keyed) < len(boundaries.lists):
            raise FieldError(f"boundaries= names {[*boundaries.lists]}, but the sequences are {', '.join(names)}")
        used = chosen or (keyed if per_field else [name for name in names if name in varying]) or names
        widths = reduce(np.maximum, [notes["width", name] for name in used])
        keyed = keyed if per_field else [name for name in used if name in keyed]

        refused = self._refused(window, notes, rows, used, keyed)
        fit = good_rows(len(rows), refused)
        failures.update({int(rows[row]): failure for row, failure in refused.items()})
        if boundaries is None:
            lengths = reduce(np.maximum, [notes["length", name] for name in used])
            order, runs, rest = self._sorted(fit, lengths, widths, window.last)
        else:
            buckets = widths
            for name in keyed if per_field else ():
                buckets = np.unique(
                    buckets * (notes["width", name].max() + 1) + notes["width", name], return_inverse=True
                )[1]
            order, runs, rest = self._bucketed(fit, buckets, widths, window.last)
        stage = self._collate(tuple(sorted({*varying, *used, *keyed})) if boundaries else ())
        return Step(
            after_failures(window, failures, self._batches(window, stage, rows.take(order), runs)),
            np.sort(rows[rest]),
            varying,
        )

    def _refused(
        self, window: Window, notes: Notes, rows: Array, used: list[str], keyed: list[str]
    ) -> dict[int, Failure]:
        checks = [(name, notes["over", name], "the last boundary. Add a larger one") for name in keyed]
        if self.max_tokens is not None:
            limit = f"max_tokens={self.max_tokens} once padded. Raise that"
            checks += [(name, notes["width", name] > self.max_tokens, limit) for name in used]
        refused = {}
        for name, over, limit in checks:
            for row in np.flatnonzero(over).tolist():
                origins = window.rows.take(rows[row : row + 1]).origins
                cause = (
                    f"{origins.name(0)} has length {notes['length', name][row]} in {name}, which is more than {limit}"
                )
                refused[row] = origins.failure(0, ValueError(f"{cause}, or cut or filter long samples."), self.kind)
        return refused

    def _capacity(self, width: int) -> int:
        limits = [self.batch_size, self.max_tokens and self.max_tokens // max(1, width)]
        return min(limit for limit in limits if limit)

    def _cut(self, start: int, stop: int, capacity: Callable[[int], int], last: bool) -> tuple[list[Any], int]:
        """(start, size, capacity) of the batches in a stretch of the order, and where the rows to carry begin."""
        batches = []
        while start < stop:
            slots = capacity(start)
            if start + slots > stop and (not last or self.last_batch == "discard"):
                break
            batches.append((start, min(slots, stop - start), slots))
            start += slots
        return batches, stop if last else start

    def _sorted(self, rows: Array, lengths: Array, widths: Array, last: bool) -> tuple[Array, list[list[Any]], Array]:
        """Longest first. Under a fixed size it is the latest rows that are left over, not always the shortest."""
        full = len(rows) if self.max_tokens or not self.batch_size else len(rows) - len(rows) % self.batch_size
        head = rows[:full]
        order = np.concatenate([head[_argsort(lengths.max() - lengths.take(head))], rows[full:]])
        widest = np.maximum.accumulate(widths.take(order)[::-1])[::-1]
        batches, end = self._cut(0, len(order), lambda start: self._capacity(int(widest[start])), last)
        return order, [batches], order[end:]

    def _bucketed(self, rows: Array, buckets: Array, widths: Array, last: bool) -> tuple[Array, list[list[Any]], Array]:
        order = rows[_argsort(buckets.take(rows))]
        edges = [0, *(np.flatnonzero(np.diff(buckets.take(order))) + 1).tolist(), len(order)]
        runs, rest = [], [order[:0]]
        for start, stop in pairwise(edges if len(order) else ()):
            slots = self._capacity(int(widths[order[start]]))
            batches, end = self._cut(start, stop, lambda start, slots=slots: slots, last)  # type: ignore[misc]
            runs.append(batches)
            rest.append(order[end:stop])
        return order, runs, np.concatenate(rest)

    def _batches(self, window: Window, stage: Any, order: Array, buckets: list[list[Any]]) -> Grouped | None:
        total = sum(map(len, buckets))
        if not total:
            return None
        run = min(RUN, 1 << max(0, total.bit_length() - 4))  # few batches would hardly be mixed in long runs
        runs = [batches[start : start + run] for batches in buckets for start in range(0, len(batches), run)]
        shuffled = permutation(len(runs), fold(fold(self.key, window.epoch), window.start)).tolist()
        starts, sizes, slots = np.array([batch for which in shuffled for batch in runs[which]]).T
        rows = window.rows.take(order.take(run_indices(starts, sizes)))
        return Grouped(stage, rows, offsets_of(sizes), slots if self.last_batch == "pad" else None)

    def options(self) -> Sequence[Any]:
        measurer = self.measurer
        boundaries = measurer.boundaries and [each.tolist() for each in measurer.boundaries.lists.values()]
        return (
            self.batch_size,
            self.max_tokens,
            None if callable(measurer.by) else measurer.by,
            boundaries,
            self.last_batch,
        )


def bucketed(
    parent: Node,
    size: int | None,
    max_tokens: int | None,
    by: Any,
    boundaries: Any,
    pad: Any,
    last_batch: str,
    seed: int | None,
) -> Bucket:
    if size is None and max_tokens is None:
        raise ValueError("bucket_batch() needs batch_size=, max_tokens= or both")
    size = None if size is None else whole("batch_size", size, 1)
    max_tokens = None if max_tokens is None else whole("max_tokens", max_tokens, 1)
    pad = normalised(pad)
    measurer = Measurer(by, pad, None if boundaries is None else Boundaries(boundaries))
    return Bucket(parent, seed, size, max_tokens, measurer, pad, choice("last_batch", last_batch, LAST_BATCH))


def _argsort(values: Array) -> Array:
    """Stable, and by radix where the values are small."""
    return np.argsort(values.astype(np.min_scalar_type(int(values.max(initial=0)))), kind="stable")
