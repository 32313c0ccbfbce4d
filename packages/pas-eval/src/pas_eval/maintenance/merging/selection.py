"""Selects the representation of one model in each store."""

from collections.abc import Sequence

from pas_store.reader import Store, StoredRepresentation
from pas_store.utils.errors import PasError, create_unknown_name_error


def select_representations(stores: Sequence[Store], names: list[str]) -> list[StoredRepresentation]:
    """Return one representation of each store, all with the same model digest and width.

    A store that has any of `names` is limited to those. Other stores are matched by digest.
    """
    names_by_store = [store.list_representations(names) for store in stores]
    all_names = {name for store_names in names_by_store for name in store_names}
    if unknown_names := set(names) - all_names:
        raise create_unknown_name_error("representation", min(unknown_names), sorted(all_names))
    candidates = [
        _open_candidates(store, [name for name in store_names if name in names] or store_names)
        for store, store_names in zip(stores, names_by_store, strict=True)
    ]
    common_models = set(map(_get_model_key, candidates[0]))
    for store, store_candidates in zip(stores, candidates, strict=True):
        if common_models.isdisjoint(map(_get_model_key, store_candidates)):
            expected = [c for c in candidates[0] if _get_model_key(c) in common_models]
            raise PasError(
                f"{stores[0].path} ({_describe_models(expected)}) and {store.path} "
                f"({_describe_models(store_candidates)}) were not made by the same model. Embed "
                "both with the same --model, or import both with the same --model-digest."
            )
        common_models &= set(map(_get_model_key, store_candidates))
    selected = []
    for store, store_candidates in zip(stores, candidates, strict=True):
        matches = [c for c in store_candidates if _get_model_key(c) in common_models]
        if len(matches) > 1:
            raise PasError(
                f"Several representations of {store.path} match. Select one with "
                f"--representation: {', '.join(match.name for match in matches)}."
            )
        selected += matches
    return selected


def _open_candidates(store: Store, names: list[str]) -> list[StoredRepresentation]:
    if candidates := [stored for name in names if (stored := store[name]).model_digest]:
        return candidates
    raise PasError(
        f"{store.path} declares no model digest for {', '.join(names) or 'any representation'}, "
        "so its embeddings may not be comparable with the others. Import every store's embeddings "
        "with the same --model-digest."
    )


def _get_model_key(stored: StoredRepresentation) -> tuple[str | None, int]:
    return stored.model_digest, stored.width


def _describe_models(candidates: list[StoredRepresentation]) -> str:
    return "; ".join(
        f"{stored.name}: digest {stored.model_digest!s:.24}, width {stored.width}"
        for stored in candidates
    )
