"""Selects the kind of split that the options of a `Source` request, and builds it."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from pas_store.layout import Layout
from pas_store.utils.errors import PasError
from pas_train.data.benchmarks.standard import build_standard_split, recognize_standard_split
from pas_train.data.explicit_split import load_explicit_split, split_by_parts
from pas_train.data.images import LabelledImages
from pas_train.data.source import DRAW_FIELDS, FRACTION_FIELDS, Source
from pas_train.data.source_images import load_source_images
from pas_train.data.split import SplitImages, build_deploy_split, draw_split
from pas_train.data.summary import format_summary
from pas_train.runtime.distributed import SINGLE_PROCESS, DistributedContext
from pas_train.runtime.progress import Progress

type StoreCheck = Callable[[Layout], bool]
"""Returns whether a layout can be added to the target store. True if that does not exist yet."""


def load_source_split(
    source: Source,
    side: int | None,
    progress: Progress,
    fits_store: StoreCheck | None = None,
    distributed: DistributedContext = SINGLE_PROCESS,
) -> SplitImages:
    """Call `load_source_images`, then `split_images`."""
    images = load_source_images(source, side, progress, distributed)
    return split_images(source, images, progress, fits_store)


def split_images(
    source: Source, images: LabelledImages, progress: Progress, fits_store: StoreCheck | None = None
) -> SplitImages:
    """Apply the explicit split if there is one, else draw a study split or a deploy split.

    Earlier releases kept copies across splits, and 0.1.0 also pooled the test images. If only such
    a split satisfies `fits_store`, it is returned, so that the store's models are still reused.
    """
    if source.train_on_test and (source.split or not images.test_rows):
        raise PasError("--train-on-test has no effect: no image is held out as val or test.")
    if source.train_on_test or source.split:
        images = replace(images, test_rows=frozenset())
    split = _build_split(source, images, progress)
    if fits_store and split.validation_classes:
        _check_store_has_validation_classes(split.layout, fits_store)
    if fits_store and images.groups_near_copies and not fits_store(split.layout):
        for test_rows in dict.fromkeys([images.test_rows, frozenset[int]()]):
            legacy_images = replace(images, test_rows=test_rows, groups_near_copies=False)
            legacy_split = _build_split(source, legacy_images, Progress(quiet=True))
            if fits_store(legacy_split.layout):
                progress.log("Keeping the store's split. A new store would have a different one.")
                return replace(legacy_split, trains_on_test=test_rows != images.test_rows)
    return split


def check_split_options(source: Source, split: SplitImages, uses_seed: bool = False) -> None:
    """Raise `PasError` for an explicit option that had no effect on `split`.

    `uses_seed` is whether the caller uses `split_seed` itself, as an ablation does.
    """
    images, unused_fields = split.images, []
    if "split_seed" not in split.layout.source:
        unused_fields = DRAW_FIELDS + ["split_seed"] * (not uses_seed)
    elif source.split or images.parts:
        unused_fields = FRACTION_FIELDS[: 1 if "novel" in images.parts else 2]
    if "query" in split.rows and "reference" in split.rows:
        references, queries = (set(split.rows[name].tolist()) for name in ("reference", "query"))
        has_explicit_queries = queries <= images.test_rows and not references & images.test_rows
        unused_fields += ["query_fraction"] * has_explicit_queries
    source.reject_explicit_fields(
        unused_fields, "has no effect, as that part of the split is given, not drawn"
    )


def format_advice(source: Source, split: SplitImages) -> str:
    """The summary of `split`, with a hint for custom data if `deploy` is unset."""
    summary = format_summary(split)
    if not source.is_custom_data or source.deploy is not None or "base" not in split.rows:
        return summary
    if "reference" in split.rows:
        return f"{summary}\nTo train on every image and hold out none, pass --deploy."
    return f"{summary}\nTo hold out classes and score the result, pass --study."


def _build_split(source: Source, images: LabelledImages, progress: Progress) -> SplitImages:
    draw_arguments = source.split_seed, source.fractions, progress
    if source.split:
        return recognize_standard_split(
            load_explicit_split(images, Path(source.split), *draw_arguments)
        )
    if source.has_standard_split:
        return build_standard_split(images)
    if images.parts and not source.deploy:
        return split_by_parts(images, *draw_arguments)
    is_fully_labelled = all(
        path[-1] or row in images.test_rows for row, path in enumerate(images.classes)
    )
    is_fully_labelled &= any(path[-1] for path in images.classes)
    if source.deploy or (
        source.deploy is None
        and not is_fully_labelled
        and not source.list_explicit_fields(DRAW_FIELDS)
    ):
        return build_deploy_split(images)
    return draw_split(images, source.split_seed, None, source.fractions)


def _check_store_has_validation_classes(layout: Layout, fits_store: StoreCheck) -> None:
    """Reject a store with the same rows, whose models would be reused with its own class sets."""
    if not fits_store(layout) and fits_store(replace(layout, class_sets={})):
        raise PasError(
            "The store has these images, but reports their validation classes as novel. Pass the "
            "path of a new store as --features."
        )
