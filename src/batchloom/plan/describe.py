"""A plan in words. Nothing here reads data."""

from collections.abc import Iterator

from batchloom.blocks.block import Effort
from batchloom.plan.facts import Access, By, Gives
from batchloom.plan.graph import is_map
from batchloom.plan.node import FREE_IF_LAST, Node, NoLength, Seeded
from batchloom.plan.signature import options

HOW = {
    Effort.GATHER: "by block",
    Effort.NATIVE: "by block, on all cores or on workers",
    Effort.BATCHED: "your code by block, on workers if any",
    Effort.PER_SAMPLE: "your code per {}, on workers if any",
}


class Text(str):
    """Shows as it prints, also as the value of a notebook's cell."""

    __repr__ = str.__str__


def label(each: Node) -> str:
    """The operation with its first numbers, its seed and the user's function."""
    names = [stage.name for stage in each.stages()]
    users = [stage.name for stage in each.stages() if stage.effort > Effort.GATHER]
    batches = each.facts.gives is Gives.BATCHES
    if not batches and (users or is_map(each)):
        return (users or names)[0]
    numbers = [str(option) for option in options(each, FREE_IF_LAST) if type(option) is int]
    details = [*numbers[:2], *users] if each.parents and each.kind != "split" else []
    if isinstance(each, Seeded) and each.seed is not None:
        details.append(f"seed={each.seed}")
    name = names[0] if batches and not users else each.kind
    return f"{name}({', '.join(details)})" if details else name


def summary(plan: Node) -> str:
    """The stages on one line."""
    if len(plan.parents) > 1:
        return f"{plan.kind}({', '.join(map(summary, plan.parents))})"
    return " > ".join([*map(summary, plan.parents), label(plan)])


def count(plan: Node) -> str:
    length = plan.length()
    if isinstance(length, NoLength):
        return "endless" if length.endless else "unknown length"
    one, many = ("batch", "batches") if plan.traits.batched else ("sample", "samples")
    return f"{length:,} {one if length == 1 else many}"


def explained(plan: Node) -> Text:
    rows = [("stage", "gives", "access", "runs"), *_rows(plan, "")]
    widths = [max(len(row[column]) for row in rows) for column in range(3)]
    return Text("\n".join("  ".join([*map(str.ljust, row, widths), row[3]]) for row in rows))


def _rows(each: Node, indent: str) -> Iterator[tuple[str, str, str, str]]:
    for parent in each.parents:
        yield from _rows(parent, indent + "  " * (len(each.parents) > 1))
    access, gives, order, *_ = each.facts
    effort = max((stage.effort for stage in each.stages()), default=None)
    if effort is not None:
        how = HOW[effort].format("batch" if each.traits.batched else "sample")
    elif access is Access.FROM_THE_START or (gives is Gives.NEW and By.DATA in order):
        how = "your code, in the calling thread"
    else:
        how = "on positions alone" if each.parents and access is not Access.STORED else HOW[Effort.GATHER]
    yield indent + label(each), count(each), "indexed" if each.traits.indexed else "stream", how
