"""The one mechanism behind everything that changes the count of rows, or their order in a stream.

Inputs are taken a window at a time. An operation is a pure function of a window and of the rows that
the last one carried over. The cursor is the window, the carry and the number of outputs delivered.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from typing import Any, ClassVar, NamedTuple

import numpy as np

from batchloom.blocks.block import Block, Effort, Ready, Stage
from batchloom.blocks.combined import join
from batchloom.blocks.origins import Origins
from batchloom.blocks.scope import Scope
from batchloom.columns.column import Column, Rows, pick
from batchloom.columns.forms import Array
from batchloom.plan.chunks import Chunk, Cursor, Locator, Tape, stream_too_short
from batchloom.plan.node import Length, NoLength, Unary, is_endless, node
from batchloom.plan.walk import Job, Walk

Notes = dict[Hashable, Array]
"""What an operation has to know of its inputs, such as their lengths: arrays with one entry a row."""
NOTHING = np.empty(0, np.int64)


class Noting(NamedTuple):
    """A job's result: the notes, and the rows if they had to be computed and should not be again."""

    notes: Notes
    column: Column | None


class Noted(Block):
    """Rows with their notes."""

    __slots__ = ("block", "effort", "notes")

    def __init__(self, block: Block, notes: Notes) -> None:
        self.block, self.notes, self.effort = block, notes, block.effort

    @property
    def origins(self) -> Origins:
        return self.block.origins

    def __len__(self) -> int:
        return len(self.block)

    def take(self, rows: Rows) -> Noted:
        return Noted(self.block.take(rows), {key: pick(note, rows) for key, note in self.notes.items()})

    def compute(self, scope: Scope) -> Column:
        return self.block.compute(scope)

    def merge_key(self) -> Hashable:
        return Noted

    def merge(self, blocks: Sequence[Noted]) -> Noted:
        notes = {}
        for key, example in {key: note for block in blocks for key, note in block.notes.items()}.items():
            parts = [block.notes.get(key, np.zeros(len(block), example.dtype)) for block in blocks]
            notes[key] = np.concatenate(parts)
        return Noted(join([block.block for block in blocks]), notes)


class Window(NamedTuple):
    """What one step sees: the `carried` rows, then the window, whose first row is input number `start`."""

    rows: Block
    notes: Notes
    carried: int
    start: int
    last: bool
    epoch: int
    memo: Any
    """JSON that the step before left."""


class Step(NamedTuple):
    outputs: Iterable[Block]
    carry: Array = NOTHING
    """Rows of the window to hand on: ascending, unless the operation can `recall` them."""
    memo: Any = None


