"""The rule by which a disk cache of format version 1 is fresh."""

import dis
import inspect
from functools import partial
from types import CodeType, FunctionType, MethodType
from typing import Any

import numpy as np

from batchloom.columns.pad import Pad
from batchloom.files.store.digest import data_parts, digest
from batchloom.plan.graph import nodes, rebuild
from batchloom.plan.node import Node, Source, Unknown
from batchloom.plan.version_1 import described, unshuffled


def fingerprint(plan: Node, key: str | None) -> str:
    return digest([key, *map(_identity, nodes(rebuild(plan, unshuffled)))], partial(_parts, key is None))


def _identity(each: Any) -> Any:
    kind, options = described(each)
    settings = [stage.settings() for stage in each.stages()]
    content = each.content() if isinstance(each, Source) else getattr(each, "starts", None)
    if kind in ("interleave", "zip"):
        content = each.fn if kind == "interleave" else each.layout.keys
    elif kind == "generator":
        content = each.source.fn if each.source.sized is None else type(each.source.sized)
    elif getattr(each, "fetch", None) is not None:
        settings = [(type(each.opened()), getattr(each.opened, "fn", None))]
    content = content.known if isinstance(content, Unknown) else content
    if kind == "files" and type(content) is tuple and str(content[0]).startswith("QuotedCsv("):
        content = content[0].removeprefix("Quoted"), *content[1:]
    return kind, options, None if kind == "interleave" else getattr(each, "seed", None), content, settings


def _parts(code: bool, value: Any) -> Any:
    """Without `code`, functions and classes all count as the same."""
    if (parts := data_parts(value)) is not None:
        return [part for part in parts if part[0] != "axis"] if isinstance(value, Pad) else parts
    if isinstance(value, CodeType):
        return value.co_code, value.co_consts, value.co_names
    if callable(value):
        return _code_parts(value) if code else ()
    text = repr(value)
    return type(value).__name__, getattr(value, "__dict__", None) if " at 0x" in text else text


def _code_parts(fn: Any) -> Any:
    if isinstance(fn, partial):
        return fn.func, _settings(fn.args), _settings(fn.keywords.values()), list(fn.keywords)
    if isinstance(fn, MethodType):
        return (fn.__func__,)
    if isinstance(fn, type):
        methods = (
            inspect.getattr_static(fn, name, None) for name in ("__call__", "__getitem__", "__iter__", "forward")
        )
        return fn.__name__, [method for method in methods if isinstance(method, FunctionType)]
    if not isinstance(fn, FunctionType):
        return getattr(fn, "__name__", None), type(fn), getattr(fn, "__wrapped__", None)
    # Numbers that it reads from outside are settings, such as a threshold. Those that it writes are counters.
    written = {each.argval for each in dis.get_instructions(fn) if each.opname in ("STORE_DEREF", "STORE_GLOBAL")}
    outside = {name: fn.__globals__.get(name) for name in fn.__code__.co_names}
    outside.update(zip(fn.__code__.co_freevars, map(_contents, fn.__closure__ or ()), strict=True))
    numbers = [each for name, each in outside.items() if name not in written and isinstance(each, int | float)]
    defaults = _settings([*(fn.__defaults__ or ()), *(fn.__kwdefaults__ or {}).values()])
    return fn.__code__, defaults, numbers, getattr(fn, "__wrapped__", None)


def _contents(cell: Any) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return None


def _settings(values: Any) -> list[Any]:
    """Of the arguments bound to a function, those that are plain values or functions."""
    plain = (str, bytes, int, float, tuple, FunctionType, partial, np.ndarray)
    return [value if isinstance(value, plain) else None for value in values]
