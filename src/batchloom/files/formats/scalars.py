"""The kinds of single value in CSV and JSON. A kind is a set of bits, and has those of every kind that it can hold."""

from typing import Any

import numpy as np

from batchloom.columns.column import Column, Dense
from batchloom.columns.forms import PYTHON
from batchloom.columns.gaps import Gapped
from batchloom.files.formats.arrow.columns import from_arrow, is_number, numpy_view, validity

GAP, MARK, BOOL, STRING, INT, ANY = 1, 2, 4, 8, 16, 511
"""A column with `MARK` has had nothing yet but words like NA, which are gaps only among numbers."""
LONG, DOTTED = INT | 32, INT | 64
"""A float cannot hold a long integer. The point of a dotted 1.234 may mark thousands, as only other cells can tell."""
FLOAT, COMMA = DOTTED | 128, DOTTED | 256
NAMES = {BOOL: "boolean", STRING: "text", INT: "integer", LONG: "long integer"}
NAMES |= dict.fromkeys([DOTTED, FLOAT, COMMA], "float")
DTYPES = {BOOL: "bool", STRING: "string", INT: "int64", LONG: "int64", FLOAT: "float64"}


def base(kind: int) -> int:
    return kind & ~(GAP | MARK)


def widened(one: int, other: int) -> int:
    both = one | other
    return both if not base(both) else both & ~MARK if base(both) in NAMES else ANY


def is_exact(array: Any, kind: int) -> bool:
    """Whether no number that Arrow has converted is so large that its kind may be wrong."""
    values = numpy_view(array) if base(kind) in (INT, FLOAT) else ()
    return not len(values) or not (np.fmin.reduce(values) <= -9e15 or np.fmax.reduce(values) >= 9e15)


def scalar_column(array: Any, kind: int) -> Column:
    """Numbers are gapped in every piece if they are in any. Text with few distinct values has one string for each."""
    if is_number(array.type):
        values = Dense(numpy_view(array), PYTHON)
        return Gapped(values, validity(array)) if kind & GAP else values
    few = base(kind) and len(array) >= 1024 and len(array[:1024].unique()) < 512
    return from_arrow(array.dictionary_encode() if few else array, PYTHON)
