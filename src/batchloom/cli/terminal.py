"""A report in the terminal."""

from typing import Any

from rich.bar import Bar
from rich.console import Console
from rich.table import Table

from batchloom.cli import wording
from batchloom.cli.text import printable

BAR_WIDTH = 30


def show(report: dict[str, Any]) -> None:
    console = Console(markup=False, highlight=False, emoji=False)
    console.print(printable(report["path"]), style="bold", soft_wrap=True)
    console.print(wording.headline(report), end="\n\n")
    fields = Table(box=None, pad_edge=False)
    for heading in wording.HEADINGS:
        last = heading == wording.HEADINGS[-1]
        fields.add_column(heading, overflow="ellipsis" if last else "fold", no_wrap=last, max_width=console.width // 3)
    for field in report["fields"]:
        fields.add_row(*wording.field_row(field))
    console.print(fields)
    for title, bars in wording.charts(report):
        chart, top = Table.grid(padding=(0, 1)), max(value for _, value, _ in bars) or 1
        for label, value, words in bars:
            chart.add_row(f"  {label}", Bar(top, 0, value, width=BAR_WIDTH), words)
        console.print(f"\n{title}", style="bold")
        console.print(chart)
    for caption, code in wording.code(report):
        console.print(f"\n{caption}", style="bold")
        console.print(f"  {code}", soft_wrap=True)
    if faults := wording.faults(report):
        console.print("", *faults, sep="\n", soft_wrap=True)
