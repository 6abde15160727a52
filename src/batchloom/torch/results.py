"""Pickling what passes between the loader and its workers: batches and failures one way, indices the other."""

import pickle
from collections.abc import Iterator
from types import FunctionType
from typing import Any, NamedTuple

import numpy as np
import torch

from batchloom.columns.failure import Failure
from batchloom.columns.forms import from_tensor, is_plain_tensor
from batchloom.runtime.executors.channel import BULK
from batchloom.runtime.executors.shipping import Pickler, loads


class _Failed(NamedTuple):
    """An error travels with a copy of its class, if that is local or of `__main__`. A fork knows its `id`."""

    failure: Failure
    kind: int


class _ByValue(Pickler):
    """For classes and functions that have no name to be found by."""

    def reducer_override(self, value: Any) -> Any:
        if is_plain_tensor(value):
            if value.is_contiguous():
                return _tensor, _parts(value)
            axes = sorted(range(value.ndim), key=value.stride, reverse=True)  # to keep a layout such as channels_last
            return _tensor, (*_parts(value.permute(axes).contiguous()), np.argsort(axes).tolist())
        if isinstance(value, np.ndarray):
            plain = np.asarray(value) if type(value) is np.memmap else value
            return (plain if plain.flags.writeable and plain is value else plain.copy()).__reduce_ex__(5)
        return NotImplemented if isinstance(value, torch.Tensor) else super().reducer_override(value)


class _ByName(_ByValue):
    """A class of `__main__` that came back by value would not be the parent's class."""

    def reducer_override(self, value: Any) -> Any:
        return NotImplemented if isinstance(value, type | FunctionType) else super().reducer_override(value)


def _parts(tensor: Any) -> tuple[Any, ...]:
    array, form = from_tensor(tensor)
    return pickle.PickleBuffer(array.reshape(-1).data), array.dtype.str, array.shape, getattr(form, "dtype", None)


def _tensor(buffer: Any, held_as: str, shape: tuple[int, ...], dtype: Any, axes: list[int] | None = None) -> Any:
    tensor = torch.from_numpy(np.ndarray(shape, held_as, buffer))
    tensor = tensor if dtype is None else tensor.view(dtype)
    return tensor if axes is None else tensor.permute(axes)


def pickled(message: Any) -> bytes:
    """For the other way. Indices may be tensors, or of the user's own classes."""
    try:
        return pickle.dumps(message, protocol=5)
    except Exception:
        return Pickler().dumps(message)


def packed(batch: Any) -> list[Any]:
    """The pickle, then its large buffers."""
    if type(batch) is Failure:
        batch = _Failed(batch, id(type(batch.error)))
    for kind in _ByName, _ByValue:
        pickler = kind(outside=BULK)
        try:
            return [pickler.dumps(batch), *pickler.buffers]
        except Exception as error:
            cause = error
    failure = TypeError(f"cannot send a batch from a worker, since it cannot be pickled ({cause}).")
    return packed(Failure(failure, "the dataset or collate_fn", -1, f"a batch of type {type(batch).__name__}"))


def unpacked(parts: list[Any]) -> Any:
    try:
        batch = loads(parts[0], parts[1:])
    except Exception as error:
        return Failure(error, "unpickling", -1, "a batch from a worker")
    if type(batch) is not _Failed:
        return batch
    raised = batch.failure.error
    for kind in _subclasses(BaseException):
        if id(kind) == batch.kind and kind.__name__ == type(raised).__name__ and kind is not type(raised):
            raised.__class__ = kind
    return batch.failure


def _subclasses(base: type[BaseException]) -> Iterator[type[BaseException]]:
    for kind in base.__subclasses__():
        yield kind
        yield from _subclasses(kind)
