"""`Catalog`: the Python form of a catalog file. Naming a few photos imports no numba or zarr."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, fields
from functools import cached_property
from os import PathLike
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike

from pas_eval.kernels.parallel import create_executor
from pas_eval.prediction.catalog.archive import (
    SUFFIX,
    VERSION,
    Archive,
    read_archive,
    write_archive,
)
from pas_eval.prediction.catalog.calibration import Calibration
from pas_eval.prediction.catalog.enrolled import (
    PARTS,
    EnrolledImages,
    LabelledRows,
    list_parents,
)
from pas_eval.prediction.catalog.photos import embed_photos, find_directory_parents, list_photos
from pas_eval.prediction.catalog.scorer import Scorer
from pas_eval.prediction.predictions import (
    DEFAULT_MIN_CONFIDENCE,
    Predictions,
    check_prediction_options,
)
from pas_store.layout import Strings
from pas_store.representation import Embeddings, Floats
from pas_store.taxonomy import UNKNOWN, Labels, Taxonomy, map_labels
from pas_store.utils.errors import PasError
from pas_store.utils.files import StrPath, check_output

if TYPE_CHECKING:
    from pas_store.reader import Store, StoredRepresentation

_ROWS_PER_BLOCK = 4096


class Catalog:
    """Base and novel classes with their parents, a calibrated classifier and the model.

    `enroll_classes` creates or edits one. Opening it verifies every checksum and runs no code.

    Args:
        path: A catalog file.

    Attributes:
        names: The class names, which `Predictions.classes` indexes.
        parent_names: The parent of each class, or "".
        model_digest: Identifies the model that embeddings must come from, or `None`.
        width: The embedding dimension.
    """

    def __init__(self, path: StrPath) -> None:
        self._load_archive(read_archive(path))

    @classmethod
    def from_parts(
        cls,
        images: EnrolledImages,
        scorer: Scorer,
        calibration: Calibration,
        attributes: dict[str, Any],
        model: bytes | None,
    ) -> Self:
        """Assemble the result of an enrollment. Use `enroll_classes` instead.

        Args:
            images: The embeddings that it was fitted to.
            scorer: Its classifier.
            calibration: Its confidence.
            attributes: JSON values, which `describe` returns.
            model: The ONNX file's bytes, if there is a model.
        """
        arrays = {f"scorer/{field.name}": getattr(scorer, field.name) for field in fields(scorer)}
        manifest = {"description": attributes, "calibration": asdict(calibration)}
        manifest["images"] = {field.name: getattr(images, field.name) for field in fields(images)}
        for name in PARTS:
            part: LabelledRows = getattr(images, name)
            manifest["images"][name] = part.paths
            arrays |= {f"{name}/rows": part.rows, f"{name}/labels": part.labels}
        (catalog := cls.__new__(cls))._load_archive(Archive(manifest, arrays, model))
        return catalog

    def save(self, path: StrPath, *, replace: bool = False) -> None:
        """Write the catalog atomically.

        Args:
            path: The `.pas` file.
            replace: Overwrite an existing file.
        """
        check_output(path, (SUFFIX,), replace)
        write_archive(path, self._archive)

    def describe(self) -> dict[str, Any]:
        """Return the classes, the estimates of accuracy and the model, as `info --json` prints."""
        counts = {
            path: (kind, int(count))
            for kind, part in (("base", self.images.base), ("novel", self.images.novel))
            for path, count in zip(part.paths, np.bincount(part.labels), strict=True)
        }
        classes = [
            {"name": name, "parent": parent, "kind": counts[path][0], "images": counts[path][1]}
            for name, parent, path in zip(self.names, self.parent_names, self._paths, strict=True)
        ]
        return {
            "version": VERSION,
            "width": self.width,
            "has_model": self.model is not None,
            "coarse_images": len(self.images.coarse),
            "is_trained_on_base": self.images.is_trained_on_base,
            **self._archive.attributes["description"],
            "classes": classes,
        }

    def predict(
        self,
        photos: StrPath | Sequence[StrPath] = (),
        *,
        queries: "StrPath | Store | None" = None,
        known_parents: bool = False,
        min_confidence: float = DEFAULT_MIN_CONFIDENCE,
        runners_up: int = 2,
        skip_unreadable: bool = False,
        threads: int | None = None,
    ) -> Predictions:
        """Name image files, or the queries of a store. No answer depends on another photo.

        Args:
            photos: Image files, and directories to search for them.
            queries: Instead of `photos`, a store that the catalog's model has embedded.
            known_parents: Let only the classes of a photo's parent compete. The parent is its
                coarse label in `queries`, or else the nearest of its directories that names one.
            min_confidence: The threshold of `Predictions.levels`.
            runners_up: The number of further classes per photo, at most 100.
            skip_unreadable: Leave out the files that cannot be decoded, instead of raising.
            threads: The number of threads; by default one per core.

        Returns:
            The classes and confidences of each photo.
        """
        check_prediction_options(runners_up, min_confidence)
        photos = [photos] if isinstance(photos, str | PathLike) else list(photos)
        if bool(photos) == (queries is not None):
            raise PasError("Pass either image files or directories, or a store as --queries.")
        if queries is None:
            if self.model is None:
                raise PasError(
                    "This catalog has no model, so it cannot read image files. Pass their "
                    "embeddings as --queries, or enroll with --model FILE.onnx."
                )
            ids, errors = np.array(list_photos(photos), np.dtypes.StringDType()), dict[int, str]()
            parents = np.full(len(ids), UNKNOWN, np.int32)
            blocks = embed_photos(self.model, ids.tolist(), errors, skip_unreadable, threads)
        else:
            if skip_unreadable:
                raise PasError("--skip-unreadable has no effect on --queries. Remove it.")
            stored = self.find_representation(queries)
            ids, errors, blocks = stored.store.ids("query"), {}, stored.blocks("query")
            parents = (
                self._read_parents(stored)
                if known_parents
                else np.full(len(ids), UNKNOWN, np.int32)
            )
        if known_parents:
            parents = find_directory_parents(ids, parents, self._parent_paths)
        options = runners_up, min_confidence, threads
        predictions = self._predict_blocks(ids, blocks, parents, *options)
        return predictions.remove_rows(list(errors)) if errors else predictions

    def predict_embeddings(
        self,
        embeddings: ArrayLike,
        parents: Sequence[str | None] | None = None,
        *,
        min_confidence: float = DEFAULT_MIN_CONFIDENCE,
        runners_up: int = 2,
        threads: int | None = None,
    ) -> Predictions:
        """Name embeddings from the catalog's model. Their `paths` are the row numbers.

        Args:
            embeddings: A (rows, width) array, normalized or not.
            parents: For each row, one of `parent_names`, or `None` to let all classes compete.
            min_confidence: As in `predict`.
            runners_up: As in `predict`.
            threads: As in `predict`.

        Returns:
            The classes and confidences of each row.
        """
        check_prediction_options(runners_up, min_confidence)
        rows = Embeddings.from_raw(embeddings, "`embeddings`").unit
        if rows.shape[1] != self.width or not len(rows):
            raise PasError(f"`embeddings` must have shape (rows, {self.width}), not {rows.shape}.")
        indices = np.full(len(rows), UNKNOWN, np.int32)
        if parents is not None:
            index_by_name = dict(zip(self.parent_names, self._scorer.parents.tolist(), strict=True))
            if len(parents) != len(rows) or set(parents) - {None, ""} - index_by_name.keys():
                raise PasError("`parents` must have one of `parent_names`, or None, for each row.")
            indices[:] = [index_by_name.get(name or "", UNKNOWN) for name in parents]
        blocks = np.split(rows, range(_ROWS_PER_BLOCK, len(rows), _ROWS_PER_BLOCK))
        ids = np.arange(len(rows)).astype(np.dtypes.StringDType())
        return self._predict_blocks(ids, blocks, indices, runners_up, min_confidence, threads)

    def find_representation(self, store: "StrPath | Store") -> "StoredRepresentation":
        """Find the representation that the catalog's model made.

        Args:
            store: A store, or its path.
        """
        from pas_eval.data.stored import find_representation

        description = self._archive.attributes["description"]
        return find_representation(store, description)

    @cached_property
    def images(self) -> EnrolledImages:
        """The embeddings that it was fitted to."""
        arrays, values = self._archive.arrays, dict(self._archive.attributes["images"])
        for name in PARTS:
            paths = tuple(map(tuple, values[name]))
            values[name] = LabelledRows(paths, arrays[f"{name}/rows"], arrays[f"{name}/labels"])
        return EnrolledImages(**values)

    @property
    def model(self) -> bytes | None:
        """The ONNX model, if it has one."""
        return self._archive.model

    def _load_archive(self, archive: Archive) -> None:
        self._archive = archive
        if self.images.is_trained_on_base:  # No fold holds a base image out of the model.
            archive.attributes["description"]["estimates"]["base"] = None
        self._scorer = Scorer(*(archive.arrays[f"scorer/{field.name}"] for field in fields(Scorer)))
        self._calibration = Calibration(**archive.attributes["calibration"])
        self._paths = self.images.classes
        self._parent_paths = list_parents(self._paths)
        self.names, parent_names = map(_format_names, (self._paths, self._parent_paths))
        self.parent_names = tuple(np.array([*parent_names, ""], object)[self._scorer.parents])
        self.model_digest: str | None = archive.attributes["description"]["model_digest"]
        self.width = len(self._scorer.centre)

    def _read_parents(self, stored: "StoredRepresentation") -> Labels:
        from pas_eval.data.path_labels import create_path_matcher

        match_parent = create_path_matcher(self._parent_paths)
        label_map = np.array(list(map(match_parent, stored.store.taxonomy.paths)), np.int32)
        return map_labels(stored.store.coarse("query"), label_map)

    def _predict_blocks(
        self,
        ids: Strings,
        blocks: Iterable[Floats],
        parents: Labels,
        runners_up: int,
        min_confidence: float,
        threads: int | None,
    ) -> Predictions:
        count = min(1 + runners_up, len(self.names))

        def attach_parents() -> Iterable[tuple[Floats, Labels]]:
            start = 0
            for block in blocks:
                yield block, parents[start : (start := start + len(block))]

        def predict_block(task: tuple[Floats, Labels]) -> tuple[Labels, Floats, Floats, Floats]:
            matches = self._scorer.match_photos(task[0], count, task[1])
            confidence, parent_confidence = self._calibration.compute_probabilities(
                matches, task[1] != UNKNOWN
            )
            classes, scores = matches.classes[:, :count].copy(), matches.scores[:, 0].copy()
            return classes, confidence[:, :count].copy(), scores, parent_confidence

        with create_executor(threads) as executor:
            chunks = list(executor.map(predict_block, attach_parents()))
        classes, confidence, score, parent_confidence = map(
            np.concatenate, zip(*chunks, strict=True)
        )
        return Predictions(
            ids,
            self.names,
            classes,
            confidence,
            score,
            self._archive.attributes["description"]["calibrated"],
            self.parent_names,
            parent_confidence,
            min_confidence,
        )


def _format_names(paths: Sequence[tuple[str, ...]]) -> tuple[str, ...]:
    """Each path's last name if that is unique among `paths`, and otherwise all its names."""
    return Taxonomy(tuple(paths)).names
