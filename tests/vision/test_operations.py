"""The operations against Pillow, NumPy and torchvision."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from torchvision import transforms as tv

import batchloom as bl
from batchloom import vision
from batchloom.vision import (
    ChannelsFirst,
    Normalize,
    RandomCrop,
    RandomHorizontalFlip,
    RandomResizedCrop,
    RandomVerticalFlip,
    Resize,
)
from tests.vision.pictures import by_pillow, distance, noise, photo, resized, saved, through

sides = st.integers(1, 70)
sizes = st.tuples(sides, sides)
seeded = settings(derandomize=True, deadline=None, max_examples=150)


def coordinates(height, width):
    """Each pixel holds its row and column."""
    return np.dstack([*np.indices((height, width)), np.ones((height, width))]).astype(np.uint8)


def draws(image, operation, count):
    return bl.ArrayDataset(image[None]).repeat(count).map_images(operation, seed=0).batch(count)[0]


@seeded
@given(sizes, sizes, st.sampled_from([(), (3,)]), st.sampled_from(["bilinear", "bicubic", "lanczos"]))
def test_resizing_noise_is_within_a_grey_level_of_pillow(size, new, channels, filter):
    image = noise(*size, *channels) // 2 + 64  # Pillow clips between its two passes
    made, expected = through(image, Resize(new, filter)), resized(image, *new, Image.Resampling[filter.upper()])
    assert distance(made, expected) <= 1 and np.abs(made.astype(int) - expected).max() <= 2


@pytest.mark.parametrize("size", [(224, 224), (31, 47), (700, 500)])
@pytest.mark.parametrize("filter", ["bilinear", "bicubic", "lanczos"])
def test_resizing_a_photo_is_within_half_a_grey_level_of_pillow(size, filter):
    image = photo(375, 500)
    assert distance(through(image, Resize(size, filter)), resized(image, *size, Image.Resampling[filter.upper()])) < 0.5


@pytest.mark.parametrize("orientation", [1, 3, 6, 8])
def test_where_the_decoder_scales_the_result_stays_within_a_grey_level(orientation):
    data = saved(photo(1601, 1803), orientation=orientation, quality=90)
    whole = by_pillow(data)
    for seed, side in enumerate([8, 40, 100, 200, 380]):
        assert distance(through(data, Resize((side, side))), resized(whole, side, side)) < 1
        assert distance(*(through(each, RandomResizedCrop(side), seed=seed) for each in (data, whole))) < 1


def test_where_the_decoder_scales_even_noise_stays_within_two_grey_levels():
    data = saved(noise(900, 900, 3), quality=90)
    whole = by_pillow(data)
    for side in 8, 64, 110, 224:
        assert distance(through(data, Resize(side)), resized(whole, side, side)) < 2


@seeded
@given(sizes, sides, st.none() | st.integers(1, 30))
def test_the_shorter_side_gives_the_size_that_torchvision_gives(size, short, extra):
    longest = extra and short + extra
    if longest is None or longest * min(size) >= max(size):  # or torchvision makes a side of 0
        expected = tv.Resize(short, max_size=longest)(Image.fromarray(noise(*size)))
        assert through(noise(*size), Resize(short, max_size=longest)).shape == (expected.height, expected.width)


STEPS = st.one_of(
    st.tuples(st.just("CenterCrop"), sizes),
    st.tuples(st.just("Resize"), sizes),
    st.tuples(st.sampled_from(["RandomHorizontalFlip", "RandomVerticalFlip"]), st.sampled_from([0, 1])),
)


@seeded
@given(sizes, st.lists(STEPS, max_size=5))
def test_any_chain_gives_what_torchvision_gives_step_by_step(size, steps):
    image = noise(*size, 3)
    expected = np.asarray(tv.Compose([getattr(tv, name)(value) for name, value in steps])(Image.fromarray(image)))
    operations = [getattr(vision, name)(value) for name, value in steps]
    made = through(image, *operations)
    assert made.shape == expected.shape
    assert np.abs(made.astype(int) - expected).max() <= sum(name == "Resize" for name, _ in steps)
    assert np.array_equal(bl.ArrayDataset(image[None]).map_images(*operations, seed=0)[0], made)
    assert np.array_equal(through(saved(image, "PNG"), *operations), made)


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "symmetric"])
def test_a_random_crop_is_any_window_of_the_padded_image(mode):
    image = noise(5, 6, 3)
    padded = np.pad(image, ((2, 4), (1, 3), (0, 0)), mode, **({"constant_values": 9} if mode == "constant" else {}))
    windows = {padded[top : top + 8, left : left + 7].tobytes() for top in range(4) for left in range(4)}
    crops = draws(image, RandomCrop((8, 7), (1, 2, 3, 4), fill=9, padding_mode=mode), 400)
    assert {crop.tobytes() for crop in crops} == windows


def test_pad_if_needed_puts_a_small_image_anywhere():
    crops = draws(np.full((2, 2, 3), 200, np.uint8), RandomCrop(4, pad_if_needed=True, fill=(1, 2, 3)), 200)
    assert len({crop.tobytes() for crop in crops}) == 9
    assert np.unique(crops.reshape(-1, 3), axis=0, return_counts=True)[1].tolist() == [200 * 12, 200 * 4]


@pytest.mark.parametrize("size", [(150, 200), (240, 60), (12, 250)])
def test_random_resized_crops_are_distributed_as_in_torchvision(size):
    count = 3000
    crops = draws(coordinates(*size), RandomResizedCrop((250, 1), interpolation="nearest"), count).astype(int)
    top, height = crops[:, 0, 0, 0], crops[:, -1, 0, 0] + 1 - crops[:, 0, 0, 0]
    crops = draws(coordinates(*size), RandomResizedCrop((1, 250), interpolation="nearest"), count).astype(int)
    left, width = crops[:, 0, 0, 1], crops[:, 0, -1, 1] + 1 - crops[:, 0, 0, 1]
    torch.manual_seed(0)
    blank = torch.empty(3, *size)
    theirs = np.array([tv.RandomResizedCrop.get_params(blank, (0.08, 1), (3 / 4, 4 / 3)) for _ in range(count)]).T
    pairs = zip([top, left, height, width, height / width], [*theirs, theirs[2] / theirs[3]], strict=True)
    for first, second in pairs:  # Kolmogorov and Smirnov's statistic
        below = [np.sort(each).searchsorted(first, "right") for each in (first, second)]
        assert np.abs(below[0] - below[1]).max() < 0.05 * count


def test_flips_come_at_their_rate_and_apart_from_each_other():
    images = bl.ArrayDataset(coordinates(2, 2)[None]).repeat(4000)
    corners = images.map_images(RandomHorizontalFlip(), RandomVerticalFlip(0.2), seed=0).batch(4000)[0][:, 0, 0]
    shares = np.bincount(2 * corners[:, 0] + corners[:, 1]) / 4000
    assert np.abs(shares - [0.4, 0.4, 0.1, 0.1]).max() < 0.03


def test_normalising_is_that_of_torchvision_in_either_layout():
    image, mean, std = noise(19, 45, 3), (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
    expected = tv.Normalize(mean, std)(tv.ToTensor()(image)).numpy()
    for order in [Normalize(mean, std), ChannelsFirst()], [ChannelsFirst(), Normalize(mean, std)]:
        made = through(image, *order)
        assert made.dtype == np.float32 and made.flags.c_contiguous and np.allclose(made, expected, atol=1e-6)
    assert np.allclose(through(image, Normalize(mean, std)), expected.transpose(1, 2, 0), atol=1e-6)
    assert np.array_equal(through(image, ChannelsFirst()), image.transpose(2, 0, 1))
    assert through(image[..., 0], Normalize(0.5, 0.5), ChannelsFirst()).shape == (1, 19, 45)


@pytest.mark.parametrize("channels", [1, 2, 3, 4])
@pytest.mark.parametrize("operation", [Resize((17, 40)), RandomCrop(20, 3), RandomHorizontalFlip(1)], ids=repr)
def test_strides_and_the_other_channels_make_no_difference(channels, operation):
    image = noise(60, 90, channels)[::-2, 3::2]
    expected = np.dstack([through(image[..., each].copy(), operation) for each in range(channels)])
    for each in image, np.asfortranarray(image), image.copy():
        assert np.array_equal(through(each, operation), expected)


@pytest.mark.parametrize(
    "make, advice",
    [
        (lambda: Resize(0), "size"),
        (lambda: Resize(224, 224), "interpolation"),
        (lambda: Resize(8, antialias=False), "always antialiased"),
        (lambda: RandomResizedCrop(8, scale=(1, 0.5)), "scale"),
        (lambda: RandomHorizontalFlip(2), "from 0 to 1"),
        (lambda: Normalize(127.5, 127.5), "by 255"),
        (lambda: through(noise(4, 4), tv.Resize(3)), r"map\(fn"),
        (lambda: through(noise(4, 4), Normalize(0, 1), Resize(2)), "before Normalize"),
        (lambda: through(noise(4, 4), Normalize((0, 0, 0), 1)), "3 means"),
        (lambda: through(noise(4, 4), RandomCrop(5)), "pad_if_needed"),
        (lambda: through(noise(3, 32, 32), Resize(5)), "transpose"),
        (lambda: through(np.zeros((4, 4, 3)), Resize(5)), "uint8"),
        (lambda: through(noise(1, 30_000), Resize(1000)), "limit"),
        (lambda: through(7), "field="),
    ],
)
def test_misuse_says_what_to_do(make, advice):
    with pytest.raises((TypeError, ValueError), match=advice):
        make()
