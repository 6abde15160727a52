"""How much padding each way of batching would add to a field, found by running it on the lengths."""

from typing import Any

import numpy as np

import batchloom as bl
from batchloom.cli.fields import FieldSummary
from batchloom.columns.kernels import offsets_of

BATCH, MAX_TOKENS, ROW = 32, 4096, 1024
TRIAL_TOKENS = 1 << 24


def batchings(field: FieldSummary, source: str) -> list[dict[str, Any]]:
    """Each with its share of padding and its line of code, the least wasteful first."""
    offsets = offsets_of(np.array(field.lengths))
    offsets = offsets[: max(2, offsets.searchsorted(TRIAL_TOKENS, "right"))]
    longest = 1 << (max(field.lengths) - 1).bit_length()
    budget, row = max(MAX_TOKENS, longest), max(ROW, longest)
    data = bl.Dataset.from_tensor_slices({"ids": bl.Ragged(np.ones(offsets[-1], bool), offsets)}).shuffle(seed=0)

    value = "sample" + "".join(f"[{key!r}]" for key in field.path)
    value = f"tokenise({value})" if field.is_text else value
    key: Any
    if field.is_text or len(field.path) != 1:
        key, whole = "ids", f"{source}.map(lambda sample: {{'ids': {value}}}{', merge=True' if field.path else ''})"
    else:
        key, whole = field.path[0], source
    alone = f"{source}.map(lambda sample: {{'ids': {value}}})"
    trials = [
        ("plain", data.padded_batch(BATCH), f"{whole}.shuffle().padded_batch({BATCH})"),
        (
            "bucketed",
            data.bucket_batch(max_tokens=budget, seed=0),
            f"{whole}.shuffle().bucket_batch(max_tokens={budget}, by={key!r})",
        ),
        ("packed", data.pack(row), f"{alone}.shuffle().pack({row}).batch(8)"),
    ]
    found = [
        {"name": name, "padding": 1 - int(offsets[-1]) / max(1, sum(each["ids"].size for each in plan)), "code": code}
        for name, plan, code in trials
    ]
    return sorted(found, key=lambda each: each["padding"])
