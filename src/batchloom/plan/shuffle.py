"""shuffle: a permutation of indexed data, or a sliding buffer over a stream."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from batchloom.blocks.block import Block
from batchloom.columns.forms import Array
from batchloom.order.hashing import Key, fold
from batchloom.order.permutation import permutation, permute
from batchloom.plan.chunks import Tape
from batchloom.plan.filter import random_access
from batchloom.plan.node import Length, Node, Seeded, Unary, count_of, is_endless, node
from batchloom.plan.positions import Positions
from batchloom.plan.windowed import Pool, Step, Windowed, fixed_window


class Reshuffling(Seeded):
    kind = "shuffle"
    reshuffle: bool

    @property
    def redraws(self) -> bool:
        return self.reshuffle

    def epoch_key(self, epoch: Key) -> Key:
        return fold(self.key, epoch if self.reshuffle else 0)


@node
class Shuffle(Unary, Reshuffling):
    kind = "shuffle"
    seed: int | None
    reshuffle: bool = True

    def read(self, positions: Positions) -> Block:
        key = self.epoch_key(positions.epoch)
        return self.parent.read(positions.at(permute(positions.numbers, count_of(self.parent), key)))

    def options(self) -> Sequence[Any]:
        return (self.reshuffle,)


@node
class BufferShuffle(Windowed, Reshuffling):
    """Each new row takes the place of a random one in a buffer, as in tf.data. The buffer is the carry."""

    kind = "shuffle"
    recalls = True
    seed: int | None
    reshuffle: bool
    size: int

    def length(self) -> Length:
        return self.parent.length()

    def input_size(self, wanted: int) -> int:
        return max(self.size // 2, 128)

    def window(self, tape: Tape) -> tuple[int, bool]:
        return fixed_window(tape, self.input_size(0))

    def _slots(self, numbers: Array, epoch: int) -> Array:
        return (fold(self.epoch_key(epoch), numbers) % np.uint64(self.size)).view(np.int64)

    def step(self, pool: Pool) -> Step:
        count = len(pool.rows)
        buffer, arriving = np.arange(min(count, self.size)), np.arange(self.size, max(count, self.size))
        slots = self._slots(arriving + (pool.start - pool.carried), pool.epoch)
        # A row pushes out the one that came to its slot before it: an earlier arrival, or else the buffer's.
        order = np.argsort(slots, kind="stable")
        leaving = slots.copy()
        follows = np.flatnonzero(slots[order[1:]] == slots[order[:-1]])
        leaving[order[follows + 1]] = arriving[order[follows]]
        np.maximum.at(buffer, slots, arriving)
        if not pool.last:
            return Step(pool.rows.take(leaving), buffer)
        rest = buffer[permutation(len(buffer), int(fold(self.epoch_key(pool.epoch), 0)))]
        return Step(pool.rows.take(np.concatenate([leaving, rest])))

    def recall(self, oldest: int, start: int, epoch: int) -> Array:
        buffer, arrived = np.arange(min(start, self.size)), np.arange(max(oldest, self.size), start)
        np.maximum.at(buffer, self._slots(arrived, epoch), arrived)
        return buffer

    def options(self) -> Sequence[Any]:
        return self.reshuffle, self.size


def shuffled(plan: Node, buffer_size: int | None, seed: int | None, reshuffle: bool) -> Node:
    """The fullest shuffle that `plan` allows."""

    def full(each: Node) -> Node | None:
        if (pushed := each.shuffled(full)) is not None:
            return pushed
        indexed = None if is_endless(each.length()) else random_access(each)
        return None if indexed is None else Shuffle(indexed, seed, reshuffle)

    if (result := full(plan)) is not None:
        return result
    if buffer_size is None:
        raise ValueError(
            "this dataset is a stream, which can only be shuffled through a buffer. "
            "Pass shuffle(buffer_size), or cache() it first for a full shuffle."
        )
    return BufferShuffle(plan, seed, reshuffle, buffer_size)
