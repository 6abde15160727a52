"""The options that say how a field is padded."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, NamedTuple

import numpy as np

from batchloom.columns.forms import Array


@dataclass(frozen=True)
class Pad:
    """How to pad a field.

    Every axis that varies is padded with `value`. The sample's first axis is padded on `side`, to
    exactly `to` if given (longer samples are an error unless `truncate`), and up to a `multiple`.
    `mask` and `lengths` name fields to add: booleans that are true for real values, and row lengths.
    """

    value: Any = 0
    _: KW_ONLY
    to: int | None = None
    multiple: int = 1
    side: str = "right"
    truncate: bool = False
    mask: Any = None
    lengths: Any = None

    def __post_init__(self) -> None:
        if self.side not in ("left", "right"):
            raise ValueError(f"side must be 'left' or 'right', not {self.side!r}")
        for name, number in (("to", 1 if self.to is None else self.to), ("multiple", self.multiple)):
            if not isinstance(number, int | np.integer) or number < 1:
                raise ValueError(f"Pad's {name} must be a positive integer, not {number!r}")
        if self.truncate and self.to is None:
            raise ValueError("Pad(truncate=True) needs to=, the length to cut to")
        if not isinstance(self.value, int | float | complex | str | bytes | np.generic):
            raise TypeError(f"a pad value must be one number or string, not {self.value!r}")

    def width(self, longest: Array) -> Array:
        """The padded length of batches whose longest rows are these."""
        if self.to is not None:
            longest = np.full_like(longest, self.to)
        return longest if self.multiple == 1 else -(-longest // self.multiple) * self.multiple


class AsList:
    """In place of a `Pad`: keep the field as a list of arrays."""


class Ragged(NamedTuple):
    """In place of a `Pad`: give the field as a `Ragged`, whose row `i` is `values[offsets[i]:offsets[i + 1]]`."""

    values: Any = None
    offsets: Any = None


class Unset(Pad):
    """The padding of a field that `pad=` gives no value of its own."""


def normalised(spec: Any) -> Any:
    """A `pad=` argument as a tree whose leaves are `Pad`s, or the classes `AsList` and `Ragged`."""
    for marker in (AsList, Ragged):
        if spec is marker or isinstance(spec, marker):
            return marker
    if isinstance(spec, Pad):
        return spec
    if hasattr(spec, "items"):
        return {key: normalised(value) for key, value in spec.items()}
    if isinstance(spec, tuple | list):
        return tuple(map(normalised, spec))
    return Pad(spec.item() if getattr(spec, "shape", None) == () else spec)
