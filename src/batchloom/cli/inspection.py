"""`batchloom inspect`: the report, as JSON."""

from itertools import islice
from typing import Any

import numpy as np

import batchloom as bl
from batchloom.blocks.progress import progress
from batchloom.cli.checking import encoded_images, fault, known_length
from batchloom.cli.fields import FieldSummary, leaves
from batchloom.cli.opening import Data
from batchloom.cli.waste import batchings
from batchloom.columns.forms import Array
from batchloom.columns.layout import Path

SAMPLES, IMAGES = 100_000, 1000
VALUES = 3_000_000
"""Unless a limit is given, a wide table is read only until it has given this many."""
PICTURES = 24


def inspected(data: Data, limit: int | None) -> tuple[dict[str, Any], list[tuple[Array, str]]]:
    """The report, and some of the images with their captions."""
    total, most = known_length(data.dataset), limit or (IMAGES if data.images else SAMPLES)
    at_random = total is not None and (data.images or total > most)
    dataset = data.dataset.shuffle(1, seed=0) if at_random else data.dataset
    loader = bl.DataLoader(dataset.skip_errors(None), shard=False)
    fields: dict[Path, FieldSummary] = {}
    pictures: list[tuple[Array, str]] = []
    count, samples = 0, iter(loader)
    with progress("Reading", min(most, total or most)) as advance:
        for sample in islice(samples, most):
            for path, value in leaves(sample):
                (fields.get(path) or fields.setdefault(path, FieldSummary(path))).add(value)
            if count < PICTURES:
                pictures += _pictures(sample, data.images)
            count += 1
            advance(1)
            if limit is None and count * len(fields) > VALUES:
                break
        whole = not any(True for _ in islice(samples, 1))

    # A missing struct shows as missing values of its fields.
    found = [field for path, field in fields.items() if field.present or not any(p[:-1] == path for p in fields if p)]
    summaries = [field.summary(count) for field in found]
    for summary in summaries:
        if data.classes is not None and summary["name"] == "label":
            summary.update(classes=dict(sorted(data.classes.items(), key=lambda item: -item[1])), lengths=None)
    uneven = [pair for pair in zip(found, summaries, strict=True) if pair[1]["lengths"] and not data.images]
    longest = max(uneven, key=lambda pair: sum(pair[0].lengths), default=None)
    report = {
        "path": data.path,
        "samples": count + len(loader.failures) if whole else total,
        "inspected": count,
        "drawn": "all" if whole else "at random" if at_random else "from the start",
        "bad": list(map(fault, loader.failures)),
        "code": data.code,
        "fields": summaries,
        "batching": longest and {"field": longest[1]["name"], "ways": batchings(longest[0], data.code)},
    }
    return report, pictures[:PICTURES]


def _pictures(sample: Any, decoded: bool) -> list[tuple[Array, str]]:
    images = [sample["image"]] if decoded else bl.ArrayDataset(encoded_images(sample)).map_images().skip_errors(None)
    label = str(sample.get("label", sample.get("__key__", ""))) if isinstance(sample, dict) else ""
    return [(_small(image), f"{label} {image.shape[1]}×{image.shape[0]}".strip()) for image in images]


def _small(image: Array) -> Array:
    from PIL import Image

    picture = Image.fromarray(image)
    picture.thumbnail((160, 160))
    return np.asarray(picture)
