"""A report as one HTML file, which loads nothing and runs nothing."""

import base64
import io
from html import escape
from typing import Any

from PIL import Image

from batchloom.cli import wording
from batchloom.cli.text import printable
from batchloom.columns.forms import Array

HEAD = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<style>
:root { color-scheme: light dark; font: 15px/1.45 system-ui, sans-serif }
body { max-width: 68rem; margin: 2rem auto; padding: 0 1rem }
h1 { font-size: 1.4rem; margin-bottom: 0 } h2 { font-size: 1rem; margin: 1.8rem 0 .5rem }
h1, h2, td, li, figcaption { overflow-wrap: anywhere }
table { border-collapse: collapse; width: 100% }
.fields th, .fields td { text-align: left; padding: .3rem 1rem .3rem 0; border-bottom: 1px solid #8884 }
.fields td:not(:last-child) { overflow-wrap: normal; white-space: nowrap }
.charts { display: grid; grid-template-columns: repeat(auto-fit, minmax(min(26rem, 100%), 1fr)); gap: 0 3rem }
.charts td { font-size: .85rem; padding: 1px .5rem 1px 0; white-space: nowrap } .charts td + td { width: 100% }
.bar { display: inline-block; height: .8rem; margin-right: .4rem; vertical-align: -1px; background: #3b7dd8 }
pre { padding: .8rem; background: #8882; white-space: pre-wrap; overflow-wrap: anywhere }
.grid { display: grid; grid-template-columns: repeat(auto-fill, 160px); gap: 1rem }
figure { margin: 0; font-size: .8rem } img { width: 160px; height: 130px; object-fit: contain; background: #8881 }
</style>
"""


def render(report: dict[str, Any], pictures: list[tuple[Array, str]]) -> str:
    path = printable(report["path"])
    rows = [_each("th", wording.HEADINGS), *(_each("td", wording.field_row(field)) for field in report["fields"])]
    parts = [
        HEAD + _each("title", [path]) + _each("h1", [path]) + _each("p", [wording.headline(report)]),
        f'<table class="fields">{"".join(f"<tr>{row}</tr>" for row in rows)}</table>',
        f'<div class="charts">{"".join(_chart(*chart) for chart in wording.charts(report))}</div>',
        *(_each("h2", [caption]) + _each("pre", [code]) for caption, code in wording.code(report)),
    ]
    if faults := wording.faults(report):
        parts.append(f"{_each('h2', faults[:1])}<ul>{_each('li', faults[1:])}</ul>")
    if pictures:
        parts.append(f'<h2>Samples</h2><div class="grid">{"".join(_figure(*picture) for picture in pictures)}</div>')
    return "\n".join(parts) + "\n"


def _each(tag: str, texts: Any) -> str:
    return "".join(f"<{tag}>{escape(text)}</{tag}>" for text in texts)


def _chart(title: str, bars: wording.Bars) -> str:
    top = max(value for _, value, _ in bars) or 1
    rows = (
        f'<tr>{_each("td", [label])}<td><span class="bar" style="width:{80 * value / top:.1f}%"></span>{escape(words)}'
        for label, value, words in bars
    )
    return f"<section>{_each('h2', [title])}<table>{''.join(rows)}</table></section>"


def _figure(image: Array, caption: str) -> str:
    Image.fromarray(image).save(file := io.BytesIO(), "JPEG", quality=85)
    source = f"data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode()}"
    return f'<figure><img src="{source}" alt="">{_each("figcaption", [printable(caption, 60)])}</figure>'
