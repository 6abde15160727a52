"""The operations of `map_images`. Where torchvision has the same one, they take its parameters and draw as it does."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from batchloom.columns.forms import Array
from batchloom.order.arguments import choice, whole
from batchloom.vision.geometry import CONSTANT, FILTERS, PADDING_MODES, Route
from batchloom.vision.pictures import ImageError, check_size

ATTEMPTS = 10
"""How often RandomResizedCrop draws a shape before it settles for the centre."""


class Operation:
    draws: ClassVar[int] = 0
    """How many random numbers it needs for each image."""


class Geometric(Operation):
    def extend(self, route: Route, random: Array) -> None:
        """Add itself to `route`. `random` has a row of `draws` numbers in [0, 1) for each image."""
        raise NotImplementedError

    def fixes_size(self) -> bool:
        """Whether all its outputs have one size."""
        return True


@dataclass
class Resize(Geometric):
    """To `(height, width)`, or for one number the shorter side to it and the longer to at most `max_size`."""

    size: int | Sequence[int] | None
    interpolation: Any = "bilinear"
    max_size: int | None = None
    antialias: bool = True

    def __post_init__(self) -> None:
        self.interpolation = _filter_name(self.interpolation, self.antialias)
        if self.size is not None or self.max_size is None:
            sides = _numbers("size", self.size, (1, 2), least=1)
            self.size = sides[0] if len(sides) == 1 else _size(sides)
        if self.max_size is not None:
            if self.fixes_size():
                raise ValueError("max_size goes with a size of one number, for the shorter side")
            self.max_size = whole("max_size", self.max_size, self.size if isinstance(self.size, int) else 1)

    def fixes_size(self) -> bool:
        return isinstance(self.size, Sequence)

    def extend(self, route: Route, random: Array) -> None:
        filter = FILTERS.index(self.interpolation)
        if isinstance(self.size, Sequence):
            return route.resize(self.size[0], self.size[1], filter)
        short, long = np.minimum(route.heights, route.widths), np.maximum(route.heights, route.widths)
        if self.size is not None:
            short, long = np.full_like(short, self.size), self.size * long // short
        if self.max_size is not None:
            capped = np.minimum(long, self.max_size) if self.size is not None else np.full_like(long, self.max_size)
            short, long = np.maximum(capped * short // long, 1), capped
        tall = route.heights >= route.widths
        route.resize(np.where(tall, long, short), np.where(tall, short, long), filter)


@dataclass
class CenterCrop(Geometric):
    """The middle `(height, width)`, or square. A smaller image is padded with black."""

    size: int | Sequence[int]

    def __post_init__(self) -> None:
        self.size = _size(self.size)

    def extend(self, route: Route, random: Array) -> None:
        height, width = _size(self.size)
        rows, columns = np.maximum(height - route.heights, 0), np.maximum(width - route.widths, 0)
        route.pad((rows // 2, rows - rows // 2), (columns // 2, columns - columns // 2), CONSTANT, (0,))
        route.crop(_rounded((route.heights - height) / 2), _rounded((route.widths - width) / 2), height, width)


@dataclass
class RandomCrop(Geometric):
    """Any `(height, width)`, or square, after `padding`: for all sides, (x, y), or (left, top, right, bottom)."""

    draws = 2
    size: int | Sequence[int]
    padding: int | Sequence[int] | None = None
    pad_if_needed: bool = False
    fill: int | Sequence[int] = 0
    padding_mode: str = "constant"

    def __post_init__(self) -> None:
        self.size, self.padding, self.fill = _size(self.size), self._margins(), self._colour()
        choice("padding_mode", self.padding_mode, PADDING_MODES)

    def _margins(self) -> tuple[int, ...]:
        return (_numbers("padding", 0 if self.padding is None else self.padding, (1, 2, 4)) * 4)[:4]

    def _colour(self) -> tuple[int, ...]:
        fill = _numbers("fill", self.fill, (1, 2, 3, 4))
        if max(fill) > 255:
            raise ValueError(f"fill must be from 0 to 255, not {self.fill}")
        return fill

    def extend(self, route: Route, random: Array) -> None:
        (height, width), (left, top, right, bottom) = _size(self.size), self._margins()
        if self.pad_if_needed or left or top or right or bottom:
            rows = np.maximum(height - route.heights - top - bottom, 0) * self.pad_if_needed
            columns = np.maximum(width - route.widths - left - right, 0) * self.pad_if_needed
            mode = PADDING_MODES.index(self.padding_mode)
            route.pad((rows + top, rows + bottom), (columns + left, columns + right), mode, self._colour())
        if (small := (route.heights < height) | (route.widths < width)).any():
            row = small.argmax()
            raise ImageError(
                f"cannot crop {height}x{width} pixels (height x width) from {route.heights[row]}x{route.widths[row]}. "
                "Put Resize first, or pass pad_if_needed=True."
            )
        route.crop(
            _start(route.heights - height, random[:, 0]), _start(route.widths - width, random[:, 1]), *_size(self.size)
        )


@dataclass
class RandomResizedCrop(Geometric):
    """A crop whose share of the area is within `scale`, and width over height within `ratio`, resized to `size`."""

    draws = 2 * ATTEMPTS + 2
    size: int | Sequence[int]
    scale: Sequence[float] = (0.08, 1.0)
    ratio: Sequence[float] = (3 / 4, 4 / 3)
    interpolation: Any = "bilinear"
    antialias: bool = True

    def __post_init__(self) -> None:
        self.size, self.interpolation = _size(self.size), _filter_name(self.interpolation, self.antialias)
        self.scale, self.ratio = _bounds("scale", self.scale), _bounds("ratio", self.ratio)
        if not self.ratio[0]:
            raise ValueError(f"ratio must be above 0, not {self.ratio}")

    def extend(self, route: Route, random: Array) -> None:
        (least, most), (narrowest, widest), heights, widths = self.scale, self.ratio, route.heights, route.widths
        areas = (heights * widths)[:, None] * (least + (most - least) * random[:, :ATTEMPTS])
        ratios = narrowest * np.exp(math.log(widest / narrowest) * random[:, ATTEMPTS : 2 * ATTEMPTS])
        tall, wide = _rounded(np.sqrt(areas / ratios)), _rounded(np.sqrt(areas * ratios))
        fits = (tall > 0) & (tall <= heights[:, None]) & (wide > 0) & (wide <= widths[:, None])
        chosen = np.arange(len(fits)), fits.argmax(axis=1)
        found = fits[chosen]
        height = np.where(found, tall[chosen], np.minimum(np.maximum(_rounded(widths / narrowest), 1), heights))
        width = np.where(found, wide[chosen], np.minimum(np.maximum(_rounded(heights * widest), 1), widths))
        top = np.where(found, _start(heights - height, random[:, -2]), (heights - height) // 2)
        left = np.where(found, _start(widths - width, random[:, -1]), (widths - width) // 2)
        route.crop(top, left, height, width)
        route.resize(*_size(self.size), FILTERS.index(self.interpolation))


@dataclass
class _Flip(Geometric):
    draws = 1
    vertical: ClassVar[bool]
    p: float = 0.5

    def __post_init__(self) -> None:
        if not 0 <= self.p <= 1:
            raise ValueError(f"p must be from 0 to 1, not {self.p}")

    def fixes_size(self) -> bool:
        return False

    def extend(self, route: Route, random: Array) -> None:
        route.flip(random[:, 0] < self.p, self.vertical)


class RandomHorizontalFlip(_Flip):
    """Left for right, with probability `p`."""

    vertical = False


class RandomVerticalFlip(_Flip):
    """Top for bottom, with probability `p`."""

    vertical = True


@dataclass
class Normalize(Operation):
    """To float32, as `(pixel / 255 - mean) / std`, with one number or one for each channel."""

    mean: float | Sequence[float]
    std: float | Sequence[float]

    def __post_init__(self) -> None:
        mean, std = np.array(self.mean, np.float64).ravel(), np.array(self.std, np.float64).ravel()
        if not (len(mean) and len(std) and np.isfinite(mean).all() and np.isfinite(std).all() and (std > 0).all()):
            raise ValueError(f"mean must be finite and std above 0, not {self.mean} and {self.std}")
        if mean.max() > 1:
            raise ValueError(f"Normalize divides pixels by 255 first, so divide mean={self.mean} and std by 255 too")
        self.mean, self.std = tuple(mean.tolist()), tuple(std.tolist())

    def table(self, channels: int) -> Array:
        """The result for each channel and grey level."""
        mean, std = (np.array(values, np.float32).reshape(-1, 1) for values in (self.mean, self.std))
        if not {len(mean), len(std)} <= {1, channels}:
            raise ImageError(f"Normalize has {len(mean)} means and {len(std)} deviations for {channels} channels")
        return (np.tile(np.arange(256, dtype=np.float32) / 255, (channels, 1)) - mean) / std


@dataclass
class ChannelsFirst(Operation):
    """From (height, width, channels) to (channels, height, width), as torch's layers take them."""


