"""Files decode as Pillow decodes them, on the plain path and on the fused one."""

import io
import struct

import numpy as np
import pytest
from PIL import Image

import batchloom as bl
from batchloom.sources.folders import image_files
from batchloom.vision import CenterCrop, ImageError, RandomCrop, RandomResizedCrop, Resize, decode
from tests.vision.pictures import by_pillow, distance, folder, noise, photo, png, resized, saved, through

PHOTO = photo(150, 203)
IMAGE = Image.fromarray(PHOTO)
KINDS = {
    "baseline": saved(PHOTO),
    "no subsampling": saved(PHOTO, subsampling=0, quality=95),
    "4:2:2": saved(PHOTO, subsampling=1),
    "progressive": saved(PHOTO, progressive=True),
    "restart markers": saved(PHOTO, restart_marker_rows=1),
    "RGB JPEG": saved(PHOTO, keep_rgb=True, subsampling=0),
    "grey JPEG": saved(IMAGE.convert("L")),
    "CMYK": saved(IMAGE.convert("CMYK")),
    "stray header bytes": saved(PHOTO).replace(b"\xff\xdb", b"\0\0\xff\xdb", 1),
    "a video after the end": saved(PHOTO) + noise(5000).tobytes(),
    "several pictures": saved(PHOTO, "MPO", save_all=True, append_images=[IMAGE.rotate(90)]),
    **{f"{mode} PNG": saved(IMAGE.convert(mode), "PNG") for mode in ("RGB", "RGBA", "L", "LA", "P", "1")},
    "transparent palette": saved(IMAGE.convert("P"), "PNG", transparency=bytes(range(100))),
    **{format: saved(PHOTO, format) for format in ("WEBP", "BMP", "GIF", "TIFF", "PPM", "TGA", "JPEG2000")},
}