@node
class Windowed(Unary):
    recalls: ClassVar[bool] = False
    """Whether the carry follows from counts alone, so that a cursor need not list it."""

    def length(self) -> Length:
        length = self.parent.length()
        if length == 0 or is_endless(length):
            return length
        return NoLength(f"the count after {self.kind}() depends on the data")

    def job(self) -> Job | None:
        """What makes the `Noting` of a block, if the operation needs notes."""
        return None

    def stages(self) -> Sequence[Stage]:
        job = self.job()
        return () if job is None else (job,)

    def input_size(self, wanted: int) -> int:
        """How many inputs to ask for at a time, when `wanted` outputs are."""
        return wanted

    def next_window(self, tape: Tape) -> tuple[int, bool]:
        """How many rows the next window takes, and whether it is the last.

        By default, what has arrived: that suits operations whose outputs do not depend on the window.
        """
        buffered = tape.fill(1)
        return buffered, not buffered

    def step(self, window: Window) -> Step:
        raise NotImplementedError

    def recall(self, oldest: int, start: int, epoch: int) -> Array:
        """The numbers of the inputs that are carried into the window at `start`."""
        raise NotImplementedError

    def chunks(self, walk: Walk, cursor: Cursor) -> Iterator[Chunk]:
        start, inner, anchors, memo, skip = cursor or (0, None, [], None, 0)
        tape, carry, numbers, sources = self._restore(walk, start, inner, anchors)
        last = False
        while not last:
            count, last = self.next_window(tape)
            start = tape.row
            place = _Place(start, tape.cursor, numbers, sources, memo, self.recalls)
            parts = carry
            if count:
                fresh = tape.take(count)
                parts, sources = [*carry, fresh.block], [*sources, (start, fresh.places())]
            if not parts:
                return
            window = join(parts)
            assert isinstance(window, Noted)
            outputs, kept, memo = self.step(
                Window(window.block, window.notes, len(numbers), start, last, walk.epoch, memo)
            )
            if len(kept):
                carry = [window.take(kept)]
                numbers = np.concatenate([numbers, np.arange(start, start + count)]).take(kept)
                open_ = np.bincount(np.searchsorted([first for first, _ in sources], numbers, "right") - 1)
                sources = [sources[which] for which in np.flatnonzero(open_).tolist()]
            else:
                carry, numbers, sources = [], NOTHING, []
            made = 0
            for block in outputs:
                if skip < len(block):
                    yield Chunk(block, place, made).cut(skip, len(block))
                made, skip = made + len(block), max(0, skip - len(block))

    def _inputs(self, walk: Walk, cursor: Cursor) -> Iterator[Chunk]:
        job = self.job()
        by_column = walk.by_column if job is None else job.effort < Effort.PER_SAMPLE
        chunks = self.parent.chunks(walk._replace(size=self.input_size(walk.size), by_column=by_column), cursor)
        if job is None:
            yield from (chunk.holding(Noted(chunk.block, {})) for chunk in chunks)
            return
        for chunk, noting in walk.runner.each(job, chunks, self.parent.source_rows):
            yield chunk.holding(self.noted(chunk.block, noting, walk))

    def noted(self, block: Block, noting: Noting, walk: Walk) -> Noted:
        return Noted(block if noting.column is None else Ready(noting.column, walk.origins(block)), noting.notes)

    def _restore(
        self, walk: Walk, start: int, inner: Cursor, anchors: list[Any]
    ) -> tuple[Tape, list[Block], Array, list[tuple[int, Locator]]]:
        """A tape at `start`, the carried rows, their numbers, and the places of the windows that they are from."""
        first, cursor = anchors[0][:2] if anchors else (start, inner)
        tape = Tape(partial(self._inputs, walk), cursor, first)
        if not anchors:
            return tape, [], NOTHING, []
        numbers = self.recall(first, start, walk.epoch) if self.recalls else NOTHING
        parts, sources, found = [], [], []
        for first, cursor, offsets in anchors:
            wanted = np.sort(numbers) if self.recalls else first + np.array(offsets)
            found.append(wanted)
            tape.seek(first, cursor, self.traits.seekable)
            while len(wanted):
                if not tape.fill(1):
                    raise stream_too_short()
                row = tape.row
                chunk = tape.take(min(tape.buffered, int(wanted[-1]) + 1 - row))
                here = int(wanted.searchsorted(tape.row))
                parts.append(chunk.block.take(wanted[:here] - row))
                sources.append((row, chunk.places()))
                wanted = wanted[here:]
        tape.seek(start, inner, self.traits.seekable)
        carry, ascending = join(parts), np.concatenate(found)
        if self.recalls:
            return tape, [carry.take(ascending.searchsorted(numbers))], numbers, sources
        return tape, [carry], ascending, sources


class _Place:
    """The cursors within one window's outputs. The part that they share is worked out at most once."""

    def __init__(
        self, start: int, cursor: Any, numbers: Array, sources: list[tuple[int, Locator]], memo: Any, recalls: bool
    ) -> None:
        self.start, self.cursor, self.memo, self.recalls = start, cursor, memo, recalls
        self.numbers, self.sources = numbers, sources

    @cached_property
    def shared(self) -> list[Any]:
        numbers = self.numbers
        if self.recalls and len(numbers):
            numbers = numbers.min(keepdims=True)
        starts = [first for first, _ in self.sources]
        anchors = []
        for (first, places), rows in zip(
            self.sources, np.split(numbers, numbers.searchsorted(starts[1:])), strict=False
        ):
            if len(rows):
                anchors.append([int(rows[0]), places(int(rows[0]) - first), (rows - rows[0]).tolist()])
        return [self.start, self.cursor(), anchors, self.memo]

    def __call__(self, delivered: int) -> Cursor:
        return [*self.shared, delivered]


def fixed_window(tape: Tape, size: int) -> tuple[int, bool]:
    buffered = tape.fill(size)
    return min(buffered, size), buffered < size


def budget_window(tape: Tape, size: int, budgets: Mapping[Hashable, int]) -> tuple[int, bool]:
    """At most `size` rows, ending with the one that brings the sum of any note to its budget."""
    count, seen, left = 0, 0, dict(budgets)
    while count < size:
        if tape.fill(count + 1) == count:
            return count, True
        block = tape.chunks[seen].block
        assert isinstance(block, Noted)
        rows = min(len(block), size - count)
        sums = {note: block.notes[note][:rows].cumsum() for note in left if note in block.notes}
        if (reached := min((int(each.searchsorted(left[note])) for note, each in sums.items()), default=rows)) < rows:
            return count + reached + 1, False
        left.update((note, left[note] - int(each[-1])) for note, each in sums.items())
        count, seen = count + rows, seen + 1
    return count, False
