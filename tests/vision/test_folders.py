"""Which files a folder gives, in what order, with what labels."""

import os
import pickle
import unicodedata
import zipfile

import numpy as np
import pytest
from PIL import Image

import batchloom as bl
from batchloom.sources.folders import image_files
from batchloom.vision import Resize
from tests.checks import exact
from tests.files import writing
from tests.files.writing import survivors, zipped
from tests.vision.pictures import folder, noise, saved

DOT = saved(noise(2, 2, 3), "PNG")


def holding(root, *names):
    return folder(root, dict.fromkeys(names, DOT))


def listed(dataset, root):
    return [os.path.relpath(path, root) for path in dataset.paths]


def test_hidden_and_system_files_are_left_out(tmp_path):
    litter = "cat/._a.JPG", ".ipynb_checkpoints/x.png", "__MACOSX/cat/a.JPG", ".DS_Store", "dog/Thumbs.db"
    dataset = bl.ImageFolderDataset(holding(tmp_path, "dog/b.png", "cat/a.JPG", "cat/@eaDir/a.jpg", *litter))
    assert dataset.synsets == ["cat", "dog"] and listed(dataset, tmp_path) == ["cat/a.JPG", "dog/b.png"]
    assert [(image.shape, label) for image, label in dataset] == [((2, 2, 3), 0), ((2, 2, 3), 1)]
    assert type(dataset[1][1]) is int and dataset.batch(2)[0][1].dtype == np.int64


def test_the_order_is_by_name_with_a_folder_s_files_before_its_folders(tmp_path):
    names = [
        "B/10.png",
        "B/9.png",
        "a/z.png",
        "a/b.jpg/1.png",
        "a/c/d/1.Png",
        "a/e/1.png",
        "кот/猫 1.png",
        "犬/🐕.webp",
    ]
    dataset = bl.ImageFolderDataset(holding(tmp_path, *reversed(names)))
    assert listed(dataset, tmp_path) == names and dataset.labels.tolist() == [0, 0, 1, 1, 1, 1, 2, 3]
    assert image_files(tmp_path) == dataset.paths[:] and dataset.paths[-1].endswith("🐕.webp")
    assert len(list(dataset)) == 8


def test_accents_as_macos_stores_them_give_the_same_order_and_labels(tmp_path):
    names = ["zebra/1.png", "élan/f.png", "élan/é.png"]
    composed = bl.ImageFolderDataset(holding(tmp_path / "linux", *names))
    root = holding(tmp_path / "mac", *(unicodedata.normalize("NFD", name) for name in names))
    for dataset in bl.ImageFolderDataset(root), bl.ImageFolderDataset(root, composed.synsets):
        assert [unicodedata.normalize("NFC", name) for name in listed(dataset, root)] == names
        assert dataset.labels.tolist() == [0, 1, 1]


def test_a_name_that_is_not_utf8_loads(tmp_path):
    assert bl.ImageFolderDataset(holding(tmp_path, os.fsdecode(b"caf\xe9/\xff.png")))[0][0].shape == (2, 2, 3)


def test_links_are_followed_but_not_in_circles_and_a_broken_one_is_reported(tmp_path):
    root = holding(tmp_path, "root/cat/1.png", "store/dog/2.png") / "root"
    (root / "dog").symlink_to(tmp_path / "store/dog")
    (root / "cat/3.png").symlink_to(tmp_path / "store/dog/2.png")
    (root / "cat/4.png").symlink_to(tmp_path / "gone")
    (root / "cat/again").symlink_to(root / "cat")
    (root / "cat/up").symlink_to(root)
    dataset = bl.ImageFolderDataset(root)
    assert listed(dataset, root) == ["cat/1.png", "cat/3.png", "cat/4.png", "dog/2.png"]
    with pytest.raises(FileNotFoundError, match=r"4\.png"):
        list(dataset.map_images(Resize(1)))


def test_validation_takes_the_labels_of_training(tmp_path):
    holding(tmp_path, "train/a/1.png", "train/b/1.png", "train/c/1.png", "val/a/1.png", "val/c/1.png")
    train = bl.ImageFolderDataset(tmp_path / "train")
    valid = bl.ImageFolderDataset(tmp_path / "val", classes=train.synsets)
    assert [label for _, label in valid] == [0, 2] and valid.synsets == ["a", "b", "c"]
    with pytest.raises(ValueError, match=r"'b' .* not among classes=.*root/cat/1\.jpg"):
        bl.ImageFolderDataset(tmp_path / "train", classes=["a", "c"])
    for classes in "abc", {"a", "b", "c"}, [0, 1], ["a", "a"], {"a": 2, "b": 1, "c": 0}:
        with pytest.raises((TypeError, ValueError), match="classes="):
            bl.ImageFolderDataset(tmp_path / "train", classes=classes)


