"""Synthetic inputs for every command, in shapes that no kernel was tuned for."""

from pathlib import Path

import numpy as np
from PIL import Image

import pas_eval
import pas_train
from pas_store import Embeddings, Guesses, Layout, Provenance, Representation, add_representation

WIDTH, REFERENCE_COUNT = 384, 37
ROLES = [["base"]] * 2 + [["coarse", "reference", "query"]] * 2 + [["reference", "query"]]


def write_embeddings(parent_count: int, image_count: int, query_count: int) -> None:
    """Write store.zarr with `baseline` and `pas`, and embeddings.npz and record.json for `pas`.

    `image_count` and `query_count` are per class.
    """
    row_counts = {"base": 4 * image_count, "coarse": 4 * image_count, "reference": REFERENCE_COUNT}
    rows = [
        (f"{split}/{p}/{c}/{i}", split, f"p{p}", f"p{p}c{c}", len(ROLES) * p + c)
        for p in range(parent_count)
        for c, splits in enumerate(ROLES)
        for split in splits
        for i in range(row_counts.get(split, query_count))
    ]
    ids, splits, coarse, fine, class_indices = zip(*rows, strict=True)
    layout, indices_by_split = Layout.from_paths(ids, splits, list(zip(coarse, fine, strict=True)))
    rng = np.random.default_rng(0)
    centres = rng.standard_normal((len(ROLES) * parent_count, WIDTH), "f4")
    centres += rng.standard_normal((parent_count, WIDTH), "f4").repeat(len(ROLES), 0)
    for method, noise_std in (("baseline", 5), ("pas", 4)):
        raw = centres[list(class_indices)]
        raw += noise_std * rng.standard_normal(raw.shape, "f4")
        embeddings = Embeddings.from_raw(raw, method)
        guesses = rng.choice(layout.splits["base"].fine, (2, len(indices_by_split["coarse"])))
        representation = Representation(
            {split: embeddings.take(indices) for split, indices in indices_by_split.items()},
            Provenance(method, 0),
            guesses={"coarse": Guesses(*guesses)} if method == "pas" else {},
        )
        add_representation("store.zarr", layout, method, representation)
    np.savez("embeddings.npz", embedding=raw, id=ids, split=splits, coarse=coarse, fine=fine)
    pas_eval.save(pas_eval.all_way("store.zarr", "pas"), "record.json")


def write_images(parent_count: int, image_count: int) -> None:
    """Write images/ with 160 × 120 JPEG files, and trained.zarr with a baseline."""
    rng = np.random.default_rng(0)
    for parent, child in np.ndindex(parent_count, len(ROLES)):
        (directory := Path(f"images/p{parent}/c{child}")).mkdir(parents=True)
        pattern = rng.integers(0, 200, (6, 8, 3), np.uint8)
        for i in range(image_count):
            image = Image.fromarray(pattern + rng.integers(0, 56, pattern.shape, np.uint8))
            image.resize((160, 120)).save(directory / f"{i}.jpg")
    pas_train.fit("baseline", data="images", epochs=1, features="trained.zarr", quiet=True)
