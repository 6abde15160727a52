"""A loader's saved state. docs/formats.md describes it."""

from typing import Any, NamedTuple

from batchloom.plan import version_1
from batchloom.plan.chunks import Cursor
from batchloom.plan.graph import for_pass, seeded
from batchloom.plan.node import Node
from batchloom.plan.signature import signature
from batchloom.runtime.envelope import Envelope, is_intact

ENVELOPE = Envelope("batchloom.loader", 2, "batchloom loader")


class Place(NamedTuple):
    """What the consumer has received of an epoch."""

    epoch: int = 0
    step: int = 0
    """Elements given to all ranks together."""
    skipped: int = 0
    cursor: Cursor = None
    begun: int = ENVELOPE.version
    """The format version under which the epoch began. It ends by that version's rules."""


def save(plan: str, seed: int, seeds: list[int], place: Place) -> dict[str, Any]:
    return ENVELOPE.sealed({"plan": plan, "seed": seed, "seeds": seeds.copy(), **place._asdict()})


def load(saved: Any, plan: Node, seed: int | None) -> tuple[int, list[int], Place]:
    """The loader's seed, the stages' seeds and the place, if `saved` is a state of `plan` under `seed`."""
    state = ENVELOPE.opened(
        saved, lambda state: (version_1.is_intact if state.get("version") == 1 else is_intact)(state)
    )
    place = Place(*(version_1.as_json(state.get(name, 1)) for name in Place._fields))
    ours = version_1.signatures(for_pass(plan)) if state["version"] == 1 else [signature(for_pass(plan))]
    drawing = seeded(version_1.as_it_was(plan) if place.begun == 1 else plan)
    if state["plan"] not in ours or len(drawing) != len(state["seeds"]):
        raise ValueError(f"the state is of another plan, or of other data.\nSaved: {state['plan']}\nHere:  {ours[0]}")
    if seed is not None and seed != state["seed"]:
        raise ValueError(f"the state was saved with seed {state['seed']}, but this loader has seed={seed}")
    for stage, theirs in zip(drawing, state["seeds"], strict=True):
        if stage.seed is not None and stage.seed != theirs:
            raise ValueError(
                f"the state was saved with {stage.kind}(seed={theirs}), but this plan has seed={stage.seed}"
            )
    return state["seed"], list(state["seeds"]), place
