"""A JPEG that is decoded only in part gives exactly the pixels of the whole."""

import numpy as np
import pytest
import simplejpeg
from PIL import Image

from batchloom.vision import jpeg
from batchloom.vision.pictures import Need
from tests.checks import output_of
from tests.vision.pictures import noise, photo, saved

PHOTO = photo(203, 331)
FILES = {
    **{
        f"{sampling} at {quality}": simplejpeg.encode_jpeg(PHOTO, quality, colorsubsampling=sampling)
        for sampling in ("444", "422", "420", "440", "411")
        for quality in (10, 95)
    },
    "grey": saved(PHOTO[..., 0]),
    "RGB": saved(PHOTO, keep_rgb=True, subsampling=0),
    "long codes and full blocks": saved(noise(203, 331, 3), quality=100, subsampling=0),
    "optimised": saved(PHOTO, optimize=True),
    "optimised, with few DC codes": saved(
        np.asarray(Image.linear_gradient("L").rotate(90).convert("RGB")), optimize=True
    ),
    **{f"restarts every {count}": saved(PHOTO, restart_marker_blocks=count) for count in (1, 5, 21, 50)},
    **{f"orientation {turn}": saved(PHOTO, orientation=turn) for turn in range(2, 9)},
}


@pytest.mark.parametrize("kind", FILES)
def test_any_part_at_any_scale(kind, monkeypatch):
    picture, rng = jpeg.opened(FILES[kind], exif=True), np.random.default_rng(0)
    height, width, _ = picture.shape
    wholes = {factor: picture.pixels(Need(0, height, 0, width, factor)) for factor in (1, 2, 4, 8)}
    sizes, decode = [], simplejpeg.decode_jpeg

    def noted(data, **options):
        sizes.append(len(data))
        return decode(data, **options)

    monkeypatch.setattr(simplejpeg, "decode_jpeg", noted)
    for factor, whole in [*wholes.items()] * 25:
        top, left = rng.integers(-20, [height, width]).clip(0).tolist()
        bottom, right = np.minimum(rng.integers(1, 110, 2) + [top, left], [height, width]).tolist()
        part = picture.pixels(Need(top, bottom, left, right, factor))
        rows = slice((top + part.row_shift) // factor, -(-(bottom + part.row_shift) // factor))
        columns = slice((left + part.column_shift) // factor, -(-(right + part.column_shift) // factor))
        assert part[1:] == whole[1:] and np.array_equal(part.array[rows, columns], whole.array[rows, columns])
    assert len(sizes) == 100 and max(sizes) < len(FILES[kind])


def test_a_file_that_falls_to_pillow_keeps_the_shape_that_its_header_gave():
    data = FILES["orientation 6"].replace(b"Exif\0\0MM", b"Exif\0\0XX")[:-2] + b"stray bytes " * 9 + b"\xff\xd9"
    picture = jpeg.opened(data, exif=True)
    assert picture.pixels(Need(0, 331, 0, 203)).array.shape == picture.shape == (331, 203, 3)


def test_a_damaged_file_never_ends_the_process():
    program = """
        import warnings
        import numpy as np
        from batchloom.vision import ImageError, jpeg
        from batchloom.vision.pictures import Need
        from tests.vision.test_jpeg_crop import FILES

        warnings.simplefilter("ignore")
        rng, outcomes = np.random.default_rng(0), set()
        for file in [*FILES.values()] * 60:
            data = np.frombuffer(file, np.uint8).copy()
            places = rng.integers(2, rng.choice([640, len(data)]), 3)
            data[places] = rng.choice([0, 1, 255, *rng.integers(0, 256, 3)], 3)
            try:
                picture = jpeg.opened(data.tobytes(), True)
                if picture is not None and picture.height * picture.width < 1e6:
                    height, width, _ = picture.shape
                    picture.pixels(Need(height // 2, height, width // 2, width))
                    outcomes.add("pixels")
            except ImageError:
                outcomes.add("error")
        print(*sorted(outcomes))
    """
    assert output_of(program) == "error pixels"
