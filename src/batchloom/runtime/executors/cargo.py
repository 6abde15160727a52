"""All that workers in other processes are sent for a pass."""

import pickle
import sys
from collections.abc import Callable, Sequence
from itertools import islice
from typing import Any, Generic, NamedTuple, TypeVar

from batchloom.blocks.block import Stage
from batchloom.runtime.executors.holdings import pack_stages
from batchloom.runtime.executors.mappings import Mappings
from batchloom.runtime.executors.reach import Reach
from batchloom.runtime.executors.surroundings import Surroundings
from batchloom.runtime.executors.variables import Address, Pickled, Variables, script_digests

Stored = TypeVar("Stored")


class Cargo(NamedTuple, Generic[Stored]):
    stored: list[Stored]
    """Two lists of buffers: those of this pass, and those of large variables."""
    libraries: list[str]
    mappings: Mappings
    """It must be kept while workers may unpack the rest."""


class Packer(Generic[Stored]):
    """Packs the passes of one loader. `store` puts buffers where workers can read them."""

    def __init__(self, store: Callable[[list[Any]], Stored], same_machine: bool) -> None:
        self.store, self.same_machine, self.variables = store, same_machine, Variables()
        self.large: tuple[object, Stored] | None = None
        """Large variables are stored again only when one has changed."""

    def pack(self, stages: Sequence[Stage], surroundings: Surroundings) -> Cargo[Stored]:
        mappings = Mappings(self.same_machine)
        parts, code = pack_stages(stages, mappings)
        reach = Reach(code)
        values, generators = self.variables.take(reach, mappings)
        small = {address: (each.digest, list(map(bytes, each.parts))) for address, each in values.items() if each.small}
        large = {address: each.digest for address, each in values.items() if not each.small}
        if (kept := self.large) is None or kept[0] != list(large.items()):
            kept = self.large = list(large.items()), self.store([part for at in large for part in values[at].parts])
        script = script_digests(vars(sys.modules["__main__"]), reach, mappings)
        manifest = pickle.dumps((surroundings, small, large, generators, script))
        return Cargo([self.store([manifest, *parts]), kept[1]], reach.libraries(), mappings)


class Manifest(NamedTuple):
    surroundings: Surroundings
    values: dict[Address, Pickled]
    generators: list[Address]
    script: dict[str, tuple[int, ...]]
    stages: Sequence[Any]
    """Their pickle, then its buffers."""


def unpack(own: Sequence[Any], kept: Sequence[Any]) -> Manifest:
    surroundings, small, large, generators, script = pickle.loads(own[0])
    values, parts = {address: Pickled(*each) for address, each in small.items()}, iter(kept)
    values |= {address: Pickled(digest, list(islice(parts, len(digest) // 2))) for address, digest in large.items()}
    return Manifest(surroundings, values, generators, script, own[1:])
