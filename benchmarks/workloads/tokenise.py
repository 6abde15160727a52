"""Short texts through BERT's tokenizer, shuffled and padded."""

import re
from pydoc_data.topics import topics

import numpy as np

from benchmarks.harness.content import unpadded_rows
from benchmarks.harness.definitions import BATCHLOOM, PEER, TORCH, Workload

BATCH = 64


def texts_and_tokenizer(size):
    """Runs of 5 to 20 words of Python's own documentation."""
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    words = re.findall(r"[A-Za-z]+[.,]?", " ".join(topics[name] for name in sorted(topics)))
    rng = np.random.default_rng(0)
    spans = zip(rng.integers(0, len(words) - 20, size), rng.integers(5, 21, size), strict=True)
    texts = [" ".join(words[start : start + count]) for start, count in spans]
    return texts, Tokenizer.from_file(hf_hub_download("google-bert/bert-base-uncased", "tokenizer.json")).compile()


def ours(data):
    import batchloom as bl

    texts, tokenizer = data

    def tokenise(strings):
        return {"input_ids": [encoding.ids for encoding in tokenizer.encode_batch(strings)]}

    return bl.DataLoader(bl.ArrayDataset(texts).shuffle().map(tokenise, batched=True).padded_batch(BATCH))


def torch_collator(data):
    import torch
    from tokenizers import Padding
    from torch.utils.data import DataLoader

    texts, tokenizer = data
    padding = Padding()

    def collate(strings):
        ids = [encoding.ids for encoding in tokenizer.encode_batch(strings, padding=padding)]
        return {"input_ids": torch.from_numpy(np.array(ids))}

    return DataLoader(texts, BATCH, shuffle=True, collate_fn=collate)


CASES = [
    Workload(
        "tokenise",
        "texts of 5 to 20 words, shuffled, through BERT's tokenizer, padded, batch 64",
        texts_and_tokenizer,
        50_000,
        unpadded_rows,
        [BATCHLOOM.side(ours), TORCH.side(torch_collator, "tokenizer in the collator")],
        {PEER: 2.5},
    )
]
