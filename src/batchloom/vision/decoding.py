"""From whatever stands for an image to a `Picture`. Its content decides the format."""

import os
import stat
from collections.abc import Callable
from typing import Any, TypeVar
from zipfile import BadZipFile

import numpy as np

from batchloom.columns.forms import Array, is_array_type, to_numpy
from batchloom.columns.layout import Layout, layout_of
from batchloom.vision import jpeg, pillow_formats
from batchloom.vision.pictures import ArrayPicture, ImageError, Need, Picture, Pixels, check_size

T = TypeVar("T")
MAX_FILE_BYTES = 1 << 31
MAX_CHANNELS = 4
PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"


class ImageFile:
    """A file that an image folder has left for `map_images` to decode."""

    __slots__ = ("exif", "path", "unzip")

    def __init__(self, path: str, exif: bool, unzip: Callable[[int], bytes] | None = None) -> None:
        self.path, self.exif, self.unzip = path, exif, unzip


def decode(image: Any, *, exif: bool = True) -> Array:
    """A path, encoded bytes or a Pillow image as a new, upright array of (height, width, 3) uint8 RGB.

    >>> decode(b"P5 2 1 255 \\x00\\x80").tolist()
    [[[0, 0, 0], [128, 128, 128]]]
    """
    picture = opened(image, exif)
    array = picture.pixels(Need(0, picture.shape[0], 0, picture.shape[1])).array
    return (
        np.array(array, order="C") if isinstance(picture, ArrayPicture) else np.require(array, requirements=["C", "W"])
    )


def opened(image: Any, exif: bool = True) -> Picture:
    if type(image) is np.ndarray and image.ndim > 1:
        return ArrayPicture(checked(image))
    if type(image) is ImageFile:
        exif = image.exif
    path, data = encoded(image)
    if data is not None:
        picture = naming(path, _parsed, data, exif)
        return picture if path is None or isinstance(picture, ArrayPicture) else _Named(picture, path)
    if hasattr(image, "getbands"):
        array = naming(getattr(image, "filename", None) or None, pillow_formats.loaded, image, exif)
        return ArrayPicture(checked(array), array.nbytes)
    if is_array_type(type(image)):
        return ArrayPicture(checked(to_numpy(image)[0]))
    raise TypeError(
        f"an image is a path, encoded bytes, an array or a Pillow image, not a {type(image).__name__}. "
        "If it is in another field, pass field=."
    )


def is_file_record(layout: Layout | None) -> bool:
    """Whether it is the dict in which Hugging Face's tables hold an image."""
    return layout is not None and layout.is_mapping and set(layout.keys) == {"bytes", "path"}


def encoded(image: Any) -> tuple[str | None, bytes | None]:
    """The path and the content, as far as `image` has them."""
    if type(image) is ImageFile:
        return image.path, naming(image.path, _read, image.path, image.unzip)
    if is_file_record(layout_of(image)):
        image = image["path"] if image["bytes"] is None else image["bytes"]
    if isinstance(image, str | os.PathLike):
        path = os.fsdecode(image)
        return path, naming(path, _read, path)
    if isinstance(image, bytes | bytearray | memoryview):
        return None, bytes(image)
    if is_array_type(type(image)) and (array := to_numpy(image)[0]).ndim == 1 and array.dtype == np.uint8:
        return None, array.tobytes()
    return None, None


def checked(array: Array) -> Array:
    if array.dtype != np.uint8:
        raise ImageError(f"an image array must be uint8, not {array.dtype}. Convert last, with Normalize or cast().")
    if array.ndim != 2 and (array.ndim != 3 or not 1 <= array.shape[2] <= MAX_CHANNELS):
        raise ImageError(
            f"an image array has the shape (height, width) or (height, width, 1 to {MAX_CHANNELS} channels), "
            f"not {array.shape}. If its channels come first, transpose it."
        )
    check_size(*array.shape[:2])
    return array


def naming(path: str | None, function: Callable[..., T], *arguments: Any) -> T:
    try:
        return function(*arguments)
    except ImageError as error:
        raise ImageError(f"cannot decode {'the image' if path is None else repr(path)}: {error}") from error.__cause__


class _Named(Picture):
    def __init__(self, picture: Picture, path: str) -> None:
        self.picture, self.path, self.shape, self.nbytes = picture, path, picture.shape, picture.nbytes

    def pixels(self, need: Need) -> Pixels:
        return naming(self.path, self.picture.pixels, need)


def _read(path: str, unzip: Callable[[int], bytes] | None = None) -> bytes:
    if unzip is not None:
        try:
            return unzip(MAX_FILE_BYTES)
        except BadZipFile as error:
            raise ImageError(str(error)) from None
    status = os.stat(path)
    if not stat.S_ISREG(status.st_mode):
        raise ImageError("it is not a file")
    if status.st_size > MAX_FILE_BYTES:
        raise ImageError(f"its {status.st_size:,} bytes are more than the limit of {MAX_FILE_BYTES:,}")
    with open(path, "rb", buffering=0) as file:
        return file.readall()


def _parsed(data: bytes, exif: bool) -> Picture:
    picture: Picture | None = None
    if not data:
        raise ImageError("it is empty")
    if data.startswith(jpeg.SIGNATURE):
        picture = jpeg.opened(data, exif)
    elif data.startswith(PNG_SIGNATURE):
        from batchloom.vision import png  # it loads Numba

        picture = png.opened(data)
    if picture is None:
        array = pillow_formats.decoded(data, exif)
        return ArrayPicture(array, array.nbytes)
    return picture
