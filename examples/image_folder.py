"""A folder of labelled images, as in Gluon and torchvision, augmented for training and cropped for validation."""

import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

import batchloom as bl
from batchloom.vision import CenterCrop, ChannelsFirst, Normalize, RandomHorizontalFlip, RandomResizedCrop, Resize

with tempfile.TemporaryDirectory() as root:
    for name, colour in {"cat": "orange", "dog": "brown"}.items():
        Path(root, name).mkdir()
        for number in range(10):
            Image.new("RGB", (300 + 20 * number, 280), colour).save(Path(root, name, f"{number}.jpg"))

    images = bl.ImageFolderDataset(root)
    image, label = images[10]
    print(images.synsets, image.shape, label)
    assert images.synsets == ["cat", "dog"] and image.shape == (280, 300, 3) and label == 1

    train, valid = images.split([0.8, 0.2], stratify=1)
    finish = Normalize(mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225)), ChannelsFirst()
    train = train.map_images(RandomResizedCrop(224), RandomHorizontalFlip(), *finish)
    valid = valid.map_images(Resize(256), CenterCrop(224), *finish)

    for pixels, labels in bl.DataLoader(train, batch_size=8, shuffle=True):
        print(pixels.shape, pixels.dtype, labels)
        assert pixels.shape == (8, 3, 224, 224) and pixels.dtype == np.float32

    # A loop written for MXNet's older interface.
    for batch in bl.DataIter(bl.DataLoader(valid, batch_size=4)):
        print(batch.data[0].shape, batch.label[0])
        assert batch.label[0].tolist().count(1) == 2