def test_an_empty_class_keeps_its_label(tmp_path):
    (holding(tmp_path, "a/1.png", "c/1.png") / "b").mkdir()
    assert bl.ImageFolderDataset(tmp_path).labels.tolist() == [0, 2]


@pytest.mark.parametrize(
    "names, root, cause",
    [
        ([], "", "no class folders"),
        (["1.png"], "", "no labels"),
        (["a/notes.txt"], "", "no images in its folders"),
        ([], "missing", "no folder"),
        (["a.7z"], "a.7z", "is a file"),
        (["train/a/1.png", "val/a/1.png"], "", "splits, not classes"),
    ],
)
def test_a_wrong_root_says_what_layout_was_expected(tmp_path, names, root, cause):
    with pytest.raises((OSError, ValueError), match=cause) as caught:
        bl.ImageFolderDataset(holding(tmp_path, *names) / root)
    assert "root/cat/1.jpg" in str(caught.value)


def test_an_image_beside_the_classes_is_not_left_out_in_silence(tmp_path):
    with pytest.warns(UserWarning, match=r"preview\.png"):
        assert len(bl.ImageFolderDataset(holding(tmp_path, "train/1.png", "preview.png"))) == 1


def test_a_relative_root_outlives_a_change_of_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(holding(tmp_path, "pets/a/1.png"))
    dataset = bl.ImageFolderDataset("pets")
    monkeypatch.chdir("pets")
    assert dataset[0][1] == 0


def test_stratifying_and_balancing_decode_nothing(tmp_path):
    names = [f"{'ab'[number >= 30]}/{number:02}.png" for number in range(40)]
    dataset = bl.ImageFolderDataset(folder(tmp_path, dict.fromkeys(names, b"not yet an image"))).map_images(Resize(1))
    _, valid = dataset.split([0.8, 0.2], stratify=1)
    balanced = dataset.sample(400, balance=1, seed=0)
    holding(tmp_path, *names)
    assert np.bincount([label for _, label in valid]).tolist() == [6, 2]
    assert 160 < balanced.batch(400)[0][1].sum() < 240


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
@pytest.mark.parametrize(("top", "inside"), [("", ""), ("pets/", ""), ("pets/train/", "/pets/train")])
def test_a_zip_of_class_folders_reads_as_the_folder_does(tmp_path, method, top, inside):
    names = ["dog/b.png", "dog/a/1.jpg", "cat/2.png", "cat/10.png", "cat/.hidden.png", "été/1.png"]
    members = {"__MACOSX/cat/._2.png": b"junk", f"{top}empty/": b""}
    (tmp_path / "plain/empty").mkdir(parents=True)
    for number, name in enumerate(names):
        (path := tmp_path / "plain" / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (9, 7), (40 * number, 0, 0)).save(path)
        members[top + name] = path.read_bytes()
    archive = writing.saved(tmp_path, "a.zip", zipped(members, method))
    plain, packed = bl.ImageFolderDataset(tmp_path / "plain"), bl.ImageFolderDataset(f"{archive}{inside}")
    assert packed.synsets == plain.synsets == ["cat", "dog", "empty", "été"]
    assert list(packed.paths) == [path.replace(f"{tmp_path}/plain/", f"{archive}/{top}") for path in plain.paths]
    assert exact(list(packed)) == exact(list(plain))
    one, other = (each.map_images(Resize((4, 4))).batch(2) for each in (packed, plain))
    assert exact(list(pickle.loads(pickle.dumps(one)))) == exact(list(other))


def test_a_damaged_member_is_a_bad_sample_and_a_changed_one_rebuilds_a_cache(tmp_path):
    def archive(shade):
        images = {f"a/{number}.pgm": b"P5 1 1 255 " + bytes([shade if number == 7 else 0]) for number in range(30)}
        return writing.saved(tmp_path, "a.zip", zipped(images, zipfile.ZIP_STORED))

    for shade in 1, 2:
        cached = bl.ImageFolderDataset(archive(shade)).cache(tmp_path / "cache")
        assert max(image.max() for image, _ in cached) == shade
    path = writing.saved(tmp_path, "a.zip", archive(2).read_bytes().replace(b"255 \x02", b"255 \x03"))
    for dataset in bl.ImageFolderDataset(path), bl.ImageFolderDataset(path).map_images():
        good, (error,) = survivors(dataset)
        assert len(good) == 29 and "a.zip/a/7.pgm" in error and "damaged" in error
