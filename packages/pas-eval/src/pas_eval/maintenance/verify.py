"""Reads an entire store to detect corruption."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from pas_eval.kernels.parallel import create_executor
from pas_store.reader import Store, open_store
from pas_store.utils.errors import DamagedStoreError
from pas_store.utils.files import StrPath
from pas_store.utils.parsing import split_values


@dataclass(frozen=True)
class Finding:
    """The result of checking one part of a store.

    Attributes:
        representation: The representation's name, or `None` for the labels that all share.
        damage: The first error that was detected, or `None`.
        note: A remark that is not an error, such as a missing model file.
    """

    representation: str | None
    damage: str | None = None
    note: str | None = None


def verify(
    features: StrPath | Store = "store.zarr", representations: str | Sequence[str] | None = None
) -> list[Finding]:
    """Check every array and every model file against its checksums.

    Args:
        features: The store, or its path or URL.
        representations: Names, as a list or comma-separated. The default is all.

    Returns:
        A `Finding` for the labels, then one for each representation.

    Raises:
        PasError: If the store cannot be opened.
    """
    store = open_store(features)
    names = split_values(representations) or store.representations
    checks: dict[str | None, Callable[[], str | None]] = {None: store.check}
    checks |= {name: partial(_check_representation, store, name) for name in names}
    with create_executor(None) as executor:
        return list(executor.map(lambda item: _run_check(*item), checks.items()))


def _run_check(name: str | None, check: Callable[[], str | None]) -> Finding:
    try:
        return Finding(name, note=check())
    except DamagedStoreError as error:
        return Finding(name, str(error))


def _check_representation(store: Store, name: str) -> str | None:
    (stored := store[name]).check()
    if model_file := stored.open_model_file():
        model_file.close()
    elif stored.model_location:
        return f"{stored.model_location} is absent, so it can be scored but cannot embed images."
    return None
