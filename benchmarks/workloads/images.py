"""Decoding and augmenting images. Every side uses all the cores, and gives its own natural layout."""

import io
import os
from functools import partial

import numpy as np

from benchmarks.harness.content import as_array
from benchmarks.harness.definitions import BATCHLOOM, BY_HAND, PEER, TENSORFLOW, Epochs, Library, Workload
from benchmarks.workloads import arrays, photos

ALIASED = "not antialiased"
TORCHVISION = Library("torchvision", "torch", ("torchvision.transforms.v2",))
WEBDATASET = Library("webdataset", "torch", ("torchvision.transforms.v2", "webdataset"))
MLX = Library("mlx-data", "mlx", ("mlx.data",), ALIASED)
CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
SIDE, SCALE, RATIO = 224, (0.08, 1.0), (3 / 4, 4 / 3)
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def rows(batch, fields=(0, 1)):
    """Each side draws its own crops, so a row is its label, its size and dtype, and that it is not blank."""
    images, labels = (as_array(batch[field]) for field in fields)
    for image, label in zip(images, labels, strict=True):
        yield f"{int(label)} {sorted(image.shape)} {image.dtype} {image.min() < image.max()}".encode()


def ours(root, batch=64, cached=False, validation=False):
    import batchloom as bl
    from batchloom.vision import CenterCrop, ChannelsFirst, Normalize, RandomHorizontalFlip, RandomResizedCrop, Resize

    images = bl.ImageFolderDataset(root).cache() if cached else bl.ImageFolderDataset(root)
    if validation:
        images = images.map_images(Resize(256), CenterCrop(SIDE), Normalize(MEAN, STD), ChannelsFirst())
    else:
        images = images.map_images(RandomResizedCrop(SIDE), RandomHorizontalFlip())
    return bl.DataLoader(images, batch_size=batch, shuffle=not validation)


def ours_tar(shards):
    import batchloom as bl
    from batchloom.vision import RandomHorizontalFlip, RandomResizedCrop

    return bl.read(shards).shuffle().map_images(RandomResizedCrop(SIDE), RandomHorizontalFlip()).batch(64)


def ours_cifar(data):
    import batchloom as bl
    from batchloom.vision import RandomCrop, RandomHorizontalFlip

    images = bl.ArrayDataset(*data).map_images(RandomCrop(32, padding=4), RandomHorizontalFlip())
    return bl.DataLoader(images, batch_size=256, shuffle=True)


def torch_recipe(validation=False):
    import torch
    from torchvision.transforms import v2

    if validation:
        floats = v2.ToDtype(torch.float32, scale=True), v2.Normalize(MEAN, STD, inplace=True)
        return v2.Compose([v2.Resize(256), v2.CenterCrop(SIDE), *floats])
    return v2.Compose([v2.RandomResizedCrop(SIDE), v2.RandomHorizontalFlip()])


def on_workers(dataset, batch, **options):
    from torch.utils.data import DataLoader

    return DataLoader(dataset, batch, num_workers=CORES, persistent_workers=True, **options)


def read_with_torchvision(path):
    from torchvision.io import decode_image

    return decode_image(path, mode="RGB")


def read_with_pillow(path, least=None):
    from PIL import Image
    from torchvision.transforms.v2.functional import pil_to_tensor

    image = Image.open(path)
    if least:
        image.draft("RGB", (least, least))
    return pil_to_tensor(image if image.mode == "RGB" else image.convert("RGB"))


def torch_folder(root, batch=64, read=read_with_torchvision, cached=False, validation=False):
    from torchvision.datasets import ImageFolder

    if cached:
        read = {path: read(path) for path in photos.labelled(root)[0]}.__getitem__
    return on_workers(ImageFolder(root, torch_recipe(validation), loader=read), batch, shuffle=not validation)