def assert_decodes(data):
    expected = by_pillow(data)
    height, width, _ = expected.shape
    plain = decode(data)
    assert plain.flags.c_contiguous and plain.flags.writeable and plain.dtype == np.uint8
    assert distance(plain, expected) < 0.05
    assert np.array_equal(through(data), plain)
    size = max(1, height * 3 // 5), max(1, width * 3 // 5)
    assert distance(through(data, Resize(size)), resized(expected, *size)) < 0.5
    for operation in RandomCrop((-(-height // 3), -(-width // 3))), RandomResizedCrop(size):
        fused, whole = (bl.ArrayDataset([each] * 3).map_images(operation, seed=0) for each in (data, plain))
        assert np.array_equal(list(fused), list(whole))


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_of_file_decodes_as_in_pillow(kind):
    assert_decodes(KINDS[kind])


@pytest.mark.parametrize("name", ["exif-orientation", "pillow-images", "progressive-jpeg", "pngsuite"])
def test_public_images_decode_as_in_pillow(public_data, name):
    paths = image_files(public_data / name)
    assert len(paths) >= 3
    for path in paths:
        with open(path, "rb") as file:
            assert_decodes(file.read())


def test_grey_palette_alpha_cmyk_and_a_misnamed_png_make_one_rgb_batch(tmp_path):
    red = Image.new("RGB", (16, 16), (204, 0, 0))
    files = {
        "x/1.jpg": saved(red.convert("CMYK")),
        "x/2.png": saved(red.convert("P"), "PNG"),
        "x/3.png": saved(red.convert("RGBA"), "PNG"),
        "x/4.JPEG": saved(red, "PNG"),
        "x/5.jpg": saved(Image.new("L", (16, 16), 90)),
    }
    dataset = bl.ImageFolderDataset(folder(tmp_path, files))
    for each in dataset, dataset.map_images(Resize(8)):
        images, _ = each.batch(5)[0]
        assert np.abs(images[:, 4, 4] - np.array([[204, 0, 0]] * 4 + [[90, 90, 90]])).max() <= 2


@pytest.mark.parametrize("format", ["PNG", "TIFF", "PPM"])
def test_sixteen_bits_are_scaled_and_not_clipped(format):
    data = saved(np.array([[0, 32896, 65535]], np.int32 if format == "PPM" else np.uint16), format)
    assert decode(data).tolist() == through(data).tolist() == [[[0] * 3, [128] * 3, [255] * 3]]


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF"])
def test_orientation_is_applied_on_every_path_unless_turned_off(tmp_path, format, orientation):
    data = saved(PHOTO, format, orientation)
    assert_decodes(data)
    expected, stored = by_pillow(data), by_pillow(saved(PHOTO, format))
    assert np.array_equal(through(Image.open(io.BytesIO(data))), expected)
    assert distance(through(data, Resize((9, 12))), resized(expected, 9, 12)) < 1
    unturned = bl.ImageFolderDataset(folder(tmp_path, {"x/1.jpg": data}), exif=False)
    assert np.array_equal(unturned[0][0], stored)
    assert np.array_equal(unturned.map_images(CenterCrop((150, 203)))[0][0], stored)


@pytest.mark.parametrize("colour, channels", [(0, 1), (2, 3), (4, 2), (6, 4)])
@pytest.mark.parametrize("width", [1, 2, 5, 67])
def test_png_filters_in_any_order(colour, channels, width):
    lines = noise(60, 1 + width * channels)
    lines[:, 0] %= 5
    for first in range(5):
        lines[0, 0] = first
        data = png(60, width, colour, lines.tobytes())
        assert np.array_equal(decode(data), by_pillow(data))


def test_paths_bytes_arrays_and_pillow_images_are_the_same_image(tmp_path):
    data = KINDS["RGB PNG"]
    path = folder(tmp_path, {"ü.png": data}) / "ü.png"
    records = {"bytes": data, "path": None}, {"bytes": None, "path": str(path)}
    forms = [path, str(path), data, bytearray(data), np.frombuffer(data, np.uint8), IMAGE, PHOTO, *records]
    for form in forms:
        assert np.array_equal(decode(form), PHOTO)
        assert np.array_equal(through(form), PHOTO)
    together = bl.Dataset.from_sequence([(form, 0) for form in forms]).map_images(Resize((20, 30))).batch(9)[0][0]
    assert together.shape == (9, 20, 30, 3) and (together == together[0]).all()


@pytest.mark.filterwarnings("ignore:Corrupt EXIF")
@pytest.mark.parametrize("kind", ["baseline", "progressive", "CMYK", "RGB PNG", "P PNG", "WEBP", "BMP", "GIF", "TIFF"])
def test_a_cut_file_fails_even_if_only_its_top_is_needed(tmp_path, kind):
    path = tmp_path / "cut.jpg"
    for length in (1, 4, 30, len(KINDS[kind]) // 2, len(KINDS[kind]) * 9 // 10):
        path.write_bytes(KINDS[kind][:length])
        for read in decode, lambda path: through(path, CenterCrop(2)):
            with pytest.raises(ImageError, match=r"cut\.jpg.*(cut short|damaged)"):
                read(path)


@pytest.mark.parametrize(
    "data, cause",
    [
        (b"", "empty"),
        (b"<!DOCTYPE html><title>404</title>", "not an image.*DOCTYPE"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b"\0\0\0\x18ftypheic\0\0\0\0mif1heic", "pillow-heif"),
        (b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 9 9\n", "not an image"),
        (saved(np.ones((2, 2), np.float32), "TIFF"), "no standard range"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_no_image_is_named_with_its_cause(tmp_path, data, cause):
    with pytest.raises(ImageError, match=rf"bad\.jpg.*{cause}"):
        decode(folder(tmp_path, {"bad.jpg": data}) / "bad.jpg")


def test_too_many_pixels_are_refused_from_the_header():
    jpeg, bmp = bytearray(KINDS["baseline"]), bytearray(KINDS["BMP"])
    struct.pack_into(">HH", jpeg, jpeg.index(b"\xff\xc0") + 5, 60_000, 60_000)
    struct.pack_into("<II", bmp, 18, 60_000, 60_000)
    for data in jpeg, bmp, png(60_000, 60_000, 2, b""):
        with pytest.raises(ImageError, match="limit"):
            through(data, Resize(8))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", ["baseline", "progressive", "restart markers", "RGB PNG"])
def test_a_damaged_file_gives_an_error_or_the_same_pixels_each_time(kind):
    rng = np.random.default_rng(0)
    for trial in range(150):
        data = np.frombuffer(KINDS[kind], np.uint8).copy()
        data[rng.integers(0, len(data) if trial % 2 else 700, 2)] = rng.integers(0, 256, 2)
        try:
            first = through(data, RandomResizedCrop(32), seed=trial)
        except ImageError:
            continue
        through(saved(noise(150, 203, 3)), RandomResizedCrop(32), seed=trial)  # leaves other bytes in freed memory
        assert np.array_equal(through(data, RandomResizedCrop(32), seed=trial), first)
