"""How far an epoch of the drop-in has come, and that as JSON. docs/formats.md describes it."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from batchloom.runtime.envelope import Envelope
from batchloom.torch.encoding import decoded, encoded
from batchloom.torch.randomness import Snapshot

ENVELOPE = Envelope("batchloom.torch", 2, "batchloom.torch loader")
NUMBERS = "seed", "reused", "step", "pulled", "checksum"
DETAILS = "pipe_seed", "first", "undone", "sampler", "pending", "dataset", "turn", "early"


class Position(NamedTuple):
    """Where one worker stands after the last of its batches that was received."""

    generators: Snapshot = {}
    bookmark: Any = None
    """The dataset's own state, if it has one."""
    given: int = 0
    """Its batches in this epoch."""
    behind: int = 0
    """How many of those came after the bookmark."""
    ended: bool = False
    started: Snapshot = {}
    """The generators as they were when its stream was opened."""
    first: int | None = None
    """The fingerprint of the stream's first batch."""

    def after(self, batches: int, changes: dict[str, Any]) -> "Position":
        if "generators" in changes:
            changes = changes | {"generators": self.generators | changes["generators"]}
        return self._replace(given=self.given + batches, **changes)

    def carried(self) -> "Position":
        """What a persistent worker takes into its next epoch."""
        return Position(self.generators, self.bookmark)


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
    pipe_seed: int = 0
    """What a DataPipe shuffles by."""
    first: int | None = None
    """With no workers, the fingerprint of a stream's first batch."""
    undone: list[Snapshot] = field(default_factory=list)
    """With no workers, the generators before each batch that a framework had read ahead."""
    sampler: Any = None
    pending: list[Any] = field(default_factory=list)
    """The sampler's bookmark, and the batches of indices that it had given by then beyond those received."""
    dataset: Any = None
    """With no workers, the dataset's bookmark."""
    positions: tuple[Position, ...] = ()
    turn: int = 0
    """Which worker's stream gives the next batch."""
    early: tuple[int, ...] = ()
    """With `in_order=False`, the steps that were received ahead of an earlier one."""


class State(NamedTuple):
    loader: str
    """What decides the batches, in words."""
    rank: int
    initial_seed: int | None
    """That of torch's global generator, which tells whether two ranks were seeded alike."""
    progress: Progress
    generators: Snapshot


def save(state: State) -> dict[str, Any]:
    progress = state.progress
    snapshots = progress.at_iter, progress.at_next, state.generators
    # A generator's states are alike, so they lie together and compress well.
    by_name = {name: [each.get(name) for each in snapshots] for name in sorted(set().union(*snapshots))}
    details = {name: getattr(progress, name) for name in DETAILS} | {"initial_seed": state.initial_seed}
    details["positions"] = [each._asdict() for each in progress.positions]
    values = {"loader": state.loader, "rank": state.rank, **{name: getattr(progress, name) for name in NUMBERS}}
    return ENVELOPE.sealed(values | {"generators": encoded(by_name), "details": encoded(details)})


def load(sealed: Any) -> State:
    values = ENVELOPE.opened(sealed)
    by_name = decoded(values["generators"])
    at_iter, at_next, generators = (
        {name: states[place] for name, states in by_name.items() if states[place] is not None} for place in range(3)
    )
    details = decoded(values["details"]) if values["version"] > 1 else {}
    positions = tuple(Position(**each) for each in details.pop("positions", ()))
    initial_seed = details.pop("initial_seed", None)
    numbers = {name: values[name] for name in NUMBERS}
    progress = Progress(**numbers, **details, at_iter=at_iter, at_next=at_next, positions=positions)
    return State(values["loader"], values["rank"], initial_seed, progress, generators)
