"""sort."""

from typing import Any

import numpy as np

from batchloom.columns.forms import Array
from batchloom.plan.facts import Neighbours
from batchloom.plan.node import Node, node
from batchloom.plan.ops.select import Select
from batchloom.plan.side_reads import all_labels, in_order


@node
class Sorted(Select):
    kind = "sort"


def sorted_by(plan: Node, by: Any, reverse: bool) -> Node:
    keys = by if isinstance(by, list | tuple) else [by]
    if not keys:
        raise ValueError("sort() needs a field, a list of fields or a function")
    ranks = [_ranks(all_labels(plan, key, "sort")[0], key, reverse) for key in reversed(keys)]
    return Sorted(plan, np.lexsort(ranks), False, Neighbours.SORTED)


def _ranks(labels: Array, key: Any, reverse: bool) -> Array:
    """Missing values come last in either direction."""
    if labels.dtype == object:
        values = labels.tolist()
        numbers = {label: rank for rank, label in enumerate(in_order(values, key))}
        ranks = np.fromiter(map({**numbers, None: -1}.__getitem__, values), np.int64, len(values))
    else:
        ranks = np.where(labels != labels, -1, np.unique(labels, return_inverse=True)[1])
    return np.where(ranks < 0, len(ranks), -ranks if reverse else ranks)
