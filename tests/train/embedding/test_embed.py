import os
import shutil

import numpy as np
import pytest
import timm
import torch
from PIL import Image

import pas_train
from pas_store import PasError
from support import normalize_rows
from train_fixtures import embed_images

requires_hub = pytest.mark.skipif(
    "HF_HUB_OFFLINE" in os.environ, reason="needs a model from Hugging Face"
)


@requires_hub
@pytest.mark.parametrize(
    ("name", "timm_name", "overrides"),
    [
        ("timm/resnet18.a1_in1k", "resnet18.a1_in1k", {}),
        ("dinov2", "vit_small_patch14_dinov2.lvd142m", {"input_size": 224, "crop_pct": 0.875}),
    ],
)
def test_pretrained_model_matches_timm_with_its_transform(name, timm_name, overrides, photo_files):
    size_arguments = {"img_size": 224} if overrides else {}
    network = timm.create_model(timm_name, pretrained=True, num_classes=0, **size_arguments).eval()
    transform = timm.data.create_transform(
        **timm.data.resolve_model_data_config(network) | overrides
    )
    expected = network(torch.stack([transform(Image.open(file)) for file in photo_files])).detach()
    stored = embed_images(name)
    assert stored.store.ids("query").tolist() == [file.as_posix() for file in photo_files]
    np.testing.assert_allclose(stored.embeddings("query"), normalize_rows(expected), atol=2e-3)
    assert pas_train.load_model(stored.model_path).compute_digest() == stored.model_digest


def test_references_and_queries_are_read_from_directories(timm_directory, photo_files):
    shutil.copytree("photos", "all/examples")
    shutil.copytree("photos/c0", "all/c0")
    shutil.copytree("photos/c1", "all/holiday")
    store = embed_images(timm_directory, references="all/examples", queries="all").store
    assert store.ids("query").tolist() == [
        f"all/{n}.png" for n in ("c0/0", "c0/2", "holiday/1", "holiday/3")
    ]
    assert (store.fine("reference").tolist(), store.fine("query").tolist()) == (
        [0, 0, 1, 1],
        [0, 0, -1, -1],
    )
    with pytest.raises(PasError, match=r"photos/c0/0\.png is in no class directory"):
        embed_images(timm_directory, references="photos/c0")
    with pytest.raises(PasError, match="Remove --data"):
        embed_images(timm_directory, references="photos", data="photos")


def test_classes_without_parents_are_novel_and_unlabelled_images_are_queries(
    timm_directory, image_directory
):
    assert embed_images(timm_directory, data=image_directory / "p0").store.splits == {
        "reference": 25,
        "query": 25,
    }
    assert embed_images(
        timm_directory, "b.zarr", data=image_directory / "p0" / "c0"
    ).store.splits == {"query": 10}


def test_same_model_is_reused_and_different_model_is_rejected(timm_directory, photo_files):
    first = embed_images(timm_directory)
    assert embed_images(timm_directory).digest == first.digest
    with pytest.raises(PasError, match="different representation named 'tiny'"):
        embed_images(timm_directory, queries="photos", image_size=16, name="tiny")
    assert (
        embed_images(timm_directory, queries="photos", image_size=16).model_digest
        != first.model_digest
    )


def test_coarse_data_alone_is_the_coarse_split(timm_directory, photo_files):
    store = embed_images(timm_directory, coarse_data="photos").store
    assert (store.splits, store.withheld()) == ({"coarse": 4}, None)
    assert store.ids("coarse").tolist() == [file.as_posix() for file in photo_files]
    assert [store.taxonomy.names[node] for node in store.coarse("coarse")] == [
        "c0",
        "c0",
        "c1",
        "c1",
    ]
