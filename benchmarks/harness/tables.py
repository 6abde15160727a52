"""Formats results as Markdown tables that also read well in a terminal."""

import statistics

from benchmarks.harness.definitions import OURS, Workload
from benchmarks.harness.verdicts import comparisons, contents_differ, our_record, within_bound

MET = {True: "yes", False: "**no**", None: ""}


def report(results):
    """`results` is a list of (case, records)."""
    raced = [(case, records) for case, records in results if isinstance(case, Workload)]
    measured = [(case, records) for case, records in results if not isinstance(case, Workload)]
    sections = [
        ("Ratios", "Workload|batchloom|Fastest other|Its rate|Ratio|Spread|Target|Met", _ratio_rows, raced),
        ("Measurements", "Case|Figure|batchloom|Bound|Met|Peers", _figure_rows, measured),
        ("Every side", "Workload|Side|Rate|Rounds|Set-up|First batch", _side_rows, raced),
        ("Workloads", "Workload|Size|Job", _summary_rows, raced),
    ]
    return "\n\n".join(
        f"### {title}\n\n{table(header.split('|'), [row for result in chosen for row in rows(*result)])}"
        for title, header, rows, chosen in sections
        if chosen
    )


def _ratio_rows(workload, records):
    for c in comparisons(workload, records):
        target = "" if c.target is None else f"{c.target:g}x"
        if c.problem:
            yield c.label, "", "", "", c.problem, "", target, ""
        else:
            rates = _rate(c.rate), c.rival, _rate(c.rival_rate)
            spread = f"{_number(min(c.ratios))} to {_number(max(c.ratios))}"
            yield c.label, *rates, f"{_number(c.ratio)}x", spread, target, MET[c.met]


def _side_rows(workload, records):
    for name, record in records.items():
        if "problem" in record:
            yield workload.name, name, record["problem"], "", "", ""
        elif contents_differ(records):
            yield workload.name, name, "{} rows, checksum {}".format(*record["content"]), "", "", ""
        else:
            times = (f"{_number(record[key] * 1000)} ms" for key in ("setup", "first"))
            yield workload.name, name, _rate(statistics.median(record["rates"])), len(record["rates"]), *times


def _summary_rows(workload, records):
    counts = [f"{r['content'][0]:,} {workload.unit} an epoch" for r in records.values() if "content" in r]
    yield workload.name, counts[0] if counts else "", workload.summary


def _figure_rows(measurement, records):
    ours = our_record(records)
    if "problem" in ours:
        yield measurement.name, "", ours["problem"], "", "", ""
    for figure in ours["figures"] or ():
        peers = "; ".join(_beside(figure["label"], records))
        yield (
            measurement.name,
            figure["label"],
            _amount(figure),
            _bound(figure),
            MET[within_bound(figure)],
            peers,
        )


def _beside(label, records):
    for name, record in records.items():
        if "problem" in record:
            yield f"{name}: {record['problem']}"
        elif record["group"] != OURS:
            yield from (f"{name}: {_amount(other)}" for other in record["figures"] if other["label"] == label)


def _bound(figure):
    limits = ("at_most", "≤"), ("at_least", "≥")
    return "".join(f"{sign} {_amount(figure, key)}" for key, sign in limits if figure[key] is not None)


def _amount(figure, key="value"):
    unit = figure["unit"]
    return _number(figure[key]) + (unit if unit in ("", "%", "x") else f" {unit}")


def _number(value):
    return f"{value:,.0f}" if abs(value) >= 100 else f"{round(value, 4):.3g}"


def _rate(value):
    scale, prefix = next(pair for pair in [(1e6, " M"), (1e3, " k"), (1, "")] if value >= pair[0] or not pair[1])
    return f"{_number(value / scale)}{prefix}/s"


def table(header, rows):
    cells = [[str(cell) for cell in row] for row in [header, *rows]]
    widths = [max(3, *map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in cells)
