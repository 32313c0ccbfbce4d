"""Detection of damaged and concurrently replaced groups."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from pas_store import DamagedStoreError, Store
from support import add_test_representation, create_arrays, flip_middle_bit

ARRAY_PATH = Path("s.zarr/representations/x/query/embedding")
CHUNK_PATH = ARRAY_PATH / "c/0/0"


def replace_text(file, old, new):
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))


def read_store():
    store = Store("s.zarr")
    return store.taxonomy, store.ids("query"), store.fine("query"), store["x"].raw("query")


DAMAGE_FUNCTIONS = {
    "flipped bit": lambda: flip_middle_bit(CHUNK_PATH),
    "flipped label": lambda: flip_middle_bit(Path("s.zarr/splits/query/fine/c/0")),
    "flipped name": lambda: flip_middle_bit(Path("s.zarr/taxonomy/name/c/0")),
    "missing chunk": CHUNK_PATH.unlink,
    "missing array": lambda: shutil.rmtree(ARRAY_PATH),
    "truncated chunk": lambda: CHUNK_PATH.write_bytes(CHUNK_PATH.read_bytes()[:100]),
    "empty chunk": lambda: CHUNK_PATH.write_bytes(b""),
    "another array's chunk": lambda: shutil.copy(
        "s.zarr/splits/query/coarse/c/0", "s.zarr/splits/query/fine/c/0"
    ),
    "edited shape": lambda: replace_text(ARRAY_PATH / "zarr.json", "84,", "80,"),
    "edited byte order": lambda: replace_text(ARRAY_PATH / "zarr.json", "little", "big"),
    "edited attribute": lambda: replace_text(
        ARRAY_PATH.parents[1] / "zarr.json", '"test"', '"pas"'
    ),
    "edited class set": lambda: replace_text(Path("s.zarr/zarr.json"), "novel-seen", "seen"),
    "infinite number": lambda: replace_text(ARRAY_PATH.parents[1] / "zarr.json", '"test"', "1e999"),
    "truncated metadata": lambda: (ARRAY_PATH / "zarr.json").write_text("{"),
    "truncated root": lambda: Path("s.zarr/zarr.json").write_text("{"),
}


@pytest.mark.parametrize("damage", DAMAGE_FUNCTIONS)
def test_damage_raises_damaged_store_error(damage):
    add_test_representation("s.zarr")
    read_store()
    DAMAGE_FUNCTIONS[damage]()
    with pytest.raises(DamagedStoreError, match=r"s\.zarr.* is damaged"):
        read_store()


def test_error_names_the_missing_chunk():
    arrays = create_arrays(parents=1, sizes={"base": 1, "coarse": 1, "reference": 1, "query": 1500})
    stored = add_test_representation("s.zarr", arrays=arrays)
    assert np.isfinite(stored.embeddings("query")).all()
    (ARRAY_PATH / "c/1/0").unlink()
    with pytest.raises(DamagedStoreError, match="query/embedding is missing chunk 'c/1/0'"):
        stored.embeddings("query")


def test_representation_copied_from_another_store_is_rejected():
    add_test_representation("s.zarr")
    add_test_representation("other.zarr", "y", create_arrays(parents=5))
    shutil.copytree("other.zarr/representations/y", "s.zarr/representations/y")
    with pytest.raises(DamagedStoreError, match="another store"):
        Store("s.zarr")["y"]


def test_damaged_representation_can_be_replaced():
    add_test_representation("s.zarr")
    (ARRAY_PATH.parents[1] / "zarr.json").unlink()
    assert add_test_representation("s.zarr", replace=True).embeddings("query").shape == (84, 12)


def test_replacement_during_read_is_not_reported_as_damage():
    stale_representation = add_test_representation("s.zarr")
    add_test_representation("s.zarr", arrays=create_arrays(seed=1), replace=True)
    with pytest.raises(DamagedStoreError, match=r"replaced .* Run the command again"):
        stale_representation.embeddings("query")


def test_recovery_hint_does_not_depend_on_store_path():
    add_test_representation("representations/s.zarr")
    flip_middle_bit("representations" / CHUNK_PATH)
    flip_middle_bit(Path("representations/s.zarr/splits/query/fine/c/0"))
    store = Store("representations/s.zarr")
    with pytest.raises(DamagedStoreError, match="recreate it in a new store"):
        store.check()
    with pytest.raises(DamagedStoreError, match="recreate it with --replace"):
        store["x"].check()
