"""Torch's TensorDataset and Subset, which only index tensors, as columns."""

import sys
from typing import Any

from batchloom.columns.column import Dense, Struct
from batchloom.columns.forms import from_tensor, is_plain_tensor
from batchloom.columns.layout import tuple_layout
from batchloom.plan.select import checked_indices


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
        try:
            return whole.take(checked_indices(dataset.indices, len(whole), "the Subset"))
        except (TypeError, ValueError, IndexError):  # the dataset says what is wrong, when that sample is read
            return None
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
