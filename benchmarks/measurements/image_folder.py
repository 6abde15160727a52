"""Opening a folder of a million images."""

import os

from benchmarks.harness import memory
from benchmarks.harness.definitions import BATCHLOOM, Measurement, figure
from benchmarks.harness.remote import Remote
from benchmarks.harness.stopwatch import timed
from benchmarks.workloads.photos import written_once

PER_CLASS = 1000


def empty_files(size):
    """Named as in ImageNet. A class is links to one file, so that it takes one inode."""

    def write(root):
        for label in range(-(-size // PER_CLASS)):
            (folder := root / f"n{label:08}").mkdir()
            (first := folder / f"{folder.name}_0.JPEG").touch()
            for number in range(1, min(PER_CLASS, size - label * PER_CLASS)):
                os.link(first, folder / f"{folder.name}_{number}.JPEG")

    return written_once(f"names-{size}", write)


def costs(opener, root):
    """The samples, the best of three times, and the peak of memory."""
    return len(opener(root)), min(timed(opener, root)[1] for _ in range(3)), memory.peak_allocated(opener, root)


def torchvision_costs(root):
    from torchvision.datasets import ImageFolder

    return costs(ImageFolder, root)


def image_folder(size):
    import batchloom as bl

    root, peer = str(empty_files(size)), Remote("torch")
    count, seconds, megabytes = costs(bl.ImageFolderDataset, root)
    try:
        their_count, their_seconds, their_megabytes = peer.call(torchvision_costs, root)
    finally:
        peer.close()
    if not count == their_count == size:
        raise ValueError(f"of {size} files, batchloom lists {count} and torchvision {their_count}")
    yield figure(f"opening {size:,} images", seconds, "s")
    yield figure("torchvision's time over that", their_seconds / seconds, "x", at_least=2)
    yield figure("peak memory", megabytes, "MB")
    yield figure("that, as a share of torchvision's", 100 * megabytes / their_megabytes, "%", at_most=50)


CASES = [Measurement("image-folder", 1_000_000, [BATCHLOOM.side(image_folder)])]
