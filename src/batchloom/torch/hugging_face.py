"""Two ways in which the state of a Hugging Face stream would lose samples."""

import sys
from typing import Any
from weakref import WeakValueDictionary

_loaded: WeakValueDictionary[int, Any] = WeakValueDictionary()


def _is_stream(value: Any) -> bool:
    return isinstance(value, getattr(sys.modules.get("datasets"), "IterableDataset", ()))


def has_shuffle_buffer(value: Any) -> bool:
    """Its state leaves out the samples in that buffer, so such a stream has to be read again."""
    stages = [value._ex_iterable] if _is_stream(value) else []
    for stage in stages:
        if "BufferShuffled" in type(stage).__name__:
            return True
        stages += getattr(stage, "ex_iterables", [stage.ex_iterable] if hasattr(stage, "ex_iterable") else [])
    return False


def note_loaded(value: Any) -> None:
    if _is_stream(value):
        _loaded[id(value)] = value


def unload(value: Any) -> None:
    """Take back a state that we have loaded: the stream would begin every later epoch from it."""
    if _loaded.pop(id(value), None) is not None:
        value.load_state_dict({})
