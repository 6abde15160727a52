"""Whether the parts of a split can hold the same sample."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from batchloom.plan import traps
from batchloom.plan.facts import Access, Gives
from batchloom.plan.graph import is_map, nodes
from batchloom.plan.node import Node, Source, count_of
from batchloom.plan.tracing import source_numbers, sources, traced
from batchloom.plan.walk import Walk


def copier(plan: Node) -> Node | None:
    """The first node that may put one sample of a source in several elements, or None."""
    reached: dict[Node, set[Hashable]] = {}
    for each in nodes(plan):
        found = [reached[parent] for parent in each.parents]
        reached[each] = {each.identity()} if isinstance(each, Source) else set().union(*found)
        if each.facts.gives is Gives.SIDE_BY_SIDE:  # maps of one dataset have each sample in the same place
            found = list({_unmapped(parent): reached[parent] for parent in each.parents}.values())
        if each.facts.copies or sum(map(len, found)) > len(reached[each]):
            return each
    return None


def _unmapped(each: Node) -> Hashable:
    while is_map(each) or each.facts.access is Access.STORED:
        each = each.parents[0]
    return each.identity() if isinstance(each, Source) else each


def can_compare(plan: Node) -> bool:
    """Whether positions tell the samples of its parts. If not, it is for `group=` to keep copies together."""
    return all(each.traits.indexed for each in nodes(plan))


def check_inner(operation: str, plan: Node) -> None:
    """For a plan that a stream opens on its way to a split."""
    traps.check_fixed_order(operation, plan)
    if (cause := copier(plan)) is not None:
        raise leak(operation, cause.kind)
    if any(each.facts.access is Access.FROM_THE_START for each in nodes(plan)):
        raise leak(operation, "interleave")


def leak(operation: str, kind: str, because: str = "") -> ValueError:
    return ValueError(
        f"{operation}() after {kind}() could put copies or pieces of one sample in several parts{because}, "
        f"{traps.LEAK}. Put {operation}() first (a series is split by time with shuffle=False), pass group= with a "
        "field that identifies the sample, or pass allow_leaks=True."
    )


def overlap(plan: Node, parts: Sequence[Node], walk: Walk) -> bool:
    lengths = {each.identity(): each.length() for each in nodes(plan) if isinstance(each, Source)}
    owners: Any = [np.zeros(lengths[source], np.min_scalar_type(len(parts))) for source in source_numbers(plan)]
    for number, part in enumerate(parts, 1):
        followed, tracing = traced(part, walk)
        for chunk in followed.chunks(tracing, None) if count_of(part) else ():
            for _, samples, label in sources(chunk.block, np.arange(len(chunk.block))):
                earlier = owners[label.source][samples]
                if ((earlier > 0) & (earlier != number)).any():
                    return True
                owners[label.source][samples] = number
    return False