def _numbers(name: str, value: Any, counts: tuple[int, ...], least: int = 0) -> tuple[int, ...]:
    values = value if isinstance(value, tuple | list) else (value,)
    if len(values) not in counts:
        raise ValueError(f"{name} must hold {' or '.join(map(str, counts))} numbers, not {value!r}")
    return tuple(whole(name, each, least) for each in values)


def _size(size: Any) -> tuple[int, int]:
    sides = _numbers("size", size, (1, 2), least=1)
    check_size(sides[0], sides[-1])
    return sides[0], sides[-1]


def _bounds(name: str, value: Any) -> tuple[float, float]:
    if np.shape(value) != (2,) or not 0 <= value[0] <= value[1] < math.inf:
        raise ValueError(f"{name} must be (least, most), neither below 0, not {value!r}")
    return float(value[0]), float(value[1])


def _filter_name(interpolation: Any, antialias: bool) -> str:
    """Takes the members of torchvision's InterpolationMode and of Pillow's Resampling too."""
    if not antialias:
        raise ValueError("resizing is always antialiased. Leave antialias= out, or use interpolation='nearest'.")
    name = str(getattr(interpolation, "name", interpolation)).lower().replace("_", "-").removesuffix("-exact")
    return choice("interpolation", name, FILTERS)


def _rounded(values: Array) -> Array:
    return np.rint(values).astype(np.int64)


def _start(slack: Array, random: Array) -> Array:
    """Any of 0 to `slack`, all equally likely."""
    return (random * (slack + 1)).astype(np.int64)
