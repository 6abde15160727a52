"""`map_images` among the other stages."""

import threading
import tracemalloc

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision import transforms as tv

import batchloom as bl
from batchloom.vision import (
    CenterCrop,
    ChannelsFirst,
    ImageError,
    Normalize,
    RandomCrop,
    RandomHorizontalFlip,
    RandomResizedCrop,
    RandomVerticalFlip,
    Resize,
)
from tests.checks import assert_runs_anywhere, exact, message
from tests.vision.pictures import album, distance, folder, noise, photo, saved, through

AUGMENT = RandomResizedCrop(16), RandomHorizontalFlip()


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    return bl.ImageFolderDataset(album(tmp_path_factory.mktemp("album")))


def pixels(batch):
    return [image.tobytes() for image in batch[0]]


@pytest.mark.parametrize("source", ["files", "memory", "disk", "arrays", "filtered"])
def test_workers_resuming_and_ranks_change_nothing(photos, tmp_path, source):
    dataset = {
        "files": photos,
        "memory": photos.cache(),
        "disk": photos.cache(tmp_path),
        "arrays": bl.ArrayDataset(noise(24, 20, 20, 3), np.arange(24)),
        "filtered": photos.filter(lambda image, label: image.shape[0] > 70),
    }[source]
    assert_runs_anywhere(dataset.shuffle().map_images(*AUGMENT).batch(3), pixels)


def test_the_number_of_cores_changes_nothing(photos, monkeypatch):
    threads = set()

    def noted(image):
        threads.add(threading.current_thread())
        return image[::-1]

    fused = photos.map_images(*AUGMENT)
    for dataset in fused, fused.map(noted, field=0), photos.map(noted, field=0).map_images(*AUGMENT):
        runs = []
        for cores in "1", "2", "5":
            monkeypatch.setenv("BATCHLOOM_THREADS", cores)
            runs.append(exact(list(bl.DataLoader(dataset, batch_size=5, shuffle=True, seed=0))))
        assert runs[0] == runs[1] == runs[2]
    assert threads == {threading.current_thread()}


def test_each_epoch_and_each_repeat_is_augmented_anew(photos):
    loader = bl.DataLoader(photos.take(4).repeat(2).map_images(*AUGMENT).batch(8), seed=0)
    assert len({image for _ in range(2) for batch in loader for image in pixels(batch)}) == 16


def test_joined_folders_and_a_map_of_the_label_give_the_same_images(photos):
    expected = [image for image, _ in photos.map_images(Resize((12, 12)))]
    other = bl.ImageFolderDataset(photos.paths[0].rsplit("/", 2)[0])
    joined = photos.concatenate(other.map(str, field=1)).skip_errors().map_images(Resize((12, 12)))
    assert np.array_equal([image for image, _ in joined], expected * 2)
    assert joined[47][1] == "2"


