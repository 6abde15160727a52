"""Turning the arrays of a batch into those of a framework."""

from collections.abc import Callable, Hashable
from numbers import Number
from typing import Any

import numpy as np

from batchloom.columns.forms import Array, is_array_type, to_numpy
from batchloom.columns.layout import field_name, layout_of

NUMBERS = frozenset(map(np.dtype, "? i1 i2 i4 i8 u1 u2 u4 u8 f2 f4 f8 c8 c16".split()))  # noqa: SIM905
"""The dtypes that every framework has."""


class Unheld(Exception):
    """A value that a framework cannot hold: the type of error to raise, the cause and the fix."""

    def __init__(self, kind: type[Exception], cause: str, fix: str) -> None:
        self.kind, self.cause, self.fix = kind, cause, fix
        self.path: tuple[Hashable, ...] = ()


class Handover:
    """To NumPy. A subclass says how its framework takes an array of numbers, and one of its own."""

    name = "numpy"
    ahead = False
    """Whether batches go to another memory, so that it pays to copy one while the last is in use."""

    def __call__(self, batch: Any) -> Any:
        try:
            return each_leaf(self.leaf, batch)
        except Unheld as error:
            field = field_name(error.path) if error.path else "the batch"
            raise error.kind(f"cannot give {field} to {self.name}: {error.cause}. {error.fix}.") from None

    def arrived(self, batch: Any) -> Any:
        """Called in the loop's thread, on a batch that was copied ahead."""
        return batch

    def leaf(self, value: Any) -> Any:
        if type(value) is np.ndarray and value.dtype in NUMBERS and value.flags.carray:
            return self.array(value)
        if not (is_array_type(type(value)) or isinstance(value, np.generic)):
            return value
        return self.foreign(value)

    def array(self, array: Array) -> Any:
        """`array` is contiguous, aligned and writable, and its dtype one of NUMBERS or of ml_dtypes."""
        return array

    def foreign(self, value: Any) -> Any:
        array, form = to_numpy(value)
        if (dtype := getattr(form, "dtype", None)) is not None:
            array = array.view(self.dtype_named(str(dtype).removeprefix("torch.")))
        if array.dtype.kind in "OSUT" or (self.name == "numpy" and array is value):
            self._check_no_numbers(array)
            return value if isinstance(value, np.generic) else array
        native = array.dtype.newbyteorder("=")
        if native not in NUMBERS and not is_extended(native) and self.name != "numpy":
            raise self.lacks(array.dtype)
        return self.array(np.require(array, native, ("C", "A", "W")))

    def dtype_named(self, name: str) -> np.dtype[Any]:
        try:
            return np.dtype(name)  # JAX and TensorFlow teach it their small floats
        except TypeError:
            raise self.lacks(name) from None

    def lacks(self, dtype: Any) -> Unheld:
        return Unheld(TypeError, f"it has no dtype {dtype}", "Convert the field, or leave it out, with map()")

    def _check_no_numbers(self, array: Array) -> None:
        """Text and other objects stay as they are, but a loop expects numbers to arrive as a tensor."""
        if array.dtype == object and self.name != "numpy":
            kinds = set(map(type, array.flat))
            if any(issubclass(kind, Number | np.bool_) or is_array_type(kind) for kind in kinds):
                names = " and ".join(sorted(kind.__name__ for kind in kinds))
                raise Unheld(
                    TypeError,
                    f"it holds {names} values that fit no one dtype",
                    "Replace missing values with fill(), or make the field text or leave it out with map()",
                )


def is_extended(dtype: np.dtype[Any]) -> bool:
    """Whether it is bfloat16 or the like."""
    return dtype.type.__module__ == "ml_dtypes"


def each_leaf(fn: Callable[[Any], Any], tree: Any) -> Any:
    """`tree_map` that goes into lists too, and works out a path only for an error. It runs once for every batch."""
    kind = type(tree)
    if kind is np.ndarray:
        return fn(tree)
    layout = None
    if kind is tuple or kind is list:
        values = tree
    elif kind is dict:
        values = tree.values()
    elif (layout := layout_of(tree)) is not None and (layout.is_mapping or not hasattr(kind, "to")):
        values = layout.values(tree)
    else:
        return fn(tree)
    made = []
    try:
        for value in values:
            made.append(fn(value) if type(value) is np.ndarray else each_leaf(fn, value))
    except Unheld as error:
        keys = layout.keys if layout else list(tree) if kind is dict else range(len(tree))
        error.path = (keys[len(made)], *error.path)
        raise
    if layout is not None:
        return layout.build(made)
    return dict(zip(tree, made)) if kind is dict else kind(made)  # noqa: B905
