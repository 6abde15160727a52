"""The structure, shapes and dtypes of a plan's elements."""

from contextlib import suppress
from itertools import islice
from typing import Any

import numpy as np

from batchloom.columns.column import Dense, Objects
from batchloom.columns.layout import layout_of
from batchloom.columns.padding import extent
from batchloom.columns.stacking import stack
from batchloom.plan.graph import is_map
from batchloom.plan.node import Batching, Node
from batchloom.plan.ops.batch import in_batches_of_one
from batchloom.runtime.passes import Pass
from batchloom.runtime.state import Place

SAMPLES = 64


class Spec:
    """The shape and dtype of a field. None is an axis whose size varies."""

    def __init__(self, shape: tuple[int | None, ...], dtype: Any) -> None:
        self.shape, self.dtype = shape, dtype

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Spec) and (self.shape, self.dtype) == (other.shape, other.dtype)

    def __hash__(self) -> int:
        return hash((self.shape, self.dtype))

    def __repr__(self) -> str:
        return f"Spec(shape={self.shape}, dtype={self.dtype})"


def element_spec(plan: Node) -> Any:
    """Judged by the first elements. Batches are also tried on single samples, so that padding hides nothing."""
    if isinstance(plan, Batching) and (collate := plan.collate).fn is None and collate.size is not None:
        return _first(_singly(plan), (None if collate.last_batch == "keep" else collate.size,))
    if not plan.traits.batched:
        return _first(plan, ())
    spec = _first(plan, (None,))
    with suppress(Exception):  # the user's code need not work on a batch of one
        spec = _loosened(spec, _first(_singly(plan), (None,)))
    return spec


def _first(plan: Node, rows: tuple[int | None, ...]) -> Any:
    elements = list(islice(Pass(plan, Place(), peeking=True), max(4, SAMPLES // plan.source_rows)))
    if not elements:
        raise ValueError("an empty dataset has no element_spec")
    return _spec(elements, rows)


def _singly(plan: Node) -> Node:
    """Batches of one sample each, in place of the last that `plan` makes. Of what follows, only maps change shapes."""
    if isinstance(plan, Batching):
        return in_batches_of_one(plan.parents[0], plan.collate)
    if not plan.parents:
        return plan
    parent = _singly(plan.parents[0])
    return plan.with_parents([parent]) if is_map(plan) else parent


def _loosened(spec: Any, other: Any) -> Any:
    """`spec`, with the axes that vary in `other` varying too."""
    if (layout := layout_of(spec)) is not None:
        return layout.build(map(_loosened, layout.values(spec), layout.values(other)))
    sizes = zip(spec.shape, other.shape, strict=True)
    return Spec(tuple(None if varies is None else size for size, varies in sizes), spec.dtype)


def _spec(values: list[Any], rows: tuple[int | None, ...]) -> Any:
    if (layout := layout_of(values[0])) is not None:
        return layout.build([_spec(list(field), rows) for field in zip(*map(layout.values, values), strict=True)])
    column = stack(Objects(values))
    if isinstance(column, Dense) and column.array.dtype == object and not hasattr(values[0], "shape"):
        return Spec((), np.dtype(object))
    shapes = [shape for shape in map(extent, values) if shape != (0,)] or [(0,)]
    shape = [sizes[0] if len(set(sizes)) == 1 else None for sizes in zip(*shapes, strict=False)]
    if len(shapes) < len(values) and shape != [0]:
        shape[0] = None
    array = (
        np.empty(0, column.dtype)
        if hasattr(column, "dtype")
        else getattr(column, "array", getattr(column, "values", None))
    )
    dtype = column.form.batch(array[:0]).dtype  # type: ignore[attr-defined, index]
    return Spec((*rows, *shape[len(rows) :]) if shape else (), dtype)