@pytest.mark.parametrize("where", ["plain", "before", "after", "cached"])
def test_a_cut_file_is_named_or_listed_and_the_rest_load(tmp_path, where):
    files = {f"x/{number}.jpg": saved(photo(40, 40, number)) for number in range(5)}
    files["x/2.jpg"] = files["x/2.jpg"][: len(files["x/2.jpg"]) // 2]
    dataset = bl.ImageFolderDataset(folder(tmp_path, files))
    with pytest.raises(ImageError, match=r"2\.jpg"):
        list((dataset if where == "plain" else dataset.map_images(CenterCrop(40))).batch(5))
    guarded = {
        "plain": dataset.skip_errors(),
        "before": dataset.skip_errors().map_images(CenterCrop(40)),
        "after": dataset.map_images(CenterCrop(40)).skip_errors(),
        "cached": dataset.skip_errors().cache().map_images(CenterCrop(40)),
    }[where]
    loader = bl.DataLoader(guarded, batch_size=5)
    [(images, _)] = loader
    assert np.array_equal(images, [dataset[number][0] for number in (0, 1, 3, 4)])
    [failure] = loader.failures
    assert failure.index == 2 and "2.jpg" in str(failure)


def test_skip_errors_does_not_cover_a_later_operation(photos):
    with pytest.raises(ImageError, match="cannot crop") as caught:
        list(photos.skip_errors().map_images(RandomCrop(100)))
    assert "00.png" in message(caught)


def test_uneven_images_pad_and_plain_batch_points_to_resize(photos):
    for dataset in photos, photos.map_images(Resize(30)):
        with pytest.raises(ValueError, match="Resize"):
            list(dataset.batch(4))
        images, _ = dataset.padded_batch(4)[0]
        for padded, (image, _) in zip(images, dataset, strict=False):
            assert np.array_equal(padded[: image.shape[0], : image.shape[1]], image) and padded.sum() == image.sum()


def test_a_function_of_another_library_runs_through_map(photos):
    theirs = photos.map(Image.fromarray, field=0).map(tv.Resize((100, 120)), field=0).map_images()
    assert distance(theirs.batch(24)[0][0], photos.map_images(Resize((100, 120))).batch(24)[0][0]) < 0.5


def test_the_image_field_is_found_or_asked_for():
    data = saved(noise(8, 8, 3))
    for key in "image", "jpg":
        assert through({"text": "007", key: data}, Resize(4))[key].shape == (4, 4, 3)
    mixed = bl.Dataset.from_sequence([{"jpg": data}, {"png": data}]).map_images(Resize(4))
    assert [image.shape for sample in mixed for image in sample.values()] == [(4, 4, 3)] * 2
    pairs = bl.Dataset.from_sequence([{"left": data, "right": data}])
    assert pairs.map_images(field="right")[0]["left"] == data
    for field, advice in (None, "Pass field="), ("lfet", "'left', 'right'"):
        with pytest.raises(KeyError, match=advice):
            pairs.map_images(field=field)[0]


def test_batches_are_the_user_s_and_tensors_stay_tensors():
    array = noise(6, 8, 8, 3)
    for source in array, list(array), torch.from_numpy(array), list(torch.from_numpy(array)):
        batch = bl.Dataset.from_sequence(source).map_images(CenterCrop(8)).batch(6)[0]
        assert type(batch) is type(source[0]) and np.array_equal(batch, array)
        assert not np.shares_memory(np.asarray(batch), array)


def test_after_batch_each_image_has_its_own_draw(photos):
    images = np.tile(noise(1, 20, 20, 3), (8, 1, 1, 1))
    batches = list(bl.ArrayDataset(images, list("abcdefgh")).batch(4).map_images(*AUGMENT, ChannelsFirst(), seed=0))
    assert batches[1][0].shape == (4, 3, 16, 16) and batches[1][1].tolist() == list("efgh")
    assert len({image for batch in batches for image in pixels(batch)}) == 8
    paths = bl.ArrayDataset(photos.paths[:])
    assert exact(list(paths.batch(5).map_images(CenterCrop(9)))) == exact(
        list(paths.map_images(CenterCrop(9)).batch(5))
    )


@pytest.mark.parametrize("dtype", [np.uint8, np.int64, bool, np.float32])
def test_a_mask_and_a_box_follow_their_image(dtype):
    mask = np.zeros((60, 80), np.uint8)
    mask[10:40, 25:70] = 7
    sample = {"image": np.dstack([mask * 30] * 3), "mask": mask.astype(dtype), "box": [[25, 10, 70, 40, 3]]}
    operations = RandomCrop(64, 6), RandomHorizontalFlip(), RandomResizedCrop((48, 40)), RandomVerticalFlip()
    dataset = bl.Dataset.from_sequence([sample] * 60).map_images(*operations, boxes="box", masks="mask", seed=0)
    for made in dataset:
        assert made["mask"].dtype == dtype and set(made["mask"].flat) <= {0, dtype(7)}
        inside, brightness = made["mask"] > 0, made["image"][..., 0]
        assert (brightness[inside] > 40).all() and (brightness[~inside] < 170).all()
        [[left, top, right, bottom, label]] = made["box"]
        y, x = np.indices(inside.shape) + 0.5
        margin = np.minimum.reduce([x - left, right - x, y - top, bottom - y])
        assert inside[margin > 0.01].all() and not inside[margin < -0.01].any() and label == 3


def test_masks_may_be_palette_files_or_one_for_each_object_and_boxes_may_be_none():
    labels = noise(6, 9) % 3
    palette = Image.fromarray(labels)
    palette.putpalette([0, 0, 0, 128, 0, 0, 0, 128, 0])
    objects = np.stack([labels == 1, labels == 2])
    samples = [(noise(6, 9, 3), saved(palette, "PNG"), objects[:count], [[0, 0, 2, 3]] * count) for count in (2, 0)]
    dataset = bl.Dataset.from_sequence(samples)
    flipped = dataset.map_images(RandomHorizontalFlip(1), Normalize(0, 1), masks=[1, 2], boxes=3).padded_batch(2)[0]
    assert np.array_equal(flipped[1], [labels[:, ::-1]] * 2) and np.array_equal(flipped[2][0], objects[..., ::-1])
    assert flipped[3].tolist() == [[[7, 0, 9, 3]] * 2, [[0] * 4] * 2]


@pytest.mark.parametrize(
    "value, name, advice", [(noise(5, 5), "masks", "does not fit"), ([[4, 4, 2, 2]], "boxes", "not a width")]
)
def test_a_mask_or_box_that_cannot_be_right_is_refused(value, name, advice):
    with pytest.raises(ImageError, match=advice):
        bl.Dataset.from_sequence([(noise(8, 8), value)]).map_images(Resize(4), **{name: 1})[0]


@pytest.mark.parametrize("on_disk", [False, True])
def test_a_cache_keeps_pixels_and_the_augmentation_stays_fresh(tmp_path, on_disk):
    files = bl.ImageFolderDataset(album(tmp_path / "album", 9))
    augment = RandomResizedCrop(120), RandomHorizontalFlip()
    expected = bl.DataLoader(files.map_images(*augment).batch(9), seed=0)
    epochs = [exact(list(expected)) for _ in range(2)]
    first = files[0][0]
    cached = files.cache(tmp_path / "cache" if on_disk else None)
    cached[0][0][:] = 0
    folder(tmp_path, dict.fromkeys(files.paths, b""))
    loader = bl.DataLoader(cached.map_images(*augment).batch(9), seed=0)
    assert [exact(list(loader)) for _ in range(2)] == epochs and epochs[0] != epochs[1]
    assert np.array_equal(cached[0][0], first)
    with pytest.raises(ValueError, match=r"cache\(\) before map_images"):
        files.map_images(*augment).cache()


def test_a_disk_cache_is_reused_until_a_file_or_an_operation_changes(tmp_path):
    root, file = album(tmp_path / "album", 9), tmp_path / "cache/batchloom.cache"

    def read(size):
        images = [image for image, _ in bl.ImageFolderDataset(root).map_images(Resize(size)).cache(file.parent)]
        return images, (file.stat().st_ino, file.stat().st_mtime_ns)

    assert read(20)[1] == read(20)[1]
    folder(root, {"a/03.jpg": saved(np.zeros((30, 30), np.uint8))})
    assert not read(20)[0][1].any()
    assert read(10)[0][1].shape == (10, 10, 3)


@pytest.mark.parametrize("alike", [False, True])
def test_filling_a_cache_holds_the_pixels_about_once(tmp_path, monkeypatch, alike):
    monkeypatch.setenv("BATCHLOOM_THREADS", "1")
    kinds = [saved(np.zeros((side, side + 20, 3), np.uint8)) for side in ((400,) if alike else (100, 400, 500))]
    dataset = bl.ImageFolderDataset(folder(tmp_path, {f"x/{n}.jpg": kinds[n % len(kinds)] for n in range(300)}))
    tracemalloc.start()
    try:
        cached = dataset.cache()
        cached[0]
        kept, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert kept > 100e6 and peak < 1.35 * kept
