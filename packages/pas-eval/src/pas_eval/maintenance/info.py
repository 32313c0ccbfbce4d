"""Describes a store without reading its embeddings."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from pas_eval.prediction.catalog.archive import SUFFIX
from pas_eval.prediction.catalog.catalog import Catalog
from pas_store.reader import Store, StoredRepresentation, open_store
from pas_store.schema import VERSION
from pas_store.taxonomy import UNKNOWN
from pas_store.utils.errors import PasError
from pas_store.utils.files import StrPath
from pas_store.utils.parsing import split_values


def info(
    features: StrPath | Store = "store.zarr", representations: str | Sequence[str] | None = None
) -> dict[str, Any]:
    """Describe a store without reading its embeddings.

    Args:
        features: The store, or its path or URL, or the path of a catalog.
        representations: Names, as a list or comma-separated. The default is all.

    Returns:
        Its splits, class sets and representations, as `--json` prints them. For a catalog,
        the result of `Catalog.describe`.
    """
    if not isinstance(features, Store) and Path(features).suffix.lower() == SUFFIX:
        if representations:
            raise PasError("--representation has no effect on a catalog. Remove it.")
        return Catalog(features).describe()
    store = open_store(features)
    return {
        "path": str(store.path),
        "version": VERSION,
        "digest": store.digest,
        "source": store.source,
        "ranks": list(store.taxonomy.ranks),
        "splits": {name: _describe_split(store, name) for name in store.splits},
        "class_sets": {name: len(members) for name, members in store.class_sets.items()},
        "representations": {
            name: _describe_representation(store[name])
            for name in split_values(representations) or store.representations
        },
    }


def _describe_split(store: Store, name: str) -> dict[str, Any]:
    fine, coarse = store.fine(name), store.coarse(name)
    sizes = np.unique(fine[fine != UNKNOWN], return_counts=True)[1].tolist()
    return {
        "rows": store.splits[name],
        "classes": len(sizes),
        "parents": len(np.unique(coarse[coarse != UNKNOWN])),
        "smallest_class": min(sizes, default=None),
        "largest_class": max(sizes, default=None),
    }


def _describe_representation(stored: StoredRepresentation) -> dict[str, Any]:
    return {
        "digest": stored.digest,
        "width": stored.width,
        "splits": stored.splits,
        "model_digest": stored.model_digest,
        "model_file": stored.model_location and str(stored.model_location),
        "provenance": asdict(stored.provenance),
    }
