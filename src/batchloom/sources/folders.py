"""Image files under a folder, in an order that is the same on every system, and their labels."""

import os
import re
import unicodedata
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from batchloom.blocks.progress import progress
from batchloom.columns.forms import Array
from batchloom.sources.trees import SEPARATOR, PackedPaths, Tree, ZippedPaths, ZipTree

IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff", ".ppm", ".pgm", ".pbm", ".pnm", ".tga"),
    *(".jpe", ".jfif", ".jp2", ".j2k", ".apng", ".avif", ".qoi"),
    *(".heic", ".heif", ".jxl"),  # Pillow needs a plugin for these, and an error is better than a silent gap
)
SYSTEM_FOLDERS = frozenset(
    {"__MACOSX", "__pycache__", "@eaDir", "#recycle", "$RECYCLE.BIN", "System Volume Information", "lost+found"}
)
SPLITS = frozenset({"train", "training", "val", "valid", "validation", "dev", "test", "testing"})
LAYOUT = "Expected a folder for each class, as in root/cat/1.jpg and root/dog/2.png."
ZIP = re.compile(r"\.zip(?=/|$)", re.IGNORECASE)


def image_files(folder: str | os.PathLike[str]) -> list[str]:
    """The paths of the images at any depth: in each folder its files by name, and then its folders."""
    with progress(f"Listing {os.fspath(folder)}") as advance:
        return [
            os.path.join(each, name) for each, names in _walk(Tree(), os.fspath(folder), (), advance) for name in names
        ]


def labelled_files(root: str, classes: Iterable[str] | None) -> tuple[PackedPaths, Array, list[str]]:
    """The images in the folders of `root`, their labels, and the names of the classes."""
    tree, classes = _tree_of(root), None if classes is None else _checked(classes)
    loose, folders = _scan(tree, root)
    # An archive is usually made of the folder that holds the classes, and not of its contents.
    while isinstance(tree, ZipTree) and len(folders) == 1 and folders[0] not in (classes or ()):
        if not (inner := _scan(tree, f"{root}/{folders[0]}"))[1] or loose:
            break
        root, (loose, folders) = f"{root}/{folders[0]}", inner
    synsets = folders if classes is None else classes
    numbers = {_composed(name): label for label, name in enumerate(synsets)}
    numbers.update((name, label) for label, name in enumerate(synsets))
    labels, counts, above = [], [], (tree.identity(root),)

    def listed(advance: Callable[[int], None]) -> Iterator[tuple[str, list[str]]]:
        for name in folders:
            label = numbers.get(name, numbers.get(_composed(name)))
            for folder, names in _walk(tree, os.path.join(root, name), above, advance):
                if label is None:
                    raise ValueError(
                        f"the folder {name!r} of {root!r} is not among classes=, which are {_some(synsets)}. "
                        f"{LAYOUT} Add it to classes=, or move it away."
                    )
                labels.append(label)
                counts.append(len(names))
                yield folder, names

    with progress(f"Listing {root}") as advance:
        paths = ZippedPaths(listed(advance), tree) if isinstance(tree, ZipTree) else PackedPaths(listed(advance))
    if not paths:
        fix = " For images with no labels, use ArrayDataset(paths).map_images()." if loose else ""
        found = f"no images in its folders ({_some(folders)})" if folders else "no class folders"
        raise FileNotFoundError(f"{root!r} has {found}. {LAYOUT}{fix}")
    if classes is None and {name.lower() for name in folders} <= SPLITS:
        if not {os.path.join(root, name, "") for name in folders} & set(paths.folders):
            raise ValueError(
                f"the folders of {root!r} are splits, not classes. {LAYOUT} "
                f"Open {os.path.join(root, folders[0])!r}, or pass classes={folders} if they are the classes."
            )
    if loose:
        warnings.warn(f"images in {root!r} itself have no class, and are left out: {_some(loose)}", stacklevel=3)
    return paths, np.repeat(np.array(labels, np.int64), counts), synsets


def _tree_of(root: str) -> Tree:
    if os.path.isdir(root):
        return Tree()
    if archive := next(filter(os.path.isfile, (root[: suffix.end()] for suffix in ZIP.finditer(root))), None):
        return ZipTree(archive)
    if os.path.exists(root):
        raise NotADirectoryError(f"{root!r} is a file, and no .zip. {LAYOUT} Unpack it, or open a tar with read().")
    raise FileNotFoundError(f"there is no folder {root!r}. {LAYOUT}")


def _checked(classes: Iterable[str]) -> list[str]:
    unordered = isinstance(classes, str | set | frozenset) or not isinstance(classes, Iterable)
    names = [] if unordered else list(classes)
    if unordered or not all(isinstance(name, str) for name in names):
        raise TypeError(f"classes= takes a list of folder names in the order of their labels, not {classes!r}")
    if isinstance(classes, dict) and list(classes.values()) != list(range(len(names))):
        raise ValueError("classes= numbers its names in order, which is not what this dict says. Pass a list.")
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(f"classes= names {_some(repeated)} more than once")
    return list(map(str, names))


def _walk(
    tree: Tree, top: str, above: tuple[Any, ...], advance: Callable[[int], None]
) -> Iterator[tuple[str, list[str]]]:
    """Each folder that has images, with their names. Links are followed, except back to a folder on the way."""
    waiting = [(top, above)]
    while waiting:
        folder, above = waiting.pop()
        if (identity := tree.identity(folder)) not in above:
            names, folders = _scan(tree, folder)
            waiting += [(os.path.join(folder, name), (*above, identity)) for name in reversed(folders)]
            advance(len(names))
            if names:
                yield folder, names


def _scan(tree: Tree, folder: str) -> tuple[list[str], list[str]]:
    """Its images and its folders."""
    names, folders = tree.entries(folder)
    folders = [name for name in folders if name[:1] not in "." and name not in SYSTEM_FOLDERS]
    return _in_order(_images_among(names)), _in_order(folders)


def _images_among(names: list[str]) -> list[str]:
    suffix, text = os.path.splitext(names[0])[1] if names else "", SEPARATOR.join(["", *names, ""])
    if (
        suffix.lower() in IMAGE_SUFFIXES
        and text.count(suffix + SEPARATOR) == len(names)
        and f"{SEPARATOR}." not in text
    ):
        return names  # the usual folder, spared a look at each name
    return [name for name in names if name[0] != "." and name.lower().endswith(IMAGE_SUFFIXES)]


def _in_order(names: list[str]) -> list[str]:
    names.sort()
    if not "".join(names).isascii():
        names.sort(key=_composed)
    return names


def _composed(name: str) -> str:
    """macOS stores an accent apart from its letter, and other systems store the two as one."""
    return unicodedata.normalize("NFC", name)


def _some(names: Sequence[str]) -> str:
    return ", ".join(map(repr, names[:5])) + (f" and {len(names) - 5:,} more" if len(names) > 5 else "")
