"""A recipe on a column of images: each is decoded, cropped, resized and flipped straight into its batch."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

from batchloom.blocks.threads import threaded_map
from batchloom.columns import memory
from batchloom.columns.column import Column, Dense, Objects, slices
from batchloom.columns.forms import NUMPY, Array, Form, TensorForm, is_tensor_type, to_numpy
from batchloom.vision.decoding import checked, opened
from batchloom.vision.pictures import Picture
from batchloom.vision.recipe import Recipe
from batchloom.vision.rendering import Renderer

Follower: TypeAlias = Callable[[Renderer, int, Any], Any]
"""Moves the boxes or the mask of one of a renderer's rows."""

PORTION_BYTES = 1 << 23
"""How much of the files is read, for each thread, before any is decoded. Their routes are worked out together."""
SCRATCH_PIXELS = 1 << 18
"""How much of an array of images passes through the steps together, so that it stays in cache."""


def transformed(
    recipe: Recipe, images: Column, followers: Sequence[tuple[Follower, Column]], keys: Array, threads: int
) -> list[Column]:
    """The new images, and then each of the columns that follow them."""
    if isinstance(images, Dense) and images.array.ndim > 2:
        made, renderers = _from_array(recipe, images, keys)
    else:
        made, renderers = _from_items(recipe, _items(images), keys, threads)
    rows = [(renderer, row) for renderer in renderers for row in range(len(renderer))] if followers else []
    moved = (
        Objects([follow(*place, item) for place, item in zip(rows, _items(column), strict=True)])
        for follow, column in followers
    )
    return [made, *moved]


def _items(column: Column) -> Iterable[Any]:
    """For reading only, which spares cached images a copy."""
    return column.items if isinstance(column, Objects) else column.samples()


def _from_array(recipe: Recipe, images: Dense, keys: Array) -> tuple[Column, list[Renderer]]:
    """Images of one size are read where they lie, many to a call."""
    count, index = len(images), np.arange(len(images)) if images.index is None else images.index
    height, width, *channels = checked(images.array[0]).shape
    renderer = Renderer(recipe, np.full(count, height), np.full(count, width), keys)
    out = memory.empty((count, *renderer.shape(0, channels)), recipe.dtype)
    step = max(1, SCRATCH_PIXELS // renderer.largest()) if renderer.needs_scratch else count
    for rows in slices([*range(0, count, step), count]):
        renderer.images(images.array, np.ascontiguousarray(index[rows], np.int64), rows, out[rows])
    return Dense(out, images.form if isinstance(images.form, TensorForm) else NUMPY, owned=True), [renderer]


def _from_items(recipe: Recipe, images: Iterable[Any], keys: Array, threads: int) -> tuple[Column, list[Renderer]]:
    batch: Array | None = None
    made: list[Array] = []
    forms: list[Form] = []
    renderers, stacked = [], 0
    for pictures in _portions(images, forms, threads):
        start = len(made)
        heights, widths = np.array([picture.shape[:2] for picture in pictures]).T
        renderer = Renderer(recipe, heights, widths, keys[start : start + len(pictures)])
        renderers.append(renderer)
        for row, picture in enumerate(pictures):
            shape = renderer.shape(row, picture.shape[2:])
            if batch is None and recipe.fixes_size:
                batch = memory.empty((len(keys), *shape), recipe.dtype)
            if batch is not None and shape == batch.shape[1:]:
                made.append(batch[start + row])
                stacked += 1
            else:
                made.append(np.empty(shape, recipe.dtype))
        jobs = zip(range(len(pictures)), pictures, made[start:], strict=True)
        for _ in threaded_map(renderer.picture, jobs, min(threads, len(pictures))):
            pass
    if batch is not None and stacked == len(made) and len(set(forms)) == 1:
        return Dense(batch, forms[0], owned=True), renderers
    return Objects([form.sample(array) for form, array in zip(forms, made, strict=True)]), renderers


def _portions(images: Iterable[Any], forms: list[Form], threads: int) -> Iterator[list[Picture]]:
    """Adds the form of each output to `forms`: a tensor of pixels gives a tensor."""

    def noted(image: Any) -> tuple[Any]:
        forms.append(to_numpy(image)[1] if is_tensor_type(type(image)) else NUMPY)
        return (image,)

    pictures, nbytes = [], 0
    for picture in threaded_map(opened, map(noted, images), threads):
        pictures.append(picture)
        nbytes += picture.nbytes
        if nbytes >= PORTION_BYTES * threads and len(pictures) >= threads:
            yield pictures
            pictures, nbytes = [], 0
    if pictures:
        yield pictures
