"""tieredImageNet-CL: class roles on the real metadata, and layouts on synthetic images."""

from pathlib import Path

import numpy as np
import pytest

import pas_train
from pas_store import PasError, Store
from pas_train import Source
from pas_train.data.benchmarks import tiered
from pas_train.data.benchmarks.imagenet_files import PARTS
from pas_train.data.summary import format_summary
from pas_train.pipeline.resolve import FitOptions, resolve_config
from synthetic_images import TINY_RECIPE
from train.data.benchmarks.benchmark_support import (
    compute_split_digest,
    draw_class_split,
    write_photo,
)


def test_tiered_selection_matches_paper_counts(real_data):
    parents = tiered.read_class_table(real_data / "tiered-imagenet")
    assert tiered.build_class_table() == parents
    classes = [(parent, wnid) for wnid, parent in parents.items()]
    split = draw_class_split(classes, novel_fraction=tiered.NOVEL_FRACTION, requires_siblings=True)
    assert "Classes: 498 base, 60 novel-seen, 50 novel-unseen." in format_summary(split)
    assert [len(members) for members in split.layout.class_sets.values()] == [110, 46, 31]


def test_tiered_digest_is_equal_in_every_layout():
    rows = [f"n{class_index:08},n{90 + class_index // 10:08}\n" for class_index in range(21)]
    for class_index, image_index in np.ndindex(len(rows), 10):
        for directory in ("flat", f"parts/{PARTS[class_index % 3]}", "ilsvrc/train"):
            write_photo(
                Path(directory, f"n{class_index:08}", f"{image_index}.JPEG"),
                [class_index, image_index],
            )
    write_photo(Path("ilsvrc/val/n00000000/99.JPEG"), 9)
    write_photo(Path("ilsvrc/train/n77777777/0.JPEG"), 9)
    for class_index, part in enumerate(PARTS):
        Path("parts", f"{part}.csv").write_text("".join(rows[class_index::3]))
    Path("table.csv").write_text("class;category\n" + "".join(rows).replace(",", ";"))
    options = {"benchmark": "tiered-imagenet-cl"}
    digests = {
        compute_split_digest(**options, data=data, class_table="table.csv")
        for data in ("flat", "ilsvrc")
    }
    assert digests == {compute_split_digest(**options, data="parts")}
    with pytest.raises(PasError, match="flat has no images of n01440764"):
        compute_split_digest(**options, data="flat")
    pas_train.fit(**options, data="parts", recipe=TINY_RECIPE, epochs=1, quiet=True)
    assert {name: len(members) for name, members in Store("store.zarr").class_sets.items()} == {
        "novel": 4
    }


def test_paper_recipe_trains_tiered_for_90_epochs():
    benchmarks = ("cifar100-cl", "inat2019-cl", "tiered-imagenet-cl")
    configs = [resolve_config(FitOptions(), Source(".", benchmark=name)) for name in benchmarks]
    assert [config.recipe.epochs for config in configs] == [300, 300, 90]
