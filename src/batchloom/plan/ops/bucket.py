"""bucket_batch: batches of rows of like length."""

import math
from collections.abc import Callable, Hashable, Mapping
from dataclasses import field
from functools import cache, cached_property
from itertools import pairwise, repeat
from numbers import Real
from typing import Any

import numpy as np

from batchloom.blocks.block import Effort, RowStage, Stage
from batchloom.blocks.grouped import Grouped
from batchloom.blocks.stages.collate import Collate
from batchloom.columns.column import good_rows
from batchloom.columns.failure import Failure
from batchloom.columns.forms import Array
from batchloom.columns.kernels import offsets_of, run_indices
from batchloom.columns.layout import FieldError
from batchloom.columns.pad import normalised, which_axis
from batchloom.order.arguments import choice, whole
from batchloom.order.hashing import fold
from batchloom.order.permutation import permutation
from batchloom.plan.chunks import Tape
from batchloom.plan.facts import Access, By, Facts, Gives, Neighbours
from batchloom.plan.node import UNSIGNED, Batching, Node, Seeded, node
from batchloom.plan.ops.batch import LAST_BATCH
from batchloom.plan.ops.measure import BYTES, LOAD, SCALE, Boundaries, Measurer, Varying, chosen, longest, noted
from batchloom.plan.side_reads import after_failures, failures_in
from batchloom.plan.walk import Job
from batchloom.plan.windowed import Notes, Step, Window, Windowed, budget_window

WINDOW_BATCHES = 128
"""How many batches' worth of rows are sorted together. More wastes less on padding, and mixes less."""
MAX_WINDOW_ROWS = 1 << 16
WINDOW_BYTES = 1 << 27
"""The most that a window holds of samples that code has made."""
RUN = 8
"""How many batches of one bucket follow each other, so that the ranks of a step get like work."""


@node
class Bucket(Windowed, Seeded, Batching):
    """The carry is the buckets that are not full yet; the memo, the fields that have been seen to vary."""

    kind = "bucket_batch"
    facts = Facts(Access.IN_ORDER, Gives.BATCHES, By.DATA | By.SEED | By.EPOCH, Neighbours.NEW, False, None, None)
    seed: int | None
    batch_size: int | None
    max_tokens: Any
    by: Any
    boundaries: Boundaries | None
    pad: Any
    last_batch: str
    measurer: Measurer = field(metadata=UNSIGNED)

    @property
    def source_rows(self) -> int:
        return (self.batch_size or 64) * self.parent.source_rows

    @property
    def collate(self) -> Collate:
        return Collate(self.kind, self.last_batch, None, self.pad)

    def job(self) -> Job:
        return self.measurer

    def input_size(self, wanted: int) -> int:
        return 256

    def next_window(self, tape: Tape) -> tuple[int, bool]:
        budgets: dict[Hashable, int] = {BYTES: WINDOW_BYTES}
        if self.max_tokens is not None:
            largest = max(self.measurer.budgets.values(), default=self.max_tokens)
            budgets[LOAD] = math.ceil(WINDOW_BATCHES * SCALE * largest)
        return budget_window(tape, WINDOW_BATCHES * self.batch_size if self.batch_size else MAX_WINDOW_ROWS, budgets)

    @cached_property
    def _collate(self) -> Callable[[tuple[str, ...]], Stage]:
        boundaries, last_batch, pad = self.boundaries, self.last_batch, self.pad
        return cache(lambda names: Collate("bucket_batch", last_batch, None, pad, None, Varying(boundaries, names)))

    def step(self, window: Window) -> Step:
        failures = failures_in(window)
        rows = good_rows(len(window.rows), failures)
        if not len(rows):
            return Step(after_failures(window, failures, None), memo=window.memo)
        notes = {key: note.take(rows) for key, note in window.notes.items()} if failures else window.notes
        names, keyed, budgeted = (noted(notes, kind) for kind in ("length", "over", "budget"))
        varying = sorted({*(window.memo or ()), *(name for name in names if np.ptp(notes["length", name]))})
        _check_axes(notes, [name for name in [*chosen(notes), *budgeted] or names if name not in varying])
        boundaries = self.boundaries
        per_field = boundaries is not None and boundaries.per_field
        if boundaries is not None and per_field and len(keyed) < len(boundaries.lists):
            raise FieldError(f"boundaries= names {[*boundaries.lists]}, but the sequences are {', '.join(names)}")
        used = (
            chosen(notes) or (keyed if per_field else budgeted or [name for name in names if name in varying]) or names
        )
        keyed = keyed if per_field else [name for name in used if name in keyed]
        budgets = {name: notes["budget", name][0].item() for name in budgeted}
        budgets = budgets or dict.fromkeys(used if self.max_tokens else (), self.max_tokens)

        refused = self._refused(window, notes, rows, budgets, keyed)
        fit = good_rows(len(rows), refused)
        failures.update({int(rows[row]): failure for row, failure in refused.items()})
        capacities = np.full(len(rows), self.batch_size or 1 << 62)
        for name, budget in budgets.items():
            np.minimum(capacities, _fitting(budget, notes["width", name]), out=capacities)
        if boundaries is None:
            lengths = notes[LOAD] if used is budgeted else longest(notes["length", name] for name in used)
            order, runs, rest = self._sorted(fit, lengths, capacities, window.last)
        else:
            buckets = longest(notes["width", name] for name in used)
            for widths in (notes["width", name] for name in keyed if per_field):
                buckets = np.unique(buckets * (widths.max() + 1) + widths, return_inverse=True)[1]
            order, runs, rest = self._bucketed(fit, buckets, capacities, window.last)
        known = {*varying, *used, *keyed} if boundaries else {*varying} & {*noted(notes, "axes")}
        batches = self._batches(window, self._collate(tuple(sorted(known))), rows.take(order), runs)
        return Step(after_failures(window, failures, batches), np.sort(rows[rest]), varying)

    def _refused(
        self, window: Window, notes: Notes, rows: Array, budgets: dict[str, float], keyed: list[str]
    ) -> dict[int, Failure]:
        checks = [(name, notes["over", name], "the last boundary. Add a larger one") for name in keyed]
        for name, budget in budgets.items():
            checks.append((name, notes["width", name] > budget, f"max_tokens={budget} once padded. Raise that"))
        refused = {}
        for name, over, limit in checks:
            for row in np.flatnonzero(over).tolist():
                origins = window.rows.take(rows[row : row + 1]).origins
                cause = (
                    f"{origins.name(0)} has length {notes['length', name][row]} in {name}, which is more than {limit}"
                )
                refused[row] = origins.failure(0, ValueError(f"{cause}, or cut or filter long samples."), self.kind)
        return refused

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

    def _sorted(
        self, rows: Array, lengths: Array, capacities: Array, last: bool
    ) -> tuple[Array, list[list[Any]], Array]:
        """Longest first. Under a fixed size it is the latest rows that are left over, not always the shortest."""
        full = len(rows) if self.max_tokens or not self.batch_size else len(rows) - len(rows) % self.batch_size
        head = rows[:full]
        order = np.concatenate([head[_argsort(lengths.max() - lengths.take(head))], rows[full:]])
        fewest = np.minimum.accumulate(capacities.take(order)[::-1])[::-1]
        batches, end = self._cut(0, len(order), fewest.item, last)
        return order, [batches], order[end:]

    def _bucketed(
        self, rows: Array, buckets: Array, capacities: Array, last: bool
    ) -> tuple[Array, list[list[Any]], Array]:
        order = rows[_argsort(buckets.take(rows))]
        edges = [0, *(np.flatnonzero(np.diff(buckets.take(order))) + 1).tolist(), len(order)]
        runs, rest = [], [order[:0]]
        for start, stop in pairwise(edges if len(order) else ()):
            slots = int(capacities.take(order[start:stop]).min())
            short = stop - (stop - start) % slots
            batches, end = self._cut(short, stop, lambda start, slots=slots: slots, last)  # type: ignore[misc]
            runs.append([*zip(range(start, short, slots), repeat(slots), repeat(slots)), *batches])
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


