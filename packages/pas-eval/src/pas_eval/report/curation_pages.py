"""Renders the self-contained HTML pages of `suggest`, `discover` and `audit`."""

import base64
import hashlib
import json
from collections.abc import Mapping, Sequence
from importlib.resources import files

from pas_eval.curation.results import Annotation, Cluster, LabelIssue, LabelRequest, NearCopy
from pas_eval.report.rendering import render_gallery, render_template
from pas_eval.report.thumbnails import ImageLocator
from pas_store.partitioning import group_by

_MAX_NEIGHBOUR_COUNT = 8
_ANNOTATION_SCRIPTS = ("csv.js", "session.js", "names.js", "view.js", "rename.js", "controls.js")


def render_annotation_page(
    requests: Sequence[LabelRequest],
    annotations: Sequence[Annotation],
    classes_by_parent: Mapping[str, Sequence[str]],
    images: ImageLocator,
) -> str:
    """Render the page on which an expert labels `requests` and saves `annotations.csv`.

    Args:
        requests: The images to label, in order.
        annotations: Those of earlier rounds, which the saved file also contains.
        classes_by_parent: The known classes of each parent.
        images: Provides the photos.

    Returns:
        The HTML.
    """
    neighbour_lists = [request.neighbours[:_MAX_NEIGHBOUR_COUNT] for request in requests]
    # Mappings are passed as pairs, because a JavaScript object has inherited keys.
    task = {
        "requests": [
            {
                "id": request.id,
                "parent": request.parent,
                "likelyClasses": list(request.likely_classes),
                "neighbours": [vars(neighbour) for neighbour in neighbours],
            }
            for request, neighbours in zip(requests, neighbour_lists, strict=True)
        ],
        "annotations": [vars(annotation) for annotation in annotations],
        "classesByParent": [(key, list(names)) for key, names in sorted(classes_by_parent.items())],
    }
    uris = images.encode_images(
        (request.id for request in requests),
        (neighbour.id for neighbours in neighbour_lists for neighbour in neighbours),
    )
    # The key excludes the photos, so that the work survives rendering again with --images.
    storage_key = f"pas-annotations-{hashlib.sha256(json.dumps(task).encode()).hexdigest()}"
    directory = files("pas_eval.report") / "templates" / "annotation"
    script = "\n".join((directory / name).read_text("utf-8") for name in _ANNOTATION_SCRIPTS)
    return render_template(
        "annotation/page.html",
        task=task | {"storageKey": storage_key, "images": list(uris.items())},
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def render_cluster_page(
    clusters: Sequence[Cluster], notes: Sequence[str], images: ImageLocator
) -> str:
    """Render the clusters of each parent, with their typical images.

    Args:
        clusters: The clusters of all parents.
        notes: Paragraphs for the top of the page.
        images: Provides the photos.

    Returns:
        The HTML.
    """
    uris = images.encode_images((), (key for cluster in clusters for key in cluster.typical_ids))
    clusters_by_parent = group_by(clusters, lambda cluster: cluster.parent)
    return render_gallery("clusters.html", uris, clusters_by_parent=clusters_by_parent, notes=notes)


def render_audit_page(
    issues: Sequence[LabelIssue], copies: Sequence[NearCopy], images: ImageLocator
) -> str:
    """Render the doubtful labels and the near copies.

    Args:
        issues: The labels to show, in order.
        copies: The pairs to show, in order.
        images: Provides the photos.

    Returns:
        The HTML.
    """
    small_ids = [neighbour.id for issue in issues for neighbour in issue.neighbours]
    small_ids += [key for pair in copies for key in (pair.id, pair.other_id)]
    uris = images.encode_images((issue.id for issue in issues), small_ids)
    return render_gallery("audit.html", uris, issues=issues, copies=copies)
