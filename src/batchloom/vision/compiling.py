"""Kernels that are compiled once, whatever the strides of the arrays that they meet."""

from collections.abc import Callable
from typing import Any

from numba import types

from batchloom.columns.kernels import jit

INTEGER = types.int64


def reads(dtype: str, axes: int, layout: str = "C") -> Any:
    """The type of an array that may be read-only. Layout "A" takes any strides."""
    return types.Array(getattr(types, dtype), axes, layout, readonly=True)


def writes(dtype: str, axes: int, layout: str = "C") -> Any:
    return types.Array(getattr(types, dtype), axes, layout)


def kernel(*signatures: tuple[Any, ...]) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
        dispatcher: Any = jit(function)
        for signature in signatures:
            dispatcher.compile(signature)
        dispatcher.disable_compile()
        return dispatcher

    return compiled
