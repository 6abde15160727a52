"""Operations for `Dataset.map_images`, and the decoder behind it. docs/images.md describes them."""

from batchloom.vision.decoding import decode
from batchloom.vision.operations import (
    CenterCrop,
    ChannelsFirst,
    Normalize,
    RandomCrop,
    RandomHorizontalFlip,
    RandomResizedCrop,
    RandomVerticalFlip,
    Resize,
)
from batchloom.vision.pictures import MAX_PIXELS, ImageError

__all__ = [
    "MAX_PIXELS",
    "CenterCrop",
    "ChannelsFirst",
    "ImageError",
    "Normalize",
    "RandomCrop",
    "RandomHorizontalFlip",
    "RandomResizedCrop",
    "RandomVerticalFlip",
    "Resize",
    "decode",
]
