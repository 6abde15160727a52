"""The types of JSON values, and columns of them.

A kind is one of the names below, a list that holds the kind of its items, or a dict of the kinds of an object's keys.
"""

from collections.abc import Sequence
from itertools import chain
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

from batchloom.columns.column import Column, Dense, Jagged, Objects, object_array
from batchloom.columns.forms import PYTHON
from batchloom.columns.gaps import with_missing
from batchloom.files.compact import record
from batchloom.files.formats.arrow.columns import runs

Kind: TypeAlias = Any
NULL, BOOL, INT, LONG, FLOAT, TEXT, ANY = "null", "boolean", "integer", "long integer", "float", "text", "mixed"
"""A long integer is one that a float cannot hold. Mixed values stay the Python objects that they are."""
EXACT = 1 << 53
MAX_KEYS = 256
"""Nested objects with more keys among them are dictionaries and not records, so their gaps are not filled."""
MAX_TYPED_DEPTH = 8
DTYPES = {BOOL: "bool", INT: "int64", LONG: "int64", FLOAT: "float64"}


def kind_of(values: Sequence[Any], depth: int = 1) -> Kind:
    kinds = set(map(type, values))
    if type(None) in kinds:
        kinds.remove(type(None))
        values = [value for value in values if value is not None]
    if kinds and kinds <= {int, float}:
        whole = values if kinds == {int} else [value for value in values if type(value) is int]
        low, high = min(whole, default=0), max(whole, default=0)
        if max(-low, high) <= EXACT:
            return FLOAT if float in kinds else INT
        return LONG if kinds == {int} and low >= -(1 << 63) and high < 1 << 63 else ANY
    if kinds == {list} and depth < MAX_TYPED_DEPTH:
        inner = kind_of(list(chain.from_iterable(values)), depth + 1)
        return ANY if inner == ANY or isinstance(inner, dict) else [inner]
    if kinds == {dict} and depth < MAX_TYPED_DEPTH:
        keys = dict.fromkeys(chain.from_iterable(values))
        if len(keys) <= MAX_KEYS:
            return {key: kind_of([value.get(key) for value in values], depth + 1) for key in keys}
    return NULL if not kinds else BOOL if kinds == {bool} else TEXT if kinds == {str} else ANY


def widened(one: Kind, other: Kind, top: bool = False) -> Kind:
    if one == NULL or other == NULL:
        return other if one == NULL else one
    if isinstance(one, dict) and isinstance(other, dict):
        keys = one | other
        if not top and len(keys) > MAX_KEYS:
            return ANY
        return {key: widened(one.get(key, NULL), other.get(key, NULL)) for key in keys}
    if isinstance(one, list) and isinstance(other, list):
        inner = widened(one[0], other[0])
        return ANY if inner == ANY else [inner]
    if one == other:
        return one
    wider = other if one == INT else one if other == INT else ANY
    return wider if wider in (LONG, FLOAT) else ANY


def arrow_type(kind: Kind) -> Any:
    """None for what Arrow cannot parse."""
    if isinstance(kind, dict):
        fields = {key: arrow_type(inner) for key, inner in kind.items()}
        encodable = all(key.encode(errors="ignore").decode() == key for key in kind)
        return pa.struct(fields) if fields and encodable and all(each is not None for each in fields.values()) else None
    if isinstance(kind, list):
        inner = None if kind[0] == NULL else arrow_type(kind[0])
        return None if inner is None else pa.list_(inner)
    return None if kind == ANY else pa.type_for_alias({NULL: "null", TEXT: "string", **DTYPES}[kind])


def column_of(values: list[Any], kind: Kind) -> Column:
    """The column that Arrow would give of the same values."""
    if kind == TEXT:
        return Dense(object_array(values))
    if kind in (NULL, ANY):
        return Objects(values, kept=True)
    if None in values:
        valid = np.array([value is not None for value in values])
        return with_missing(column_of([value for value in values if value is not None], kind), valid)
    if isinstance(kind, dict):
        fields = {key: column_of([value.get(key) for value in values], inner) for key, inner in kind.items()}
        return record(fields, len(values))
    if not isinstance(kind, list):
        return Dense(np.array(values, DTYPES[kind]), PYTHON)
    items = column_of(list(chain.from_iterable(values)), kind[0])
    lengths = np.fromiter(map(len, values), np.int64, len(values))
    if isinstance(items, Dense) and items.array.dtype != object:
        return Jagged.packed(items.array, lengths, PYTHON)
    return Objects(runs(items.samples(), [0, *lengths.cumsum().tolist()]), kept=True)


def described(kind: Kind) -> str:
    return (
        "an object" if isinstance(kind, dict) else f"a list of {described(kind[0])}" if isinstance(kind, list) else kind
    )
