"""Gives a worker's modules the values that their variables have in the calling process."""

import contextlib
import sys
from collections import deque
from collections.abc import Iterator
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from batchloom.runtime.executors.holdings import is_ordinary
from batchloom.runtime.executors.mappings import Mappings
from batchloom.runtime.executors.reach import MISSING, value_at
from batchloom.runtime.executors.shipping import loads
from batchloom.runtime.executors.variables import CODE, Address, Pickled, pickled

ANY_OBJECT: Any = object


class Adoption:
    """A variable is touched only when the caller's value is new to this worker, and differs from the worker's own.

    So what a worker has cached in one stays. It is also a finder of modules, for those that are imported later.
    """

    def __init__(self) -> None:
        self.wanted: dict[Address, Pickled] = {}
        self.modules: set[str] = set()
        self.adopted: dict[Address, tuple[int, ...]] = {}
        self.depth = 0

    def adopt(self, wanted: dict[Address, Pickled]) -> None:
        self.wanted, self.modules = wanted, {address[0] for address in wanted}
        if self not in sys.meta_path:
            sys.meta_path.insert(0, self)
        with self.importing():
            pass

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name not in self.modules:
            return None
        others = (finder for finder in sys.meta_path if finder is not self and hasattr(finder, "find_spec"))
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        if spec is not None and spec.loader is not None:
            spec.loader = _Loader(spec.loader, self)  # type: ignore[assignment]
        return spec

    @contextlib.contextmanager
    def importing(self) -> Iterator[None]:
        """Values wait for the end of the outermost import, since modules fill each other's registries."""
        self.depth += 1
        try:
            yield
            while self.depth == 1 and (due := [address for address in self.wanted if self._is_due(address)]):
                self._settle(due)
        finally:
            self.depth -= 1

    def _is_due(self, address: Address) -> bool:
        return address[0] in sys.modules and self.adopted.get(address) != self.wanted[address].digest

    def _settle(self, due: list[Address]) -> None:
        """Containers and objects are changed in place, for the sake of whatever else holds them."""
        new = {address: self._load(address) for address in due if _digest(address) != self.wanted[address].digest}
        self.adopted.update((address, self.wanted[address].digest) for address in due)
        if not new:
            return
        others = (address for address in self.adopted if address in self.wanted and address not in new)
        expected = {address: _digest(address) for address in others if self.wanted[address].small}
        for address, value in new.items():
            if not _overwrite(value_at(address), value):
                _assign(address, value)
            expected[address] = _digest(address)
        for address, digest in expected.items():
            if _digest(address) != digest:  # it shared an object with another variable here, but not in the caller
                _assign(address, self._load(address))

    def _load(self, address: Address) -> Any:
        data, *buffers = self.wanted[address].parts
        try:
            return loads(data, buffers)
        except Exception as error:
            error.add_note(f"Raised while a worker took over the value of {'.'.join(address)}.")
            raise


class _Loader:
    def __init__(self, loader: Any, adoption: Adoption) -> None:
        self.loader, self.adoption = loader, adoption

    def __getattr__(self, name: str) -> Any:
        return getattr(self.loader, name)

    def exec_module(self, module: ModuleType) -> None:
        module.__loader__ = module.__spec__.loader = self.loader  # type: ignore[union-attr]
        with self.adoption.importing():
            self.loader.exec_module(module)


def _digest(address: Address) -> tuple[int, ...] | None:
    own = pickled(value_at(address), address[0], True, Mappings(same_machine=True))
    return None if own is None else own.digest


def _assign(address: Address, value: Any) -> None:
    if (owner := value_at(address[:-1])) is not MISSING:
        with contextlib.suppress(AttributeError, TypeError):  # a class that forbids it, in the caller too
            setattr(owner, address[-1], value)


def _overwrite(old: Any, new: Any) -> bool:
    kind: Any = type(old)
    if kind is not type(new) or old is new or isinstance(old, CODE):
        return False
    if isinstance(old, dict | set | list | deque) and not getattr(old, "__dict__", None):
        old.clear()
        (old.extend if isinstance(old, list | deque) else old.update)(new)
    elif is_ordinary(kind) and kind.__new__ is ANY_OBJECT.__new__ and hasattr(old, "__dict__"):
        if any(vars(base).get("__slots__") for base in kind.__mro__):
            return False
        object.__setattr__(old, "__dict__", vars(new))
    else:
        return False
    return True


ADOPTION = Adoption()
