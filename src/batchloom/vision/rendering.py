"""Carries a route out on images, and on the masks and boxes that follow them."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from batchloom.columns.forms import Array, is_array_type, to_numpy
from batchloom.vision import pillow_formats
from batchloom.vision.decoding import encoded, naming
from batchloom.vision.geometry import EDGE, NEAREST, SIZE, Axis
from batchloom.vision.pictures import ImageError, Need, Picture
from batchloom.vision.recipe import Recipe
from batchloom.vision.resampling import look_up, resample

HEADROOM = 2
"""The decoder reduces a JPEG only as far as leaves the filter this much to do, which hides the difference."""
LEAST_SIDE = 192
"""And only as far as leaves this many pixels: the edges of a crop fall between them, which shows in a small one."""
MAX_FACTOR = 8
ONLY, NO_FILL = np.zeros(1, np.int64), np.zeros(1, np.uint8)
UNSCALED = (1, 0, 0)


class Renderer:
    """What a recipe does to images of these sizes, each with its key for the draws."""

    def __init__(self, recipe: Recipe, heights: Array, widths: Array, keys: Array) -> None:
        self.recipe, self.heights, self.widths = recipe, heights, widths
        self.route = recipe.route(heights, widths, keys)
        self.steps = [
            (
                step.table(),
                np.array(step.fill, np.uint8),
                step.filter or NEAREST,
                EDGE if step.padding is None else step.padding,
            )
            for step in self.route.steps
        ]
        self.finishes = recipe.normalize is not None or recipe.channels_first
        self.needs_scratch = self.finishes or len(self.steps) > 1
        self.tables: dict[int, Array] = {}

    def __len__(self) -> int:
        return len(self.heights)

    def shape(self, row: int, channels: Sequence[int]) -> tuple[int, ...]:
        """That of an output. `channels` is empty for an image of two axes."""
        size = int(self.route.heights[row]), int(self.route.widths[row])
        return (*(channels or (1,)), *size) if self.recipe.channels_first else (*size, *channels)

    def largest(self) -> int:
        """The most pixels that any step makes of the first image."""
        return max(int(table[0, :, SIZE].prod()) for table, *_ in self.steps)

    @cached_property
    def needs(self) -> list[Need]:
        rows, columns, filter, _, _ = self.route.steps[0]
        room = np.minimum(*(axis.length // np.maximum(HEADROOM * axis.scaled, LEAST_SIDE) for axis in (rows, columns)))
        factors = 1 << np.log2(np.clip(room, 1, MAX_FACTOR if filter else 1)).astype(np.int64)
        needs = np.stack([*rows.needed(filter or 0), *columns.needed(filter or 0), factors], axis=1)
        return list(map(Need._make, needs.tolist()))

    def picture(self, row: int, picture: Picture, out: Array) -> None:
        array, *scaling = picture.pixels(self.needs[row])
        self.images(array[None], ONLY, slice(row, row + 1), out[None], tuple(scaling))

    def images(self, images: Array, index: Array, rows: slice, out: Array, scaling: tuple[Any, ...] = UNSCALED) -> None:
        """Makes `out` from the `images` at `index`, which are these `rows` of the route."""
        images = images if images.ndim == 4 else images[..., None]
        out = out.transpose(0, 2, 3, 1) if self.recipe.channels_first else out if out.ndim == 4 else out[..., None]
        if not self.finishes:
            self._walk(images, index, rows, scaling, out)
        else:
            look_up(self._walk(images, index, rows, scaling), self._table(images.shape[3]), out)

    def _walk(
        self,
        images: Array,
        index: Array,
        rows: slice,
        scaling: tuple[Any, ...],
        out: Array | None = None,
        labels: bool = False,
    ) -> Array:
        for number, (table, fill, filter, mode) in enumerate(self.steps, 1):
            axes, channels = table[rows], images.shape[3]
            if labels:
                fill, filter = NO_FILL, NEAREST
            elif len(fill) not in (1, channels):
                raise ImageError(f"fill has {len(fill)} values for an image of {channels} channels")
            last = number == len(self.steps)
            made = out if last and out is not None else np.empty((len(axes), *axes[0, :, SIZE], channels), np.uint8)
            resample(images, index, axes, fill, filter, mode, *scaling, made)
            if not last:
                images, index, scaling = made, np.arange(len(made)), UNSCALED
        return made

    def _table(self, channels: int) -> Array:
        if channels not in self.tables:
            normalize, levels = self.recipe.normalize, np.arange(256, dtype=np.uint8)
            self.tables[channels] = np.tile(levels, (channels, 1)) if normalize is None else normalize.table(channels)
        return self.tables[channels]

    def mask(self, row: int, mask: Any) -> Any:
        """Each output pixel takes the label that lies under its centre, and padding is 0."""
        size, (path, data) = (int(self.heights[row]), int(self.widths[row])), encoded(mask)
        array, form = to_numpy(mask if data is None else naming(path, pillow_formats.decoded, data, True, True))
        stacked = array.shape[:2] != size  # one mask for each object, along the first axis
        if array.dtype.hasobject or array.ndim not in (2, 3) or (stacked and array.shape[1:] != size):
            raise ImageError(f"a mask of shape {array.shape} and dtype {array.dtype} does not fit an image of {size}")
        array = np.ascontiguousarray(np.moveaxis(array, 0, 2) if stacked else array)
        flat = array.reshape(1, *size, array[0, 0].size).view(np.uint8)
        made = self._walk(flat, ONLY, slice(row, row + 1), UNSCALED, labels=True)[0]
        made = np.ndarray((*made.shape[:2], *array.shape[2:]), array.dtype, made)
        return form.sample(np.ascontiguousarray(np.moveaxis(made, 2, 0)) if stacked else made)

    def boxes(self, row: int, boxes: Any) -> Any:
        """Clipped to what is left of the image. One that is cropped away keeps its row, and has no area."""
        array, form = to_numpy(boxes if is_array_type(type(boxes)) else np.array(boxes, np.float32))
        array = array.reshape(0, 4) if array.shape == (0,) else array
        if not array.ndim or array.shape[-1] < 4:
            raise ImageError(f"boxes are rows that start with left, top, right and bottom, not of shape {array.shape}")
        if (array[..., :2] > array[..., 2:4]).any():
            raise ImageError("a box ends before it starts. Give left, top, right and bottom, not a width and a height.")
        moved = array.astype(array.dtype if array.dtype.kind == "f" else np.float32)
        for table, *_ in self.steps:
            for sides, axis in zip((slice(1, 4, 2), slice(0, 4, 2)), map(Axis._make, table[row]), strict=True):
                places = np.clip((moved[..., sides] - axis.start) * axis.scaled / axis.length, axis.low, axis.high)
                places = places - axis.offset if axis.step > 0 else axis.offset + 1 - places[..., ::-1]
                moved[..., sides] = np.clip(places, 0, axis.size)
        return form.sample(moved)
