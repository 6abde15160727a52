"""The values in a state as one string, which no checkpoint format rounds or reorders, and which holds no pickle."""

import base64
import copy
import json
import pickle
import zlib
from collections import deque
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import torch

from batchloom.columns.forms import from_tensor

COLLECTIONS: dict[str, Any] = {"tuple": tuple, "set": set, "frozenset": frozenset}


class Frozen(NamedTuple):
    """A value as it was when this was made, by this process or one of its workers. A state holds the value itself."""

    data: bytes


def frozen(value: Any) -> Frozen:
    return Frozen(pickle.dumps(value, protocol=5))


def thawed(value: Any) -> Any:
    """A copy that the receiver may change."""
    return pickle.loads(value.data) if type(value) is Frozen else copy.deepcopy(value)


def encoded(value: Any) -> str:
    return base64.b64encode(zlib.compress(json.dumps(_tagged(value), separators=(",", ":")).encode())).decode()


def decoded(text: str) -> Any:
    return json.loads(zlib.decompress(base64.b64decode(text)), object_hook=_untagged)


def _tagged(value: Any) -> Any:
    """What JSON lacks becomes an object with one key, which names the type. So a dict of one key needs a tag too."""
    if isinstance(value, np.ndarray | np.generic) and not value.dtype.hasobject and value.dtype.names is None:
        return {"array": [value.dtype.str, value.shape if isinstance(value, np.ndarray) else None, _hex(value)]}
    if value is None or isinstance(value, int | float | str):
        return value
    if type(value) is Frozen:
        return _tagged(thawed(value))
    if isinstance(value, list):
        return [each if type(each) is int else _tagged(each) for each in value]
    if isinstance(value, Mapping):
        if len(value) != 1 and all(type(key) is str for key in value):
            return {key: _tagged(each) for key, each in value.items()}
        return {"dict": [[_tagged(key), _tagged(each)] for key, each in value.items()]}
    if isinstance(value, bytes):
        return {"bytes": value.hex()}
    if isinstance(value, deque):
        return {"deque": [_tagged(list(value)), value.maxlen]}
    if isinstance(value, torch.Tensor):
        return {"tensor": [str(value.dtype).removeprefix("torch."), _tagged(from_tensor(value)[0])]}
    for tag, kind in COLLECTIONS.items():
        if isinstance(value, kind):
            return {tag: _tagged(list(value))}
    raise TypeError(
        f"cannot save a {type(value).__name__} in a loader's state. Let the state_dict() of the dataset or sampler, "
        "and the sampler's indices, be made of numbers, text, bytes, arrays, tensors, lists, tuples, sets and dicts."
    )


def _hex(array: Any) -> str:
    return array.tobytes().hex()


def _untagged(value: dict[str, Any]) -> Any:
    if len(value) != 1:
        return value
    ((tag, content),) = value.items()
    if tag == "array":
        array = np.frombuffer(bytearray.fromhex(content[2]), content[0])
        return array[0] if content[1] is None else array.reshape(content[1])
    if tag == "tensor":
        return torch.from_numpy(content[1]).view(getattr(torch, content[0]))
    if tag == "deque":
        return deque(*content)
    make = {"dict": dict, "bytes": bytes.fromhex, **COLLECTIONS}.get(tag)
    return value if make is None else make(content)  # version 1 has dicts of one key with no tag
