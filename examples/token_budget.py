"""Batches of at most 2,048 tokens, padding included, from the sentences of Python's own help."""

import re
from pydoc_data.topics import topics

import batchloom as bl

sentences = re.split(r"(?<=[.?!])\s+", " ".join(topics.values()))
tokenised = bl.ArrayDataset(sentences).map(lambda text: {"ids": list(text.encode())}).cache()
train, valid = tokenised.filter(lambda sample: 0 < len(sample["ids"]) <= 512).split([0.9, 0.1])
pad = bl.Pad(mask="mask", multiple=8)

for name, batches in {
    "padded_batch": train.shuffle().padded_batch(16, pad),
    "bucket_batch": train.shuffle().bucket_batch(max_tokens=2048, pad=pad),
}.items():
    masks = [batch["mask"] for batch in bl.DataLoader(batches, seed=0)]
    real = sum(mask.sum() for mask in masks) / sum(mask.size for mask in masks)
    print(f"{name}: {len(masks)} batches of up to {max(mask.size for mask in masks)} tokens, {1 - real:.0%} padding")

assert max(mask.size for mask in masks) <= 2048 and real > 0.9
