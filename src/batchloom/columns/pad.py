"""The options that say how a field is padded."""

from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from batchloom.columns.forms import Array
from batchloom.columns.layout import Path, field_name


@dataclass(frozen=True)
class Pad:
    """How to pad a field.

    Every axis that varies is padded with `value`. The sample's `axis`, or a tuple of its axes, is padded on `side`,
    to exactly `to` if given (longer samples are an error unless `truncate`), and up to a `multiple`. With no `axis`
    that is the first, and it is an error if only others vary.
    `mask` and `lengths` name fields to add: booleans that are true for real values, and row lengths.
    """

    value: Any = 0
    _: KW_ONLY
    to: Any = None
    multiple: int = 1
    side: str = "right"
    truncate: bool = False
    mask: Any = None
    lengths: Any = None
    axis: int | tuple[int, ...] | None = None

    def __post_init__(self) -> None:
        if self.side not in ("left", "right"):
            raise ValueError(f"side must be 'left' or 'right', not {self.side!r}")
        axes = self.axis if isinstance(self.axis, tuple) else (self.axis or 0,)
        if not axes or not all(isinstance(axis, int | np.integer) for axis in axes):
            raise ValueError(f"Pad's axis must be an integer or a tuple of them, not {self.axis!r}")
        sizes = (
            self.to if isinstance(self.to, tuple) and len(self.to) == len(axes) else [1 if self.to is None else self.to]
        )
        for name, number in (*(("to", size) for size in sizes), ("multiple", self.multiple)):
            if not isinstance(number, int | np.integer) or number < 1:
                raise ValueError(f"Pad's {name} must be a positive integer, not {number!r}")
        if self.truncate and self.to is None:
            raise ValueError("Pad(truncate=True) needs to=, the length to cut to")
        if not isinstance(self.value, int | float | complex | str | bytes | np.generic):
            raise TypeError(f"a pad value must be one number or string, not {self.value!r}")

    @property
    def has_options(self) -> bool:
        """Whether it matters which axis is meant."""
        return (self.to, self.multiple, self.side, self.mask, self.lengths) != (None, 1, "right", None, None)

    def along(self, count: int, path: Path) -> dict[int, "Pad"]:
        """How each of the axes that it means is padded, in samples that have `count`."""
        if self.axis is None:
            return {0: self}
        axes = self.axis if isinstance(self.axis, tuple) else (self.axis,)
        if not all(-count <= axis < count for axis in axes) or len({axis % count for axis in axes}) < len(axes):
            raise ValueError(
                f"Pad(axis={self.axis}) does not fit {field_name(path)}, whose samples have {count} "
                f"ax{'i' if count == 1 else 'e'}s. Give each field a Pad of its own: pad={{name: Pad(...)}}."
            )
        sizes = self.to if isinstance(self.to, tuple) else [self.to] * len(axes)
        return {axis % count: replace(self, axis=0, to=size) for axis, size in zip(axes, sizes, strict=True)}

    def width(self, longest: Array) -> Array:
        """The padded length of batches whose longest rows are these."""
        if self.to is not None:
            longest = np.full_like(longest, self.to)
        return longest if self.multiple == 1 else -(-longest // self.multiple) * self.multiple


def which_axis(name: str, shape: Any, other: Any) -> ValueError:
    axes = [axis for axis, (one, two) in enumerate(zip(shape, other, strict=False)) if one != two] or [-1]
    return ValueError(
        f"cannot tell which axis of {name} is its length: the first has one size, but the shapes differ, as "
        f"{tuple(shape)} and {tuple(other)} do. Pass Pad(axis={axes[0] if len(axes) == 1 else tuple(axes)}), or "
        "Pad(axis=0) if the first is meant."
    )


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
