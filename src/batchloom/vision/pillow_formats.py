"""Every kind of image that has no faster decoder here."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np

from batchloom.columns.forms import Array
from batchloom.vision.orientation import INVERSES, ORIENTATION_TAG, upright
from batchloom.vision.pictures import ImageError, check_size

UNSAFE_FORMATS = ("EPS", "IPTC")
"""Pillow runs Ghostscript on the first, and opens whatever the second holds."""


@cache
def _pillow() -> Any:
    from PIL import Image

    Image.init()
    return Image


def decoded(data: bytes, exif: bool, raw: bool = False) -> Array:
    """The first frame as RGB, with any strides; if `raw`, its values as stored, such as a palette's indices."""
    pillow = _pillow()
    with _explaining():
        try:
            image = pillow.open(io.BytesIO(data), formats=[each for each in pillow.ID if each not in UNSAFE_FORMATS])
        except pillow.UnidentifiedImageError:
            raise ImageError(_unidentified(data)) from None
        with image:
            return loaded(image, exif, raw)


def loaded(image: Any, exif: bool, raw: bool = False) -> Array:
    """The same for an image that Pillow has opened."""
    check_size(image.height, image.width)
    with _explaining():
        applied = _orientation(image) if image.format == "TIFF" else 1  # Pillow turns a TIFF as it loads it
        image.load()
        orientation = _orientation(image) if exif else INVERSES.get(applied, applied)
        return upright(np.asarray(image) if raw else _as_rgb(image), orientation)


def _unidentified(data: bytes) -> str:
    if data.startswith((b"ftyphei", b"ftypmif1", b"JXL "), 4) or data.startswith(b"\xff\x0a"):
        return "it is HEIF or JPEG XL. Convert it, or register a Pillow plugin for it, such as pillow-heif."
    if data.startswith(b"version https://git-lfs"):
        return "it is a Git LFS pointer, not an image. Run `git lfs pull`."
    return f"it is not an image, or its header is damaged: it starts with {data[:16]!r}"


@contextmanager
def _explaining() -> Iterator[None]:
    try:
        yield
    except (ImageError, MemoryError):
        raise
    except _pillow().DecompressionBombError as error:
        raise ImageError(f"it has too many pixels for Pillow, by PIL.Image.MAX_IMAGE_PIXELS: {error}") from error
    except Exception as error:  # its decoders raise all kinds
        raise ImageError(f"it is cut short or damaged: {error}") from error


def _orientation(image: Any) -> Any:
    try:
        return image.getexif().get(ORIENTATION_TAG, 1)
    except Exception:  # damaged metadata is no reason to lose the picture
        return 1


def _as_rgb(image: Any) -> Array:
    """Alpha is dropped, and 16 bits are cut to their upper 8 where Pillow would clip them."""
    if image.mode.startswith("I;16") or (image.mode == "I" and image.format in ("PNG", "PPM")):
        grey = (np.asarray(image) >> 8).astype(np.uint8)
        return np.broadcast_to(grey[..., None], (*grey.shape, 3))
    if image.mode in ("I", "F"):
        raise ImageError("its values are signed or 32-bit, and have no standard range. Scale them to uint8 with map().")
    if image.mode == "P":
        image = image.convert("RGBA")  # straight to RGB, a palette with transparency is warned about
    return np.asarray(image if image.mode in ("RGB", "RGBA") else image.convert("RGB"))[..., :3]
