"""Takes the sides of a case in turn, each in its library's process, and collects their figures."""

import contextlib
import statistics
import sys
from dataclasses import dataclass, field

from benchmarks.harness import stopwatch
from benchmarks.harness.definitions import OURS, Workload
from benchmarks.harness.remote import MissingError, Remote, RemoteError
from benchmarks.harness.verdicts import contents_differ

FAR_BEHIND = 3  # a side this many times slower than the best of its group sits out later rounds
QUICK_DIVISOR = 20


@dataclass
class Schedule:
    rounds: int
    quick: bool
    only_ours: bool
    remotes: dict = field(default_factory=dict)

    def run(self, case):
        """A record for each side, by name. One that gave no figures has a `problem`."""
        size = max(1, case.size // QUICK_DIVISOR) if self.quick else case.size
        records = {
            index: {"group": side.group}
            for index, side in enumerate(case.sides)
            if side.group == OURS or not self.only_ours
        }
        if isinstance(case, Workload):
            self._race(case, size, records)
        else:
            for index, record in records.items():
                record["figures"] = self._call(case.sides[index], record, stopwatch.measure, case.name, index, size)
        self._release()
        return {case.sides[index].name: record for index, record in records.items()}

    def close(self):
        for remote in self.remotes.values():
            remote.close()

    def _race(self, workload, size, records):
        for index, record in records.items():
            prepared = self._call(workload.sides[index], record, stopwatch.prepare, workload.name, index, size)
            record.update(prepared or {}, rates=[])
        running = {index: record for index, record in records.items() if "problem" not in record}
        if contents_differ(records):
            return
        at_least = 0.02 if self.quick else 0.25
        for _ in range(self.rounds):
            for index, record in running.items():
                if seconds := self._call(workload.sides[index], record, stopwatch.run_round, index, at_least):
                    record["rates"].append(record["content"][0] / seconds)
            running = _contenders({i: record for i, record in running.items() if "problem" not in record})

    def _call(self, side, record, function, *arguments):
        key = side.library.environment, side.group == OURS
        remote = self.remotes.setdefault(key, Remote(side.library.environment))
        try:
            return remote.call(function, *arguments)
        except MissingError:
            record["problem"] = "missing"
        except RemoteError as error:
            print(f"{side.name} failed:\n{error}", file=sys.stderr)
            record["problem"] = "failed"
        return None

    def _release(self):
        """Peers stay imported. batchloom starts each case cold, so that what it loads lazily is counted."""
        for (_, ours), remote in self.remotes.items():
            if ours:
                remote.close()
            elif remote.process:
                with contextlib.suppress(RemoteError):
                    remote.call(stopwatch.release)


def _contenders(records):
    def best(group):
        return max(statistics.median(r["rates"]) for r in records.values() if r["group"] == group)

    return {i: r for i, r in records.items() if max(r["rates"]) * FAR_BEHIND > best(r["group"])}
