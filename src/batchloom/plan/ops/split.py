"""split: disjoint parts that stay the same in every epoch."""

import zlib
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import field
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np

from batchloom.columns.forms import Array
from batchloom.order.arguments import checked_weights
from batchloom.order.hashing import fold, stage_key, uniform
from batchloom.order.permutation import permutation
from batchloom.order.quota import Quota
from batchloom.plan.chunks import Chunk, Cursor
from batchloom.plan.facts import Access, By, Facts, Gives, Neighbours, Pairing
from batchloom.plan.graph import pages_of
from batchloom.plan.leaks import check_inner
from batchloom.plan.node import UNSIGNED, Node, count_of, node
from batchloom.plan.ops.select import Select
from batchloom.plan.ops.shuffle import Shuffle
from batchloom.plan.ops.slice import Slice
from batchloom.plan.side_reads import label_codes
from batchloom.plan.walk import Walk
from batchloom.plan.windowed import NOTHING, Step, Window, Windowed

Wanted = Sequence[Sequence[int]]
"""For each dataset to make, the parts that it has."""


@node
class SplitOrder(Shuffle):
    """The order that parts are cut from. It is unrelated to that of a `shuffle` with the same seed."""

    kind = "split"

    @property
    def facts(self) -> Facts:
        return super().facts._replace(neighbours=Neighbours.PARTED)


@node
class Part(Select):
    kind = "split"
    pairing: Pairing | None = field(default=None, metadata=UNSIGNED)
    group: Hashable = field(default=None, metadata=UNSIGNED)
    """The field within whose groups it has rows that were neighbours."""

    @property
    def facts(self) -> Facts:
        return super().facts._replace(pairing=self.pairing)


@node
class StreamPart(Windowed):
    """The rows of a stream that a quota schedule gives to any of `parts`."""

    kind = "split"
    fractions: tuple[float, ...]
    parts: tuple[int, ...]
    key: int
    pairing: Pairing = field(metadata=UNSIGNED)
    checked: bool = field(metadata=UNSIGNED)

    @property
    def facts(self) -> Facts:
        return Facts(Access.IN_ORDER, Gives.SAME, By.POSITION, Neighbours.PARTED, False, None, self.pairing)

    def chunks(self, walk: Walk, cursor: Cursor) -> Iterator[Chunk]:
        if self.checked:
            walk = walk._replace(steady=True).checking(partial(check_inner, self.kind))
        return super().chunks(walk, cursor)

    def step(self, window: Window) -> Step:
        parts = [part for part, fraction in enumerate(self.fractions) if fraction]
        quota = Quota([self.fractions[part] for part in parts], self.key)
        dealt = quota.deal(np.arange(window.start, window.start + len(window.rows)))
        rows = np.concatenate([NOTHING, *(rows for source, rows, _ in dealt if parts[source] in self.parts)])
        return Step([window.rows.take(np.sort(rows))])


def checked_fractions(fractions: Sequence[float], length: int | None) -> Array:
    """Fractions that sum to 1, from such or from counts that sum to the length."""
    if not hasattr(fractions, "__len__"):
        raise TypeError(f"split() takes one fraction for each part, such as [0.9, 0.1], not {fractions!r}")
    values = checked_weights("fractions", fractions, len(fractions), "parts")
    total = float(values.sum())
    if abs(total - 1) > 1e-6 and not (total == length and (values % 1 == 0).all()):
        raise ValueError(f"fractions must sum to 1, but {values.tolist()} sum to {total:g}")
    return values / total


def split_stream(parent: Node, fractions: Array, seed: int, wanted: Wanted, checked: bool) -> list[Node]:
    key, pairing = stage_key("split", seed), Pairing(("split", seed), "a stream")
    return [StreamPart(parent, tuple(fractions.tolist()), tuple(parts), key, pairing, checked) for parts in wanted]


def split_indexed(
    parent: Node, fractions: Array, seed: int, wanted: Wanted, shuffle: bool, stratify: Any, group: Any
) -> list[Node]:
    length = count_of(parent)
    exact = fractions * length
    sizes = np.floor(exact + 1e-9).astype(np.int64)
    sizes[np.argsort(sizes - exact, kind="stable")[: length - sizes.sum()]] += 1
    edges = [0, *accumulate(sizes.tolist())]
    paged = pages_of(parent) is not None  # then it is cheap to read only in order, so its parts keep that
    if stratify is None and group is None:
        ordered = SplitOrder(parent, seed, reshuffle=False)
        if shuffle and paged:
            numbers = np.empty(length, np.int64)
            numbers[permutation(length, int(ordered.epoch_key(0)))] = np.arange(len(sizes)).repeat(sizes)
            found = (np.flatnonzero(np.isin(numbers, parts)) for parts in wanted)
            return [Part(parent, rows, False, Neighbours.PARTED, Pairing(("split", seed), "pages")) for rows in found]
        source = ordered if shuffle else parent
        if all(len(parts) == 1 for parts in wanted):
            return [Slice(source, edges[part], edges[part + 1]) for (part,) in wanted]
        numbers = np.arange(len(sizes)).repeat(sizes)
        return [Select(source, np.flatnonzero(np.isin(numbers, parts))) for parts in wanted]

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
    numbers = part_of[units[rows]]
    pairing = Pairing(("split", seed), (paged, zlib.crc32(numbers.tobytes())))
    if group is None:  # with no shuffle, each class is cut by time
        neighbours, group = Neighbours.PARTED if shuffle else Neighbours.GROUPED, stratify
    else:
        neighbours = Neighbours.GROUPED if shuffle else Neighbours.KEPT
    name = group if isinstance(group, str | int) else None
    return [Part(parent, rows[np.isin(numbers, parts)], False, neighbours, pairing, name) for parts in wanted]


def _spread(cuts: Array, wanted: Array) -> Array:
    """`cuts`, moved as little as it takes to give each `wanted` part a group."""
    if wanted.sum() > cuts[-1]:
        raise ValueError(f"cannot split {cuts[-1]} groups into {wanted.sum()} parts. Use fewer parts, or finer groups.")
    for part in range(len(wanted) - 1):
        cuts[part + 1] = min(max(cuts[part + 1], cuts[part] + wanted[part]), cuts[-1] - wanted[part + 1 :].sum())
    return cuts
