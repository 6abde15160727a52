"""The types of JSON values, and columns of them.

A kind is that of a single value, a list that holds the kind of its items, or a dict of the kinds of an object's keys.
Values of `ANY` kind stay the Python objects that they are.
"""

from collections import defaultdict
from collections.abc import Sequence
from itertools import chain
from typing import Any, TypeAlias

import numpy as np

from batchloom.columns.column import Column, Dense, Jagged, Objects, object_array
from batchloom.columns.forms import PYTHON
from batchloom.columns.gaps import with_missing
from batchloom.files.compact import record
from batchloom.files.formats import scalars
from batchloom.files.formats.arrow.columns import runs
from batchloom.files.formats.scalars import ANY, BOOL, DTYPES, FLOAT, GAP, INT, LONG, STRING, base

Kind: TypeAlias = Any
MAX_KEYS, MAX_TYPED_DEPTH = 256, 8
"""Nested objects with more keys among them are dictionaries and not records, so their gaps are not filled."""


def kind_of(values: Sequence[Any], depth: int = 0) -> Kind:
    types = set(map(type, values))
    if type(None) in types:
        return widened(kind_of([value for value in values if value is not None], depth), GAP, depth)
    if types and types <= {int, float}:
        whole = [value for value in values if type(value) is int] if float in types else values
        size = max(-min(whole, default=0) - 1, max(whole, default=0) - 1)
        return (
            (FLOAT if float in types else INT) if size < 1 << 53 else LONG if types == {int} and size < 1 << 63 else ANY
        )
    if types == {list} and depth < MAX_TYPED_DEPTH:
        inner = kind_of(list(chain.from_iterable(values)), depth + 1)
        return ANY if inner == ANY or isinstance(inner, dict) else [inner]
    if types == {dict} and depth < MAX_TYPED_DEPTH:
        found = defaultdict(list)
        for key, value in chain.from_iterable(map(dict.items, values)):
            found[key].append(value)
        if not depth or len(found) <= MAX_KEYS:
            return {key: kind_of(some + [None] * (len(some) < len(values)), depth + 1) for key, some in found.items()}
    return 0 if not types else BOOL if types == {bool} else STRING if types == {str} else ANY


def widened(one: Kind, other: Kind, depth: int = 0) -> Kind:
    if isinstance(one, dict) and isinstance(other, dict) and not (depth and len(one | other) > MAX_KEYS):
        return {key: widened(one.get(key, GAP), other.get(key, GAP), 1) for key in one | other}
    if isinstance(one, list) and isinstance(other, list):
        return ANY if (inner := widened(one[0], other[0], 1)) == ANY else [inner]
    if isinstance(one, int) and isinstance(other, int):
        return scalars.widened(one, other)
    return other if one in (0, GAP) else one if other in (0, GAP) else ANY


def leaves(kind: Kind) -> int:
    return sum(map(leaves, kind.values())) if isinstance(kind, dict) else 1


def described(kind: Kind) -> str | None:
    if isinstance(kind, int):
        return scalars.NAMES.get(base(kind))
    return "an object" if isinstance(kind, dict) else f"a list of {described(kind[0]) or 'nothing'}"


def column_of(values: list[Any], kind: Kind) -> Column:
    """The column that Arrow would give of the same values."""
    if kind in (0, GAP, ANY):
        return Objects(values, kept=True)
    valid = np.array([value is not None for value in values], bool)
    values = values if valid.all() else [value for value in values if value is not None]
    if isinstance(kind, dict):
        fields = {key: column_of([value.get(key) for value in values], inner) for key, inner in kind.items()}
        return with_missing(record(fields, len(values)), valid)
    if isinstance(kind, int):
        text = base(kind) == STRING
        present = Dense(object_array(values)) if text else Dense(np.array(values, DTYPES[base(kind)]), PYTHON)
        return with_missing(present, valid, bool(kind & GAP))
    items = column_of(list(chain.from_iterable(values)), kind[0])
    lengths = np.fromiter(map(len, values), np.int64, len(values))
    if isinstance(items, Dense) and items.array.dtype != object:
        return with_missing(Jagged.packed(items.array, lengths, PYTHON), valid)
    return with_missing(Objects(runs(items.samples(), [0, *lengths.cumsum().tolist()]), kept=True), valid)


def as_sample(kind: Kind, value: Any) -> Any:
    """The value as its column would give it back."""
    if value is None or isinstance(kind, int):
        return float(value) if value is not None and base(kind) == FLOAT else value
    if isinstance(kind, list):
        return [as_sample(kind[0], item) for item in value]
    return dict.fromkeys(kind) | {key: as_sample(kind[key], item) for key, item in value.items()}
