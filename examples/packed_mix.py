"""Two corpora, mixed three to one and packed into rows of 512 bytes for a language model."""

import argparse
import inspect
from pydoc_data.topics import topics

import batchloom as bl


def corpus(text):
    paragraphs = bl.ArrayDataset([each for each in text.split("\n\n") if each])
    return paragraphs.map(lambda each: {key: list(each.encode()) for key in ["input_ids", "labels"]}).cache().shuffle()


prose, code = corpus("\n\n".join(topics.values())), corpus(inspect.getsource(argparse))
rows = bl.Dataset.mix([prose, code], [3, 1]).pack(
    512, overlong="split", pad={"labels": -100}, mask_first={"labels": -100}
)

batches = list(bl.DataLoader(rows, batch_size=8, seed=0))
fill = sum((batch["segment_ids"] > 0).sum() for batch in batches) / sum(batch["labels"].size for batch in batches)
print(f"{len(batches)} batches with the fields {', '.join(batches[0])}; {fill:.1%} full")

assert fill > 0.95
assert all((batch["labels"][batch["positions"] == 0] == -100).all() for batch in batches)
