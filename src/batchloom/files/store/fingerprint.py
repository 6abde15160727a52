"""What the user's code depends on: itself, and the globals, closure values and attributes that it names."""

import argparse
import copyreg
import dis
import inspect
import io
import marshal
import os
import site
import sys
import sysconfig
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cache, cached_property, partial
from types import CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from batchloom.columns.forms import is_tensor_type
from batchloom.columns.snapshot import ATOMS
from batchloom.files.store.digest import data_parts, digest
from batchloom.files.store.opened_files import version_of

ENTRIES = frozenset({"__call__", "__getitem__", "__getitems__", "__getattr__", "__iter__", "__next__", "__len__"})
"""The methods that run though no code names them."""
LOADS = frozenset({"LOAD_GLOBAL", "LOAD_NAME"})
BY_ANY_NAME = frozenset({"getattr", "vars", "asdict", "astuple", "__dict__"})
INERT = (type(threading.Lock()), type(threading.RLock()), threading.local)
LIBRARIES = tuple(
    os.path.join(folder, "")
    for folder in (*map(sysconfig.get_path, ("stdlib", "purelib", "platlib")), *site.getsitepackages(), site.USER_SITE)
    if folder
)
FEW, MAX_DEPTH = 256, 100


@cache
def _is_users(module: str | None) -> bool:
    top = (module or "").partition(".")[0]
    if top == "batchloom" or top in sys.stdlib_module_names:
        return False
    return not (getattr(sys.modules.get(module or ""), "__file__", None) or "").startswith(LIBRARIES)


