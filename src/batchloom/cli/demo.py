"""`batchloom demo`."""

import re
from pydoc_data.topics import topics
from time import perf_counter

from rich.console import Console
from rich.table import Table

import batchloom as bl

TOKEN = re.compile(r"\w+|[^\w\s]")
BATCH, SECONDS = 64, 0.5


def run() -> None:
    console = Console(markup=False, highlight=False)
    text = " ".join(" ".join(topics.values()).split())
    sentences = [each for each in re.split(r"(?<=[.?!]) (?=[A-Z])", text) if 15 < len(each) < 600]
    words = ["<pad>", *sorted(set(TOKEN.findall(text)))]
    numbers = {word: number for number, word in enumerate(words)}

    data = bl.ArrayDataset(sentences).map(lambda line: {"ids": [numbers[word] for word in TOKEN.findall(line)]})
    data = data.cache().shuffle(seed=0)
    pad = bl.Pad(mask="mask")
    loaders = {
        f"padded_batch({BATCH})": bl.DataLoader(data.padded_batch(BATCH, pad)),
        f"bucket_batch({BATCH})": bl.DataLoader(data.bucket_batch(BATCH, pad=pad, seed=0)),
    }

    ids = next(iter(loaders.values())).peek()["ids"]
    console.print(f"{len(sentences):,} sentences of Python's own help, {len(words):,} distinct tokens.\n")
    console.print(f"The first batch has ids of shape {ids.shape} and dtype {ids.dtype}. It begins:\n")
    for row in ids[:4]:
        console.print(f"  {row[:6]}  {' '.join(words[number] for number in row)}", no_wrap=True, overflow="ellipsis")

    table = Table("Batching", "Padding", "Sentences a second", box=None)
    for name, loader in loaders.items():
        masks = [batch["mask"] for batch in loader]
        padding = 1 - sum(mask.sum() for mask in masks) / sum(mask.size for mask in masks)
        table.add_row(name, f"{padding:.0%}", f"{_rate(loader):,.0f}")
    console.print()
    console.print(table)


def _rate(loader: bl.DataLoader) -> float:
    """Over whole epochs, after some that let the compiled kernels load."""
    for _ in range(2):
        rows, start = 0, perf_counter()
        while perf_counter() < start + SECONDS:
            rows += sum(len(batch["ids"]) for batch in loader)
    return rows / (perf_counter() - start)
