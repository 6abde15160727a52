"""The plain data in the globals and classes of the user's modules, as the calling process has it.

A worker imports those modules anew, so it would otherwise miss whatever has been done to them since.
"""

import enum
import functools
import logging
import operator
import sys
from collections import OrderedDict, defaultdict
from collections.abc import Iterator
from types import BuiltinFunctionType, CellType, CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
from isal.isal_zlib import crc32

from batchloom.columns.forms import Form, is_tensor_type
from batchloom.runtime.executors.holdings import SHARED_BYTES, PassPickler, is_ordinary, is_raw
from batchloom.runtime.executors.mappings import Mappings
from batchloom.runtime.executors.reach import Reach, home, is_library, is_users, namespace, value_at
from batchloom.runtime.executors.shared_list import Packed, immutable
from batchloom.runtime.executors.shipping import is_generator

SMALL = SHARED_BYTES
"""A value of more bytes is looked at only if the plan's code names it."""
DATA_MODULES = {"builtins", "collections", "datetime", "decimal", "fractions", "pathlib", "re", "uuid", "zoneinfo"}
LIBRARY_SETTINGS = {"PIL.Image": ["MAX_IMAGE_PIXELS"], "PIL.ImageFile": ["LOAD_TRUNCATED_IMAGES"]}
CODE = (type, FunctionType, BuiltinFunctionType, MethodType, ModuleType, CodeType, CellType)
OTHER_DATA = (enum.Enum, np.ndarray, SimpleNamespace, functools.partial, logging.Logger)
CACHES = (type(None), bool, int, dict, list, set, OrderedDict, defaultdict)

Address = tuple[str, ...]
"""A module's name, then the attributes that lead to a value."""


class Pickled(NamedTuple):
    digest: tuple[int, ...]
    parts: list[Any]
    """The pickle, then its large buffers."""

    @property
    def small(self) -> bool:
        return sum(self.digest[::2]) <= SMALL


class _Refused(Exception):
    pass


class _DataPickler(PassPickler):
    """Refuses handles and whatever else has a life of its own. A value that no code names must be small and simple."""

    def __init__(self, module: str, named: bool, mappings: Mappings) -> None:
        super().__init__(mappings, limit=None if named else SMALL)
        self.module, self.named = module, named

    def reducer_override(self, value: Any) -> Any:
        if not (self._is_plain(value) if self.named else _is_simple(value)):
            raise _Refused
        return super().reducer_override(value)

    def _is_plain(self, value: Any) -> bool:
        kind = type(value)
        if issubclass(kind, type | FunctionType) and not _is_simple(value) and not _has_address(value):
            # It goes by value, with a copy of its globals. Only one that was put here from outside is worth that.
            return home(value) != self.module and not is_library(home(value))
        if is_tensor_type(kind):
            return bool(value.is_cpu)
        if issubclass(kind, CODE) or _is_simple(value) or is_raw(value):
            return True
        if issubclass(kind, OTHER_DATA) or kind.__module__ in ("torch", "multiprocessing.managers", Packed.__module__):
            return True
        if kind.__module__.partition(".")[0] in ("pandas", "pyarrow"):
            return not hasattr(kind, "close")
        if kind.__name__ == "cython_function_or_method":
            return True
        method = getattr(kind, "__getstate__", None)
        in_python = isinstance(method, FunctionType) or method is getattr(object, "__getstate__", None)
        return is_ordinary(kind) and in_python and kind is not object and not hasattr(kind, "__del__")


def _has_address(code: Any) -> bool:
    found = value_at((str(code.__module__), *code.__qualname__.split(".")))
    return getattr(found, "__func__", found) is code


def _is_simple(value: Any) -> bool:
    kind = type(value)
    if issubclass(kind, type | FunctionType | BuiltinFunctionType):  # such as those that rebuild the others
        return str(value.__module__).partition(".")[0] in {*DATA_MODULES, "numpy", "batchloom", "copyreg"}
    if issubclass(kind, np.ndarray):
        return bool(value.nbytes <= SMALL)
    if kind.__module__.partition(".")[0] in DATA_MODULES:
        return kind is not object and not issubclass(kind, (*CODE, Iterator, BaseException))
    return issubclass(kind, np.generic | np.dtype | Form) or kind.__module__ == Mappings.__module__