class Fingerprint:
    """A digest for each thing that `roots` reach, under the path to it. `expand` gives the parts of ours, or None."""

    def __init__(self, roots: dict[str, Any], expand: Callable[[Any], Any]) -> None:
        self.expand, self.names, known = expand, set(ENTRIES), 0
        self._digests: dict[int, tuple[Any, str]] = {}
        while known < len(self.names):  # code that is found late may name attributes of an object that was met early
            known, self._seen = len(self.names), dict[int, tuple[Any, str]]()
            self.parts: dict[str, str] = {}
            self.unknown: dict[str, str] = {}
            """Why some of them cannot be seen into."""
            self.containers: dict[str, int] = {}
            """The ids of those that can change in place."""
            for path, root in roots.items():
                self._add(path, root)

    def _add(self, path: str, value: Any) -> None:
        self._path, self.parts[path] = path, ""
        members = self._members(value)
        if type(value) not in ATOMS:
            self.containers[path] = id(value)
        if members is None:
            self.parts[path] = self._digest(value)
        elif path.count(".") > MAX_DEPTH:
            self.unknown[path] = "it is nested too deeply"
        else:
            for name, member in members:
                self._add(f"{path}.{name}", member)

    def _digest(self, value: Any) -> str:
        """That of data, with whatever lies inside it."""
        if id(value) in self._digests:
            return self._digests[id(value)][1]
        parts: Any = value
        if isinstance(value, str | os.PathLike):  # it may name a file that the code reads
            parts = os.fspath(value), version_of(os.fspath(value))
        elif isinstance(value, np.memmap) and value.filename:
            parts = value.shape, value.strides, value.dtype, version_of(value.filename), np.array(value.flat[:64])
        elif type(value) in (list, tuple) and value and _names_a_file(value[0]):
            parts = [[os.fspath(each), version_of(each)] if _names_a_file(each) else each for each in value]
        elif type(value) in (list, dict) and len(value) > FEW:
            with suppress(ValueError):  # only plain data, and this version is the same whatever is shared
                parts = marshal.dumps(value, 2)
        plain = True

        def inside(other: Any) -> Iterable[Any]:
            nonlocal plain
            plain = False
            return self._inside(other)

        found = digest(parts, inside)
        if plain:
            self._digests[id(value)] = value, found
        return found

    def _inside(self, value: Any) -> Iterable[Any]:
        members = self._members(value)
        return data_parts(value) or [type(value).__name__] if members is None else members

    def _members(self, value: Any) -> list[tuple[str, Any]] | None:
        """The named parts of code or of an object; None for data."""
        kind = type(value)
        if _is_data(value):
            return None
        if id(value) in self._seen:
            return [("again", self._seen[id(value)][1])]
        self._seen[id(value)] = value, self._path
        if kind is dict:
            return list(value.items())
        if (ours := self.expand(value)) is not None:
            return list(ours.items())
        if kind is FunctionType:
            return list(self._function(value))
        if kind is MethodType:
            return [("function", value.__func__), ("self", value.__self__)]
        if kind in (staticmethod, classmethod, property, cached_property, partial):
            names = "__func__", "fget", "func", "args", "keywords"
            return [(name, getattr(value, name)) for name in names if hasattr(value, name)]
        if isinstance(value, ModuleType):
            own = _is_users(value.__name__) or value is os or value is sys
            return [("module", value.__name__), *(self._module(value) if own else ())]
        if isinstance(value, type):
            bases = [base for base in value.__mro__ if _is_users(base.__module__)]
            named = {name: each for base in reversed(bases) for name, each in self._named(vars(base), False)}
            return [("class", value.__qualname__), *sorted(named.items())]
        if value is os.environ:
            return [(name, value[name]) for name in sorted(self.names & value.keys())]
        return list(self._object(value))

    def _module(self, module: ModuleType) -> list[tuple[str, Any]]:
        if module is os or module is sys:
            named = {"environ": os.environ, "getenv": os.environ, "argv": sys.argv}
            return [(name, value) for name, value in named.items() if name in self.names]
        return self._named(vars(module), False)

    def _named(self, attributes: Any, whole: bool = True) -> list[tuple[str, Any]]:
        """Those that code names; or with `whole` all, if code may take them by any name or as one."""
        names = sorted(self.names & attributes.keys())
        if whole and (not names or self.names & BY_ANY_NAME):
            names = sorted(map(str, attributes))
        return [(name, attributes[name]) for name in names]

    def _function(self, fn: Any) -> Iterator[tuple[str, Any]]:
        closure = dict(zip(fn.__code__.co_freevars, fn.__closure__ or (), strict=True))
        if _is_users(fn.__globals__.get("__name__")):
            codes = list(_codes(fn.__code__))
            constants = [[each for each in code.co_consts if type(each) is not CodeType] for code in codes]
            named = {name for code in codes for name in code.co_names}
            texts = {each for group in constants for each in group if type(each) is str}
            self.names |= named | {text for text in texts if text.isidentifier()}
            yield (
                "code",
                [
                    (code.co_code, code.co_names, list(map(_constant, own)))
                    for code, own in zip(codes, constants, strict=True)
                ],
            )
            yield from ((f"file {text}", text) for text in sorted(texts) if version_of(text))
            loaded = {step.argval for code in codes for step in dis.get_instructions(code) if step.opname in LOADS}
            yield from ((name, fn.__globals__[name]) for name in sorted(loaded & fn.__globals__.keys()))
            yield from (
                (name, sys.modules[name])
                for name in sorted(named - fn.__globals__.keys())
                if name in sys.modules and _is_users(name)
            )
            yield "defaults", (fn.__defaults__, fn.__kwdefaults__)
        else:
            yield "name", os.environ if fn is os.getenv else (fn.__module__, fn.__qualname__)
        for name, cell in closure.items():
            with suppress(ValueError):  # it is empty
                yield name, cell.cell_contents

    def _object(self, value: Any) -> Iterator[tuple[str, Any]]:
        kind, attributes = type(value), getattr(value, "__dict__", None)
        if hasattr(kind, "__get__") and (inner := getattr(value, "__wrapped__", None)) is not None:
            yield "wrapped", inner  # by a decorator that is a class, such as lru_cache or Numba's
        elif isinstance(value, io.IOBase):
            yield "file", getattr(value, "name", None)
        elif inspect.isroutine(value) and isinstance(getattr(value, "__self__", None), ModuleType | None):
            yield "name", value.__name__
        elif not isinstance(value, INERT):
            yield "type", kind
            if attributes is not None and all(map(_runs_no_code, kind.__mro__)):
                yield from self._named(attributes)
            else:
                yield from self._state(value)

    def _state(self, value: Any) -> Iterator[tuple[str, Any]]:
        """What another library's object would be copied from."""
        self.names.add("forward")
        try:
            reducer = copyreg.dispatch_table.get(type(value))
            reduced: Any = reducer(value) if reducer else value.__reduce_ex__(4)
        except Exception:
            self.unknown[self._path] = f"it is a {type(value).__name__}"
            return
        _, arguments, state, items, pairs = (
            *((None, reduced) if isinstance(reduced, str) else reduced),
            None,
            None,
            None,
        )[:5]
        yield from [("arguments", arguments), ("items", list(items or ())), ("pairs", list(pairs or ()))]
        yield from ((str(name), each) for name, each in state.items()) if type(state) is dict else [("state", state)]


def _names_a_file(value: Any) -> bool:
    return isinstance(value, str | os.PathLike) and version_of(os.fspath(value)) is not None


def _is_data(value: Any) -> bool:
    if type(value) is dict and len(value) <= FEW and set(map(type, value)) <= {str}:
        return False  # a counter among settings must not hide them
    plain = (str, bytes, int, float, complex, range, np.ndarray, np.generic, np.dtype, os.PathLike, set, frozenset)
    return (
        value is None or type(value) in (list, tuple, dict) or isinstance(value, plain) or is_tensor_type(type(value))
    )


def _runs_no_code(kind: type) -> bool:
    """Whether no code of this class's but the user's can name an attribute."""
    bags = (object, argparse.Namespace, argparse.Namespace.__base__, SimpleNamespace)
    return (
        _is_users(kind.__module__)
        or kind in bags
        or (
            kind.__name__ in ("Dataset", "IterableDataset", "Generic", "ABC", "Iterable")
            and "__init__" not in vars(kind)
        )
    )


def _codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for each in code.co_consts:
        if type(each) is CodeType:
            yield from _codes(each)


def _constant(value: Any) -> str:
    return repr(sorted(map(repr, value)) if type(value) is frozenset else value)
