"""Times every operation beside the fastest peer that has it. Exits with 1 if sides disagree."""

import argparse
import contextlib
import fnmatch
import math
import sys

from benchmarks.harness.environments import OWN, ROOT
from benchmarks.harness.publish import replace_section
from benchmarks.harness.remote import Remote
from benchmarks.harness.tables import table
from benchmarks.sweep import commands, timing
from benchmarks.sweep.cases import CASES

SIZES = 1000, 100_000, 10_000_000
OURS = "Dataset", "DataLoader", "drop-in"


def rows(name, sizes, remote):
    """One for each of our interfaces: its ratio to the fastest other side at each size."""
    case = CASES[name]
    ours = OURS if case.drop_in else OURS[:2]
    found = {side: remote(side).call(timing.content, name, side) for side in (*ours, *case.others)}
    steps, total = found[ours[0]]
    if not case.random and not all(math.isclose(total, each, rel_tol=1e-4) for _, each in found.values()):
        raise SystemExit(f"{name}: the sides differ in content: {found}")
    cells = {side: [] for side in ours}
    for size in sorted({min(size, case.most) for size in sizes}):
        timed = {side: remote(side).call(timing.rate, name, side, size) for side in found}
        # Sides may cut an epoch into different numbers of steps, as buckets do.
        rates = {side: rate * steps / found[side][0] for side, (rate, _) in timed.items()}
        rival = max(case.others, key=rates.get)
        for side in ours:
            cells[side].append(f"{rates[side] / rates[rival]:.1f}x" + (f" ({size:,})" if size not in SIZES else ""))
        first = f"{timed['DataLoader'][1] * 1000:,.0f} / {timed[rival][1] * 1000:,.0f}"
    joined = [" / ".join(cells.get(side, ())) for side in OURS]
    return [name, rival, *joined, first]


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.sweep", description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"], metavar="case", help="names or globs; all by default")
    parser.add_argument("--sizes", nargs="+", type=int, default=SIZES)
    parser.add_argument("--write", action="store_true", help="put the table in docs/sweep.md")
    options = parser.parse_args()
    names = [name for name in CASES if any(name == each or fnmatch.fnmatch(name, each) for each in options.patterns)]
    remotes, found = {}, []
    with contextlib.ExitStack() as stack:

        def remote(side):
            environment = OWN if side in (*OURS, "by hand") else side
            if environment not in remotes:
                remotes[environment] = stack.enter_context(contextlib.closing(Remote(environment)))
            return remotes[environment]

        for name in names:
            found.append(rows(name, options.sizes, remote))
            print(*found[-1], sep=" | ", file=sys.stderr)
    tables = [table(["Case", "Fastest other", *OURS, "First batch, ms"], found)]
    if any(fnmatch.fnmatch("commands", each) for each in options.patterns):
        tables.append(table(commands.HEADINGS, list(commands.rows(options.sizes))))
    print(*tables, sep="\n\n")
    if options.write:
        replace_section(ROOT / "docs" / "sweep.md", tables)


if __name__ == "__main__":
    main()
