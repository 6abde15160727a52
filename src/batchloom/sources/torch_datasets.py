"""Torch's TensorDataset and Subset, which only index tensors, as columns."""

import sys
from array import array
from typing import Any

import numpy as np

from batchloom.columns.column import Dense, Struct
from batchloom.columns.forms import Array, from_tensor, is_plain_tensor
from batchloom.columns.layout import tuple_layout
from batchloom.plan.ops.select import checked_indices


def tensor_columns(dataset: Any) -> Struct | None:
    """The samples of `dataset`, sharing its memory; None unless that is all that reading them does."""
    data = sys.modules.get("torch.utils.data")
    if data is None:
        return None
    if _reads_as(dataset, data.TensorDataset):
        tensors = dataset.tensors
        if not tensors or not all(is_plain_tensor(each) and len(each) == len(dataset) for each in tensors):
            return None
        return Struct(tuple_layout(len(tensors)), [Dense(*from_tensor(each)) for each in tensors], len(dataset))
    if _reads_as(dataset, data.Subset) and (whole := tensor_columns(dataset.dataset)) is not None:
        rows = valid_rows(dataset.indices, len(whole))
        return None if rows is None else whole.take(rows)
    return None


def valid_rows(indices: Any, length: int) -> Array | None:
    """None unless all are integers within `length`. The dataset knows what others mean, or what is wrong with them."""
    try:
        if isinstance(indices, range):
            indices = np.arange(indices.start, indices.stop, indices.step)
        elif type(indices) is list and indices and type(indices[0]) is int:
            indices = np.asarray(array("q", indices))  # quicker than NumPy's search for a dtype
        return checked_indices(indices, length, "the indices")
    except (TypeError, ValueError, IndexError, OverflowError):
        return None


def batched_read(dataset: Any) -> Any:
    """The `__getitems__` of `dataset`, unless it has none or only one that reads sample by sample."""
    data = sys.modules.get("torch.utils.data")
    if data is not None and _reads_as(dataset, data.Subset) and batched_read(dataset.dataset) is None:
        return None
    return getattr(dataset, "__getitems__", None) or None


def _reads_as(dataset: Any, base: type) -> bool:
    methods = "__getitem__", "__getitems__", "__len__"
    kind = type(dataset)
    return issubclass(kind, base) and all(getattr(kind, name, None) is getattr(base, name, None) for name in methods)
