"""A plan in words. Nothing here reads data."""

from collections.abc import Iterator

from batchloom.blocks.block import Effort
from batchloom.plan.node import Node, NoLength, Seeded
from batchloom.plan.ops.batch import Batch
from batchloom.plan.ops.bucket import Bucket
from batchloom.plan.ops.map import Map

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
    if not isinstance(each, Batch | Bucket) and (users or isinstance(each, Map)):
        return (users or names)[0]
    numbers = [str(option) for option in each.options() if type(option) is int]
    details = [*numbers[:2], *users] if each.parents and each.kind not in ("select", "split") else []
    if isinstance(each, Seeded) and each.seed is not None:
        details.append(f"seed={each.seed}")
    name = names[0] if isinstance(each, Batch) and not users else each.kind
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
    one, many = ("batch", "batches") if plan.batched else ("sample", "samples")
    return f"{length:,} {one if length == 1 else many}"


def explained(plan: Node) -> Text:
    rows = [("stage", "gives", "access", "runs"), *_rows(plan, "")]
    widths = [max(len(row[column]) for row in rows) for column in range(3)]
    return Text("\n".join("  ".join([*map(str.ljust, row, widths), row[3]]) for row in rows))


def _rows(each: Node, indent: str) -> Iterator[tuple[str, str, str, str]]:
    for parent in each.parents:
        yield from _rows(parent, indent + "  " * (len(each.parents) > 1))
    effort = max((stage.effort for stage in each.stages()), default=None)
    if effort is not None:
        how = HOW[effort].format("batch" if each.batched else "sample")
    elif each.kind in ("generator", "sampler", "interleave"):
        how = "your code, in the calling thread"
    else:
        how = "on positions alone" if each.parents and each.kind != "cache" else HOW[Effort.GATHER]
    yield indent + label(each), count(each), "indexed" if each.indexed else "stream", how
