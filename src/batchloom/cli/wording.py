"""The parts of a report that read the same in the terminal and on the page."""

from typing import Any

from batchloom.cli.text import printable

HEADINGS = ("Field", "Type", "Shape", "Missing", "Example")
BARS, FAULTS = 12, 10
Bars = list[tuple[str, float, str]]
"""A label, a value, and the value in words."""


def headline(report: dict[str, Any]) -> str:
    total = "An unknown number of" if report["samples"] is None else f"{report['samples']:,}"
    part = "" if report["drawn"] == "all" else f"; {report['inspected']:,} were read, {report['drawn']}"
    return f"{total} samples{part}."


def field_row(field: dict[str, Any]) -> list[str]:
    axes = [str(size) if isinstance(size, int) else f"{size[0]}–{size[1]}" for size in field["shape"]]
    cells = field["name"], field["dtype"], " × ".join(axes), f"{field['missing']:,}", field["example"]
    return [printable(cell, 80) for cell in cells]


def charts(report: dict[str, Any]) -> list[tuple[str, Bars]]:
    found: list[tuple[str, Bars]] = []
    for field in report["fields"]:
        name = printable(field["name"], 60)
        if classes := field["classes"]:
            counts = [(printable(label, 40), count, f"{count:,}") for label, count in classes.items()]
            if len(counts) > BARS:
                counts = [*counts[: BARS - 4], (f"… {len(counts) - BARS + 1} more", 0, ""), *counts[-3:]]
            found.append((f"{name}: {len(classes):,} classes", list(counts)))
        if lengths := field["lengths"]:
            bins = [(f"{low}–{high}" if high > low else str(low), n, f"{n:,}") for low, high, n in lengths["bins"]]
            title = f"{name}: length in {lengths['unit']}, median {lengths['median']:,}, most {lengths['most']:,}"
            found.append((title, list(bins)))
    if batching := report["batching"]:
        ways = [(way["name"], way["padding"], f"{way['padding']:.1%}") for way in batching["ways"]]
        found.append((f"{printable(batching['field'], 60)}: share of padding", ways))
    return found


def code(report: dict[str, Any]) -> list[tuple[str, str]]:
    """Lines of Python with their captions."""
    if not report["batching"]:
        return [("To load it", printable(report["code"]))]
    best, second, _ = report["batching"]["ways"]
    lines = [("With the least padding", printable(best["code"]))]
    if best["name"] == "packed" and len(report["fields"]) > 1:
        lines.append(("To keep the other fields, such as labels", printable(second["code"])))
    return lines


def faults(report: dict[str, Any]) -> list[str]:
    lines = [printable(f"{each['where']}: {each['cause']}", 400) for each in report["bad"][:FAULTS]]
    return [f"{len(report['bad']):,} could not be read. `batchloom check` lists them all.", *lines] if lines else []
