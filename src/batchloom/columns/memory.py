"""Where batches are allocated, and rough sizes of samples."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from batchloom.columns.forms import Array
from batchloom.columns.layout import layout_of

empty: Callable[[tuple[int, ...], np.dtype[Any]], Array] = np.empty
"""Allocates batches. A worker process points it at shared memory, so that a result is written once."""

WORD = 8
OBJECT = 128
"""About what a sample costs beyond its values."""


@cache
def settle_allocator() -> None:
    """Free one large block, whose pages are never touched.

    glibc gives memory back to the system once twice the largest block that it has seen freed lies idle. In a young
    process that is about a batch, so each would be faulted in anew, at more cost than copying it.
    """
    np.empty(1 << 23, np.uint8)


def weight(value: Any) -> int:
    """About how many bytes `value` holds. A list is judged by its first item."""
    if type(value) is int or type(value) is float:
        return WORD
    try:
        size = getattr(value, "nbytes", None)
    except RuntimeError:  # a sparse tensor
        return WORD
    if isinstance(size, int):
        return size if getattr(value, "dtype", None) != np.object_ else weight(list(value.flat[:1])) * value.size
    if isinstance(value, str | bytes):
        return len(value)
    if isinstance(value, list):
        return len(value) * weight(value[0]) if value else WORD
    if (layout := layout_of(value)) is not None:
        return sum(map(weight, layout.values(value)))
    if isinstance(size := getattr(value, "size", None), tuple) and len(size) == 2:
        return int(4 * size[0] * size[1])  # a Pillow image
    return WORD
