"""Plans that would run, and quietly do what nobody wants."""

from typing import Any

from batchloom.plan.facts import By, Gives, Neighbours
from batchloom.plan.graph import judged, nodes, unsettled
from batchloom.plan.node import Node, is_endless

LEAK = "so validation data would leak into training"


def check_fixed_order(operation: str, plan: Node) -> None:
    """For an operation that picks samples by their places."""
    stage: Any = unsettled(plan)
    if stage is None:
        return
    after = f"{operation}() after {stage.kind}()"
    if stage.facts.gives is Gives.DRAWN:
        raise ValueError(
            f"{after} and a stage that goes by its draws, such as a filter, would pick other samples in every epoch, "
            f"{LEAK}. Put {operation}() first."
        )
    if By.EPOCH in stage.facts.order:
        fix = ", or use shuffle(seed=..., reshuffle=False)" if stage.kind == "shuffle" else ""
        raise ValueError(f"{after} would pick other samples in every epoch, {LEAK}. Put {operation}() first{fix}.")
    raise ValueError(
        f"{after} with no seed would pick other samples in every loader, {LEAK}. Pass {stage.kind}(seed=...)."
    )


def check_no_draws(operation: str, plan: Node) -> None:
    """For an operation that looks at its samples once."""
    if (stage := unsettled(plan, values=True)) is not None:
        fix = "" if By.EPOCH in stage.facts.order or stage.facts.gives is Gives.DRAWN else ", or give that a seed"
        raise ValueError(
            f"{operation}() after {stage.kind}() would keep one draw for all epochs. "
            f"Put {operation}() before {stage.kind}(){fix}."
        )


def check_cacheable(plan: Node) -> None:
    if is_endless(plan.length()):
        raise ValueError("an endless dataset cannot be cached. Put cache() before repeat().")
    check_no_draws("cache", plan)


def check_flattenable(plan: Node) -> None:
    if (stage := unsettled(plan, values=True)) is not None:
        raise ValueError(
            f"flat_map() cannot give the {stage.kind}() of an inner dataset its seed and epoch, so ranks and resumed "
            "runs would differ. Use interleave(fn, cycle_length=1), which does."
        )


def check_same_on_every_rank(plan: Node, seeded: bool = False) -> None:
    """A loader that is `seeded` gives a seed to each node that has none."""
    each: Any
    for each in nodes(plan):
        facts = each.facts
        if By.CHANCE in facts.order:
            raise ValueError(
                f"cannot shard after a {each.kind} that draws from torch's global generator: each rank would draw its "
                "own order, so samples would be lost and repeated. Use shuffle=True or sample(), with a seed, or give "
                f"the {each.kind} a generator= that has the same seed on every rank."
            )
        orders = By.SEED in facts.order or (facts.gives is Gives.DRAWN and each in judged(plan))
        if orders and each.seed is None and not seeded:
            raise ValueError(
                f"cannot shard after {each.kind}() with no seed: each rank would draw its own order, so samples "
                f"would be lost and repeated. Pass the same seed on every rank, to {each.kind}() or to the DataLoader."
            )


def shares(plan: Node) -> list[Node]:
    """The nodes that give one rank's share."""
    return [each for each in nodes(plan) if By.RANK in each.facts.order]


def parting(plan: Node, kinds: tuple[Neighbours, ...] = (Neighbours.PARTED, Neighbours.GROUPED)) -> Node | None:
    """The node through which neighbouring rows of `plan` are no longer those that were neighbours, or None."""
    neighbours = plan.facts.neighbours
    if neighbours in kinds or neighbours is Neighbours.NEW:
        return None if neighbours is Neighbours.NEW else plan
    kinds = (Neighbours.PARTED,) if neighbours is Neighbours.SORTED else kinds
    return next(filter(None, (parting(parent, kinds) for parent in plan.parents)), None)
