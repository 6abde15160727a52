"""The operations that read some of their data when they are called."""

from collections.abc import Hashable, Iterator, Sequence
from contextlib import closing
from typing import Any

import numpy as np

from batchloom.blocks.stages.tabular import labels_in
from batchloom.columns import collation
from batchloom.columns.column import Column, Dense, Jagged, Objects, object_array
from batchloom.columns.forms import Array, to_numpy
from batchloom.columns.gaps import as_batched
from batchloom.columns.joining import concatenate
from batchloom.columns.layout import field_name, layout_of
from batchloom.columns.stacking import Uneven, numbered, stack
from batchloom.order.arguments import whole
from batchloom.plan import leaks, traps
from batchloom.plan.graph import bind, bind_any
from batchloom.plan.node import Node, count_of, is_endless
from batchloom.plan.ops.filter import random_access
from batchloom.plan.ops.sliding import sliding, with_neighbours
from batchloom.plan.ops.sort import sorted_by
from batchloom.plan.ops.split import Wanted, checked_fractions, split_indexed, split_stream
from batchloom.plan.side_reads import field_values, in_order
from batchloom.plan.walk import Aside, Walk
from batchloom.runtime import lookup
from batchloom.runtime.passes import Pass, prepare
from batchloom.runtime.state import Place


def split(
    plan: Node,
    name: str,
    fractions: Sequence[float],
    wanted: Wanted | None,
    seed: int,
    shuffle: bool,
    stratify: Any,
    group: Any,
    checked: bool,
) -> list[Node]:
    """The parts, or the `wanted` unions of them, which end with the parts themselves."""
    if checked:
        traps.check_fixed_order(name, plan)
    seed, plain = whole("seed", seed), stratify is None and group is None
    if plain and shuffle and not is_endless(plan.length()) and random_access(plan) is None:
        shares = checked_fractions(fractions, None)
        parts = split_stream(plan, shares, seed, wanted or [[part] for part in range(len(shares))], checked)
    else:
        plan = lookup.at_random(plan, f"{name}()" if plain and shuffle else f"{name}() with these options")
        shares = checked_fractions(fractions, count_of(plan))
        wanted = wanted or [[part] for part in range(len(shares))]
        parts = split_indexed(plan if plain else lookup.prepared(plan), shares, seed, wanted, shuffle, stratify, group)
    if checked and (cause := leaks.copier(plan)) is not None:
        if leaks.can_compare(plan):
            bound = [prepare(bind_any(part)) for part in parts[-len(shares) :]]
            leaky = leaks.overlap(plan, bound, Walk(Aside(), bind))
        else:
            leaky = group is None
        if leaky:
            raise leaks.leak(name, cause.kind, ", since group= does not keep them together" * (group is not None))
    return parts


def kfold(plan: Node, count: int, seed: int, stratify: Any, group: Any, checked: bool) -> list[tuple[Node, Node]]:
    if isinstance(length := plan.length(), int) and length < count:
        raise ValueError(f"cannot make {count} folds of {length} samples")
    folds = range(count)
    wanted = [*([other for other in folds if other != fold] for fold in folds), *([fold] for fold in folds)]
    parts = split(plan, "kfold", [1 / count] * count, wanted, seed, True, stratify, group, checked)
    return list(zip(parts[:count], parts[count:], strict=True))


def sort(plan: Node, by: Any, reverse: bool) -> Node:
    traps.check_no_draws("sort", plan)
    return sorted_by(lookup.prepared(lookup.at_random(plan, "sort()")), by, reverse)


def window(plan: Node, size: int, shift: int, group: Any) -> Node:
    plan = with_neighbours(plan, group)
    return sliding(lookup.prepared(plan) if group is not None and plan.traits.indexed else plan, size, shift, group)


def _portions(bound: Node, field: Hashable, name: str) -> Iterator[Column]:
    if is_endless(bound.length()):
        raise ValueError(f"{name}() needs a dataset that ends. Put it before repeat().")
    with closing((this := Pass(bound, Place(), peeking=True)).runner):
        chunks = this.plan.chunks(this.walk._replace(size=64, by_column=True), None)
        yield from (column for column, _ in field_values(chunks, field, name) if len(column))


def column(bound: Node, field: Hashable) -> Array:
    if not len(values := concatenate(list(_portions(bound, field, "column")))):
        return np.empty(0)
    stacked = stack(batched) if isinstance(batched := as_batched(values), Objects) else batched
    if isinstance(stacked, Uneven) or (isinstance(stacked, Jagged) and np.ptp(stacked.lengths)):
        return object_array(list(values.samples()))
    if layout_of(array := collation.batch(values, numbered)) is not None:
        raise TypeError(f"{field_name((field,))} has fields of its own. Pick one with map() first.")
    return to_numpy(array)[0]


def classes(bound: Node, field: Hashable) -> list[Any]:
    found: set[Any] = set()
    for portion in _portions(bound, field, "classes"):
        found.update(labels_in(portion.distinct()[0] if isinstance(portion, Dense) and portion.repeats else portion)[0])
    return in_order((label for label in found if label == label), field)
