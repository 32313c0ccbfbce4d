"""`discover`: sorts each parent's coarse images into clusters."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from threadpoolctl import ThreadpoolController

from pas_eval.curation.base_evidence import measure_sibling_separation
from pas_eval.curation.clustering_accuracy import ClusteringScore, score_clusters
from pas_eval.curation.coarse_images import open_coarse_images
from pas_eval.curation.discovery_result import Discovery
from pas_eval.curation.parent_clustering import ParentClusters, cluster_parent
from pas_eval.curation.results import Cluster
from pas_eval.data.stored import select_representation
from pas_eval.kernels.parallel import create_executor
from pas_store.reader import Store
from pas_store.utils.errors import PasError, check_range, format_name_list
from pas_store.utils.files import StrPath

NO_PARENT_NAME = "(no parent)"
_MIN_SIBLING_SEPARATION = 0.45
_MAX_LISTED_PARENTS = 10


def discover_classes(
    features: StrPath | Store = "store.zarr",
    representation: str | None = None,
    *,
    seed: int = 0,
    threads: int | None = None,
) -> Discovery:
    """Sort each parent's coarse images into clusters, whose number is estimated.

    Images with no parent are clustered together. Withheld labels only score the finished clusters.

    Args:
        features: A store with a coarse split. Its base split is optional.
        representation: The representation's name, if the store has several.
        seed: The seed of the samples and of k-means.
        threads: The thread count. The default is one per core. Results do not depend on it.
    """
    check_range("seed", seed, 0, 2**32 - 1)
    stored = select_representation(features, representation)
    with create_executor(threads) as executor, open_coarse_images(stored) as images:
        is_visible = stored.visibility("coarse").image
        indices_by_parent = {
            parent: indices[is_visible[indices]]
            for parent, indices in images.group_by_parent().items()
            if is_visible[indices].any()
        }
        if not indices_by_parent:
            raise PasError(
                f"Representation {stored.name!r} hides every coarse image. Select another with "
                "--representation."
            )
        controller = ThreadpoolController()

        def find_clusters(parent: int) -> ParentClusters:
            # OpenMP's limit, which k-means obeys, applies only to the thread that sets it.
            with controller.limit(limits=1, user_api="openmp"):
                return cluster_parent(images, parent, indices_by_parent[parent], seed)

        results = list(executor.map(find_clusters, indices_by_parent))
        separation = measure_sibling_separation(stored)

    groups = list(zip(indices_by_parent.values(), results, strict=True))
    clusters: list[Cluster] = []
    cluster_indices = np.zeros(len(is_visible), np.int32)
    for indices, result in groups:
        cluster_indices[indices] = len(clusters) + result.labels
        clusters += result.clusters
    if _is_too_low(separation):
        clusters = [replace(cluster, is_reliable=False) for cluster in clusters]
    score = None
    if not stored.saw_withheld and (withheld := stored.store.withheld()) is not None:
        score = score_clusters([(result.labels, withheld[indices]) for indices, result in groups])
    notes = tuple(_generate_notes(clusters, separation, score))
    if stored.saw_withheld:
        notes += (f"{stored.name!r} was trained on the withheld labels, so it is not scored.",)
    ids, cluster_indices = images.ids[is_visible], cluster_indices[is_visible]
    return Discovery(stored.name, tuple(clusters), ids, cluster_indices, separation, score, notes)


def _is_too_low(separation: float | None) -> bool:
    return separation is not None and separation < _MIN_SIBLING_SEPARATION


def _generate_notes(
    clusters: Sequence[Cluster], separation: float | None, score: ClusteringScore | None
) -> Iterator[str]:
    def format_parents(parents: set[str]) -> str:
        return format_name_list(
            (parent or NO_PARENT_NAME for parent in parents), _MAX_LISTED_PARENTS
        )

    parents = {cluster.parent for cluster in clusters}
    divided_parents = {cluster.parent for cluster in clusters if cluster.cluster > 1}
    distinct_clusters = [cluster for cluster in clusters if cluster.is_reliable]
    yield (
        f"Images: {sum(cluster.size for cluster in clusters):,}. Parents: {len(parents):,}. "
        f"Clusters: {len(clusters):,}, with {len(distinct_clusters):,} distinct (stable and "
        "separate)."
    )
    if _is_too_low(separation):
        yield (
            "No cluster is marked distinct, because this representation barely separates the base "
            f"classes of one parent ({separation:.2f}, where {_MIN_SIBLING_SEPARATION} is "
            "required). Its clusters probably reflect backgrounds or viewpoints."
        )
    elif indistinct_parents := divided_parents - {cluster.parent for cluster in distinct_clusters}:
        yield f"No distinct clusters in: {format_parents(indistinct_parents)}."
    if undivided_parents := parents - divided_parents:
        yield (
            "Not divided, so either one class or several that the representation does not "
            f"separate: {format_parents(undivided_parents)}."
        )
    if separation is None and distinct_clusters:
        yield "No parent has two base classes to test the representation on."
    if distinct_clusters:
        yield "A distinct cluster may be a class, a background, a viewpoint or one photo shoot."
    if score:
        yield (
            f"Clustering accuracy: {score.accuracy:.1f}% on the {score.image_count:,} images with "
            f"a withheld label. True classes: {score.class_count:,}."
        )