def bucketed(
    parent: Node,
    size: int | None,
    max_tokens: Any,
    by: Any,
    boundaries: Any,
    pad: Any,
    last_batch: str,
    seed: int | None,
) -> Bucket:
    if size is None and max_tokens is None:
        raise ValueError("bucket_batch() needs batch_size=, max_tokens= or both")
    size = None if size is None else whole("batch_size", size, 1)
    if isinstance(max_tokens, Mapping) and max_tokens:
        max_tokens = {key: _budget(f"max_tokens[{key!r}]", value) for key, value in max_tokens.items()}
    elif max_tokens is not None:
        max_tokens = _budget("max_tokens", max_tokens)
    pad, boundaries = normalised(pad), None if boundaries is None else Boundaries(boundaries)
    measurer = Measurer(by, max_tokens, pad, boundaries)
    measurer.weighs = _must_be_made(parent, measurer.field)
    return Bucket(
        parent, seed, size, max_tokens, by, boundaries, pad, choice("last_batch", last_batch, LAST_BATCH), measurer
    )


def _budget(name: str, value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(f"{name} must be a number, not {value!r}")
    if not 0 < float(value) < 1 << 40:
        raise ValueError(f"{name} must be above 0 and below 2**40, not {value}")
    return int(float(value)) if float(value) % 1 == 0 else float(value)


def _must_be_made(plan: Node, field: Hashable) -> bool:
    """Whether code has to make the samples before `field`, or with None all their fields, can be measured."""
    access, gives, order, *_ = plan.facts
    if access is Access.STORED or (gives is Gives.NEW and access is not Access.AT_RANDOM):
        return access is not Access.STORED
    field = None if By.DATA in order else field  # it has had to look at the whole samples
    for stage in plan.stages():
        if (
            isinstance(stage, RowStage)
            and stage.effort > Effort.GATHER
            and (field is None or not stage.leaves_alone(field))
        ):
            return True
    if gives is Gives.SIDE_BY_SIDE:
        return (any if field is None else all)(_must_be_made(parent, None) for parent in plan.parents)
    return any(_must_be_made(parent, field) for parent in plan.parents)


def _check_axes(notes: Notes, constant: list[str]) -> None:
    """A field that varies, though not in its first axis, is not measured by that."""
    for name in set(constant) & set(noted(notes, "axes")):
        shapes = np.column_stack(
            [note for key, note in notes.items() if isinstance(key, tuple) and key[:2] == ("size", name)]
        )
        if (other := (shapes != shapes[0]).any(axis=1)).any():
            raise which_axis(name, shapes[0].tolist(), shapes[other.argmax()].tolist())


def _fitting(budget: float, widths: Array) -> Array:
    """The most rows of each width whose sum is within `budget`."""
    widths = np.where(widths > 0, widths, 1)
    if widths.dtype.kind != "f":
        return int(budget) // widths
    rows = np.minimum(np.floor(budget / widths), 1 << 40)
    return (rows - (rows * widths > budget)).astype(np.int64)


def _argsort(values: Array) -> Array:
    """Stable, and by radix where the values are small."""
    if values.dtype.kind == "f":
        return np.argsort(values, kind="stable")
    return np.argsort(values.astype(np.min_scalar_type(int(values.max(initial=0)))), kind="stable")
