"""A plan as text: all that decides which samples a cursor stands between."""

import zlib
from collections.abc import Iterator, Mapping
from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np

from batchloom.blocks.block import Stage
from batchloom.plan.facts import By
from batchloom.plan.graph import is_map
from batchloom.plan.node import FREE_IF_LAST, VALUES_ONLY, Node

READABLE = 500


def signature(plan: Node) -> str:
    """Seeds are left out, since a plan that has none takes those of a state."""
    return shortened(" > ".join(_operations(plan, judged=False, last=True)))


def shortened(text: str) -> str:
    return text if len(text) <= READABLE else f"{text[:READABLE]}... {zlib.crc32(text.encode()):08x}"


def options(each: Node, *also: Mapping[str, str]) -> list[Any]:
    """The values of the fields that do not opt out, or only in one of the ways of `also`."""
    signed = (
        field for field in fields(each) if field.name != "seed" and (not field.metadata or field.metadata in also)
    )
    return [getattr(each, field.name) for field in signed]


def _operations(each: Node, judged: bool, last: bool) -> Iterator[str]:
    for parent in each.parents:
        yield from _operations(parent, judged or By.DATA in each.facts.order, last and is_map(each))
    values = options(each, *[VALUES_ONLY] * judged, *[FREE_IF_LAST] * (not last))
    if not each.parents and isinstance(length := each.length(), int):
        values.insert(0, length)
    sources = f"[{len(each.parents)}]" if len(each.parents) > 1 else ""
    yield f"{each.kind}{sources}({', '.join(map(_text, values))})"


def _text(value: Any) -> str:
    """The same in every process. The code of a function is no part of it."""
    if isinstance(value, Stage):
        return _text(value.settings())
    if isinstance(value, np.ndarray):
        values = value.astype(value.dtype.newbyteorder("<"), order="C", copy=False)
        return f"{len(value)} values {zlib.crc32(values.data):08x}"
    if isinstance(value, tuple | list):
        return f"[{', '.join(map(_text, value))}]"
    if isinstance(value, Mapping):
        return _text(list(value.items()))
    if isinstance(value, type) and value.__module__.startswith("batchloom"):
        return value.__name__
    if callable(value):
        return "function"
    return _text(list(vars(value).values())) if is_dataclass(value) else str(value)
