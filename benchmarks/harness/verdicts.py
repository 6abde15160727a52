"""Holds the records of a run against targets and bounds."""

import statistics
from dataclasses import dataclass

from benchmarks.harness.definitions import OURS, PEER, Workload


@dataclass(frozen=True)
class Comparison:
    """batchloom against the fastest side of one group. Without `ratios`, `problem` says why."""

    workload: Workload
    group: str
    rival: str = ""
    rival_rate: float = 0
    rate: float = 0
    ratios: tuple = ()
    problem: str = ""

    @property
    def label(self):
        return self.workload.name if self.group == PEER else f"{self.workload.name} ({self.group})"

    @property
    def target(self):
        return self.workload.targets.get(self.group)

    @property
    def ratio(self):
        return statistics.median(self.ratios)

    @property
    def met(self):
        """None where there is no target or nothing to hold against it."""
        return None if self.target is None or self.problem else self.ratio >= self.target


def contents_differ(records):
    return len({tuple(record["content"]) for record in records.values() if "content" in record}) > 1


def our_record(records):
    return next(record for record in records.values() if record["group"] == OURS)


def comparisons(workload, records):
    for group in dict.fromkeys(side.group for side in workload.sides if side.group != OURS):
        yield _compare(workload, group, records)


def _compare(workload, group, records):
    ours = our_record(records)
    rivals = {name: r["rates"] for name, r in records.items() if r["group"] == group and "problem" not in r}
    if contents_differ(records):
        return Comparison(workload, group, problem="content differs")
    if "problem" in ours or not rivals:
        return Comparison(workload, group, problem=ours.get("problem", "no peer"))
    rival = max(rivals, key=lambda name: statistics.median(rivals[name]))
    ratios = tuple(mine / theirs for mine, theirs in zip(ours["rates"], rivals[rival], strict=False))
    medians = statistics.median(rivals[rival]), statistics.median(ours["rates"])
    return Comparison(workload, group, rival, *medians, ratios)


def within_bound(figure):
    """None where the figure has no bound."""
    if figure["at_most"] is not None:
        return figure["value"] <= figure["at_most"]
    return None if figure["at_least"] is None else figure["value"] >= figure["at_least"]


def broken(records):
    return contents_differ(records) or any(record.get("problem") == "failed" for record in records.values())


def missed(case, records):
    if isinstance(case, Workload):
        return any(comparison.met is False for comparison in comparisons(case, records))
    return any(within_bound(figure) is False for figure in our_record(records)["figures"] or ())
