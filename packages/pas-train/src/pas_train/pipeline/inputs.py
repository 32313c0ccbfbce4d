"""What the models of one `fit` start from: their inputs and their initial weights."""

from collections.abc import Callable
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pas_store.copies import SCORED_SPLITS
from pas_store.images.decode import Pixels
from pas_store.images.framing import Framing
from pas_store.layout import Layout, Rows
from pas_store.reader import Store, StoredRepresentation
from pas_store.representation import Floats, Overlap
from pas_train.data.cache import decode_all_images
from pas_train.data.leakage import TrainingRecord, separate_trained_classes
from pas_train.data.source_split import format_advice, load_source_split
from pas_train.data.split import SplitImages
from pas_train.data.transforms import Augmentation, ResizedCrop, Unchanged
from pas_train.embedding.storing import TargetStore, store_embeddings
from pas_train.models.adapter import Adapter, Model
from pas_train.models.backbone_spec import STORED_PREFIX, BackboneSpec
from pas_train.models.encoder import Encoder, FeatureMode
from pas_train.models.files import MissingBackboneError, load_model
from pas_train.models.pretrained import derive_representation_name, open_model
from pas_train.pipeline.model_identity import encode_augmentation
from pas_train.pipeline.resolve import FitConfig
from pas_train.runtime.progress import Progress

# ImageNet's crops go down to 8% of the area, which removes what distinguishes fine classes.
_MIN_FINE_TUNING_CROP_AREA = 0.35


@dataclass(frozen=True)
class TrainingInputs:
    """`rows` has each split's indices into `array`, which is read only if there is work to do."""

    layout: Layout
    rows: dict[str, Rows]
    read_array: Callable[[], NDArray[Any]]
    augmentation: Augmentation
    create_model: Callable[[FeatureMode], Model]
    """Returns a model at its initial weights. Only an untrained backbone uses the mode."""
    digests: dict[str, str]
    """Of the data, and of any model or source that the backbone comes from."""
    split: SplitImages | None = None
    """The images, unless the inputs are stored features."""
    frozen_model: Model | None = None
    """The model whose features the inputs are, if it is available."""
    saw_withheld: bool = False
    inherited_record: TrainingRecord = field(default_factory=TrainingRecord.create_empty)
    """What the initial model was trained on."""
    inherited_overlap: dict[str, Overlap] = field(default_factory=dict)
    """That of the stored features."""

    @cached_property
    def array(self) -> NDArray[Any]:
        """uint8 images, or features."""
        return self.read_array()

    @property
    def content_digest(self) -> str | None:
        """Of the image files, for a model that sees more of them than the data's digest covers."""
        return self.split.content_digest if self.split and "start" in self.digests else None

    @property
    def settings(self) -> dict[str, Any]:
        """Its part of a model's identity."""
        return self.digests | {"augmentation": encode_augmentation(self.augmentation)}


def load_inputs(config: FitConfig, target: TargetStore) -> tuple[TrainingInputs, str]:
    """The inputs for the kind of backbone, and a summary of the data."""
    backbone, source, progress = config.backbone, config.source, target.progress
    if backbone.kind == "stored":
        inputs = build_stored_inputs(Store(target.path)[backbone.name.removeprefix(STORED_PREFIX)])
        counts = ", ".join(f"{len(rows):,} {split}" for split, rows in inputs.rows.items())
        return inputs, f"Adapting {backbone.name}, which has these rows: {counts}."
    if backbone.kind == "scratch":
        split = load_source_split(source, config.recipe.image_size, progress, target.accepts_layout)
        inputs = build_scratch_inputs(split, backbone, config.options.flip)
    else:
        model = open_model(backbone.name, config.options.weights, config.image_size)
        split = load_source_split(source, None, progress, target.accepts_layout, target.distributed)
        split = separate_trained_classes(split, model.training_record)
        if config.recipe.frozen:
            name = derive_representation_name(backbone.name, config.image_size)
            inputs = build_adapter_inputs(split, model, target, name, config.options.bf16)
        else:
            inputs = build_fine_tuning_inputs(split, model, config.options.flip, progress)
    return inputs, format_advice(source, split)


