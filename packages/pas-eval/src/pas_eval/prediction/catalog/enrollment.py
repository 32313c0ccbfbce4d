"""`enroll_classes`: creates a catalog, or adds, replaces and removes its classes."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace as replace_fields
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock

from pas_eval.classifiers.whitening import check_width
from pas_eval.data.annotations import AnnotationFiles, read_annotations
from pas_eval.data.path_labels import create_path_matcher
from pas_eval.data.stored import (
    describe_model,
    find_representation,
    is_trained_on_store,
    match_representations,
    select_representation,
)
from pas_eval.prediction.catalog import sources
from pas_eval.prediction.catalog.archive import SUFFIX
from pas_eval.prediction.catalog.calibration import Calibration
from pas_eval.prediction.catalog.catalog import Catalog
from pas_eval.prediction.catalog.cross_validation import cross_validate, run_trial
from pas_eval.prediction.catalog.enrolled import EnrolledImages, LabelledRows, list_parents
from pas_eval.prediction.catalog.estimates import estimate_accuracy, summarize_validation
from pas_eval.prediction.catalog.fitting import fit_scorer
from pas_eval.prediction.confidence import MIN_HELD_OUT
from pas_eval.prediction.image_encoder import export_stored_model, read_model_digest
from pas_eval.prediction.novelty import NoveltyDetector
from pas_store.copies import group_embedding_copies
from pas_store.reader import Store, StoredRepresentation, open_store
from pas_store.taxonomy import UNKNOWN, ClassPath
from pas_store.utils.errors import PasError, create_unknown_name_error, format_name_list
from pas_store.utils.files import StrPath, check_output

_MODEL_KEYS = ("representation", "representation_digest", "model_digest", "width")


def enroll_classes(
    features: StrPath | Store | None = None,
    references: StrPath | Store | None = None,
    out: StrPath | None = None,
    *,
    annotations: AnnotationFiles | None = None,
    catalog: StrPath | Catalog | None = None,
    remove: str | Sequence[str] = (),
    representation: str | None = None,
    novel_only: bool = False,
    validation: StrPath | Store | None = None,
    model: StrPath | None = None,
    replace: bool = False,
) -> Catalog:
    """Create a catalog from stores, or edit one. No network is trained.

    Args:
        features: The store with the base and coarse images.
        references: The store with the examples of the novel classes, from the same model. The
            default is the references of `features`, unless there are `annotations`.
        out: The `.pas` file to write. The default is `catalog` if that is a path, or else none.
        annotations: Tables of `id` and `class`, whose coarse images of `features` become examples.
        catalog: The catalog to edit, instead of `features`.
        remove: The classes to remove from `catalog`, each as CLASS or PARENT/CLASS.
        representation: The representation's name. The default is that of `references`,
            or else the frozen one, or else PAS's.
        novel_only: Never predict a base class. The base images still improve the metric.
        validation: A store of labelled later photos, on which to calibrate the confidence.
        model: An `.onnx` file from `pas-train export`. By default the store's model is exported.
        replace: Overwrite `out`, and the classes of `catalog` that `references` has too.

    Returns:
        The new catalog.
    """
    is_in_place = out is None and isinstance(catalog, str | Path)
    if out is not None:
        check_output(out, (SUFFIX,), replace, [model])
    removed_names = [remove] if isinstance(remove, str) else list(remove)
    with ExitStack() as stack:
        if catalog is None:
            if removed_names:
                raise PasError("--remove requires --catalog, the catalog to edit.")
            stored, images = _read_stores(
                features, references, annotations, representation, novel_only
            )
            identity, onnx_model = describe_model(stored), None
        else:
            if features or annotations or representation or novel_only:
                raise PasError(
                    "--catalog has its base images and its model. Remove --features, "
                    "--annotations, --representation and --novel-only, or enroll a new catalog."
                )
            if not (references or removed_names or validation or model):
                raise PasError("Name a change: --references, --remove, --validation or --model.")
            if not isinstance(catalog, Catalog):
                if is_in_place and (path := Path(catalog).resolve()).is_file():
                    check_output(out := catalog, (SUFFIX,), replace=True)
                    stack.enter_context(FileLock(path.with_name(f".{path.name}.lock")))
                catalog = Catalog(catalog)
            images = _edit_classes(catalog, references, removed_names, replace)
            identity, onnx_model = (
                {key: catalog.describe()[key] for key in _MODEL_KEYS},
                catalog.model,
            )
        if len(images.classes) < 2:
            raise PasError(f"A catalog requires at least 2 classes, but has {len(images.classes)}.")
        check_width(identity["width"], "A catalog")
        if validation is not None:
            photos = find_representation(validation, identity)
            images = replace_fields(images, validation=sources.read_validation(photos, images))
        if model is not None:
            onnx_model = _read_model(Path(model), identity["model_digest"])
        elif catalog is None:
            onnx_model = export_stored_model(stored)
        result = _fit_catalog(images, identity, onnx_model)
        if out is not None:
            result.save(out, replace=replace or is_in_place)
    return result


def _read_stores(
    features: StrPath | Store | None,
    references: StrPath | Store | None,
    annotations: AnnotationFiles | None,
    representation: str | None,
    novel_only: bool,
) -> tuple[StoredRepresentation, EnrolledImages]:
    if (source := features or references) is None:
        raise PasError("Name the stores to enroll with --features and --references.")
    store = open_store(source)
    other_store = store if references is None else open_store(references)
    if references is None:
        representation = select_representation(store, representation).name
    stored, examples = match_representations(store, other_store, representation)
    answers = {row: path for row, path in read_annotations(store, annotations).items() if path}
    if annotations and not answers:
        raise PasError("--annotations has no row with a class. Fill in the column `class`.")
    base, coarse = sources.read_pool(stored, list(answers))
    empty = LabelledRows.create_empty(stored.width)
    is_trained = is_trained_on_store(stored.provenance)
    images = EnrolledImages(base, empty, coarse, empty, novel_only, is_trained)
    novel = empty
    if references is not None or ("reference" in examples.splits and not answers):
        novel = sources.resolve_classes(sources.read_references(examples), images)
    if answers:
        annotated = sources.read_annotated_rows(stored, answers)
        novel += sources.resolve_classes(
            annotated,
            replace_fields(images, novel=novel.select_rows(~novel.find_rows(set(base.paths)))),
        )
    # A class with both kinds of image is a base class, unless no base class is to be predicted.
    novel_paths = set(novel.paths) - set(() if novel_only else base.paths)
    is_novel = (labelled := base + novel).find_rows(novel_paths)
    base, novel = labelled.select_rows(~is_novel), labelled.select_rows(is_novel)
    return stored, replace_fields(images, base=base, novel=novel)


def _edit_classes(
    catalog: Catalog, references: StrPath | Store | None, removed_names: list[str], replace: bool
) -> EnrolledImages:
    images, removed_paths = catalog.images, set[ClassPath]()
    path_by_name = dict(zip(catalog.names, images.classes, strict=True))
    path_by_name |= {"/".join(path): path for path in images.classes}
    for name in removed_names:
        if name not in path_by_name:
            raise create_unknown_name_error("class in the catalog named", name, catalog.names)
        removed_paths.add(path_by_name[name])
    if references is None:
        return images.remove_classes(removed_paths)
    examples = sources.resolve_classes(
        sources.read_references(catalog.find_representation(references)), images
    )
    if not replace and (conflicts := set(examples.paths) & set(images.classes) - removed_paths):
        raise PasError(
            f"The catalog already has {format_name_list(map('/'.join, conflicts))}. To use these "
            "examples instead of its images, pass --replace."
        )
    images = images.remove_classes(removed_paths | set(examples.paths))
    return replace_fields(images, novel=images.novel + examples)


def _read_model(path: Path, model_digest: str | None) -> bytes:
    if not path.is_file():
        raise PasError(f"--model {path} does not exist. Write it with `pas-train export`.")
    if read_model_digest(content := path.read_bytes()) != model_digest:
        raise PasError(f"--model {path} is not the model that made these embeddings.")
    return content


def _fit_catalog(images: EnrolledImages, identity: dict[str, Any], model: bytes | None) -> Catalog:
    fitted = fit_scorer(images)
    trial, labelled = cross_validate(images, fitted), images.labelled
    rows = np.unique(group_embedding_copies([labelled.rows], labelled.labels))
    min_cosine = NoveltyDetector.fit(labelled.rows[rows], labelled.labels[rows]).min_cosine
    calibration = Calibration.fit(trial, min_cosine)
    held_out_count = len(images.validation) + (int(trial.is_known.sum()) if trial else 0)
    attributes = identity | {
        "coarse_content": fitted.coarse_content
        if len(images.coarse) and len(images.novel)
        else None,
        "calibrated": held_out_count >= MIN_HELD_OUT,
        "estimates": {
            kind: estimate_accuracy(trial, part.paths)
            for kind, part in (("base", images.base), ("novel", images.novel))
        },
        "validation": None,
    }
    if len(images.validation):
        photos = _match_validation_photos(images)
        trial = run_trial(fitted.scorer, images.classes, photos, np.ones(len(photos)))
        calibration = calibration.adjust(trial)
        catalog = Catalog.from_parts(images, fitted.scorer, calibration, attributes, model)
        attributes["validation"] = summarize_validation(
            trial, catalog.predict_embeddings(photos.rows)
        )
    return Catalog.from_parts(images, fitted.scorer, calibration, attributes, model)


def _match_validation_photos(images: EnrolledImages) -> LabelledRows:
    """The validation photos under their class, or else as an unknown class of their parent."""
    classes, photos = images.classes, images.validation
    parents = list_parents(classes)
    match_class, match_parent = map(create_path_matcher, (classes, parents))
    paths = [
        classes[index]
        if (index := match_class(path)) != UNKNOWN
        else (*(*parents, ())[match_parent(path[:-1])], "")
        for path in photos.paths
    ]
    return LabelledRows.from_paths(photos.rows, [paths[label] for label in photos.labels])
