"""Pickling for workers: functions, tensors and errors, and tasks and outcomes that refer to a pass's stages."""

import contextlib
import functools
import inspect
import io
import marshal
import mmap
import pickle
import random
import sys
import traceback
from collections.abc import Iterable, Iterator, Sequence
from contextvars import ContextVar
from multiprocessing.connection import Connection
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import cloudpickle
import numpy as np
from numpy.random import Generator, RandomState

from batchloom.blocks.block import Stage
from batchloom.columns.forms import Array, Form, from_tensor, is_tensor_type
from batchloom.runtime.tasks import Task

CACHED = type(functools.cache(len))
_residents: ContextVar[Sequence[Stage]] = ContextVar("residents")


class WorkerTraceback(Exception):
    """The traceback that an error had in its worker."""


class _Probe(cloudpickle.Pickler):  # type: ignore[misc]
    """Refuses what would otherwise be pickled as something else."""

    def reducer_override(self, value: Any) -> Any:
        if issubclass(type(value), io.TextIOWrapper) and value is not sys.stdout and value is not sys.stderr:
            raise pickle.PicklingError("an open file has one position, which workers cannot share")
        if type(value) is Connection:
            raise pickle.PicklingError("a connection belongs to one process")
        return super().reducer_override(value)


class Pickler(_Probe):
    """Buffers of at least `outside` bytes are left out of the pickle, and collected in `buffers`."""

    def __init__(self, stages: Sequence[Stage] = (), outside: float = float("inf"), file: Any = None) -> None:
        self.file: io.BytesIO = file or io.BytesIO()
        buffers: list[memoryview] = []
        self.buffers = buffers

        def inside(buffer: pickle.PickleBuffer) -> bool:
            if buffer.raw().nbytes < outside:
                return True
            buffers.append(buffer.raw())
            return False

        super().__init__(self.file, protocol=5, buffer_callback=inside)
        self.numbers = {id(stage): number for number, stage in enumerate(stages)}
        self.generators: list[Any] = []
        """The random generators that it has met."""

    def dumps(self, value: Any) -> bytes:
        self.dump(value)
        return self.file.getvalue()

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if kind is np.ndarray:
            return NotImplemented
        if kind is CodeType:  # cloudpickle leaves out the file's name, which tracebacks need
            return marshal.loads, (marshal.dumps(value),)
        if id(value) in self.numbers:
            return _resident, (self.numbers[id(value)],)
        if is_tensor_type(kind) and kind.__name__ == "Tensor" and value.is_cpu and not value.requires_grad:
            with contextlib.suppress(TypeError, RuntimeError, AttributeError):  # sparse and the like: as torch does
                return _tensor, from_tensor(value)
        if isinstance(value, BaseException):
            return _reduce_error(value)
        if kind is np.memmap and isinstance(value.base, mmap.mmap) and value.mode != "c" and value.filename:
            order = "C" if value.flags.c_contiguous else "F"
            return np.memmap, (value.filename, value.dtype, "c", value.offset, value.shape, order)
        if kind is CACHED and (value.__module__ == "__main__" or "<locals>" in value.__qualname__):
            return _cached, (value.__wrapped__, value.cache_parameters())  # cloudpickle would send only its name
        if is_generator(value):
            self.generators.append(value)
        elif isinstance(value, type | FunctionType | ModuleType):
            _by_value_if_need_be(getattr(value, "__module__", None) or value.__name__)
        return super().reducer_override(value)


def is_generator(value: Any) -> bool:
    """Whether it is a random generator of Python, NumPy or torch."""
    name = type(value).__module__, type(value).__name__
    return isinstance(value, random.Random | Generator | RandomState) or name == ("torch._C", "Generator")


def loads(data: Any, buffers: Iterable[Any] = (), stages: Sequence[Stage] = ()) -> Any:
    token = _residents.set(stages)
    try:
        return pickle.loads(data, buffers=buffers)
    finally:
        _residents.reset(token)


def _resident(number: int) -> Stage:
    return _residents.get()[number]


def _cached(function: Any, parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)


def _tensor(array: Array, form: Form) -> Any:
    return form.batch(array if array.flags.writeable else array.copy())


@functools.cache
def _by_value_if_need_be(module: str) -> None:
    """A module that was loaded by its path, as some test runners do, cannot be imported by a worker."""
    top = module.partition(".")[0]
    if module in sys.modules and top != "__main__" and getattr(sys.modules[module], "__file__", None):
        if not any(finder.find_spec(top, None) for finder in sys.meta_path if hasattr(finder, "find_spec")):
            cloudpickle.register_pickle_by_value(sys.modules[module])


def _reduce_error(error: BaseException) -> tuple[Any, ...]:
    """An exception keeps its type, message, notes and traceback, whatever it holds and however it is constructed."""
    trace = "".join(traceback.format_exception(error)) if error.__traceback__ else None
    with contextlib.suppress(Exception):
        whole = cloudpickle.dumps(error)
        if str(cloudpickle.loads(whole)) == str(error):
            return _error, (whole, trace)
    kind = next(each for each in type(error).__mro__ if pickles(each))
    args = error.args if pickles(error.args) else (str(error),)
    state = {name: each if pickles(each) else repr(each) for name, each in vars(error).items()}
    return _error, (cloudpickle.dumps((kind, args, state)), trace)


def _error(data: bytes, trace: str | None) -> BaseException:
    error = pickle.loads(data)
    if isinstance(error, tuple):
        kind, args, state = error
        error = kind.__new__(kind)
        error.args = args
        vars(error).update(state)
    if trace is not None:
        error.__cause__ = WorkerTraceback(f"\n{trace}")
    return error


def pickles(value: Any) -> bool:
    try:
        _Probe(io.BytesIO(), protocol=5, buffer_callback=lambda buffer: False).dump(value)
    except Exception:
        return False
    return True


def pack_task(task: Task, stages: Sequence[Stage], outside: float) -> list[Any]:
    """The pickle, then its large buffers."""
    pickler = Pickler(stages, outside)
    try:
        return [pickler.dumps(task), *pickler.buffers]
    except Exception as error:
        raise TypeError(
            f"cannot send {task.describe()} to a worker: its samples cannot be pickled ({error}). "
            "Use worker_type='thread'."
        ) from error


def culprit(value: Any) -> str:
    """The innermost member of `value` that cannot be pickled, by its path from the user's object."""
    path, seen = "", {id(value)}
    while True:
        for step, member in _members(value):
            if id(member) not in seen and not pickles(member):
                ours = type(value).__module__.startswith("batchloom")
                path = getattr(member, "__name__", type(member).__name__) if ours else path + step
                value = member
                seen.add(id(member))
                break
        else:
            return f"{path or 'it'}, a {type(value).__name__},"


def _members(value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict):
        yield from ((f"[{key!r}]", member) for key, member in value.items())
    elif isinstance(value, list | tuple):
        yield from ((f"[{place}]", member) for place, member in enumerate(value))
    elif isinstance(value, FunctionType):
        with contextlib.suppress(ValueError):
            outside = inspect.getclosurevars(value)
            yield from (
                (f"'s variable {name}", each) for name, each in (*outside.nonlocals.items(), *outside.globals.items())
            )
        yield ".__defaults__", value.__defaults__
    elif isinstance(value, MethodType):
        yield ".__self__", value.__self__
    elif isinstance(value, functools.partial):
        yield from ((f".{name}", getattr(value, name)) for name in ("func", "args", "keywords"))
    else:
        yield from ((f".{name}", member) for name, member in getattr(value, "__dict__", {}).items())
