"""Builds `EvaluationData` from a store."""

import logging
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from pas_eval.data.base_split import BaseSplit, collect_class_parents
from pas_eval.data.class_sets import select_class_sets
from pas_eval.data.evaluation_data import EvaluationData, FeatureReader, Origin, Pool
from pas_eval.data.path_labels import create_path_matcher
from pas_store.labels import fold_name
from pas_store.reader import Store, StoredRepresentation, open_store
from pas_store.representation import Provenance
from pas_store.taxonomy import UNKNOWN, ClassPath, Labels, map_labels
from pas_store.utils.errors import PasError, format_name_list
from pas_store.utils.files import StrPath

_UNTRAINED_METHODS = ("embed", "import")

_log = logging.getLogger("pas_eval")


def build_data_from_store(
    store: Store, names: list[str], pool: Store | None = None, validation: bool = False
) -> EvaluationData:
    """Open the representations `names`, restricted to the classes of the store's class sets.

    Without `names`, it opens all representations that have a match in `pool`. `validation` selects
    the validation classes instead of the reported ones.
    """
    if not (names or store.representations):
        raise PasError(f"{store.path} has no representations. Add one with `pas-train fit`.")
    splits = ["reference", "query"] if "query" in store.splits else ["reference"]
    fine = {split: store.fine(split) for split in splits}
    if not (class_sets := select_class_sets(store.class_sets, validation)):
        raise PasError(f"{store.path} has no labelled novel classes to score.")
    nodes = np.unique(np.concatenate(list(class_sets.values())))
    class_indices = np.full(len(store.taxonomy.paths), UNKNOWN, np.int32)
    class_indices[nodes] = np.arange(len(nodes))
    labels = {split: map_labels(column, class_indices) for split, column in fine.items()}
    parents = get_class_parents(store, labels["reference"], len(nodes))
    node_names = store.taxonomy.names
    pairs = _select_pairs(store, pool or store, names)
    base_classes = _match_base_classes(store, nodes, pool or store)
    pool_digests = {stored.name: trained.digest for stored, trained in pairs}
    return EvaluationData(
        names=tuple(node_names[node] for node in nodes),
        parents=tuple(None if node == UNKNOWN else node_names[node] for node in parents),
        sets={name: tuple(class_indices[members].tolist()) for name, members in class_sets.items()},
        labels=labels,
        read_ids=store.ids,
        representations=[
            replace(
                create_store_reader(stored, parents, trained),
                base_class_indices=base_classes,
                read_base_split=partial(_read_base_split, trained, base_classes),
            )
            for stored, trained in pairs
        ],
        unlabelled_queries=np.flatnonzero(fine.get("query", nodes[:0]) == UNKNOWN),
        description=_describe_store(store),
        pool_description=_describe_store(pool) | {"representations": pool_digests} if pool else {},
    )


def match_representations(
    store: Store, other_store: Store, name: str | None
) -> tuple[StoredRepresentation, StoredRepresentation]:
    """Return the representations of `store` and `other_store` that have the same model digest.

    `name` selects the one of `store`, and is required if several match.
    """
    pairs = _list_matches(store, other_store, [name] if name else store.representations)
    if len(pairs) > 1:
        choices = ", ".join(stored.name for stored, _ in pairs)
        raise PasError(
            f"Several representations match. Select one with --representation: {choices}."
        )
    return pairs[0]


def describe_model(stored: StoredRepresentation) -> dict[str, Any]:
    """The attributes by which `find_representation` recognises the model of `stored`."""
    return {
        "representation": stored.name,
        "representation_digest": stored.digest,
        "model_digest": stored.model_digest,
        "width": stored.width,
    }


def find_representation(features: StrPath | Store, model: dict[str, Any]) -> StoredRepresentation:
    """Find the representation of `features` that has a catalog's `model`."""
    store = open_store(features)
    for stored in map(store.__getitem__, store.list_representations([model["representation"]])):
        is_same_model = stored.model_digest and stored.model_digest == model["model_digest"]
        if stored.digest == model["representation_digest"] or (
            is_same_model and stored.width == model["width"]
        ):
            return stored
    raise _create_model_mismatch_error(store, "the catalog")


def select_representation(features: StrPath | Store, name: str | None) -> StoredRepresentation:
    """The representation `name`. The default is the frozen one, or else that of PAS+ or PAS.

    One that was trained on withheld labels is never the default.
    """
    store = open_store(features)
    if name:
        return store[name]
    candidates = [store[name] for name in store.representations]
    candidates = [stored for stored in candidates if not stored.saw_withheld]
    frozen = [stored for stored in candidates if not is_trained_on_store(stored.provenance)]
    students = [[c for c in candidates if c.provenance.method == m] for m in ("pas-plus", "pas")]
    if len(matches := next(filter(None, [frozen, *students]), candidates)) == 1:
        return matches[0]
    raise PasError(f"Select one with --representation: {', '.join(store.representations)}.")


def get_class_parents(store: Store, labels: Labels, class_count: int) -> Labels:
    """Return each class's coarse label, given each reference's class index (or -1) in `labels`."""
    return collect_class_parents(labels, store.coarse("reference"), class_count)