def build_scratch_inputs(
    split: SplitImages, backbone: BackboneSpec, flip: bool | None = None
) -> TrainingInputs:
    """An untrained backbone, on the images as they were decoded."""
    pixels, default = split.images.decoded.pixels, split.images.augmentation
    framing, custom_spec = Framing(default.size, *pixels.shape[2:]), backbone.factory and backbone
    digests = {"data": split.digest, "backbone_source": backbone.source_digest}
    return TrainingInputs(
        split.layout,
        split.rows,
        lambda: pixels,
        default if flip is None else replace(default, flip=flip),
        lambda mode: Encoder(backbone.name, framing, output=mode, custom_spec=custom_spec),
        {key: digest for key, digest in digests.items() if digest},
        split,
    )


def build_fine_tuning_inputs(
    split: SplitImages, model: Model, flip: bool | None, progress: Progress
) -> TrainingInputs:
    """A copy of a trained `model`, on the images at its framing."""
    images, framing = split.images, model.framing
    assert framing is not None
    for module in model.modules():
        if isinstance(module, Encoder):
            module.freezes_statistics = True

    def read_images() -> Pixels:
        rows = np.concatenate(list(split.rows.values()))
        ids, originals = (
            [images.ids[row] for row in rows],
            [*map(images.decoded.get_original, rows)],
        )
        return decode_all_images(f"{images.name} in use", ids, originals, framing, progress).pixels

    flip = images.augmentation.flip if flip is None else flip
    return TrainingInputs(
        split.layout,
        _number_rows(split.layout),
        read_images,
        ResizedCrop(framing.size, flip, _MIN_FINE_TUNING_CROP_AREA),
        lambda mode: deepcopy(model),
        {"data": split.digest, "start": model.compute_digest()},
        split,
        inherited_record=model.training_record,
    )


def build_adapter_inputs(
    split: SplitImages, model: Model, target: TargetStore, name: str, bf16: bool | None
) -> TrainingInputs:
    """An adapter on the features of a frozen `model`, which are first stored as `name`."""
    digest = model.compute_digest()

    def read_features() -> Floats:
        stored_name = store_embeddings(model, split, target, name, on_conflict="rename", bf16=bf16)
        return target.distributed.run_on_main_process(
            lambda: _read_all_features(Store(target.path)[stored_name])
        )

    return TrainingInputs(
        split.layout,
        _number_rows(split.layout),
        read_features,
        Unchanged(),
        lambda mode: Adapter(model.width, digest),
        {"data": split.digest, "start": digest},
        split,
        frozen_model=model,
        inherited_record=model.training_record,
    )


def build_stored_inputs(stored: StoredRepresentation) -> TrainingInputs:
    """An adapter on a `stored` representation, with no images."""
    layout, path, model = stored.store.layout(), stored.model_path, None
    layout = replace(layout, splits={name: layout.splits[name] for name in stored.splits})
    with suppress(MissingBackboneError):
        model = load_model(path) if path and path.exists() else None
    overlap = {name: stored.read_overlap(name) for name in SCORED_SPLITS if name in stored.splits}
    return TrainingInputs(
        layout,
        _number_rows(layout),
        partial(_read_all_features, stored),
        Unchanged(),
        lambda mode: Adapter(stored.width, stored.model_digest or stored.digest),
        {"data": stored.digest},
        frozen_model=model,
        saw_withheld=stored.saw_withheld,
        inherited_record=model.training_record if model else TrainingRecord.create_empty(),
        inherited_overlap={name: rows for name, rows in overlap.items() if rows},
    )


def _read_all_features(stored: StoredRepresentation) -> Floats:
    return np.concatenate([stored.embeddings(split) for split in stored.splits])


def _number_rows(layout: Layout) -> dict[str, Rows]:
    """Each split's indices in the concatenation of all the splits."""
    stops = np.cumsum([len(split.id) for split in layout.splits.values()])
    return dict(zip(layout.splits, np.split(np.arange(stops[-1]), stops[:-1]), strict=True))
