"""Looking at a whole plan, and binding it for a pass."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from batchloom.order.hashing import fold, stage_key
from batchloom.plan.node import Node, Seeded


def nodes(plan: Node, *, running: bool = False) -> list[Node]:
    """Each node once, parents first. Those that are `running` leave out what lies behind a filled cache."""
    seen: dict[Node, None] = {}
    _visit(plan, running, seen)
    return list(seen)


def _visit(each: Node, running: bool, seen: dict[Node, None]) -> None:
    """Not a closure: one that calls itself is a cycle, which would keep a plan's data until a collection."""
    if each not in seen:
        for parent in each.running_parents if running else each.parents:
            _visit(parent, running, seen)
        seen[each] = None


def rebuild(plan: Node, change: Callable[[Node], Node]) -> Node:
    """`plan` with `change` applied to each node, in the order of `nodes`."""
    rebuilt: dict[Node, Node] = {}
    for each in nodes(plan):
        parents = [rebuilt[parent] for parent in each.parents]
        rebuilt[each] = change(each if parents == list(each.parents) else each.with_parents(parents))
    return rebuilt[plan]


def seeded(plan: Node) -> list[Any]:
    """The nodes that draw."""
    return [each for each in nodes(plan) if isinstance(each, Seeded)]


def unsettled(plan: Node, *, orders_only: bool = True) -> Any:
    """A node that can give other results in another epoch or run, or None."""
    candidates = (each for each in seeded(plan) if each.draws and (each.orders or not orders_only))
    return next((each for each in candidates if each.redraws or each.seed is None), None)


def derived_seeds(plan: Node, seed: int) -> list[int]:
    """A seed for each node that draws: its own, or else one that `seed` gives to it alone."""
    key = stage_key("plan", seed)
    return [fold(key, place) >> 16 if each.seed is None else each.seed for place, each in enumerate(seeded(plan))]


def bind(plan: Node, seeds: list[int]) -> Node:
    """`plan` with these seeds."""
    remaining: Iterator[int] = iter(seeds)
    return rebuild(plan, lambda each: replace(each, seed=next(remaining)) if isinstance(each, Seeded) else each)  # type: ignore[call-arg]


def for_pass(plan: Node) -> Node:
    return rebuild(plan, lambda each: each.for_pass())
