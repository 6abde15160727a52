"""Dealing one global sequence of batches to ranks, so that all take the same number of steps."""

import heapq
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from batchloom.blocks.block import Block
from batchloom.blocks.grouped import Grouped
from batchloom.blocks.stages.collate import Collate
from batchloom.columns.kernels import offsets_of
from batchloom.plan.chunks import Chunk, Cursor, Locator, Tape, stream_too_short
from batchloom.plan.node import Node
from batchloom.plan.positions import Positions
from batchloom.plan.walk import Walk


class Ranks(NamedTuple):
    rank: int = 0
    world: int = 1
    last_batch: str = "keep"
    """What to do with a last step that has too few batches."""
    unseeded: bool = False
    """Whether the loader has no seed of its own, so that each rank's differs."""

    def steps(self, elements: int) -> int:
        return elements // self.world if self.last_batch == "discard" else -(-elements // self.world)


def deal(plan: Node, walk: Walk, cursor: Cursor, ranks: Ranks) -> Iterator[Chunk]:
    """This rank's elements, one a step, under a cursor that is the same on every rank.

    The cursor is the plan's and a tail. The tail is None, except among batches that were dealt again:
    then the plan's cursor stays at their start, and the tail holds the batch size and the sizes still to come.
    """
    inner, tail = cursor or (None, None)
    world = ranks.world
    if world == 1 and tail is None:
        for chunk in plan.chunks(walk, inner):
            yield Chunk(chunk.block, partial(_step_cursor, chunk.locator, chunk.offset, 1))
        return
    if cursor is None and ranks.last_batch == "keep":
        _check_tail(plan, walk, world)
    tape = Tape(partial(plan.chunks, walk._replace(size=world)), inner)
    if tail is None:
        while tape.fill(2 * world) >= 2 * world:
            yield _mine(tape.take((tape.buffered - world) // world * world), ranks)
    elif not tail[1]:
        return
    buffered = tape.fill(1 << 62)
    if tail is None and (buffered % world == 0 or ranks.last_batch != "keep"):
        if buffered >= world:
            yield _mine(tape.take(buffered // world * world), ranks)
        if tape.buffered and ranks.last_batch == "pad":
            chunk = tape.take(tape.buffered)
            count = len(chunk.block)
            block = chunk.block.take(np.array([min(ranks.rank, count - 1)]))
            mine = block if ranks.rank < count else filler(block)
            yield Chunk(mine, partial(_step_cursor, chunk.locator, chunk.offset, count))
    elif buffered:
        chunk, made = tape.take(buffered), list[Any]()
        block = _regrouped(chunk.block, partial(_evened, world, tail, made), world)
        locator = partial(_tail_cursor, chunk.at(0), made[0], made[1], world)
        yield Chunk(block.take(np.arange(ranks.rank, len(block), world)), locator)
    else:
        raise stream_too_short()


def _step_cursor(locator: Locator, offset: int, stride: int, step: int) -> Cursor:
    return [locator(offset + step * stride), None]


def _tail_cursor(start: Cursor, size: int | None, sizes: list[int], world: int, step: int) -> Cursor:
    return [start, [size, sizes[step * world :]]]


def _mine(chunk: Chunk, ranks: Ranks) -> Chunk:
    block = chunk.block.take(np.arange(ranks.rank, len(chunk.block), ranks.world))
    return Chunk(block, partial(_step_cursor, chunk.locator, chunk.offset, ranks.world))


def _check_tail(plan: Node, walk: Walk, world: int) -> None:
    """Raise now what the end of the epoch would, if the plan can tell."""
    length = plan.length()
    if plan.traits.indexed and isinstance(length, int) and length % world:
        last = np.arange(max(0, length // world - 1) * world, length)
        _regrouped(plan.read(Positions(last, walk.epoch)), partial(_evened, world, None, []), world)


def _regrouped(block: Block, arrange: Any, world: int) -> Block:
    regrouped = block.regroup(arrange)
    if regrouped is None:
        raise _indivisible(len(block), world)
    return regrouped


def _indivisible(count: int, world: int) -> ValueError:
    return ValueError(
        f"the last step has only {count % world} elements for {world} ranks, and they are not batches that can be "
        "dealt again. End the plan with its batching, or pass DataLoader(last_batch='discard') to drop that step."
    )


def filler(block: Block) -> Block:
    """The same batches with every row marked invalid."""
    return _regrouped(block, lambda real: Grouped(real.stage, real.child, real.bounds, real.slots, filler=True), 1)


def _evened(world: int, tail: Any, made: list[Any], batches: Grouped) -> Grouped:
    """The same rows in a number of batches that `world` divides. Leaves the batch size and their sizes in `made`."""
    stage, rows, sizes = batches.stage, batches.child, batches.sizes.tolist()
    if not isinstance(stage, Collate):
        raise _indivisible(len(sizes), world)
    if tail is not None:
        size, sizes = tail
        count = sum(sizes)
        rows = rows.take(slice(len(rows) - count, len(rows)))
        if stage.size is not None and (size != stage.size or len(sizes) % world):
            sizes = [min(stage.size, count - start) for start in range(0, count, stage.size)]
    if len(sizes) % world:
        settled = max(0, len(sizes) // world - 1) * world
        last, wanted = sizes[settled:], -(-len(sizes) // world) * world - settled
        if sum(last) < wanted:
            raise ValueError(
                f"the last {sum(last)} samples cannot give each of {world} ranks a batch in each of its last "
                f"{wanted // world} steps. Use last_batch='pad' to fill them up, or 'discard' to drop the last."
            )
        sizes = sizes[:settled] + (_split_only(last, wanted) if stage.size is None else _even(sum(last), wanted))
    made += stage.size, sizes
    return Grouped(stage, rows, offsets_of(np.array(sizes)))


def _even(rows: int, batches: int) -> list[int]:
    return [rows // batches + (batch < rows % batches) for batch in range(batches)]


def _split_only(sizes: list[int], wanted: int) -> list[int]:
    """Rows of different buckets may not share a batch, so the largest batches are divided."""
    parts = [1] * len(sizes)
    largest = [(-float(size), batch) for batch, size in enumerate(sizes)]
    heapq.heapify(largest)
    for _ in range(wanted - len(sizes)):
        batch = largest[0][1]
        parts[batch] += 1
        heapq.heapreplace(largest, (-sizes[batch] / parts[batch], batch))
    return [piece for size, count in zip(sizes, parts, strict=True) for piece in _even(size, count)]
