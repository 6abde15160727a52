"""The samples that `skip_errors` has left out of a pass."""

from functools import cached_property

from batchloom.columns.failure import Failure
from batchloom.plan.facts import Gives
from batchloom.plan.graph import nodes
from batchloom.plan.node import Node

FRUITLESS = 10_000
"""After so many repeated failures with nothing given in between, an endless pass would never give anything."""


class Skipped:
    def __init__(self, plan: Node, before: int = 0) -> None:
        self.plan, self.before = plan, before
        """How many samples of this epoch were skipped before it was resumed."""
        self.failures: list[Failure] = []
        self.failed_again = 0
        """How often a listed sample has failed since the pass last gave an element."""

    @property
    def count(self) -> int:
        return self.before + len(self.failures)

    @cached_property
    def _listed(self) -> set[str] | None:
        """The failures so far, if the plan can come to a sample again. It then counts once."""
        again = any(each.facts.copies and each.facts.gives is Gives.SAME for each in nodes(self.plan))
        return set() if again else None

    def add(self, failure: Failure, limit: int | None) -> None:
        if self._listed is not None and str(failure) in self._listed:
            self.failed_again += 1
            beyond, note = self.failed_again >= FRUITLESS, "has found nothing but the same failures for a long time"
        else:
            if self._listed is not None:
                self._listed.add(str(failure))
            self.failures.append(failure)
            beyond, note = self.count > (limit or 0), "has already skipped that many samples in this epoch"
        if limit is not None and beyond:
            error = failure.to_raise()
            error.add_note(f"skip_errors(limit={limit}) {note}.")
            raise error
