"""Format version 1: the attribute or array that stores each field of a layout or representation."""

import re
from dataclasses import asdict
from typing import Any

import numpy as np

from pas_store.layout import SPLITS, Layout
from pas_store.representation import Representation
from pas_store.sealed import Arrays

FORMAT = "pas-store"
VERSION = 1
REPRESENTATIONS = "representations"
REPLACED = "replaced"

_ROW_DIMENSIONS = ("row",)
_VALID_NAME = re.compile(r"[A-Za-z0-9]([A-Za-z0-9._+-]{0,98}[A-Za-z0-9_+-])?")


def is_valid_name(name: str) -> bool:
    """Return whether `name` can name a representation."""
    return bool(_VALID_NAME.fullmatch(name)) and name != "zarr.json"


def encode_layout(layout: Layout) -> tuple[dict[str, Any], Arrays]:
    """Return the attributes and arrays of the root group."""
    arrays: Arrays = {}
    if paths := layout.taxonomy.paths:
        names = np.array([path[-1] for path in paths], np.dtypes.StringDType())
        arrays["taxonomy/name"] = ("node",), names
        arrays["taxonomy/parent"] = ("node",), layout.taxonomy.parents
    for name, split in layout.splits.items():
        arrays[f"splits/{name}/id"] = _ROW_DIMENSIONS, split.id
        arrays[f"splits/{name}/fine"] = _ROW_DIMENSIONS, split.fine
        arrays[f"splits/{name}/coarse"] = _ROW_DIMENSIONS, split.coarse
    if layout.withheld is not None:
        arrays["withheld/fine"] = _ROW_DIMENSIONS, layout.withheld
    attributes = {
        "format": FORMAT,
        "version": VERSION,
        "source": dict(layout.source),
        "ranks": layout.taxonomy.ranks,
        "splits": [name for name in SPLITS if name in layout.splits],
        "class_sets": [
            {"name": name, "classes": members.tolist()}
            for name, members in layout.class_sets.items()
        ],
    }
    return attributes, arrays


def encode_representation(
    representation: Representation, store_digest: str
) -> tuple[dict[str, Any], Arrays]:
    """Return the attributes and arrays of the group of `representation`."""
    arrays: Arrays = {}
    for split, embeddings in representation.embeddings.items():
        arrays[f"{split}/embedding"] = ("row", "width"), embeddings.unit
        arrays[f"{split}/norm"] = _ROW_DIMENSIONS, embeddings.norm
    for split, visibility in representation.visibility.items():
        arrays |= {
            f"{split}/visible_{key}": (_ROW_DIMENSIONS, column)
            for key, column in vars(visibility).items()
        }
    for split, guesses in representation.guesses.items():
        arrays |= {
            f"{split}/guess_{key}": (_ROW_DIMENSIONS, column)
            for key, column in vars(guesses).items()
        }
    for split, overlap in representation.overlap.items():
        arrays |= {
            f"{split}/{key}": (_ROW_DIMENSIONS, column) for key, column in vars(overlap).items()
        }
    for name, data in representation.head.items():
        arrays[f"head/{name}"] = tuple(f"{name}_{axis}" for axis in range(data.ndim)), data
    if representation.head_classes is not None:
        arrays["head_classes"] = ("head_class",), representation.head_classes
    attributes = {
        "store_digest": store_digest,
        "splits": [name for name in SPLITS if name in representation.embeddings],
        "width": next(iter(representation.embeddings.values())).unit.shape[1],
        "provenance": asdict(representation.provenance),
        "model_digest": representation.model_digest,
        "model_file": representation.model_file,
        "rank": representation.rank,
        "saw_withheld": representation.saw_withheld,
        "classifier": representation.classifier,
        "shots": representation.shots,
    }
    return attributes, arrays
