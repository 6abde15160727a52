"""A loader's saved state. docs/formats.md describes it."""

import zlib
from collections.abc import Mapping
from typing import Any, NamedTuple

from batchloom.plan.chunks import Cursor
from batchloom.plan.graph import nodes, seeded
from batchloom.plan.node import Node
from batchloom.plan.ops.batch import Batch
from batchloom.plan.ops.map import Map
from batchloom.runtime.envelope import UnusableState

FORMAT, VERSION = "batchloom.loader", 1
FIELDS = ("plan", "seed", "seeds", "epoch", "step", "skipped", "cursor")
READABLE = 500


class Place(NamedTuple):
    """What the consumer has received of an epoch."""

    epoch: int = 0
    step: int = 0
    """Elements given to all ranks together."""
    skipped: int = 0
    cursor: Cursor = None


def signature(plan: Node) -> str:
    """The stages and source lengths of `plan`, less the size of a final batch, which a resumed run may change."""
    final = plan
    while isinstance(final, Map):
        final = final.parent
    stages = []
    for each in nodes(plan):
        options = each.options()[1:] if each is final and isinstance(each, Batch) else each.options()
        sources = f"[{len(each.parents)}]" if len(each.parents) > 1 else ""
        stages.append(f"{each.kind}{sources}({', '.join(map(str, options))})")
    text = " > ".join(stages)
    return text if len(text) <= READABLE else f"{text[:READABLE]}... {zlib.crc32(text.encode()):08x}"


def save(plan: str, seed: int, seeds: list[int], place: Place) -> dict[str, Any]:
    values = [plan, seed, seeds.copy(), *place]
    return {
        "format": FORMAT,
        "version": VERSION,
        **dict(zip(FIELDS, values, strict=True)),
        "checksum": _checksum(values),
    }


def _checksum(values: list[Any]) -> int:
    return zlib.crc32(ascii(values).encode())


def load(state: Any, plan: Node, seed: int | None) -> tuple[int, list[int], Place]:
    """The loader's seed, the stages' seeds and the place, if `state` is of `plan` under `seed`."""
    if not isinstance(state, Mapping) or state.get("format") != FORMAT:
        raise UnusableState("this is not the state of a batchloom loader. Pass what its state_dict() returned.")
    version = state.get("version")
    if isinstance(version, int) and version > VERSION:
        raise UnusableState(
            f"the state has version {version}, which is newer than this batchloom's {VERSION}. Upgrade."
        )
    values = [_as_json(state.get(name)) for name in FIELDS]
    if version != VERSION or state.get("checksum") != _checksum(values):
        raise UnusableState("the state is damaged: it is not what state_dict() returned. Use an earlier checkpoint.")
    saved_plan, saved_seed, seeds, *place = values
    if saved_plan != (ours := signature(plan)):
        raise ValueError(f"the state is of another plan, or of other data.\nSaved: {saved_plan}\nHere:  {ours}")
    if seed is not None and seed != saved_seed:
        raise ValueError(f"the state was saved with seed {saved_seed}, but this loader has seed={seed}")
    for stage, saved in zip(seeded(plan), seeds, strict=True):
        if stage.seed is not None and stage.seed != saved:
            raise ValueError(
                f"the state was saved with {stage.kind}(seed={saved}), but this plan has seed={stage.seed}"
            )
    return saved_seed, seeds, Place(*place)


def _as_json(value: Any) -> Any:
    """A copy, with lists for the tuples that some checkpoint formats turn them into."""
    return list(map(_as_json, value)) if isinstance(value, list | tuple) else value
