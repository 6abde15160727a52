"""The generators that decide a loader's batches, and their states."""

import _random
import ctypes
import random
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import chain
from types import FunctionType, ModuleType
from typing import Any, TypeAlias

import numpy as np
import torch

from batchloom.columns.layout import by_type
from batchloom.runtime.executors.shipping import is_generator

Snapshot: TypeAlias = dict[str, Any]
"""States by the names of their generators."""

GLOBALS = {"torch": torch.default_generator, "random": random, "numpy": np.random}
SEARCHED, LONG = 2000, 100
"""How many values are searched for generators. A longer list or dict is taken for data, and left untouched."""
TWISTER_BYTES = 625 * 4


class Randomness:
    """The global generators, those that `holders` hold, and the `epoch` counters from which they seed others.

    A generator is known by its place, such as `dataset.transform.rng`, because it may be replaced or made late.
    """

    def __init__(self, holders: Mapping[str, Any], generator: Any = None, with_globals: bool = True) -> None:
        self.holders, self.generator = holders, generator
        self.fixed = dict(GLOBALS) if with_globals else {"torch": torch.default_generator}
        if generator is not None:
            self.fixed["generator"] = generator
        self.twisters: dict[str, tuple[bytes, Any]] = {}
        self._search()

    def _search(self) -> None:
        self.places: dict[str, tuple[Any, Any]] = {}
        self.attributes: dict[str, dict[str, Any]] = {}
        queue, seen, left = deque(self.holders.items()), set(map(id, self.holders.values())), SEARCHED
        while queue and left > 0:
            path, holder = queue.popleft()
            if type(holder) not in (list, tuple, dict):
                holder = self.attributes[path] = vars(holder) if _has_attributes(type(holder)) else {}
            elif len(holder) > LONG:
                continue
            left -= len(holder)
            for key, value in list(holder.items() if isinstance(holder, dict) else enumerate(holder)):
                if type(value) is int:
                    if key in ("epoch", "_epoch") and path.endswith(("sampler", "dataset")):
                        self.places[f"{path}.{key}"] = holder, key
                elif (type(value) in (list, tuple, dict) and value) or _has_attributes(type(value)):
                    if _is_seedable(value):
                        self.places[f"{path}.{key}"] = holder, key
                    # What else a sampler refers to is the dataset, or not the loader's at all.
                    elif id(value) not in seen and (not path.startswith("sampler") or str(key).endswith("sampler")):
                        seen.add(id(value))
                        queue.append((f"{path}.{key}", value))
                elif _is_seedable(value) and value is not self.generator:
                    self.places[f"{path}.{key}"] = holder, key
        self.kinds = self._kinds()

    def _kinds(self) -> list[type]:
        return list(map(type, chain.from_iterable(map(dict.values, self.attributes.values()))))

    def _sources(self) -> dict[str, Any]:
        if self.kinds != self._kinds():
            self._search()
        try:
            return self.fixed | {name: holder[key] for name, (holder, key) in self.places.items()}
        except LookupError:
            self._search()
            return self._sources()

    def snapshot(self) -> Snapshot:
        return {name: self._state(name, source) for name, source in self._sources().items()}

    def _state(self, name: str, source: Any) -> Any:
        if source is not random and source is not np.random:
            return _get(source)
        # These two take as long to give their states as a small batch takes, and a hundredth of that to show them.
        shown, (known, state) = _memory_of(source), self.twisters.get(name, (b"", None))
        if not shown or shown != known:
            state = _get(source)
            # Half of a pair of normal draws is kept outside that memory.
            spare = state["has_gauss"] if source is np.random else state[2] is not None
            self.twisters[name] = b"" if spare else shown, state
        return state

    def changed_since(self, before: Snapshot) -> Snapshot:
        """What it takes to draw again what has been drawn since `before`."""
        now = self.snapshot()
        return {name: state for name, state in before.items() if type(state) is int or state != now.get(name)}

    def restore(self, snapshot: Snapshot, adding: bool = True) -> None:
        """With `adding`, an attribute that lacks its generator is given one."""
        sources = self._sources()
        self.twisters.clear()
        for name, state in snapshot.items():
            path, _, key = name.rpartition(".")
            if name in sources and type(state) is not int:
                _set(sources[name], state)
            elif name in sources or (adding and path in self.attributes):
                self.attributes.get(path, {})[key] = state if type(state) is int else _set(_new(state), state)

    @contextmanager
    def kept(self) -> Iterator[None]:
        """Put the generators back afterwards."""
        now = self.snapshot()
        try:
            yield
        finally:
            self.restore(now)


@by_type
def _has_attributes(kind: type) -> bool:
    return bool(kind.__dictoffset__) and not issubclass(kind, type | ModuleType | FunctionType | torch.Tensor)


def _is_seedable(value: Any) -> bool:
    if isinstance(value, torch.Generator) and torch.utils.data.get_worker_info() is not None:
        return bool(value.device.type == "cpu")  # a fork cannot use the device
    return is_generator(value) and not isinstance(value, random.SystemRandom)


def _memory_of(module: Any) -> bytes:
    """The bytes of a global Mersenne Twister, which change with every draw."""
    if module is random:
        return ctypes.string_at(id(module.getstate.__self__), _random.Random.__basicsize__)
    bits = module.get_bit_generator()
    return ctypes.string_at(bits.ctypes.state_address, TWISTER_BYTES) if type(bits) is np.random.MT19937 else b""


def _get(source: Any) -> Any:
    """A value that can be compared."""
    if type(source) is int:
        return source
    if isinstance(source, torch.Generator):
        return source.get_state().numpy().tobytes()
    if source is random or isinstance(source, random.Random):
        return source.getstate()
    return _listed(
        source.bit_generator.state if isinstance(source, np.random.Generator) else source.get_state(legacy=False)
    )


def _listed(state: Any) -> Any:
    if isinstance(state, Mapping):
        return {key: _listed(value) for key, value in state.items()}
    return state.tolist() if isinstance(state, np.ndarray) else state


def _new(state: Any) -> Any:
    """A generator of the kind that has such a state."""
    if not isinstance(state, dict):
        return torch.Generator() if isinstance(state, bytes) else random.Random()
    bits = getattr(np.random, state["bit_generator"])()
    return np.random.RandomState(bits) if "has_gauss" in state else np.random.Generator(bits)


def _set(source: Any, state: Any) -> Any:
    if isinstance(source, torch.Generator):
        source.set_state(torch.frombuffer(bytearray(state), dtype=torch.uint8))
    elif source is random or isinstance(source, random.Random):
        source.setstate((state[0], tuple(state[1]), state[2]))
    elif isinstance(source, np.random.Generator):
        source.bit_generator.state = state
    else:
        source.set_state(state)
    return source
