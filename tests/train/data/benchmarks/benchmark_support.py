"""Synthetic benchmark files and splits."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image

from pas_store.images.decode import DecodedImages
from pas_train.data.benchmarks import inat
from pas_train.data.source import Source
from pas_train.data.source_split import load_source_split
from pas_train.data.split import draw_split
from pas_train.runtime.progress import Progress
from synthetic_images import create_images

ROLES = ("base", "validation", "novel")


def write_photo(path, seed):
    path.parent.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(seed)
    small = Image.fromarray(rng.integers(0, 256, (4, 4, 3), np.uint8))
    small.resize(tuple(rng.integers(60, 200, 2))).save(path, "JPEG")


def write_inat_annotations(root, species):
    """Write the annotations. A `species` row has category fields, `folder` and image counts."""
    root.mkdir(exist_ok=True)
    files = []
    for part in ("train", "val"):
        rows = [
            (category, index) for category in species for index in range(int(category[f"n_{part}"]))
        ]
        names = [
            f"train_val2019/{category['folder']}/{category['id']}/{part}{index}.jpg"
            for category, index in rows
        ]
        content = {
            "images": [
                {"id": number, "file_name": name} for number, name in enumerate(names, len(files))
            ],
            "annotations": [
                {"image_id": number, "category_id": int(category["id"])}
                for number, (category, _) in enumerate(rows, len(files))
            ],
            "categories": [category | {"id": int(category["id"])} for category in species],
        }
        (root / f"{part}2019.json").write_text(json.dumps(content))
        files += names
    return files


def draw_class_split(classes, **fields):
    """Draw a split of `classes`, with three synthetic images each."""
    paths = [path for path in classes for _ in range(3)]
    decoded = DecodedImages.from_pixels(
        np.random.default_rng(0).integers(0, 256, (len(paths), 8, 8, 3), np.uint8)
    )
    ids = [str(row) for row in range(len(paths))]
    return draw_split(
        replace(create_images(), ids=ids, classes=paths, decoded=decoded, **fields), 0
    )


def write_small_inat(monkeypatch):
    """Write 3 valid genera and one with too few frequent species. Return the source options."""
    monkeypatch.setattr(inat, "MIN_IMAGES_PER_SPECIES", 5)
    monkeypatch.setattr(inat, "MIN_SPECIES_PER_GENUS", 5)
    species = [
        {
            "id": number,
            "name": "sp",
            "genus": f"g{number // 5}",
            "family": "f",
            "order": f"o{number // 10}",
        }
        | {"folder": "Birds", "n_train": 4, "n_val": int(number != 19)}
        for number in range(20)
    ]
    for number, file in enumerate(write_inat_annotations(Path("inat"), species)):
        write_photo(Path("inat", file), number)
    return {"benchmark": "inat2019-cl", "data": "inat"}


def get_roles(split):
    """Map each class's name to its entry of `ROLES`."""
    layout = split.layout
    return {
        layout.taxonomy.path(label)[-1]: role
        for role, labels in {"base": layout.splits["base"].fine, **layout.class_sets}.items()
        for label in labels
    }


def compute_split_digest(**source):
    return load_source_split(Source(**source), 0, Progress(quiet=True)).digest
