"""interleave: a row at a time from several of the datasets that a function opens."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from batchloom.blocks.block import Ready
from batchloom.blocks.combined import scattered
from batchloom.blocks.stages.calls import Function
from batchloom.columns.column import Objects
from batchloom.columns.failure import Failure
from batchloom.order.hashing import fold
from batchloom.plan.chunks import Chunk, Cursor, Locator, Tape, stream_too_short
from batchloom.plan.facts import Access, By, Facts, Gives, Neighbours
from batchloom.plan.graph import derived_seeds, for_pass
from batchloom.plan.node import (
    SCAN_ROWS,
    UNSIGNED,
    VALUES_ONLY,
    Length,
    Node,
    NoLength,
    Seeded,
    Unary,
    is_endless,
    node,
)
from batchloom.plan.walk import Walk


@dataclass(frozen=True)
class _Open:
    """The dataset of input `number`, which is at `source` in the parent."""

    number: int
    source: Cursor
    tape: Tape


@node
class Pieces(Unary):
    """What a function has made of one sample, if that is no dataset: as for `flat_map`, they may be its copies."""

    kind = "interleave"
    facts = Facts(Access.AT_RANDOM, Gives.SAME, By.POSITION, Neighbours.KEPT, True, None, None)

    def chunks(self, walk: Walk, cursor: Cursor) -> Iterator[Chunk]:
        return self.parent.chunks(walk, cursor)


@node
class Interleave(Unary, Seeded):
    """As in tf.data, a dataset that ends gives up its turn, and its slot is refilled in the next round."""

    kind = "interleave"
    facts = Facts(Access.IN_ORDER, Gives.NEW, By.DATA, Neighbours.NEW, False, None, None)
    name: str = field(metadata=UNSIGNED)
    fn: Function = field(metadata=VALUES_ONLY)
    open_plan: Callable[[Any], Node] = field(metadata=UNSIGNED)
    width: int
    seed: int | None = None
    """Seeds the stages of the inner datasets that have none."""

    def length(self) -> Length:
        length = self.parent.length()
        return length if length == 0 or is_endless(length) else NoLength("interleave() opens its datasets as it goes")

    def chunks(self, walk: Walk, cursor: Cursor) -> Iterator[Chunk]:
        inputs, slots, turn = self._restore(walk, cursor)
        while True:
            slot = slots[turn]
            if slot is None and inputs.fill(1):
                slot = slots[turn] = self._open(inputs, walk, None)
            if slot is None and not any(slots):
                return
            if slot is None or not slot.tape.fill(1):
                slots[turn], turn = None, (turn + 1) % self.width
                continue
            # The slots that have rows in hand, from this one on. If that is all of them, whole rounds go at once.
            ready: list[int] = []
            rounds = max(1, SCAN_ROWS // self.width)
            for place in [*range(turn, self.width), *range(turn)]:
                other = slots[place]
                if other is not None and other.tape.buffered:
                    ready.append(place)
                    rounds = min(rounds, other.tape.buffered)
                elif other is not None or inputs.fill(1):
                    rounds = 1
                    break
            before = [None if each is None else (each.number, each.source, each.tape.cursor) for each in slots]
            taken = [each.tape.take(rounds) for place in ready if (each := slots[place]) is not None]
            block = scattered([(chunk.block, np.arange(rounds) * len(ready) + k) for k, chunk in enumerate(taken)])
            turn = (ready[-1] + 1) % self.width
            moving = {place: chunk.places() for place, chunk in zip(ready, taken, strict=True)}
            yield Chunk(block, partial(_cursor, inputs.row, inputs.cursor, before, moving))

    def _open(self, inputs: Tape, walk: Walk, cursor: Cursor) -> _Open:
        number, chunk = inputs.row, inputs.take(1)
        sample = next(chunk.block.rows(walk.runner.scope()))
        if type(sample) is not Failure:
            given = self._attempt(chunk, self.open_plan, sample)
            # What is wrong with the plan is no fault of this sample's, so it cannot be skipped.
            sample = given if type(given) is Failure else walk.bind(given, derived_seeds(given, fold(self.key, number)))
        if type(sample) is not Failure:
            sample = self._attempt(chunk, partial(_prepared, walk), sample)
        if type(sample) is not Failure:
            inner = walk._replace(size=-(-walk.size // self.width))
            return _Open(number, chunk.at(0), Tape(partial(sample.chunks, inner), cursor))
        failed = Chunk(Ready(Objects([sample]), chunk.block.origins), int)
        return _Open(number, chunk.at(0), Tape(lambda cursor: iter(() if cursor else [failed]), cursor))

    def _attempt(self, chunk: Chunk, call: Function, argument: Any) -> Any:
        try:
            return call(argument)
        except Exception as error:
            return chunk.block.origins.failure(0, error, self.name)

    def _restore(self, walk: Walk, cursor: Cursor) -> tuple[Tape, list[_Open | None], int]:
        opened, source, saved, turn = cursor or (0, None, [], 0)
        waiting = sorted((slot[0], place) for place, slot in enumerate(saved) if slot is not None)
        first, start = saved[waiting[0][1]][:2] if waiting else (opened, source)
        inputs = Tape(partial(self.parent.chunks, walk._replace(size=1)), start, first)
        slots: list[_Open | None] = [None] * self.width
        for number, place in waiting:
            inputs.seek(number, saved[place][1], self.parent.traits.seekable)
            if not inputs.fill(1):
                raise stream_too_short()
            slots[place] = self._open(inputs, walk, saved[place][2])
        inputs.seek(opened, source, self.parent.traits.seekable)
        return inputs, slots, turn


def _prepared(walk: Walk, plan: Node) -> Node:
    (plan := for_pass(plan)).prepare(walk._replace(epoch=0, size=1))
    return plan


def _cursor(opened: int, source: Any, slots: list[Any], moving: dict[int, Locator], row: int) -> Cursor:
    order = list(moving)
    saved: list[Any] = []
    for place, slot in enumerate(slots):
        if slot is None:
            saved.append(None)
        elif place in moving:
            saved.append([slot[0], slot[1], moving[place]((row + len(order) - 1 - order.index(place)) // len(order))])
        else:
            saved.append([slot[0], slot[1], slot[2]()])
    turn = (order[(row - 1) % len(order)] + 1) % len(slots) if row else order[0]
    return [opened, source(), saved, turn]
