"""From a path on the command line to a dataset."""

import os
from collections import Counter
from collections.abc import Sequence
from itertools import islice
from typing import Any, NamedTuple

import batchloom as bl
from batchloom.files.remote.secrets import public
from batchloom.sources.folders import IMAGE_SUFFIXES, SPLITS, image_files

GLANCE = 2000
"""How many names decide whether a folder holds images."""
CONSTANTS = {"None": None, "True": True, "False": False}


class Data(NamedTuple):
    path: str
    """As it may be shown: a URL is without its secrets."""
    dataset: bl.Dataset
    code: str
    """The Python that opens it."""
    images: bool = False
    classes: dict[str, int] | None = None


def opened(path: str, format: str | None, encoding: str | None, settings: Sequence[str] = ()) -> Data:
    if format == "images" or (format is None and not settings and _holds_images(path)):
        return _images(path)
    options: dict[str, Any] = {name: value for name, value in (("format", format), ("encoding", encoding)) if value}
    options |= dict(map(_option, settings))
    shown = public(path) if "://" in path else path
    arguments = ", ".join([repr(shown), *(f"{name}={value!r}" for name, value in options.items())])
    return Data(shown, bl.read(path, **options), f"bl.read({arguments})")


def _option(setting: str) -> tuple[str, Any]:
    """The advice of an error can be typed as it stands, though the shell takes away its quotes."""
    name, equals, value = setting.partition("=")
    if not equals:
        raise ValueError(f"--option takes NAME=VALUE, such as quote=None, not {setting!r}")
    if value.startswith("[") and value.endswith("]"):
        return name, [item.strip(" '\"") for item in value[1:-1].split(",")]
    if name in ("skip_rows", "budget") and value.isdecimal():
        return name, int(value)
    return name, CONSTANTS.get(value, value.replace(r"\t", "\t").replace("\\\\", "\\"))


def is_image_name(name: Any) -> bool:
    """Of a file, or of a field of an archive."""
    return f".{name}".lower().endswith(tuple(IMAGE_SUFFIXES))


def _holds_images(path: str) -> bool:
    names = (name for _, _, files in os.walk(path, followlinks=True) for name in files if not name.startswith("."))
    verdicts = list(map(is_image_name, islice(names, GLANCE))) or [os.path.isfile(path) and is_image_name(path)]
    return 2 * sum(verdicts) >= len(verdicts)


def _images(path: str) -> Data:
    names = os.listdir(path) if os.path.isdir(path) else [path]
    if not any(is_image_name(name) or name.lower() in SPLITS for name in names):
        folder = bl.ImageFolderDataset(path)
        counts = Counter(map(int, folder.labels))
        classes = {name: counts[label] for label, name in enumerate(folder.synsets)}
        named = folder.map(lambda image, label: {"image": image, "label": folder.synsets[label]})
        return Data(path, named, f"bl.ImageFolderDataset({path!r})", True, classes)
    files: Sequence[str] = [path] if os.path.isfile(path) else image_files(path)
    if not files:
        raise ValueError(f"{path} holds no images")
    dataset = bl.Dataset.from_tensor_slices({"image": list(files)}).map_images(field="image")
    return Data(path, dataset, "bl.ArrayDataset(paths).map_images()  # with a list of the files", True)
