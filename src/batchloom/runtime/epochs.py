"""A plan's passes, one after another: which comes next, and from where."""

import weakref
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

from batchloom.columns.failure import Failure
from batchloom.order.hashing import fresh_seed
from batchloom.plan.graph import bind, derived_seeds, for_pass
from batchloom.plan.node import Node
from batchloom.runtime import state
from batchloom.runtime.delivery import Ahead, Delivery, Receiver
from batchloom.runtime.meter import Meter
from batchloom.runtime.passes import ALONE, INLINE, Pass
from batchloom.runtime.placement import Placement
from batchloom.runtime.ranks import Ranks
from batchloom.runtime.state import Place


class Epochs:
    def __init__(
        self,
        plan: Node,
        seed: int | None = None,
        placement: Placement = INLINE,
        find_ranks: Callable[[], Ranks] | None = None,
        handover: Receiver | None = None,
    ) -> None:
        self.plan, self.given_seed, self.placement, self.find_ranks = plan, seed, placement, find_ranks
        self.handover = handover
        self.failures: list[Failure] = []
        """The samples that the latest pass has skipped."""
        self.meter = Meter()
        """Where the time of the latest pass went."""
        self._passes: weakref.WeakSet[Pass] = weakref.WeakSet()
        seed = fresh_seed() if seed is None else seed
        self._reset(seed, derived_seeds(plan, seed), Place())

    def _reset(self, seed: int, seeds: list[int], start: Place) -> None:
        self.seed, self.seeds, self.bound = seed, seeds, bind(self.plan, seeds)
        self._move_to(start)

    def _move_to(self, start: Place) -> None:
        self.start = start
        self.unfinished: Delivery | None = None
        """The pass that began at `start`, while it runs and after it is abandoned."""
        self.after_a_peek = False

    def __reduce__(self) -> tuple[Any, ...]:
        arguments = self.plan, self.given_seed, self.placement, self.find_ranks, self.handover
        return Epochs, arguments, (self.seed, self.seeds, self._next_start())

    def __setstate__(self, saved: tuple[int, list[int], Place]) -> None:
        self._reset(*saved)

    def ranks(self) -> Ranks:
        return ALONE if self.find_ranks is None else self.find_ranks()

    def unused(self) -> bool:
        return self._next_start() == Place()

    def use_up(self) -> None:
        """Count an abandoned pass as an epoch, even if it might have been only a look."""
        if self.unfinished is not None and self.unfinished.steps:
            self._move_to(Place(self.start.epoch + 1))

    def _only_peeked(self) -> bool:
        last = self.unfinished
        return last is not None and last.steps == 1 and last.source.ranks.world > 1

    def _next_start(self) -> Place:
        if self.unfinished is None or not self.unfinished.steps or (self._only_peeked() and not self.after_a_peek):
            return self.start
        return Place(self.start.epoch + 1)

    def _pass(self, start: Place, peeking: bool = False) -> Pass:
        made = Pass(self.bound, start, self.seed, self.placement, self.ranks(), peeking)
        self._passes.add(made)
        return made

    def __iter__(self) -> Iterator[Any]:
        start, after_a_peek = self._next_start(), self._only_peeked()
        kind = Ahead if self.handover is not None and self.handover.ahead else Delivery
        this = kind(self._pass(start), self.handover)
        self.start, self.unfinished, self.after_a_peek = start, this, after_a_peek
        self.failures, self.meter = this.source.runner.failures, this.source.runner.meter
        yield from this
        if self.unfinished is this:
            self._move_to(Place(start.epoch + 1))

    def peek(self) -> Any:
        running = self.unfinished
        start = self._next_start() if running is None or running.closed else running.place()
        for place in (start, Place(start.epoch + 1)):
            for element in islice(self._pass(place, peeking=True), 1):
                return element if self.handover is None else self.handover.arrived(self.handover(element))
        raise ValueError("there is nothing to peek at: the loader is empty")

    def look(self) -> Pass:
        """The whole of the next epoch, as a pass that uses nothing up."""
        return self._pass(Place(self._next_start().epoch), peeking=True)

    def set_epoch(self, epoch: int) -> None:
        untouched = self.unfinished is None or self.unfinished.steps <= 1
        self._move_to(self.start if untouched and epoch == self.start.epoch else Place(epoch))

    def save(self, done: bool = False, unused: int = 0) -> dict[str, Any]:
        """The loop may be `done` with the epoch without having asked for its end, or have `unused` elements."""
        if self.unfinished is None:
            return state.save(state.signature(for_pass(self.bound)), self.seed, self.seeds, self.start)
        this = self.unfinished
        place = Place(self.start.epoch + 1) if done and this.steps else this.place(unused)
        return state.save(this.source.signature, self.seed, self.seeds, place)

    def load(self, saved: Any) -> None:
        self._reset(*state.load(saved, for_pass(self.plan), self.given_seed))

    def close(self) -> None:
        for each in list(self._passes):
            each.runner.close()
        if self.placement.executor is not None:
            self.placement.executor.close()
