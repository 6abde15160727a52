"""Writes the tables and the chart into docs/."""

import os
import platform
from pathlib import Path

import psutil
from matplotlib import rc_context
from matplotlib.figure import Figure

from benchmarks.harness.definitions import Workload
from benchmarks.harness.tables import report
from benchmarks.harness.verdicts import comparisons

START, END = "<!-- results -->", "<!-- /results -->"
COLOURS = {True: "#2b7bba", False: "#d1603d"}


def replace_section(page, parts):
    """Puts the hardware and `parts` between the page's markers."""
    before, opened, rest = page.read_text(encoding="utf-8").partition(START)
    _, closed, after = rest.partition(END)
    if not (opened and closed):
        raise ValueError(f"{page} needs the markers {START} and {END}")
    page.write_text("\n\n".join([before + START, f"Measured on {_hardware()}.", *parts, END + after]), encoding="utf-8")


def publish(results, page):
    parts = [report(results)]
    compared = [c for case, records in results if isinstance(case, Workload) for c in comparisons(case, records)]
    if bars := [c for c in compared if c.met is not None]:
        chart = page.with_suffix(".svg")
        _draw(bars, chart)
        parts.insert(0, f"![batchloom's rate as a multiple of the fastest other side's]({chart.name})")
    replace_section(page, parts)


def _hardware():
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    names = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    processor = names[0] if names else platform.processor() or platform.machine()
    memory = psutil.virtual_memory().total / 2**30
    system = f"{platform.system()}, Python {platform.python_version()}"
    return f"{os.cpu_count()} cores of {processor} with {memory:.0f} GiB, {system}"


def _draw(bars, path):
    figure = Figure(figsize=(8, 1.3 + 0.3 * len(bars)), layout="constrained")
    axes = figure.subplots()
    labels = [c.label for c in bars]
    axes.barh(labels, [c.ratio - 1 for c in bars], left=1, color=[COLOURS[c.met] for c in bars])
    axes.hlines(labels, [min(c.ratios) for c in bars], [max(c.ratios) for c in bars], "grey", label="spread")
    axes.scatter([c.target for c in bars], labels, 160, "black", "|", label="target", zorder=3)
    axes.secondary_yaxis("right").set_yticks(range(len(bars)), [f"{c.ratio:.1f}x" for c in bars])
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_xscale("log")
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.set_ylim(len(bars) - 0.4, -0.6)
    axes.set_xlabel("batchloom's rate over the fastest other side's (orange: target missed)")
    figure.legend(loc="outside upper right", ncols=2, frameon=False)
    with rc_context({"svg.hashsalt": "batchloom", "svg.fonttype": "none"}):
        figure.savefig(path, metadata={"Date": None})
