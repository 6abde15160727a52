"""Pickling what the user's code holds, once for a pass."""

import ctypes
import io
import pickle
from collections.abc import Iterable, Sequence
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from batchloom.blocks.block import Stage
from batchloom.columns.forms import Array, is_tensor_type
from batchloom.runtime.executors import shared_list
from batchloom.runtime.executors.mappings import Mappings
from batchloom.runtime.executors.reach import home, is_library
from batchloom.runtime.executors.shipping import CACHED, Pickler, culprit, pickles

SHARED_BYTES = 1 << 16
"""From this size on, an array that a pass's code holds lies in one copy for all workers."""


class PassPickler(Pickler):
    """For what the user's code holds. Memory that is shared stays so, and long lists become so."""

    def __init__(self, mappings: Mappings, limit: int | None = None) -> None:
        super().__init__(outside=SHARED_BYTES, file=None if limit is None else _Limited(limit))
        self.mappings = mappings
        self.code: list[Any] = []
        """The classes, functions and modules that it has met."""
        self.lists: dict[int, tuple[list[Any], Any]] = {}

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if kind is np.ndarray or kind is np.memmap:
            return self.mappings.reduce(value)
        if issubclass(kind, type | FunctionType | ModuleType):
            self.code.append(value)
        elif kind is CACHED:
            self.code.append(value.__wrapped__)
        elif is_tensor_type(kind):
            self.code.append(kind)
        elif is_raw(value):
            shape = (value._type_, len(value)) if isinstance(value, ctypes.Array) else (kind, None)
            return _raw, (*shape, np.frombuffer(value, np.uint8))
        reduced = super().reducer_override(value)
        return self._sharing_lists(value) if reduced is NotImplemented and is_ordinary(kind) else reduced

    def _sharing_lists(self, value: Any) -> Any:
        if not any(map(_is_long, getattr(value, "__dict__", {}).values())) or not _may_share(type(value)):
            return NotImplemented
        rebuild, arguments, state, *rest = value.__reduce_ex__(5)
        if type(state) is dict:
            for items in filter(_is_long, state.values()):
                if id(items) not in self.lists:
                    self.lists[id(items)] = items, shared_list.packed(items)
            state = {name: self.lists[id(each)][1] if _is_long(each) else each for name, each in state.items()}
        return rebuild, arguments, state, *rest


def _is_long(value: Any) -> bool:
    return type(value) is list and len(value) >= shared_list.LONG


def is_ordinary(kind: Any) -> bool:
    """Whether its instances are pickled as their attributes."""
    return kind.__reduce_ex__ is object.__reduce_ex__ and kind.__reduce__ is object.__reduce__


def is_raw(value: Any) -> bool:
    """Whether it is a `RawArray` or `RawValue` of `multiprocessing`."""
    return issubclass(type(value), ctypes.Array | ctypes._SimpleCData) and hasattr(value, "_wrapper")


def _may_share(kind: type) -> bool:
    """The user's own classes and libraries' datasets. Other classes may hand their lists to C code."""
    dataset = any(base.__name__ == "Dataset" and base.__module__.startswith("torch") for base in kind.__mro__)
    return not issubclass(kind, type) and (dataset or not is_library(kind.__module__))


def _raw(item: Any, length: int | None, memory: Array) -> Any:
    return (item if length is None else item * length).from_buffer(memory if memory.flags.writeable else memory.copy())


class _Limited(io.BytesIO):
    def __init__(self, limit: int) -> None:
        super().__init__()
        self.limit = limit

    def write(self, data: Any) -> int:
        if self.tell() + len(data) > self.limit:
            raise OverflowError
        return super().write(data)


def pack_stages(stages: Sequence[Stage], mappings: Mappings) -> tuple[list[Any], list[Any]]:
    """The pickle and its large buffers; and the code among them."""
    pickler = PassPickler(mappings)
    try:
        pickler.dump(list(stages))
    except Exception as error:
        stage = next((stage for stage in stages if not pickles(stage)), stages[0])
        raise TypeError(
            f"cannot send {stage.name} to workers: {culprit(stage)} cannot be pickled ({error}). Open such things "
            "in the worker with Dataset.from_factory(), or use worker_type='thread'."
        ) from error
    # Functions that are sent by value share one copy of their module's globals, so any of them leads to it.
    scripted = [each for each in pickler.code if type(each) is FunctionType and home(each) == "__main__"]
    return [pickler.dumps((pickler.generators.copy(), scripted[:1])), *pickler.buffers], pickler.code


def unpack_stages(data: Any, buffers: Iterable[Any]) -> tuple[list[Stage], list[Any], dict[str, Any]]:
    """The stages, the random generators among them, and their copy of the main script's globals."""
    unpickler = pickle.Unpickler(io.BytesIO(data), buffers=buffers)
    stages, (generators, scripted) = unpickler.load(), unpickler.load()
    return stages, generators, scripted[0].__globals__ if scripted else {}
