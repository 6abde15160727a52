"""The generators that decide a loader's batches, and their states as JSON."""

import base64
import json
import random
import zlib
from collections.abc import Iterator, Mapping
from typing import Any, TypeAlias

import numpy as np
import torch

from batchloom.runtime.executors.shipping import is_generator

Snapshot: TypeAlias = dict[str, Any]
"""States by the names of their generators."""


class Randomness:
    """A loader's generators, and the `epoch` counters that its samplers seed theirs with."""

    def __init__(self, holders: Mapping[str, Any], generator: Any, with_globals: bool) -> None:
        self.sources: dict[str, Any] = {"torch": torch.default_generator}
        if generator is not None:
            self.sources["generator"] = generator
        if with_globals:
            self.sources |= {"random": random, "numpy": np.random}
        for name, holder in holders.items():
            self.sources |= {path: each for path, each in _held(name, holder) if each is not generator}

    def snapshot(self) -> Snapshot:
        return {name: _get(source) for name, source in self.sources.items()}

    def changed_since(self, before: Snapshot) -> Snapshot:
        """What it takes to draw again what has been drawn since `before`."""
        now = self.snapshot()
        return {name: state for name, state in before.items() if type(state) is int or state != now[name]}

    def restore(self, snapshot: Snapshot) -> None:
        for name in snapshot.keys() & self.sources.keys():
            _set(self.sources[name], snapshot[name])


def _held(path: str, holder: Any, depth: int = 4) -> Iterator[tuple[str, Any]]:
    for name, value in getattr(holder, "__dict__", {}).items():
        if is_generator(value) and not isinstance(value, random.SystemRandom):
            yield f"{path}.{name}", value
        elif name == "epoch" and type(value) is int:
            yield f"{path}.epoch", holder
        elif name.endswith("sampler") and depth:
            yield from _held(f"{path}.{name}", value, depth - 1)


def _get(source: Any) -> Any:
    """A value that can be compared, and is quick to take."""
    if isinstance(source, torch.Generator):
        return source.get_state().numpy().tobytes()
    if source is random or isinstance(source, random.Random):
        return source.getstate()
    if source is np.random or isinstance(source, np.random.RandomState):
        return _listed(source.get_state(legacy=False))
    return _listed(source.bit_generator.state) if isinstance(source, np.random.Generator) else source.epoch


def _listed(state: Any) -> Any:
    if isinstance(state, Mapping):
        return {key: _listed(value) for key, value in state.items()}
    return state.tolist() if isinstance(state, np.ndarray) else state


def _set(source: Any, state: Any) -> None:
    if isinstance(source, torch.Generator):
        source.set_state(torch.frombuffer(bytearray(state), dtype=torch.uint8))
    elif source is random or isinstance(source, random.Random):
        source.setstate((state[0], tuple(state[1]), state[2]))
    elif source is np.random or isinstance(source, np.random.RandomState):
        source.set_state(state)
    elif isinstance(source, np.random.Generator):
        source.bit_generator.state = state
    else:
        source.epoch = state


def encoded(snapshots: list[Snapshot]) -> str:
    """One string, which no checkpoint format rounds or reorders. A generator's states are alike, so lie together."""
    names = sorted(set().union(*snapshots))
    states = {name: [snapshot.get(name) for snapshot in snapshots] for name in names}
    text = json.dumps(states, separators=(",", ":"), default=lambda state: {"bytes": state.hex()})
    return base64.b64encode(zlib.compress(text.encode())).decode()


def decoded(text: str) -> list[Snapshot]:
    def unpacked(value: dict[str, Any]) -> Any:
        return bytes.fromhex(value["bytes"]) if value.keys() == {"bytes"} else value

    states = json.loads(zlib.decompress(base64.b64decode(text)), object_hook=unpacked)
    return [
        {name: state for name, state in zip(states, column, strict=True) if state is not None}
        for column in zip(*states.values(), strict=True)
    ]
