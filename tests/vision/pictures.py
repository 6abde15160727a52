"""Made-up images, and what Pillow makes of a file."""

import io
import struct
import zlib

import numpy as np
from PIL import Image, ImageOps

import batchloom as bl


def photo(height, width, seed=0):
    """Detail at every scale, mostly in brightness, with sharp edges and no symmetry."""
    rng, total = np.random.default_rng(seed), np.zeros((height, width, 3))
    for cell, strength in ((64, 70), (16, 35), (4, 15), (1, 6)):
        shape = (height // cell + 2, width // cell + 2)
        noise = rng.normal(size=(*shape, 1)) + rng.normal(size=(*shape, 3)) * cell / 128
        layer = Image.fromarray(np.clip(128 + 40 * noise, 0, 255).astype(np.uint8)).resize((width, height))
        total += (np.asarray(layer) - 128.0) * strength / 50
    total[height // 5 : height // 2, width // 7 : width // 3] += 70
    return np.clip(total + 120, 0, 255).astype(np.uint8)


def noise(*shape, seed=0):
    return np.random.default_rng(seed).integers(0, 256, shape, np.uint8)


def saved(image, format="JPEG", orientation=None, **options):
    image = Image.fromarray(image) if isinstance(image, np.ndarray) else image
    if orientation is not None:
        options["exif"] = Image.Exif()
        options["exif"][0x0112] = orientation
    image.save(file := io.BytesIO(), format, **options)
    return file.getvalue()


def png(height, width, colour, lines):
    """A file of 8-bit samples with exactly these filtered lines."""
    chunks = b"IHDR" + struct.pack(">IIBB3x", width, height, 8, colour), b"IDAT" + zlib.compress(lines), b"IEND"
    framed = (struct.pack(">I", len(each) - 4) + each + struct.pack(">I", zlib.crc32(each)) for each in chunks)
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


def by_pillow(data):
    image = ImageOps.exif_transpose(Image.open(io.BytesIO(data)))
    if image.mode.startswith("I"):  # convert() would clip 16 bits
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    return np.asarray(image.convert("RGBA"))[..., :3]


def resized(array, height, width, filter=Image.Resampling.BILINEAR):
    return np.asarray(Image.fromarray(array).resize((width, height), filter))


def distance(first, second):
    """In grey levels, on average."""
    assert first.shape == second.shape
    return np.abs(first.astype(float) - second).mean()


def through(image, *operations, seed=0):
    return bl.Dataset.from_sequence([image]).map_images(*operations, seed=seed)[0]


def folder(root, files):
    """Writes `files`, a dict of bytes by relative path."""
    for name, data in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(data)
    return root


def album(root, count=24):
    """Three classes of JPEGs and PNGs of many sizes, some turned."""
    files = {}
    for number in range(count):
        image, name = photo(70 + 37 * (number % 7), 200 + 29 * (number % 5), number), f"{'abc'[number % 3]}/{number:02}"
        if number % 4:
            files[f"{name}.jpg"] = saved(image, orientation=1 + number % 8)
        else:
            files[f"{name}.png"] = saved(image, "PNG")
    return folder(root, files)
