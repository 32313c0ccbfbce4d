"""Small synthetic image sets, and a recipe that trains on them in a moment."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image

from pas_store.images.decode import DecodedImages
from pas_train import RECIPES, Episodic, Source
from pas_train.data.images import LabelledImages
from pas_train.data.source_images import load_source_images
from pas_train.data.source_split import load_source_split
from pas_train.data.transforms import Shift
from pas_train.runtime.progress import Progress

TINY_RECIPE = replace(
    RECIPES["small"],
    epochs=2,
    fine_batch=16,
    coarse_batch=8,
    image_size=8,
    feat=Episodic(2, 3, 1, 5, 3, 0.01, "fifths", backbone_rate=0.1),
    metaoptnet=Episodic(2, 3, 2, 3, 2, 0.1, "sixths", ways=3),
)
MIXED_DEPTH_DIRECTORIES = [
    "",
    "animal",
    "animal/bird",
    "animal/bird/robin",
    "animal/bird/wren",
    "animal/cat",
    "rock",
]


def create_images(parents=3, children=5, count=10, size=8):
    """Noisy copies of one pattern for each class."""
    rng, ids, classes, pixels = np.random.default_rng(0), [], [], []
    for parent, child in np.ndindex(parents, children):
        pattern = rng.integers(0, 200, (size, size, 3))
        ids += [f"p{parent}/c{child}/{i}.png" for i in range(count)]
        classes += [(f"p{parent}", f"c{child}")] * count
        pixels += [pattern + rng.integers(0, 56, pattern.shape) for _ in range(count)]
    return LabelledImages(
        "tiny", ids, classes, DecodedImages.from_pixels(np.array(pixels, np.uint8)), Shift(size)
    )


def write_image_directory(images, root):
    for image, pixels in zip(images.ids, images.decoded.pixels, strict=True):
        (root / image).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(root / image)
    return root


def write_noise_images(root, *directories, count=1, side=8):
    """`count` different images in each of the `directories` below `root`."""
    for directory in directories:
        (path := Path(root, directory)).mkdir(parents=True, exist_ok=True)
        rng = np.random.default_rng(list(str(path).encode()))
        for index in range(count):
            pixels = rng.integers(0, 256, (side, side, 3), np.uint8)
            Image.fromarray(pixels).save(path / f"{index}.png")
    return Path(root)


def load_labels(data, **options):
    images = load_source_images(Source(data, **options), 8, Progress())
    return {image: "/".join(path) for image, path in zip(images.ids, images.classes, strict=True)}


def load_split(data, **options):
    return load_source_split(Source(data, **options), 8, Progress())
