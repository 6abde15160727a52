"""Collation as functions that users call on a list of samples."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from batchloom.columns.collation import batch
from batchloom.columns.column import Objects
from batchloom.columns.forms import is_tensor_type
from batchloom.columns.pad import Pad, normalised
from batchloom.columns.padding import Seen
from batchloom.columns.stacking import numbered


def collate(samples: Iterable[Any]) -> Any:
    """Stack samples into one batch of the same structure.

    >>> collate([{"x": [1, 2], "name": "a"}, {"x": [3, 4], "name": "b"}])
    {'x': array([[1, 2],
           [3, 4]]), 'name': array(['a', 'b'], dtype=object)}
    """
    return batch(_listed(samples), numbered)


class Collator:
    """A picklable `collate_fn` that pads as `padded_batch` does. It also works in PyTorch's loader.

    >>> Collator(pad=-1)([[1], [2, 3]])
    array([[ 1, -1],
           [ 2,  3]])
    """

    def __init__(self, pad: Any = 0) -> None:
        self.pad, self._seen = normalised(pad), Seen()

    def __call__(self, samples: Iterable[Any]) -> Any:
        return batch(_listed(samples), numbered, self.pad, self._seen)


def pad_sequence(
    sequences: Iterable[Any], batch_first: bool = False, padding_value: Any = 0, padding_side: str = "right"
) -> Any:
    """Pad sequences to the longest, as PyTorch's function does. Tensors give a tensor, the rest an array.

    >>> pad_sequence([[1, 2], [3]], batch_first=True)
    array([[1, 2],
           [3, 0]])
    """
    pad = Pad(normalised(padding_value).value, side=padding_side)
    column = _listed(list(item) if isinstance(item, tuple | range) else item for item in sequences)
    if any(is_tensor_type(type(item)) and item.requires_grad for item in column.items):
        from torch.nn.utils import rnn  # only torch can keep the graph

        return rnn.pad_sequence(list(column.items), batch_first, pad.value, padding_side)
    padded = batch(column, numbered, pad)
    if getattr(padded, "ndim", 0) < 2:
        raise TypeError("pad_sequence takes sequences of numbers: arrays, tensors or lists")
    if batch_first:
        return padded
    swapped = padded.swapaxes(0, 1)
    return swapped.contiguous() if is_tensor_type(type(swapped)) else np.ascontiguousarray(swapped)


def _listed(samples: Iterable[Any]) -> Objects:
    items = list(samples)
    if not items:
        raise ValueError("cannot make a batch of no samples")
    return Objects(items)
