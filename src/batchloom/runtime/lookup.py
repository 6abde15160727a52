"""A plan's length, and random access for the operations that need it."""

from batchloom.plan.graph import bind_any, nodes
from batchloom.plan.node import Node, NoLength, is_endless
from batchloom.plan.ops.filter import random_access
from batchloom.runtime.passes import prepare


def length(plan: Node) -> int:
    count = plan.length()
    if isinstance(count, NoLength):
        raise TypeError(f"this dataset has no len(): {count.reason}")
    return count


def not_indexed(plan: Node, operation: str) -> TypeError:
    stream = next(each for each in nodes(plan, running=True) if not each.traits.indexed)
    return TypeError(
        f"{operation} needs random access, but from its {stream.kind} on this dataset is a stream. "
        "Use it earlier, or cache() the dataset first."
    )


def at_random(plan: Node, operation: str) -> Node:
    """`plan` as an indexed node of known length. Caches are filled, and filters run once, to get there."""
    if is_endless(plan.length()):
        raise ValueError(f"{operation} needs a dataset that ends. Put it before repeat().")
    indexed = random_access(plan)
    if indexed is None:
        raise not_indexed(plan, operation)
    return indexed if isinstance(indexed.length(), int) else prepared(indexed)


def prepared(plan: Node) -> Node:
    """`plan`, which may lack seeds, with its caches filled. What those hold depends on no seed that it lacks."""
    prepare(bind_any(plan))
    return plan
