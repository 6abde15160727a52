"""Plans that would run, and quietly do what nobody wants."""

import warnings

from batchloom.plan.graph import nodes, seeded, unsettled
from batchloom.plan.node import Node, is_endless
from batchloom.plan.ops.mix import Mix
from batchloom.plan.ops.repeat import Repeat
from batchloom.plan.ops.slice import Shard


def check_fixed_order(plan: Node, operation: str) -> None:
    stage = unsettled(plan)
    if stage is None:
        return
    if stage.redraws:
        fix = ", or use shuffle(seed=..., reshuffle=False)" if stage.kind == "shuffle" else ""
        raise ValueError(
            f"{operation}() after {stage.kind}() would pick other samples in every epoch, "
            f"so validation data would leak into training. Put {operation}() first{fix}."
        )
    raise ValueError(
        f"{operation}() after {stage.kind}() with no seed would pick other samples in every loader, "
        f"so validation data would leak into training. Pass {stage.kind}(seed=...)."
    )


def check_cacheable(plan: Node) -> None:
    if is_endless(plan.length()):
        raise ValueError("an endless dataset cannot be cached. Put cache() before repeat().")
    if (stage := unsettled(plan, orders_only=False)) is not None:
        fix = "" if stage.redraws else ", or give that a seed"
        raise ValueError(
            f"cache() after {stage.kind}() would keep one draw for all epochs. Put cache() before {stage.kind}(){fix}."
        )


def check_flattenable(plan: Node) -> None:
    if (stage := unsettled(plan, orders_only=False)) is not None:
        raise ValueError(
            f"flat_map() cannot give the {stage.kind}() of an inner dataset its seed and epoch, so ranks and resumed "
            "runs would differ. Use interleave(fn, cycle_length=1), which does."
        )


def warn_of_repeats(plan: Node) -> None:
    """Parts are disjoint by position, which is not enough where a sample has several."""
    for each in nodes(plan):
        if repeats(each):
            warnings.warn(
                f"split() after {each.kind}() may put copies of one sample in several parts, so that validation data "
                "leaks into training. Split first, or pass group= with a field that identifies a sample.",
                stacklevel=3,
            )
            return


def repeats(each: Node) -> bool:
    """Whether it may pass over a source again within an epoch."""
    return (isinstance(each, Repeat) and each.count != 1) or (isinstance(each, Mix) and each.until == "all")


def check_same_on_every_rank(plan: Node) -> None:
    for stage in seeded(plan):
        if stage.draws and stage.orders and stage.seed is None:
            raise ValueError(
                f"cannot shard after {stage.kind}() with no seed: each rank would draw its own order, so samples "
                f"would be lost and repeated. Pass the same seed on every rank, to {stage.kind}() or to the DataLoader."
            )


def shards(plan: Node) -> list[Shard]:
    return [each for each in nodes(plan) if isinstance(each, Shard)]