def webdataset(shards, pillow=False):
    import torch
    import webdataset as wds

    recipe = torch_recipe()

    def prepared(sample):
        data = sample["jpg"]
        if pillow:
            return recipe(read_with_pillow(io.BytesIO(data))), int(sample["cls"])
        return recipe(read_with_torchvision(torch.frombuffer(data, dtype=torch.uint8))), int(sample["cls"])

    return on_workers(wds.WebDataset(shards, shardshuffle=len(shards)).shuffle(1000).map(prepared), 64)


class Augmented:
    def __init__(self, images, labels, recipe):
        self.images, self.labels, self.recipe = images, labels, recipe

    def __len__(self):
        return len(self.labels)

    def __getitem__(self, index):
        return self.recipe(self.images[index]), self.labels[index]


def torch_cifar(data):
    import torch
    from torchvision.transforms import v2

    recipe = v2.Compose([v2.RandomCrop(32, padding=4), v2.RandomHorizontalFlip()])
    images = torch.from_numpy(data[0]).permute(0, 3, 1, 2)
    return on_workers(Augmented(images, data[1].tolist(), recipe), 256, shuffle=True)


def torch_cifar_windows(data):
    """Padded once. Each batch is one gather from a view of all the windows."""
    import torch

    padded, labels = torch.nn.functional.pad(torch.from_numpy(data[0]), (0, 0, 4, 4, 4, 4)), torch.from_numpy(data[1])
    windows = padded.unfold(1, 32, 1).unfold(2, 32, 1).permute(0, 1, 2, 4, 5, 3)

    def epoch():
        for index in torch.randperm(len(labels)).split(256):
            top, left = torch.randint(9, (2, len(index)))
            images, flipped = windows[index, top, left], torch.rand(len(index)) < 0.5
            images[flipped] = images[flipped].flip(2)
            yield images, labels[index]

    return Epochs(epoch)


def tf_cifar(data):
    import tensorflow as tf

    def augmented(image, label):
        image = tf.image.random_crop(tf.pad(image, [[4, 4], [4, 4], [0, 0]]), (32, 32, 3))
        return tf.image.random_flip_left_right(image), label

    samples = tf.data.Dataset.from_tensor_slices(data).shuffle(len(data[1]))
    return samples.map(augmented, tf.data.AUTOTUNE).batch(256).prefetch(tf.data.AUTOTUNE)


