"""sample: random draws, anew in each epoch."""

from collections.abc import Callable
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from batchloom.blocks.block import Block
from batchloom.columns.forms import Array
from batchloom.order.arguments import checked_weights
from batchloom.order.hashing import fold, uniform
from batchloom.order.permutation import permute
from batchloom.plan.facts import Access, By, Facts, Gives, Neighbours
from batchloom.plan.graph import unsettled
from batchloom.plan.node import Length, Node, Seeded, Unary, count_of, node
from batchloom.plan.positions import Positions
from batchloom.plan.side_reads import label_codes


@node
class Sample(Unary, Seeded):
    kind = "sample"
    seed: int | None
    count: int
    replace: bool
    weights: Array | None = None
    balance: Any = None
    """The field to balance, if its labels have to be read in each epoch because the parent's order changes."""

    @property
    def facts(self) -> Facts:
        order = By.SEED | By.EPOCH | (By.POSITION if self.balance is None else By.DATA)
        return Facts(Access.AT_RANDOM, Gives.SAME, order, Neighbours.NEW, self.replace, None, None)

    def length(self) -> Length:
        return self.count

    def read(self, positions: Positions) -> Block:
        length, key = count_of(self.parent), fold(self.key, positions.epoch)
        if self.weights is not None or self.balance is not None:
            numbers = positions.by_epoch(self._weighted)
        elif self.replace:
            numbers = (fold(key, positions.numbers) % np.uint64(length)).view(np.int64)
        else:
            numbers = permute(positions.numbers, length, key)
        return self.parent.read(positions.redrawn(numbers))

    def _weighted(self, epoch: int, draws: Array) -> Array:
        if not self.replace:
            return self._table(epoch).take(draws)
        totals = self._table(0 if self.balance is None else epoch)
        targets = uniform(fold(fold(self.key, epoch), draws)) * totals[-1]
        order = np.argsort(targets)  # in order, the searches share cache lines
        found = np.empty(len(draws), np.int64)
        found[order] = totals.searchsorted(targets[order], "right")
        return np.minimum(found, totals.searchsorted(totals[-1]))

    @cached_property
    def _table(self) -> Callable[[int], Array]:
        """By epoch: the running total of the weights or, without replacement, the draws themselves."""
        parent, fixed, balance, count, replace, key = (
            self.parent,
            self.weights,
            self.balance,
            self.count,
            self.replace,
            self.key,
        )

        @lru_cache(maxsize=2)
        def table(epoch: int) -> Array:
            weights = fixed if balance is None else balanced(parent, balance, fixed, epoch)
            assert weights is not None
            if replace:
                return (weights / weights.max()).cumsum()
            # Each sample waits for an exponential time at the rate of its weight; the first to arrive are drawn.
            with np.errstate(divide="ignore", invalid="ignore"):
                waits = np.log(-np.log1p(-uniform(fold(fold(key, epoch), np.arange(len(weights)))))) - np.log(weights)
            return np.argsort(waits, kind="stable")[:count]

        return table


def balanced(parent: Node, field: Any, weights: Array | None, epoch: int = 0) -> Array:
    """Weights that give each class the same total. Within a class they keep their proportions."""
    codes = label_codes(parent, field, "balance", epoch) + 1
    weights = (np.ones(len(codes)) if weights is None else weights) * (codes > 0)
    totals = np.bincount(codes, weights)
    return weights / np.where(totals > 0, totals, 1).take(codes)


def sampled(parent: Node, count: int, weights: Any, balance: Any, replace: bool, seed: int | None) -> Sample:
    length = available = count_of(parent)
    if weights is not None:
        weights = checked_weights("weights", weights, length, "samples")
    if balance is not None and unsettled(parent, values=True) is None:
        weights, balance = balanced(parent, balance, weights), None
    elif not isinstance(balance, str | int | None):
        balance = label_codes(parent, balance, "balance")
    if weights is not None:
        available = int(np.count_nonzero(weights))
    if count > available and not (replace and available):
        fix = "" if not available else " without replacement. Pass replace=True, or draw fewer"
        raise ValueError(f"cannot draw {count} of {available} samples{fix}.")
    return Sample(parent, seed, count, replace, weights, balance)
