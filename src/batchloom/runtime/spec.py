"""The structure, shapes and dtypes of a plan's elements."""

from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np

from batchloom.columns.column import Dense, Objects
from batchloom.columns.layout import layout_of
from batchloom.columns.padding import extent
from batchloom.columns.stacking import stack
from batchloom.plan.batch import Batch
from batchloom.plan.node import Node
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
    """Judged by the first elements. A final batch is tried on single samples, so that padding hides nothing."""
    rows: tuple[int | None, ...] = ()
    if isinstance(plan, Batch) and plan.stage.fn is None:
        rows = (None if plan.stage.last_batch == "keep" else plan.size,)
        plan = replace(plan, size=1)
    elif plan.batched:
        rows = (None,)
    elements = list(islice(Pass(plan, Place(), looking=True), max(4, SAMPLES // plan.span)))
    if not elements:
        raise ValueError("an empty dataset has no element_spec")
    return _spec(elements, rows)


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
