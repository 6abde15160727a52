"""Kernels that are compiled once, whatever the strides of the arrays that they meet.

Numba's cache watches only a kernel's own file, so delete `__pycache__` after editing a function that it calls.
"""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from numba import njit, types

from batchloom.columns.kernels import jit

INTEGER = types.int64
Decorator: TypeAlias = Callable[[Callable[..., Any]], Callable[..., Any]]

part: Decorator = njit(error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True)
"""For a function that only kernels call."""
at = np.uint64
"""An index that cannot be negative needs no check."""
signed: Callable[[Any], int] = np.int64  # type: ignore[assignment]
"""Numba makes a float of arithmetic that mixes signed and unsigned words."""


def reads(dtype: str, axes: int, layout: str = "C") -> Any:
    """The type of an array that may be read-only. Layout "A" takes any strides."""
    return types.Array(getattr(types, dtype), axes, layout, readonly=True)


def writes(dtype: str, axes: int, layout: str = "C") -> Any:
    return types.Array(getattr(types, dtype), axes, layout)


def kernel(*signatures: tuple[Any, ...]) -> Decorator:
    def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
        dispatcher: Any = jit(function)
        for signature in signatures:
            dispatcher.compile(signature)
        dispatcher.disable_compile()
        return dispatcher

    return compiled