def pickled(value: Any, module: str, named: bool, mappings: Mappings) -> Pickled | None:
    pickler = _DataPickler(module, named, mappings)
    try:
        parts: list[Any] = [pickler.dumps(value), *pickler.buffers]
    except Exception:
        return None
    return Pickled(tuple(number for part in parts for number in (len(part), crc32(part))), parts)


class Variables:
    """Takes their values for each pass of a loader."""

    def __init__(self) -> None:
        self.flat: dict[Address, tuple[type, list[Any], Pickled]] = {}
        """Large containers of immutable items. To see that those are the same objects is quicker than to pickle."""

    def take(self, reach: Reach, mappings: Mappings) -> tuple[dict[Address, Pickled], list[Address]]:
        """The values, and where the random generators are that the code names."""
        found, generators = dict[Address, Pickled](), list[Address]()
        earlier, self.flat = self.flat, {}
        for module in list(sys.modules):
            if not is_users(module) and module not in LIBRARY_SETTINGS:
                continue
            refused = set()
            for address, value in _variables((module,), sys.modules[module]):
                name = address[-2] if address[-1] == "__defaults__" else address[-1]
                named = module in reach.modules and name in reach.names
                if named and is_generator(value):
                    generators.append(address)
                elif named or not issubclass(type(value), CODE):
                    if (result := self._pickled(address, value, named, mappings, earlier)) is not None:
                        found[address] = result
                    elif named and len(address) == 2:
                        refused.add(name)
            # A flag that says "the handle is open" must not arrive without the handle.
            for name in reach.assigned_with(module, refused) if refused else ():
                found.pop((module, name), None)
        return found, sorted(generators)

    def _pickled(self, address: Address, value: Any, named: bool, mappings: Mappings, earlier: Any) -> Pickled | None:
        kind, result = type(value), None
        sized = kind in (list, tuple, set, frozenset, dict, str, bytes)
        if sized and not named and len(value) > SMALL:
            return None
        if sized and address in earlier:
            old_kind, old, result = earlier[address]
            new = _items(value)
            if kind is old_kind and len(new) == len(old) and all(map(operator.is_, new, old)):
                self.flat[address] = earlier[address]
                return result
        result = pickled(value, address[0], named, mappings)
        if sized and result is not None and not result.small and immutable(items := list(_items(value))):
            self.flat[address] = kind, items, result
        return result


def script_digests(script: dict[str, Any], reach: Reach, mappings: Mappings) -> dict[str, tuple[int, ...]]:
    """Of the simple values in the main script's globals. A worker keeps its own while the digest stays the same."""
    values = ((name, script[name]) for name in reach.names.intersection(script))
    results = ((name, pickled(value, "__main__", False, mappings)) for name, value in values if type(value) in CACHES)
    return {name: result.digest for name, result in results if result is not None}


def _items(value: Any) -> Any:
    return [value] if type(value) in (str, bytes) else [*value, *value.values()] if type(value) is dict else value


def _variables(address: Address, owner: Any) -> Iterator[tuple[Address, Any]]:
    settings = LIBRARY_SETTINGS.get(address[0])
    for name, value in list(namespace(owner).items()):
        if not isinstance(name, str) or name.startswith(("__", "@")) or (settings and name not in settings):
            continue
        here, kind = (*address, name), type(value)
        is_code = issubclass(kind, type | FunctionType)
        if not (is_code and here == (value.__module__, *value.__qualname__.split("."))):
            if is_code or not (issubclass(kind, ModuleType) or hasattr(kind, "__get__")):
                yield here, value
        elif kind is FunctionType:
            if any(type(default) in (list, dict, set) for default in value.__defaults__ or ()):
                yield (*here, "__defaults__"), value.__defaults__
        elif not issubclass(value, enum.Enum):
            yield from _variables(here, value)
