"""Reads a store. Arrays are loaded on demand, and their checksums are verified on every read."""

from pas_store.reader.store import Store, get_models_directory, get_staging_directory, open_store
from pas_store.reader.stored_representation import StoredRepresentation

__all__ = [
    "Store",
    "StoredRepresentation",
    "get_models_directory",
    "get_staging_directory",
    "open_store",
]