def create_store_reader(
    stored: StoredRepresentation, parents: Labels, trained: StoredRepresentation | None = None
) -> FeatureReader:
    """Create the reader of `stored`. The pool and head come from `trained`, in any store."""
    trained, provenance = trained or stored, stored.provenance
    paths = stored.store.taxonomy.paths
    parents = map_labels(parents, trained.store.taxonomy.labels(paths))

    def iter_pools(raw: bool) -> Iterator[Pool]:
        for split in ("base", "coarse"):
            if split in trained.store.splits:
                is_visible = trained.visibility(split).image
                rows = trained.raw(split) if raw else trained.embeddings(split)
                pool = Pool(rows, *trained.visible_labels(split))
                yield pool if is_visible.all() else pool.take(is_visible)

    return FeatureReader(
        Origin(
            stored.name,
            stored.digest,
            provenance.method,
            provenance.seed,
            provenance.settings,
            trained.classifier,
            trained.shots,
        ),
        lambda split, raw: stored.raw(split) if raw else stored.embeddings(split),
        iter_pools,
        trained.store.taxonomy.map_to_rank(parents, trained.rank),
        trained.head,
        stored.blocks,
        stored.width,
        lambda: {split: rows for split in stored.splits if (rows := stored.read_overlap(split))},
        stored.saw_withheld or trained.saw_withheld,
    )


def _describe_store(store: Store) -> dict[str, Any]:
    return {
        "path": str(store.path),
        "digest": store.digest,
        "source": store.source,
        "ranks": list(store.taxonomy.ranks),
    }


def _list_matches(
    store: Store, other_store: Store, names: list[str]
) -> list[tuple[StoredRepresentation, StoredRepresentation]]:
    """Pair those of `names` that have a match in `other_store` with it. One must have a match."""
    candidates = [store[name] for name in names]
    if candidates and other_store.path.resolve() == store.path.resolve():
        return [(stored, stored) for stored in candidates]
    others = [other_store[name] for name in other_store.list_representations(names)]
    others_by_model = {(other.model_digest, other.width): other for other in others}
    pairs = [
        (stored, other)
        for stored in candidates
        if stored.model_digest
        and (other := others_by_model.get((stored.model_digest, stored.width)))
    ]
    if not pairs:
        raise _create_model_mismatch_error(store, str(other_store.path))
    return pairs


def _create_model_mismatch_error(store: Store, other_name: str) -> PasError:
    return PasError(
        f"{store.path} and {other_name} were not made by the same model, so their embeddings "
        "cannot be compared. Embed both with the same --model, or import both with the same "
        "--model-digest."
    )


def _select_pairs(
    store: Store, pool: Store, names: list[str]
) -> list[tuple[StoredRepresentation, StoredRepresentation]]:
    """Pair each of `names` with its match in `pool`. Without `names`, skip those that have none."""
    candidates = names or store.representations
    pairs = _list_matches(store, pool, candidates)
    if unmatched_names := set(candidates) - {stored.name for stored, _ in pairs}:
        description = f"{pool.path} has no embeddings by the model of"
        description += f" {format_name_list(sorted(unmatched_names))}"
        if names:
            raise PasError(f"{description}. Select other representations, or another --pool.")
        _log.warning(f"{description}, so only the other representations are scored.")
    return pairs


def _match_base_classes(store: Store, nodes: Labels, pool: Store) -> Labels:
    """Return the base class of `pool` that each of the classes `nodes` of `store` is, or -1.

    A class matches by its name in any spelling, unless its parent differs.
    """
    matches = np.full(len(nodes), UNKNOWN, np.int32)
    if "base" not in pool.splits or pool.digest == store.digest:
        return matches
    base_nodes = np.setdiff1d(pool.fine("base"), [UNKNOWN])
    base_paths = [pool.taxonomy.paths[node] for node in base_nodes]
    match_path = create_path_matcher(base_paths)
    for c, node in enumerate(nodes):
        index = match_path(path := store.taxonomy.paths[node])
        if index != UNKNOWN and not _has_other_parent(path, base_paths[index]):
            matches[c] = base_nodes[index]
    return matches


def _has_other_parent(path: ClassPath, other_path: ClassPath) -> bool:
    return min(len(path), len(other_path)) > 1 and fold_name(path[-2]) != fold_name(other_path[-2])


def _read_base_split(trained: StoredRepresentation, scored_classes: Labels) -> BaseSplit | None:
    if "base" not in trained.splits:
        return None
    store, taxonomy = trained.store, trained.store.taxonomy
    classes, class_count = store.fine("base"), len(taxonomy.paths)
    parents = collect_class_parents(classes, store.coarse("base"), class_count)
    return BaseSplit(
        store.ids("base"),
        classes,
        trained.visibility("base"),
        lambda raw: trained.raw("base") if raw else trained.embeddings("base"),
        is_trained_on_store(trained.provenance),
        scored_classes,
        taxonomy.paths,
        taxonomy.names,
        [None if node == UNKNOWN else taxonomy.names[node] for node in parents],
        collect_class_parents(classes, trained.visible_labels("base")[1], class_count),
    )


def is_trained_on_store(provenance: Provenance) -> bool:
    """Return whether the model was trained on base rows of the store, or of any merged into it."""
    inputs = provenance.details.get("inputs") or [
        {**provenance.details, "method": provenance.method}
    ]
    return any(x.get("is_trained", x["method"] not in _UNTRAINED_METHODS) for x in inputs)
