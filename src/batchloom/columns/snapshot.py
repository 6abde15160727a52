"""Copies of samples that their maker, or their receiver, may go on to change."""

from typing import Any

import numpy as np

from batchloom.columns.forms import is_tensor_type
from batchloom.columns.layout import layout_of

ATOMS = frozenset({int, float, bool, str, bytes, type(None), complex, *np.sctypeDict.values()} - {np.void})


def snapshot(value: Any) -> Any:
    """`value` with its structure, lists and arrays copied. Other objects are shared."""
    kind = type(value)
    if kind is dict:
        value = value.copy()
        for key, item in value.items():
            if type(item) is list:  # the usual field, spared a call
                for element in item:
                    if type(element) not in ATOMS:
                        value[key] = snapshot(item)
                        break
                else:
                    value[key] = item.copy()
            elif type(item) not in ATOMS:
                value[key] = snapshot(item)
        return value
    if kind in ATOMS:
        return value
    if kind is list or kind is tuple:
        return value[:] if ATOMS.issuperset(map(type, value)) else kind(map(snapshot, value))
    if isinstance(value, np.ndarray | bytearray):
        return value.copy()
    if is_tensor_type(kind):
        return value.clone()
    layout = layout_of(value)
    return value if layout is None else layout.build(map(snapshot, layout.values(value)))
