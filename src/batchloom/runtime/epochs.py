"""A plan's passes, one after another: which comes next, and from where."""

import sys
import weakref
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from opcode import opmap
from typing import Any, NamedTuple

from batchloom.columns.failure import Failure
from batchloom.order.hashing import fresh_seed
from batchloom.plan import version_1
from batchloom.plan.graph import bind, derived_seeds, for_pass
from batchloom.plan.node import Node, is_endless
from batchloom.plan.signature import signature
from batchloom.plan.tracing import Origin
from batchloom.runtime import state
from batchloom.runtime.delivery import Ahead, Delivery, Receiver
from batchloom.runtime.meter import Meter
from batchloom.runtime.passes import ALONE, INLINE, Pass
from batchloom.runtime.placement import Placement
from batchloom.runtime.ranks import Ranks
from batchloom.runtime.state import Place
from batchloom.runtime.stepping import first_origins, pass_over

NEVER = 1 << 62


class _Interrupted(NamedTuple):
    """A pass that was under way, with so many steps taken, when another began."""

    delivery: Delivery
    steps: int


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
        self._latest: tuple[list[Failure], Meter] = [], Meter()
        self._passes: weakref.WeakSet[Pass] = weakref.WeakSet()
        self._skipped_in: Delivery | None = None
        """The pass that is to go on from `start`, since steps were skipped while it ran."""
        seed = fresh_seed() if seed is None else seed
        self._reset(seed, derived_seeds(plan, seed), Place())

    def _reset(self, seed: int, seeds: list[int], start: Place) -> None:
        self.seed, self.loaded_seeds = seed, seeds
        self.seeds = seeds if len(seeds) == len(own := derived_seeds(self.plan, seed)) else own
        self.bound = bind(self.plan, self.seeds)
        self._move_to(start)

    def _move_to(self, start: Place, interrupted: Sequence[_Interrupted] = ()) -> None:
        self.start, self.interrupted = start, interrupted
        self.unfinished: Delivery | None = None
        """The pass that began at `start`, while it runs and after it is abandoned."""
        self.after_a_peek = False

    def __reduce__(self) -> tuple[Any, ...]:
        arguments, start = (
            (self.plan, self.given_seed, self.placement, self.find_ranks, self.handover),
            self._next_start(),
        )
        return Epochs, arguments, (self.seed, self._seeds_of(start), start)

    def __setstate__(self, saved: tuple[int, list[int], Place]) -> None:
        self._reset(*saved)

    def _seeds_of(self, place: Place) -> list[int]:
        return self.loaded_seeds if place.begun == 1 else self.seeds

    def ranks(self) -> Ranks:
        return ALONE if self.find_ranks is None else self.find_ranks()

    def _catch_up(self) -> None:
        """A pass that has gone on since others began is the loop's own. Those were inside it, and are no epochs."""
        for depth, (delivery, steps) in enumerate(self.interrupted):
            if delivery.steps > steps:
                self._move_to(delivery.source.start, self.interrupted[:depth])
                self._begin(delivery)
                return

    def _begin(self, delivery: Delivery) -> None:
        self.start, self.unfinished = delivery.source.start, delivery
        self._latest = delivery.source.runner.skipped.failures, delivery.source.runner.meter

    def _current(self) -> Delivery | None:
        """The pass that the loop is in, and not an iterator that is merely kept, which two others have overtaken.

        One other is enough for an iterator from which `next` has taken one element to look at.
        """
        self._catch_up()
        if self.unfinished is None or self.unfinished.closed:
            overtaken = self.unfinished is None or self.unfinished.steps > 1
            for delivery, steps in reversed(self.interrupted):
                looked_at = overtaken and steps == 1 and not delivery.looped
                if self.start.epoch <= delivery.source.start.epoch + 2 and not looked_at:
                    return delivery
        return self.unfinished

    @property
    def epoch(self) -> int:
        return self.start.epoch if (current := self._current()) is None else current.source.start.epoch

    @property
    def latest(self) -> tuple[list[Failure], Meter]:
        """The samples that the latest pass has skipped, and where its time went."""
        self._catch_up()
        return self._latest

    def unused(self) -> bool:
        return self._next_start() == Place()

    def use_up(self) -> None:
        """Count an abandoned pass as an epoch, even if it might have been only a peek."""
        if self.unfinished is not None and self.unfinished.steps:
            self._move_to(Place(self.start.epoch + 1))

    def _only_peeked(self) -> bool:
        last = self.unfinished
        return last is not None and last.steps == 1 and last.source.ranks.world > 1

    def _next_start(self) -> Place:
        self._catch_up()
        if self.unfinished is None or not self.unfinished.steps or (self._only_peeked() and not self.after_a_peek):
            return self.start
        return Place(self.start.epoch + 1)

    def _pass(self, start: Place, peeking: bool = False, placement: Placement | None = None) -> Pass:
        plan = version_1.bind(self.plan, self.loaded_seeds) if start.begun == 1 else self.bound
        made = Pass(plan, start, self.seed, placement or self.placement, self.ranks(), peeking)
        if start.begun == 1:
            made.signature = signature(for_pass(self.plan))
        self._passes.add(made)
        return made

    def __iter__(self) -> Iterator[Any]:
        kind = Ahead if self.handover is not None and self.handover.ahead else Delivery
        while True:
            start, after_a_peek, last = self._next_start(), self._only_peeked(), self.unfinished
            this, self.after_a_peek = kind(self._pass(start), self.handover), after_a_peek
            self.interrupted = self._still_open(
                [*self.interrupted, *([_Interrupted(last, last.steps)] if last else [])]
            )
            self._begin(this)
            this.looped = _is_looped_over()
            del last
            try:
                yield from this.begin()
            finally:
                self._catch_up()
                if self.unfinished is this:
                    self.interrupted = self._still_open(self.interrupted)
            if self._skipped_in is not this:
                break
            self._skipped_in = None
        depth = next((depth for depth, each in enumerate(self.interrupted) if each.delivery is this), None)
        if self.unfinished is this or depth is not None:
            self._move_to(Place(start.epoch + 1), self.interrupted[:depth])

    @staticmethod
    def _still_open(passes: Sequence[_Interrupted]) -> list[_Interrupted]:
        return [each for each in passes if not each.delivery.closed]

    def _running(self) -> Delivery | None:
        return None if (current := self._current()) is None or current.closed else current

    def peek(self) -> Any:
        start = self._next_start() if (running := self._running()) is None else running.place()
        for place in (start, Place(start.epoch + 1)):
            for element in islice(self._pass(place, peeking=True), 1):
                return element if self.handover is None else self.handover.arrived(self.handover(element))
        raise ValueError("there is nothing to peek at: the loader is empty")

    def _whole(self, start: Place) -> int | None:
        """The steps from `start` to the end of its epoch, if arithmetic tells."""
        length = self.bound.length()
        return self.ranks().steps(length) if isinstance(length, int) and start.cursor is None else None

    def steps(self, epochs: int, afresh: bool = False, most: int = NEVER) -> int:
        """Those of the next passes, as far as `most` in each. A resumed one may count as if begun `afresh`."""
        if is_endless(self.bound.length()):
            raise ValueError(
                "this loader repeats without end, so its steps cannot be counted. Use take() or repeat(n)."
            )
        first = self._next_start()
        starts = (Place(first.epoch + later) if later or afresh else first for later in range(epochs))
        return sum(self._whole(start) or pass_over(self._pass(start, peeking=True), most) for start in starts)

    def skip(self, steps: int) -> None:
        place = self._next_start() if (running := self._running()) is None else running.place()
        while True:
            if (passed := self._whole(place)) is None or passed >= steps:
                passed = pass_over(this := self._pass(place, peeking=True), steps)
                if passed == steps:
                    break
            if not passed and place.cursor is None:
                raise ValueError("there is nothing to skip: the loader is empty")
            place, steps = Place(place.epoch + 1), steps - passed
        self._move_to(this.place())
        if running is not None:
            self._skipped_in = running
            running.close()

    def origins(self, step: int) -> list[Origin]:
        start = self.start if (current := self._current()) is None else current.source.start
        if step < (before := start.step // self.ranks().world):
            start, before = Place(start.epoch, begun=start.begun), 0
        passed = pass_over(this := self._pass(start, peeking=True), step - before)
        found = first_origins(self._pass(this.place(), True, INLINE)) if before + passed == step else None
        if found is None:
            raise IndexError(f"there is no step {step}: this rank takes {before + passed} in epoch {start.epoch}")
        return found

    def set_epoch(self, epoch: int) -> None:
        self._catch_up()
        untouched = self.unfinished is None or self.unfinished.steps <= 1
        self._move_to(self.start if untouched and epoch == self.start.epoch else Place(epoch))

    def save(self, done: bool = False, unused: int = 0) -> dict[str, Any]:
        """The loop may be `done` with the epoch without having asked for its end, or have `unused` elements."""
        if (this := self._current()) is None:
            place, plan = self.start, signature(for_pass(self.plan))
        else:
            place = Place(this.source.start.epoch + 1) if done and this.steps else this.place(unused)
            plan = this.source.signature
        return state.save(plan, self.seed, self._seeds_of(place), place)

    def load(self, saved: Any) -> None:
        self._reset(*state.load(saved, self.plan, self.given_seed))

    def close(self) -> None:
        for each in list(self._passes):
            each.runner.close()
        if self.placement.executor is not None:
            self.placement.executor.close()


def _is_looped_over() -> bool:
    """Whether a `for` statement has asked the calling generator for its element."""
    frame = sys._getframe(1).f_back
    return frame is not None and frame.f_code.co_code[frame.f_lasti] == opmap["FOR_ITER"]
