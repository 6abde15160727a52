"""How far an epoch of the drop-in has come, and that as JSON."""

from dataclasses import dataclass, field
from typing import Any

from batchloom.runtime.envelope import Envelope
from batchloom.torch.randomness import Snapshot, decoded, encoded

ENVELOPE = Envelope("batchloom.torch", 1, "batchloom.torch loader")
NUMBERS = "seed", "reused", "step", "pulled", "checksum"


@dataclass
class Progress:
    seed: int = 0
    """The workers' base seed, drawn from torch's generator."""
    reused: int = 0
    """How many earlier epochs had the same seed, as those of persistent workers do."""
    step: int | None = None
    """The batches received; None when no epoch is under way."""
    pulled: int = 0
    checksum: int = 0
    """Those of the epoch's `Order`."""
    at_iter: Snapshot = field(default_factory=dict)
    """The generators as they were when the sampler, or the stream, was opened."""
    at_next: Snapshot = field(default_factory=dict)
    """The same when it was first read."""


def save(loader: str, rank: int, progress: Progress, generators: Snapshot) -> dict[str, Any]:
    state: dict[str, Any] = {"loader": loader, "rank": rank}
    state |= {name: getattr(progress, name) for name in NUMBERS}
    state["generators"] = encoded([progress.at_iter, progress.at_next, generators])
    return ENVELOPE.sealed(state)


def load(state: Any, loader: str) -> tuple[int, Progress, Snapshot]:
    """The rank, the progress and the generators, if `state` is of a loader like this."""
    state = ENVELOPE.opened(state)
    if state["loader"] != loader:
        raise ValueError(
            f"the state is of another loader, or of other data.\nSaved: {state['loader']}\nHere:  {loader}"
        )
    at_iter, at_next, generators = decoded(state["generators"])
    progress = Progress(**{name: state[name] for name in NUMBERS}, at_iter=at_iter, at_next=at_next)
    return state["rank"], progress, generators
