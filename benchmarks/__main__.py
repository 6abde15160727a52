"""Times batchloom beside other loaders. Exits with 1 on a failure, unequal content or a missed target."""

import argparse
import contextlib
import fnmatch
import sys

from benchmarks.harness import store
from benchmarks.harness.catalogue import cases
from benchmarks.harness.environments import ROOT
from benchmarks.harness.publish import publish
from benchmarks.harness.schedule import Schedule
from benchmarks.harness.tables import report
from benchmarks.harness.verdicts import broken, missed


def parse():
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__, epilog=", ".join(cases()))
    add = parser.add_argument
    add("patterns", nargs="*", default=["*"], metavar="workload", help="names or globs; all by default")
    add("--rounds", type=int, default=5, help="turns for each side (default: 5)")
    add("--quick", action="store_true", help="small sizes, to see that all sides work; targets do not count")
    add("--only-ours", action="store_true", help="time batchloom against stored peer figures; store nothing")
    add("--stored", action="store_true", help="run nothing; report the stored results")
    add("--write", action="store_true", help="put all stored results in docs/performance.md")
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    if options.write and (options.quick or options.only_ours):
        parser.error("--write publishes only full-size runs of all sides")
    for pattern in options.patterns:
        if not fnmatch.filter(cases(), pattern):
            parser.error(f"nothing is called {pattern!r}; choose from {', '.join(cases())}")
    return options


def run(chosen, options):
    with contextlib.closing(Schedule(options.rounds, options.quick, options.only_ours)) as schedule:
        for case in chosen:
            print(f"running {case.name}", file=sys.stderr)
            records = schedule.run(case)
            if options.only_ours:
                records = store.load(case.name, options.quick) | records
            else:
                store.save(case.name, options.quick, records)
            yield case, records


def stored(chosen, quick):
    return [(case, records) for case in chosen if (records := store.load(case.name, quick))]


def main():
    options = parse()
    chosen = [case for name, case in cases().items() if any(fnmatch.fnmatch(name, p) for p in options.patterns)]
    results = stored(chosen, options.quick) if options.stored else list(run(chosen, options))
    print(report(results) or "No results are stored.")
    if options.write and (everything := stored(cases().values(), quick=False)):
        publish(everything, ROOT / "docs" / "performance.md")
    return any(broken(records) or (missed(case, records) and not options.quick) for case, records in results)


if __name__ == "__main__":
    sys.exit(main())
