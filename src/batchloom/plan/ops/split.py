"""split: disjoint parts that stay the same in every epoch."""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from batchloom.columns.forms import Array
from batchloom.order.arguments import checked_weights
from batchloom.order.hashing import fold, stage_key, uniform
from batchloom.order.permutation import permutation
from batchloom.order.quota import Quota
from batchloom.plan.node import Node, count_of, node
from batchloom.plan.ops.select import Select
from batchloom.plan.ops.shuffle import Shuffle
from batchloom.plan.ops.slice import Slice
from batchloom.plan.paging import pages_of
from batchloom.plan.side_reads import label_codes
from batchloom.plan.windowed import Step, Window, Windowed


@node
class SplitOrder(Shuffle):
    """The order that parts are cut from. It is unrelated to that of a `shuffle` with the same seed."""

    kind = "split"


@node
class StreamPart(Windowed):
    """The rows of a stream that a quota schedule gives to `part`."""

    kind = "split"
    fractions: tuple[float, ...]
    part: int
    key: int

    def step(self, window: Window) -> Step:
        parts = [part for part, fraction in enumerate(self.fractions) if fraction]
        quota = Quota([self.fractions[part] for part in parts], self.key)
        dealt = quota.deal(np.arange(window.start, window.start + len(window.rows)))
        return Step(next((window.rows.take(rows) for source, rows, _ in dealt if parts[source] == self.part), None))

    def options(self) -> Sequence[Any]:
        return *self.fractions, self.part, self.key


def checked_fractions(fractions: Sequence[float], length: int | None) -> Array:
    """Fractions that sum to 1, from such or from counts that sum to the length."""
    if not hasattr(fractions, "__len__"):
        raise TypeError(f"split() takes one fraction for each part, such as [0.9, 0.1], not {fractions!r}")
    values = checked_weights("fractions", fractions, len(fractions), "parts")
    total = float(values.sum())
    if abs(total - 1) > 1e-6 and not (total == length and (values % 1 == 0).all()):
        raise ValueError(f"fractions must sum to 1, but {values.tolist()} sum to {total:g}")
    return values / total


def split_stream(parent: Node, fractions: Array, seed: int) -> list[Node]:
    key = stage_key("split", seed)
    return [StreamPart(parent, tuple(fractions.tolist()), part, key) for part in range(len(fractions))]


def split_indexed(parent: Node, fractions: Array, seed: int, shuffle: bool, stratify: Any, group: Any) -> list[Node]:
    length = count_of(parent)
    exact = fractions * length
    sizes = np.floor(exact + 1e-9).astype(np.int64)
    sizes[np.argsort(sizes - exact, kind="stable")[: length - sizes.sum()]] += 1
    edges = [0, *accumulate(sizes.tolist())]
    paged = pages_of(parent) is not None  # then it is cheap to read only in order, so its parts keep that
    if stratify is None and group is None:
        if shuffle and paged:
            order = permutation(length, int(SplitOrder(parent, seed, reshuffle=False).epoch_key(0)))
            return [Select(parent, np.sort(order[start:stop])) for start, stop in pairwise(edges)]
        source = SplitOrder(parent, seed, reshuffle=False) if shuffle else parent
        return [Slice(source, start, stop) for start, stop in pairwise(edges)]

    # Units are groups, or single rows. Each class's units are spread evenly along a line, which is then cut.
    key = stage_key("split", seed)
    units = (
        np.arange(length) if group is None else np.unique(label_codes(parent, group, "group"), return_inverse=True)[1]
    )
    weights = np.bincount(units)
    classes = np.zeros(len(weights), np.int64)
    if stratify is not None:
        classes[units[::-1]] = label_codes(parent, stratify, "stratify")[::-1] + 1
    order = permutation(len(weights), key) if shuffle else np.arange(len(weights))
    order = order[np.argsort(classes[order], kind="stable")]
    weight, label = weights[order], classes[order]
    totals = np.bincount(label, weight)
    before = weight.cumsum() - weight - (totals.cumsum() - totals)[label]
    line = order[np.argsort((before + weight * uniform(fold(key, label))) / totals[label], kind="stable")]
    ends = weights[line].cumsum()
    cuts = _spread(np.searchsorted(ends - weights[line] / 2, edges), sizes > 0)
    part_of = np.empty(len(weights), np.int64)
    part_of[line] = np.repeat(np.arange(len(sizes)), np.diff(cuts))
    rows = permutation(length, fold(key, 0)) if shuffle and not paged else np.arange(length)
    parts = part_of[units[rows]]
    return [Select(parent, rows[parts == part]) for part in range(len(sizes))]


def _spread(cuts: Array, wanted: Array) -> Array:
    """`cuts`, moved as little as it takes to give each `wanted` part a group."""
    if wanted.sum() > cuts[-1]:
        raise ValueError(f"cannot split {cuts[-1]} groups into {wanted.sum()} parts. Use fewer parts, or finer groups.")
    for part in range(len(wanted) - 1):
        cuts[part + 1] = min(max(cuts[part + 1], cuts[part] + wanted[part]), cuts[-1] - wanted[part + 1 :].sum())
    return cuts
