"""The input of the image workloads: crops of the photographs that scikit-image ships, written once."""

import functools
import io
import random
import shutil
import tarfile

from benchmarks.harness.environments import WORK

ORIGINALS = "astronaut.png", "coffee.png", "motorcycle_left.png", "hubble_deep_field.jpg", "rocket.jpg", "ihc.png"
CLASSES, SHARDS = 16, 8
SIZES = [(500, 375)] * 5 + [(375, 500), (500, 333), (333, 500), (500, 400), (500, 500)]  # ImageNet's commonest


@functools.cache
def originals():
    import skimage
    from PIL import Image

    return [Image.open(f"{skimage.data_dir}/{name}").convert("RGB") for name in ORIGINALS]


def crop(rng, width, height):
    """Never enlarged, which would leave the decoder less detail to work on."""
    image = rng.choice([each for each in originals() if each.width >= width and each.height >= height])
    left, top = rng.randint(0, image.width - width), rng.randint(0, image.height - height)
    return image.crop((left, top, left + width, top + height))


def imagenet_like(rng):
    return crop(rng, *rng.choice(SIZES))


def camera_like(rng):
    """A mosaic of 4000x3000."""
    from PIL import Image

    image = Image.new("RGB", (4000, 3000))
    for left in range(0, 4000, 500):
        for top in range(0, 3000, 375):
            image.paste(crop(rng, 500, 375), (left, top))
    return image


def written_once(name, write):
    """batchloom's side runs first, so no peer needs the libraries that this uses."""
    path = WORK / "data" / name
    if not path.exists():
        partial = path.with_name(f"{name}.partial")
        shutil.rmtree(partial, ignore_errors=True)
        partial.mkdir(parents=True)
        write(partial)
        partial.rename(path)
    return path


def folder(name, size, make, suffix, **options):
    def write(root):
        rng = random.Random(0)
        for number in range(size):
            path = root / f"{number % CLASSES:02}" / f"{number:05}{suffix}"
            path.parent.mkdir(exist_ok=True)
            make(rng).save(path, **options)

    return written_once(f"{name}-{size}", write)


def jpegs(size):
    return folder("jpeg", size, imagenet_like, ".jpg", quality=96, subsampling="4:4:4")


def large_jpegs(size):
    return folder("jpeg-12mp", size, camera_like, ".jpg", quality=92, subsampling="4:2:0")


def pngs(size):
    return folder("png", size, imagenet_like, ".png")


def labelled(root):
    paths = sorted(root.glob("*/*"))
    return list(map(str, paths)), [int(path.parent.name) for path in paths]


def shards(size):
    def write(root):
        samples = list(enumerate(zip(*labelled(jpegs(size)), strict=True)))
        for shard in range(SHARDS):
            with tarfile.open(root / f"{shard}.tar", "w") as archive:
                for number, (path, label) in samples[shard::SHARDS]:
                    archive.add(path, f"{number:05}.jpg")
                    member = tarfile.TarInfo(f"{number:05}.cls")
                    member.size = len(text := b"%d" % label)
                    archive.addfile(member, io.BytesIO(text))

    return sorted(map(str, written_once(f"tar-{size}", write).iterdir()))
