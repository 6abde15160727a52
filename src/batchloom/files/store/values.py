"""Single values as bytes: text as it is, the rest as tagged JSON."""

import base64
import json
from collections.abc import Mapping
from functools import cache
from pathlib import Path, PurePath
from typing import Any

import numpy as np

from batchloom.columns.column import object_array
from batchloom.columns.forms import NUMPY, PYTHON, Form, TensorForm, is_array_type, to_numpy
from batchloom.columns.layout import Layout, family, layout_of, tuple_layout


def encode(value: Any) -> bytes:
    if type(value) is str:
        return b"s" + value.encode(errors="surrogatepass")
    if type(value) is bytes:
        return b"b" + value
    return b"j" + json.dumps(to_json(value), separators=(",", ":")).encode()


def decode(data: bytes) -> Any:
    if data[0] == ord("s"):
        return data[1:].decode(errors="surrogatepass")
    return data[1:] if data[0] == ord("b") else from_json(json.loads(data[1:]))


def to_json(value: Any) -> Any:
    if value is None or type(value) in (bool, int, float, str):
        return value
    if type(value) is list:
        return list(map(to_json, value))
    if (layout := layout_of(value)) is not None:
        return {"layout": layout_to_json(layout), "fields": list(map(to_json, layout.values(value)))}
    if type(value) is bytes:
        return {"bytes": base64.b64encode(value).decode()}
    if isinstance(value, PurePath):
        return {"path": str(value)}
    if type(value) is complex:
        return {"complex": [value.real, value.imag]}
    if isinstance(value, np.generic) or is_array_type(type(value)):
        array, form = to_numpy(value)
        if not array.dtype.fields:
            data = array.ravel().tolist() if array.dtype.hasobject else array.tobytes()
            shape = None if isinstance(value, np.generic) else array.shape
            return {"array": to_json(data), "dtype": array.dtype.str, "shape": shape, "form": form_to_json(form)}
    raise TypeError(
        f"a disk cache holds no pickle, so it cannot store a {type(value).__name__}. "
        "Map it to arrays, numbers, text or bytes first, or cache in memory."
    )


def from_json(value: Any) -> Any:
    if type(value) is list:
        return list(map(from_json, value))
    if type(value) is not dict:
        return value
    if "layout" in value:
        return layout_from_json(value["layout"]).build(map(from_json, value["fields"]))
    if "bytes" in value:
        return base64.b64decode(value["bytes"])
    if "path" in value:
        return Path(value["path"])
    if "complex" in value:
        return complex(*value["complex"])
    data = from_json(value["array"])
    array = object_array(data) if isinstance(data, list) else np.frombuffer(bytearray(data), value["dtype"])
    return array[0] if value["shape"] is None else form_from_json(value["form"]).sample(array.reshape(value["shape"]))


def layout_to_json(layout: Layout) -> list[Any]:
    kind = layout.kind
    name = "dict" if layout.is_mapping else "tuple" if kind is tuple else f"{kind.__module__}:{kind.__qualname__}"
    return [name, list(map(to_json, layout.keys))]


def layout_from_json(value: list[Any]) -> Layout:
    name, keys = value[0], tuple(map(from_json, value[1]))
    if name == "tuple":
        return tuple_layout(len(keys))
    return Layout(dict if name == "dict" else _record_type(name), keys)


@cache
def _record_type(name: str) -> type:
    """A named tuple or dataclass that the program has defined. Nothing is imported, and none of its code runs."""
    found, waiting, seen = None, [object], set[int]()
    while waiting:
        kind = waiting.pop(0)
        if f"{kind.__module__}:{kind.__qualname__}" == name and family(kind) not in (None, Mapping):
            found = kind
        fresh = [each for each in type.__subclasses__(kind) if id(each) not in seen]
        seen.update(map(id, fresh))
        waiting += fresh
    if found is None:
        raise LookupError(f"the cached samples are of the class {name}, which this program has not defined")
    return found


def form_to_json(form: Form) -> Any:
    if isinstance(form, TensorForm):
        return [None if each is None else str(each) for each in (form.device, form.dtype)]
    return "python" if form == PYTHON else "numpy"


def form_from_json(value: Any) -> Form:
    if isinstance(value, str):
        return PYTHON if value == "python" else NUMPY
    import torch

    dtypes = {str(each): each for each in vars(torch).values() if isinstance(each, torch.dtype)} if value[1] else {}
    return TensorForm(value[0] and torch.device(value[0]), dtypes.get(value[1]))
