"""Which modules are the user's, and which of them and of their names a plan's code can come to."""

import dis
import gc
import os
import sys
import sysconfig
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from types import CodeType, FunctionType, ModuleType
from typing import Any

MISSING = object()
OBJECTS, MEMBERS = 20_000, 1000
"""How many objects are searched for functions, and the longest container that is."""


def namespace(owner: Any) -> Any:
    """`vars`, but without waking a module that is loaded lazily."""
    return object.__getattribute__(owner, "__dict__") if issubclass(type(owner), ModuleType) else vars(owner)


def value_at(address: Sequence[str]) -> Any:
    """What a module's name and the attributes after it lead to, or MISSING."""
    value: Any = sys.modules.get(address[0], MISSING)
    for name in address[1:]:
        owns = issubclass(type(value), type | ModuleType)
        value = namespace(value).get(name, MISSING) if owns else getattr(value, name, MISSING)
    return value


def is_library(name: object) -> bool:
    """Whether that module is of the standard library, site-packages or batchloom."""
    return _installed(name) is True


def is_users(name: object) -> bool:
    """Whether that module is from anywhere else. The main script is neither: its code is sent by value."""
    return _installed(name) is False


def _installed(name: object) -> bool | None:
    module = sys.modules.get(name) if isinstance(name, str) and name != "__main__" else None
    if not issubclass(type(module), ModuleType) or (names := namespace(module)).get("__name__") != name:
        return None
    folders = getattr(names.get("__spec__"), "submodule_search_locations", None) or [None]
    path = names.get("__file__") or next(iter(folders), None)
    return _among_libraries(path) if isinstance(path, str) else None


@cache
def _among_libraries(path: str) -> bool | None:
    if not os.path.isabs(path):
        return None
    return path.startswith(_folders()) or not {"site-packages", "dist-packages"}.isdisjoint(path.split(os.sep))


@cache
def _folders() -> tuple[str, ...]:
    folders = sysconfig.get_path("stdlib"), os.path.dirname(os.__file__), *sys.modules["batchloom"].__path__
    return tuple(os.path.join(folder, "") for folder in folders)


def home(value: Any) -> Any:
    """The name of the module that a value, or else its type, is from."""
    kind = type(value)
    if issubclass(kind, ModuleType):
        return namespace(value).get("__name__")
    if kind is FunctionType:
        return value.__globals__.get("__name__")
    return getattr(value if issubclass(kind, type) else kind, "__module__", None)


class Reach:
    """It goes by names alone, so it may hold more than the code uses, and misses only names that are computed."""

    def __init__(self, roots: Iterable[Any]) -> None:
        self.names: set[str] = set()
        self.modules: set[str] = set()
        """The user's."""
        self.functions: list[FunctionType] = []
        self._libraries: set[str] = set()
        self._seen: dict[int, Any] = {}
        self._objects = 0
        ahead = deque(roots)
        while ahead:
            while ahead:
                if id(value := ahead.popleft()) not in self._seen:
                    self._seen[id(value)] = value
                    ahead.extend(self._visit(value))
            spaces = [namespace(sys.modules[module]) for module in self.modules]
            named = (space[name] for space in spaces for name in self.names.intersection(space))
            ahead.extend(value for value in named if id(value) not in self._seen)

    def libraries(self) -> list[str]:
        """Those that a worker will import, if only because the user's modules do, in the caller's order."""
        found, ahead = self._libraries | self.modules, list(self.modules)
        while ahead:
            module = ahead.pop()
            homes = [module.rpartition(".")[0], *map(home, list(namespace(sys.modules[module]).values()))]
            new = {name for name in homes if isinstance(name, str)} - found
            found |= new
            # A package also holds whichever of its modules the caller has happened to import.
            ahead += (name for name in new if is_users(name) and not name.startswith(f"{module}."))
        return [name for name in list(sys.modules) if name in found and is_library(name)]

    def assigned_with(self, module: str, names: set[str]) -> set[str]:
        """The globals of `module` that are assigned by a function which also assigns one of `names`."""
        found: set[str] = set()
        for function in self.functions:
            if home(function) == module and not names.isdisjoint(function.__code__.co_names):
                stored = {each.argval for each in dis.get_instructions(function) if each.opname == "STORE_GLOBAL"}
                found |= stored if stored & names else set()
        return found

    def _note(self, module: Any) -> None:
        if is_users(module):
            self.modules.add(module)
        elif is_library(module):
            self._libraries.add(module)

    def _visit(self, value: Any) -> Iterable[Any]:
        kind, module = type(value), home(value)
        self._note(module)
        if issubclass(kind, ModuleType):
            return ()
        if kind is FunctionType:
            if not is_library(module):
                self._read(value)
            return value.__closure__, value.__defaults__, value.__kwdefaults__, *vars(value).values()
        if issubclass(kind, type):
            return () if is_library(module) or module == "builtins" else (*vars(value).values(), *value.__bases__)
        self._objects += gc.is_tracked(value)
        if self._objects > OBJECTS or (issubclass(kind, list | tuple | dict | set) and len(value) > MEMBERS):
            return (kind,)
        return kind, *filter(gc.is_tracked, gc.get_referents(value))

    def _read(self, function: FunctionType) -> None:
        self.functions.append(function)
        steps = (function.__globals__.get("__package__") or "").split(".")
        packages = ["", *(".".join(steps[:depth]) + "." for depth in range(1, len(steps) + 1))]
        for code in _codes(function.__code__):
            texts = [constant for constant in code.co_consts if isinstance(constant, str)]
            self.names.update(code.co_names, texts)
            self.modules.update(filter(is_users, texts if "import_module" in code.co_names else ()))
            if dis.opmap["IMPORT_NAME"] in code.co_code[::2]:
                for name in (package + name for package in packages for name in code.co_names):
                    self._note(name)


def _codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _codes(constant)
