"""An image whose size is known, and whose pixels can be asked for in part."""

from typing import NamedTuple

from batchloom.columns.forms import Array

MAX_PIXELS = 1 << 28
"""The most pixels in an image. The largest phone cameras give three quarters of it."""


class ImageError(ValueError, OSError):
    """An image cannot be decoded, or does not suit an operation."""


def check_size(height: int, width: int) -> None:
    if height * width > MAX_PIXELS:
        raise ImageError(f"{height}x{width} pixels (height x width) are more than the limit of {MAX_PIXELS:,}")
    if not height * width:
        raise ImageError(f"an image of {height}x{width} pixels is empty")


class Need(NamedTuple):
    """The rows and columns of the upright image that will be read, and by how much they may be reduced first."""

    top: int
    bottom: int
    left: int
    right: int
    factor: int = 1


class Pixels(NamedTuple):
    """An upright image with any strides, reduced by `factor`. What was not needed may hold anything.

    Row `y` of the full image lies at `(y + row_shift) / factor`, and likewise for columns.
    """

    array: Array
    factor: int = 1
    row_shift: int = 0
    column_shift: int = 0


class Picture:
    shape: tuple[int, ...]
    """That of the upright image."""
    nbytes: int
    """The bytes that it keeps in memory."""

    def pixels(self, need: Need) -> Pixels:
        raise NotImplementedError


class ArrayPicture(Picture):
    def __init__(self, array: Array, nbytes: int = 0) -> None:
        self.array, self.shape, self.nbytes = array, array.shape, nbytes

    def pixels(self, need: Need) -> Pixels:
        return Pixels(self.array)