def tf_folder(root, batch=64, antialias=True, cached=False, validation=False):
    import tensorflow as tf

    paths, labels = photos.labelled(root)
    jpeg = paths[0].endswith(".jpg")
    decode = partial(tf.io.decode_jpeg if jpeg else tf.io.decode_png, channels=3)

    def training(image, label):
        """From the file's name, a JPEG is decoded only within its crop."""
        fused = jpeg and not cached
        image = image if cached else tf.io.read_file(image) if fused else decode(tf.io.read_file(image))
        shape = tf.io.extract_jpeg_shape(image) if fused else tf.shape(image)
        start, size, _ = tf.image.sample_distorted_bounding_box(
            shape, tf.zeros([1, 0, 4]), None, 0.0, RATIO, SCALE, 10, use_image_if_no_bounding_boxes=True
        )
        if fused:
            image = tf.io.decode_and_crop_jpeg(image, tf.concat([start[:2], size[:2]], 0), channels=3)
        else:
            image = tf.slice(image, start, size)
        image = tf.cast(tf.image.resize(image, (SIDE, SIDE), antialias=antialias), tf.uint8)
        return tf.image.random_flip_left_right(image), label

    def validating(path, label):
        data = tf.io.read_file(path)
        size = tf.io.extract_jpeg_shape(data)[:2]
        side = tf.reduce_min(size) * SIDE // 256
        image = tf.io.decode_and_crop_jpeg(data, tf.concat([(size - side) // 2, [side, side]], 0), channels=3)
        image = tf.image.resize(image, (SIDE, SIDE), antialias=antialias)
        return (image - 255 * tf.constant(MEAN)) / (255 * tf.constant(STD)), label

    samples = tf.data.Dataset.from_tensor_slices((paths, labels))
    if cached:
        samples = samples.map(lambda path, label: (decode(tf.io.read_file(path)), label), tf.data.AUTOTUNE).cache()
    samples = samples if validation else samples.shuffle(len(paths))
    return samples.map(validating if validation else training, tf.data.AUTOTUNE).batch(batch).prefetch(tf.data.AUTOTUNE)


def mlx_folder(root, batch=64):
    import mlx.data as dx

    pairs = zip(*photos.labelled(root), strict=True)
    buffer = dx.buffer_from_vector([{"image": path.encode(), "label": label} for path, label in pairs])

    def epoch():
        stream = buffer.shuffle().to_stream().load_image("image").image_random_area_crop("image", SCALE, RATIO)
        stream = stream.image_resize("image", SIDE, SIDE).image_random_h_flip("image", 0.5)
        for each in stream.prefetch(2 * batch, CORES).batch(batch):
            yield np.asarray(each["image"]), each["label"]

    return Epochs(epoch)


def on_folder(name, summary, data, size, targets, more=(), **options):
    sides = [
        BATCHLOOM.side(partial(ours, **options)),
        TORCHVISION.side(partial(torch_folder, **options), "decode_image"),
        TORCHVISION.side(partial(torch_folder, read=read_with_pillow, **options), "Pillow"),
        TENSORFLOW.side(partial(tf_folder, **options)),
        TENSORFLOW.side(partial(tf_folder, antialias=False, **options), ALIASED, group=ALIASED),
        *more,
    ]
    return Workload(name, summary, data, size, rows, sides, targets, "images")


TRAINING = "random resized crop to 224, flip"
# The smallest crop has 8% of the area, so this is as far as a draft can go and still never enlarge much.
DRAFT = TORCHVISION.side(partial(torch_folder, batch=4, read=partial(read_with_pillow, least=3 * SIDE)), "Pillow draft")
CASES = [
    on_folder(
        "jpeg",
        f"a folder of JPEGs of ImageNet's size, {TRAINING}, batch 64",
        photos.jpegs,
        2048,
        {PEER: 1.7, ALIASED: 1},
        [MLX.side(mlx_folder)],
    ),
    on_folder("jpeg-cached", "the same from decoded pixels in memory", photos.jpegs, 2048, {PEER: 4}, cached=True),
    on_folder(
        "jpeg-validation",
        "the same files, resize to 256, centre crop to 224, normalise, batch 64",
        photos.jpegs,
        2048,
        {PEER: 1.5},
        validation=True,
    ),
    on_folder(
        "jpeg-12mp", f"JPEGs of 4000x3000, {TRAINING}, batch 4", photos.large_jpegs, 64, {PEER: 1.5}, [DRAFT], batch=4
    ),
    on_folder("png", f"the photos of `jpeg` as PNGs, {TRAINING}, batch 64", photos.pngs, 768, {PEER: 1.5}),
    Workload(
        "cifar-augmented",
        "32x32x3 uint8 arrays, shuffled, random crop with padding 4, flip, batch 256",
        arrays.images,
        50_000,
        rows,
        [
            BATCHLOOM.side(ours_cifar),
            TORCHVISION.side(torch_cifar),
            TENSORFLOW.side(tf_cifar),
            TORCHVISION.side(torch_cifar_windows, "a gather of windows", group=BY_HAND),
        ],
        {PEER: 1.5, BY_HAND: 1.5},
        "images",
    ),
    Workload(
        "tar",
        f"the files of `jpeg` in WebDataset shards, shuffled, {TRAINING}, batch 64",
        photos.shards,
        2048,
        rows,
        [
            BATCHLOOM.side(ours_tar, rows=partial(rows, fields=("jpg", "cls"))),
            WEBDATASET.side(webdataset, "decode_image"),
            WEBDATASET.side(partial(webdataset, pillow=True), "Pillow"),
        ],
        {PEER: 1.8},
        "images",
    ),
]
