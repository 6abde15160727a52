"""Looking at a whole plan, and binding it for a pass."""

from collections import Counter
from collections.abc import Callable, Hashable
from dataclasses import replace
from typing import Any

from batchloom.order.hashing import fold, stage_key
from batchloom.plan.facts import By, Gives
from batchloom.plan.node import Node, Seeded
from batchloom.plan.paging import Pages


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
        rebuilt[each] = change(over(each, [rebuilt[parent] for parent in each.parents]))
    return rebuilt[plan]


def over(each: Node, parents: list[Node]) -> Node:
    return each if parents == list(each.parents) else each.with_parents(parents)


def is_map(each: Node) -> bool:
    return each.facts.gives in (Gives.MAPPED, Gives.DRAWN)


def skips(plan: Node) -> bool:
    """Whether it may leave failed samples out."""
    return any(stage.skips for each in nodes(plan) for stage in each.stages())


def judged(plan: Node) -> set[Node]:
    """The nodes by whose values a later one decides which rows come where."""
    found: set[Node] = set()
    for each in reversed(nodes(plan)):
        if each in found or By.DATA in each.facts.order:
            found.update(each.parents)
    return found


def unsettled(plan: Node, *, values: bool = False) -> Node | None:
    """A node that can bring other rows, or with `values` any other result, in another epoch or run; or None."""
    for each in seeded(plan):
        facts = each.facts
        if By.EPOCH in facts.order or (By.SEED in facts.order and each.seed is None):
            return each
        if facts.gives is Gives.DRAWN and (values or each in judged(plan)):
            return each
    return None


def pages_of(plan: Node) -> Pages | None:
    """The pages of an indexed plan that ends, in its own row numbers; None if any order is as good as another."""
    mapping = plan.facts.pages
    if mapping is None:
        return None
    below = list(map(pages_of, plan.parents))
    return mapping(*below) if (any(below) or not below) and isinstance(plan.length(), int) else None


def source_pages(plan: Node) -> list[Pages]:
    """Those of the sources that may show in the pages of `plan`."""
    mapping = plan.facts.pages
    if mapping is None or plan.parents:
        return [pages for parent in plan.parents if mapping for pages in source_pages(parent)]
    return list(filter(None, [mapping()]))


def seeded(plan: Node) -> list[Any]:
    """The nodes that take a seed."""
    return [each for each in nodes(plan) if isinstance(each, Seeded)]


def derived_seeds(plan: Node, seed: int) -> list[int]:
    """A seed for each node that takes one: its own, or else one that `seed` gives to it alone."""
    key = stage_key("plan", seed)
    return [fold(key, place) >> 16 if each.seed is None else each.seed for place, each in enumerate(seeded(plan))]


def bind(plan: Node, seeds: list[int]) -> Node:
    """`plan` with these seeds."""
    return _Binder(dict(zip(seeded(plan), seeds, strict=True))).bound(plan, ()) if seeds else plan


def bind_any(plan: Node) -> Node:
    """`plan` with some seeds, for a reading whose result depends on none that it lacks."""
    return bind(plan, derived_seeds(plan, 0))


class _Binder:
    """Gives each use of a node that draws values a seed of its own.

    An order is the same wherever its node is used, and so are the draws of a given seed in datasets side by side.
    """

    def __init__(self, seeds: dict[Any, int]) -> None:
        self.seeds, self.uses = seeds, Counter[Hashable]()
        self.shared: dict[Node, Node] = {}
        """The nodes that have no such node before them, and so need only one copy."""

    def bound(self, each: Any, side: tuple[int, ...]) -> Node:
        if each in self.shared:
            return self.shared[each]
        gives = each.facts.gives
        made: Any = over(
            each,
            [
                self.bound(parent, (*side, place) if gives is Gives.SIDE_BY_SIDE else side)
                for place, parent in enumerate(each.parents)
            ],
        )
        if gives is Gives.DRAWN:
            which = each if each.seed is None else (each, side)
            twins = sum(map((each.kind, each.seed).__eq__, given_seeds(each.parent)))
            use, self.uses[which] = self.uses[which], self.uses[which] + 1
            seed = self.seeds[each]
            return replace(made, seed=fold(fold(stage_key("use", seed), use), twins) if use or twins else seed)
        made = replace(made, seed=self.seeds[each]) if each in self.seeds else made
        if all(parent in self.shared for parent in each.parents):
            self.shared[each] = made
        return made


def given_seeds(plan: Node) -> list[tuple[str, int]]:
    """The kind and the seed of each node that draws values from a seed of the user's."""
    return [
        (each.kind, each.seed) for each in seeded(plan) if each.facts.gives is Gives.DRAWN and each.seed is not None
    ]


def for_pass(plan: Node, seed: int = 0) -> Node:
    return rebuild(plan, lambda each: each.for_pass(seed))
