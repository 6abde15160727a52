"""How a user's function is called on a sample."""

import inspect
from collections.abc import Callable, Hashable, Mapping
from functools import partial
from typing import Any

from batchloom.columns.layout import get_field, required_layout

Function = Callable[..., Any]


def function_name(operation: str, fn: Any) -> str:
    """A stage's name in messages, such as "map(tokenise)"."""
    if not callable(fn):
        raise TypeError(f"{operation} takes a function, not a {type(fn).__name__}")
    while isinstance(fn, partial):
        fn = fn.func
    return f"{operation}({getattr(fn, '__name__', type(fn).__name__)})"


def unpacking(fn: Function, extra: int = 0) -> Function:
    """`fn`, made to take a tuple sample unpacked if it has several required parameters besides `extra` ones."""
    try:
        parameters = inspect.signature(fn).parameters.values()
    except (TypeError, ValueError):
        return fn
    positional = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)
    required = sum(each.kind in positional and each.default is each.empty for each in parameters)
    return partial(_unpacked, fn) if required > 1 + extra else fn


def _unpacked(fn: Function, sample: Any, *extra: Any) -> Any:
    return fn(*sample, *extra) if isinstance(sample, tuple) else fn(sample, *extra)


def on_field(fn: Function, field: Hashable, sample: Any, *extra: Any) -> Any:
    """`sample` with `field` replaced by what `fn` makes of it."""
    if type(sample) is dict and field in sample:
        return {**sample, field: fn(sample[field], *extra)}
    layout = required_layout(sample, field)
    values, position = layout.values(sample), layout.position(field)
    values[position] = fn(values[position], *extra)
    return layout.build(values)


def merging(fn: Function, field: Hashable, sample: Any, *extra: Any) -> Any:
    """`sample` with the keys that `fn` returns for it, or for its `field`."""
    check_mergeable(type(sample), "the samples are")
    added = fn(sample if field is None else get_field(sample, field), *extra)
    check_mergeable(type(added), "the function returned")
    return {**sample, **added}


def check_mergeable(kind: type, what: str) -> None:
    if kind is not dict and not issubclass(kind, Mapping):
        raise TypeError(f"merge=True joins dicts, but {what} {kind.__name__}")


def different_fields(first: Hashable, second: Hashable) -> bool:
    """Whether the two surely name different fields: a position may be another's name, or count from the end."""
    if isinstance(first, int) and isinstance(second, int):
        return first != second and (first < 0) == (second < 0)
    return isinstance(first, str) and isinstance(second, str) and first != second
