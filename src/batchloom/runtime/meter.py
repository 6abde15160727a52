"""Where the time of a pass goes, and what to do about it."""

from collections import defaultdict
from collections.abc import Iterator
from time import perf_counter
from typing import Any, NamedTuple

from batchloom.blocks.block import Effort
from batchloom.blocks.threads import available_cores
from batchloom.plan.graph import nodes, unsettled
from batchloom.plan.node import Node

LIBRARY = "reading and batching"
NEGLIGIBLE = 0.05


class Stats(NamedTuple):
    """Of one pass: its steps and seconds, the share that the loop `waited`, and the seconds of each stage."""

    steps: int
    seconds: float
    waited: float
    stages: dict[str, float]
    advice: str

    def __str__(self) -> str:
        width = max(map(len, self.stages), default=0)
        lines = [f"  {name:{width}}  {seconds:8.3f} s" for name, seconds in self.stages.items()]
        head = f"{self.steps:,} steps in {self.seconds:.3f} s; the loop waited {self.waited:.0%} of that for data."
        return "\n".join([head, *lines, self.advice])


class Meter:
    def __init__(self, plan: Node | None = None, workers: int = 0, on_threads: bool = False) -> None:
        self.plan, self.workers, self.on_threads = plan, workers, on_threads
        self.stages: defaultdict[str, float] = defaultdict(float)
        self.steps = 0
        self.start = self.end = self.waited = 0.0
        self.idle = self.away = 0.0
        """The seconds that the caller was blocked on workers, and that they worked."""

    def __reduce__(self) -> tuple[Any, ...]:
        return Meter, ()

    def timed(self, elements: Iterator[Any]) -> Iterator[Any]:
        self.start = asked = perf_counter()
        for element in elements:
            self.end = given = perf_counter()
            self.waited += given - asked
            self.steps += 1
            yield element
            asked = perf_counter()
        self.end = perf_counter()
        self.waited += self.end - asked

    def stats(self) -> Stats:
        if self.plan is None or not self.steps:
            return Stats(0, 0.0, 0.0, {}, "Nothing has been measured yet. Run the training loop first.")
        seconds = self.end - self.start
        stages = {**self.stages, LIBRARY: self.waited - self.idle + self.away - sum(self.stages.values())}
        ranked = {name: max(0.0, stages[name]) for name in sorted(stages, key=stages.__getitem__, reverse=True)}
        share = self.waited / seconds
        return Stats(self.steps, seconds, share, ranked, self._advice(self.plan, share, next(iter(ranked))))

    def _advice(self, plan: Node, waited: float, slowest: str) -> str:
        if waited < NEGLIGIBLE:
            return "The loader keeps up. No change to it would make training faster."
        found = [(each, stage) for each in nodes(plan) for stage in each.stages() if stage.name == slowest]
        if not found and slowest != LIBRARY:
            return f"{slowest} is read by one reader. Move its work into a map(), which workers can share."
        if not found or found[0][1].effort == Effort.GATHER:
            return (
                "Most time goes to the library's own reading and copying. Larger batches or smaller dtypes need less."
            )
        (owner, stage), cores = found[0], available_cores()
        if stage.effort == Effort.NATIVE:
            return f"{slowest} already uses every core. To decode only once, cache() before the random stages."
        if self.on_threads and stage.effort == Effort.PER_SAMPLE:
            return f"Threads take turns at Python code such as {slowest}. Try worker_type='process'."
        if self.workers < cores and cores > 1:
            return f"Pass num_workers={cores} to share {slowest} among the cores."
        if not owner.traits.batched and unsettled(owner, values=True) is None:
            return f"Put cache() after {slowest}, so that it runs once and not in every epoch."
        return f"Make {slowest} cheaper: move what is not random before shuffle(), and cache() it there."
