"""What a plan was in format version 1, so that a state of that version can be checked, and finish its epoch.

It goes by the kinds and the fields that nodes had then, and nothing else relies on it.
"""

import zlib
from collections.abc import Callable, Iterator, Mapping
from copy import copy
from dataclasses import replace
from typing import Any

import numpy as np

from batchloom.blocks.block import Effort
from batchloom.blocks.stages.by_column import ByColumn
from batchloom.columns.column import Column, Objects, each_field
from batchloom.columns.forms import Array
from batchloom.columns.gaps import Gapped
from batchloom.plan.chunks import Chunk, Cursor
from batchloom.plan.facts import Access, By, Facts, Gives, Neighbours
from batchloom.plan.graph import is_map, judged, nodes, rebuild, source_pages
from batchloom.plan.node import Node, Seeded, Unary, node
from batchloom.plan.ops.map import Map
from batchloom.plan.ops.measure import Measurer, longest, noted
from batchloom.plan.signature import shortened
from batchloom.plan.walk import Walk
from batchloom.plan.windowed import Notes

OPTIONS: dict[str, Callable[[Any], Any]] = {
    "source": lambda each: [each.length()],
    "files": lambda each: [each.length()],
    "range": lambda each: [each.count, each.start, each.step],
    "batch": lambda each: [each.size, each.last_batch],
    "bucket_batch": lambda each: [
        *(each.batch_size, each.max_tokens, None if callable(each.by) else each.by),
        *(each.boundaries and [steps.tolist() for steps in each.boundaries.lists.values()], each.last_batch),
    ],
    "interleave": lambda each: [each.width],
    "mix": lambda each: [*each.weights, each.until],
    "pack": lambda each: [each.width, each.overlong],
    "repeat": lambda each: [each.count],
    "sample": lambda each: [each.count, each.replace],
    "select": lambda each: [len(each.indices), zlib.crc32(each.indices.astype("<i8").data)],
    "shard": lambda each: [each.start, each.stop, each.step],
    "slice": lambda each: [each.start, each.stop, each.step],
    "split": lambda each: [*each.fractions, *each.parts, each.key] if hasattr(each, "parts") else [False],
    "shuffle": lambda each: [each.reshuffle, *([each.size] if hasattr(each, "size") else _pages(each))],
    "window": lambda each: [
        *(each.size, each.shift),
        each.labeller is not None if hasattr(each, "labeller") else None if each.starts is None else len(each.starts),
    ],
}


def described(each: Any) -> tuple[str, list[Any]]:
    """The kind and the options of a node."""
    kind = "select" if each.kind == "split" and hasattr(each, "indices") else each.kind
    return kind, OPTIONS[kind](each) if kind in OPTIONS else []


def _pages(shuffle: Node) -> list[str]:
    """Those of all sources before it counted, also behind a cache."""
    found = (pages for each in nodes(shuffle) if not each.parents for pages in source_pages(each))
    return [f"pages {pages.checksum():08x}" for pages in found]


def is_intact(state: Mapping[str, Any]) -> bool:
    names = "plan", "seed", "seeds", "epoch", "step", "skipped", "cursor"
    return state.get("checksum") == zlib.crc32(ascii([as_json(state.get(name)) for name in names]).encode())


def as_json(value: Any) -> Any:
    """A copy, with lists for the tuples that some checkpoint formats turn them into."""
    return list(map(as_json, value)) if isinstance(value, list | tuple) else value


def signatures(plan: Node) -> list[str]:
    """That of the plan; and the same for a last shuffle that stood for a `RandomSampler`, which ignored pages."""
    plan = final = rebuild(plan, unshuffled)
    while is_map(final):
        final = final.parents[0]
    shuffles = [each for each in nodes(plan) if each.kind == "shuffle" and each.traits.indexed]
    texts = []
    for sampler in [None, *(each for each in shuffles[-1:] if not hasattr(each, "pages"))]:
        stages = []
        for each in nodes(plan):
            kind, options = described(each)
            options = options[:1] if each is sampler else options[each is final and kind == "batch" :]
            sources = f"[{len(each.parents)}]" if len(each.parents) > 1 else ""
            stages.append(f"{kind}{sources}({', '.join(map(str, options))})")
        texts.append(shortened(" > ".join(stages)))
    return texts


def unshuffled(each: Any) -> Node:
    """A shuffle of anything that came from pages dropped the last reordering before it."""
    if each.kind != "shuffle" or not each.traits.indexed or hasattr(each, "pages") or not _pages(each):
        return each
    return replace(each, parent=_in_order(each.parent))


def _in_order(each: Any) -> Node:
    if is_map(each):
        return replace(each, parent=_in_order(each.parent))
    return each.parent if each.kind == "shuffle" else each.in_order() if hasattr(each, "indices") else each


class _Measurer(Measurer):
    """Lengths were rounded up, and a window ended with the budget's worth of the longest field, whatever its bytes."""

    def lengths(self, column: Column) -> Array:
        return np.ceil(super().lengths(column)).astype(np.int64)

    def load(self, notes: Notes) -> Array:
        return longest(notes["length", name] for name in noted(notes, "length"))


@node
class _Unchecked(Unary):
    """A generator's cursor was its row alone, and a sampler's lacked the epoch."""

    kind = "version 1"
    facts = Facts(Access.AT_RANDOM, Gives.SAME, By.POSITION, Neighbours.KEPT, False, None, None)

    def chunks(self, walk: Walk, cursor: Cursor) -> Iterator[Chunk]:
        if isinstance(cursor, int):
            cursor = [cursor, None, None]
        elif cursor and self.parent.kind == "sampler":
            cursor = [*cursor, None][:4]
        return self.parent.chunks(walk, cursor)


def _as_it_was(each: Any) -> Node:
    if each.kind in ("generator", "sampler"):
        return _Unchecked(each)
    if each.kind != "bucket_batch":
        return unshuffled(each)
    measurer = copy(each.measurer)
    measurer.__class__, measurer.weighs = _Measurer, False
    return replace(each, measurer=measurer)


class _GapsAsNone(ByColumn):
    """A batched function got a list with None where it now gets an array with NaN."""

    def apply(self, column: Column) -> Column:
        return each_field(lambda each: Objects(list(each.samples())) if isinstance(each, Gapped) else each, column)


def as_it_was(plan: Node) -> Node:
    judges = [each for each in nodes(plan) if By.DATA in each.facts.order]
    stages = [stage for judge in judges for each in nodes(judge) for stage in each.stages()]
    if any(stage.effort == Effort.BATCHED for stage in stages):
        tables = {each for each in judged(plan) if each.kind in ("files", "source")}
        plan = rebuild(plan, lambda each: Map(each, _GapsAsNone("version 1")) if each in tables else each)
    return rebuild(plan, _as_it_was)


def bind(plan: Node, seeds: list[int]) -> Node:
    """Every use of a node had the same seed."""
    remaining = iter(seeds)

    def bound(each: Node) -> Node:
        return replace(each, seed=next(remaining)) if isinstance(each, Seeded) else each  # type: ignore[call-arg]

    return rebuild(as_it_was(plan), bound)
