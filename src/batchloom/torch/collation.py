"""Torch's default collation, with quicker ways to stack the usual fields."""

from collections.abc import Callable, Sequence
from functools import partial
from operator import attrgetter
from typing import Any

import numpy as np
import torch
from torch.utils.data import default_collate, get_worker_info
from torch.utils.data._utils import collate as theirs

from batchloom.columns import memory
from batchloom.columns.column import Dense, Objects
from batchloom.columns.forms import is_plain_tensor
from batchloom.columns.stacking import LARGE, stack

SCALARS = {np.uint8, np.int8, np.int16, np.int32, np.int64, np.float16, np.float32, np.float64}
_traits = attrgetter("dtype", "shape")


def quickened(collate_fn: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """`collate_fn`, or if it is the default one an equal of it. What users have registered with torch is kept."""
    if collate_fn is not default_collate or torch.get_default_device().type != "cpu":
        return collate_fn
    by_type = {kind: QUICKER.get(fn, fn) for kind, fn in theirs.default_collate_fn_map.items()}
    return partial(theirs.collate, collate_fn_map=by_type)


def quicken_for_good() -> None:
    """For a worker, where a `collate_fn` that calls torch's would make a shared file for each tensor."""
    theirs.default_collate_fn_map.update(
        {kind: QUICKER.get(fn, fn) for kind, fn in theirs.default_collate_fn_map.items()}
    )


def stacks_tensors(collate_fn: Any) -> bool:
    stacking = theirs.default_collate_fn_map[torch.Tensor]
    return collate_fn is default_collate and stacking in (theirs.collate_tensor_fn, _tensors)


def _arrays(batch: Sequence[Any], *, collate_fn_map: Any) -> Any:
    first = batch[0]
    if (
        set(map(type, batch)) == {np.ndarray}
        and first.dtype.kind in "biufc"
        and collate_fn_map[torch.Tensor] is _tensors
    ):
        if len(set(map(_traits, batch))) == 1:
            column = stack(Objects(batch))
            assert isinstance(column, Dense)
            return torch.from_numpy(column.array)
    return theirs.collate_numpy_array_fn(batch, collate_fn_map=collate_fn_map)


def _tensors(batch: Sequence[Any], *, collate_fn_map: Any) -> Any:
    first = batch[0]
    if not is_plain_tensor(first):
        return theirs.collate_tensor_fn(batch, collate_fn_map=collate_fn_map)
    size = first.nbytes * len(batch)
    if (
        size < LARGE
        or memory.empty is np.empty
        or not all(map(is_plain_tensor, batch))
        or len(set(map(_traits, batch))) > 1
    ):
        # In a worker, torch stacks into a contiguous tensor whatever the samples' layout.
        return torch.stack(batch) if get_worker_info() is None else torch.stack(batch).contiguous()
    shared = torch.from_numpy(memory.empty((size,), np.dtype(np.uint8)))
    return torch.stack(batch, out=shared.view(first.dtype).view(len(batch), *first.shape))


def _integers(batch: Sequence[Any], *, collate_fn_map: Any) -> Any:
    if set(map(type, batch)) == {int} and (array := np.array(batch)).dtype == np.int64:
        return torch.from_numpy(array)
    return theirs.collate_int_fn(batch)


def _floats(batch: Sequence[Any], *, collate_fn_map: Any) -> Any:
    return torch.from_numpy(np.array(batch)) if set(map(type, batch)) == {float} else theirs.collate_float_fn(batch)


def _scalars(batch: Sequence[Any], *, collate_fn_map: Any) -> Any:
    kinds = set(map(type, batch))
    if len(kinds) == 1 and kinds <= SCALARS:
        return torch.from_numpy(np.fromiter(batch, type(batch[0]), len(batch)))
    return theirs.collate_numpy_scalar_fn(batch)


QUICKER: dict[Any, Any] = {
    theirs.collate_numpy_array_fn: _arrays,
    theirs.collate_numpy_scalar_fn: _scalars,
    theirs.collate_tensor_fn: _tensors,
    theirs.collate_int_fn: _integers,
    theirs.collate_float_fn: _floats,
}
