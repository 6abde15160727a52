"""ImageFolderDataset: images labelled by the folder that they lie in."""

import os
from collections.abc import Iterable, Sequence

from batchloom.columns.forms import Array
from batchloom.dataset import Dataset, adopt
from batchloom.sources.folders import labelled_files
from batchloom.vision.files import DecodeFiles
from batchloom.vision.folder import ImageFolder


class ImageFolderDataset(Dataset):
    """Pairs of an upright (height, width, 3) uint8 RGB image and its label, from `root/<class>/.../<image>`.

    `root` may be a zip archive, or a folder in one. `classes` fixes the labels, so that a validation folder gets
    those of training. With `exif=False`, images stay as they are stored.
    """

    synsets: list[str]
    """The name of each label."""
    labels: Array
    """The label of each sample."""
    paths: Sequence[str]
    """The file of each sample."""

    def __init__(self, root: str | os.PathLike[str], classes: Iterable[str] | None = None, exif: bool = True) -> None:
        paths, self.labels, self.synsets = labelled_files(os.path.abspath(os.path.expanduser(root)), classes)
        self.paths = paths
        self.labels.flags.writeable = False
        adopt(self, ImageFolder(DecodeFiles(paths, exif), self.labels))
