"""Embeds the images of a split into a store, unless the store already has them."""

from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import numpy as np
import torch

from pas_store.copies import describe_overlap
from pas_store.images.decode import Pixels, decode_images
from pas_store.joining import check_same_rows, find_layout_difference
from pas_store.layout import Layout, Rows
from pas_store.reader import Store, StoredRepresentation, get_models_directory
from pas_store.representation import Floats, Provenance
from pas_store.utils.errors import PasError
from pas_store.utils.files import StrPath, check_writable
from pas_store.utils.lazy_array import LazyArray
from pas_store.utils.record_cache import RecordCache
from pas_store.versions import get_versions
from pas_store.writer import create_name_conflict_error, find_unused_name, open_store_for_writing
from pas_train.data.leakage import find_overlap, is_trained_on_base, match_stored_embeddings
from pas_train.data.split import SplitImages
from pas_train.embedding.cache import FeatureCache, get_embedding_cache_path
from pas_train.embedding.inference import Inference
from pas_train.models.adapter import Adapter, Model, split_adapters
from pas_train.models.files import store_model
from pas_train.runtime.distributed import DistributedContext
from pas_train.runtime.progress import Progress


@dataclass(frozen=True)
class TargetStore:
    """The store that a command adds to. Only rank 0 accesses it."""

    path: StrPath
    distributed: DistributedContext
    progress: Progress

    def check_writable(self) -> None:
        """Reject a path that cannot be a store. Call this before decoding any image."""
        self.distributed.run_on_main_process(lambda: bool(open_store_for_writing(self.path)))

    def accepts_layout(self, layout: Layout) -> bool:
        """Whether the store has the rows of `layout`, or does not exist yet."""
        return self.distributed.run_on_main_process(
            lambda: (
                not Path(self.path, "zarr.json").exists()
                or find_layout_difference(Store(self.path), layout) is None
            )
        )

    def open_for_reuse(self, layout: Layout) -> Store | None:
        """The store, if it exists. It must have the rows of `layout`, but not its class sets."""
        return open_store_for_writing(self.path, replace(layout, class_sets={}))


def store_embeddings(
    model: Model,
    split: SplitImages,
    target: TargetStore,
    name: str,
    on_conflict: Literal["raise", "replace", "rename"],
    bf16: bool | None,
    accepts_any_name: bool = True,
    trained_as: StoredRepresentation | None = None,
) -> str:
    """Embed the images unless the store has them, and return the representation's name.

    They are decoded on demand, since a cache at a pretrained model's size would be large.
    `on_conflict` applies if another representation has `name`. `trained_as` is the representation
    that the model was trained as, if any.
    """
    distributed, progress, framing = target.distributed, target.progress, model.framing
    assert framing is not None
    digest, hashes = model.compute_digest(), split.images.decoded.identities.hashes
    settings, may_replace = {"data": split.digest, "model": digest}, on_conflict == "replace"

    def has_embeddings(store: Store, candidate: str) -> bool:
        # Release 0.1.0 recorded no content digest, so --replace cannot tell that it is current.
        default = None if may_replace else split.content_digest
        stored = store.find_undamaged(candidate, lambda provenance: provenance.settings == settings)
        if stored is None or (bf16 is False and stored.provenance.details.get("bf16")):
            return False
        return bool(stored.provenance.details.get("content", default) == split.content_digest)

    def select_name() -> tuple[str, bool]:
        check_writable(get_models_directory(target.path))
        if (store := target.open_for_reuse(split.layout)) is None:
            return name, False
        for candidate in store.representations if accepts_any_name and not may_replace else [name]:
            if has_embeddings(store, candidate):
                if difference := find_layout_difference(store, split.layout):
                    progress.log(f"Warning: score a new store, not {target.path}: {difference}.")
                return candidate, True
        check_same_rows(store, split.layout)
        if name in store.representations and on_conflict == "raise":
            raise create_name_conflict_error(store, name)
        return name if may_replace else find_unused_name(name, store.representations), False

    def read_images(rows: Rows) -> Pixels:
        originals = list(map(split.images.decoded.get_original, rows))
        pixels, errors = decode_images(originals, framing, hashes[rows])
        for index, error in errors.items():
            raise PasError(
                f"{split.images.ids[rows[index]]} cannot be read ({error}). Check the file, and "
                "run the command again."
            )
        return pixels

    def write_representation() -> None:
        features = {
            name: _apply_adapters(adapters, cache.get_features(rows))
            for name, rows in split.rows.items()
        }
        overlap = find_overlap(split, model.training_record)
        if trained_as and not trained_as.provenance.details.get("records_images"):
            overlap = match_stored_embeddings(overlap, features, trained_as)
        for notice in describe_overlap(split.layout, overlap):
            progress.log(notice)
        details = {"content": split.content_digest, "bf16": cache.has_bf16_features}
        details["is_trained"] = is_trained_on_base(split, model.training_record)
        provenance = Provenance("embed", None, settings, get_versions("torch"), details)
        store_model(
            target.path,
            split.layout,
            name,
            model,
            features,
            provenance,
            may_replace,
            overlap=overlap,
        )

    name, is_stored = distributed.run_on_main_process(select_name)
    if is_stored:
        progress.log(f"{target.path} already has these embeddings, as {name!r}: reusing them.")
        return name
    # The cache has the frozen features, which every adapter on that network can use.
    network, adapters = split_adapters(model.eval())
    inference = Inference(network.to(distributed.device), read_images, distributed.device)
    records, rows = (
        RecordCache(get_embedding_cache_path(network.compute_digest() if adapters else digest)),
        np.concatenate([*split.rows.values()]),
    )
    with closing(cache := FeatureCache(records, hashes, inference, distributed, bf16)):
        missing_rows = cache.find_missing_rows(rows)
        if len(missing_rows) < len(rows):
            progress.log(
                f"Embedding {len(missing_rows):,} of the {len(rows):,} images. The others are in "
                "the cache, or are copies."
            )
        with progress.track_stage(f"Embedding {name}", len(missing_rows)) as report:
            cache.add_rows(missing_rows, rows, report)
        distributed.run_on_main_process(write_representation)
    return name


def _apply_adapters(adapters: list[Adapter], features: LazyArray) -> LazyArray:
    @torch.inference_mode()
    def read_rows(rows: slice) -> Floats:
        block = torch.from_numpy(features[rows])
        for adapter in adapters:
            block = adapter.adapt_features(block)
        return block.numpy()

    return LazyArray(features.shape, read_rows)
