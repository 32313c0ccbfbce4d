from contextlib import closing
from pathlib import Path

import numpy as np

from pas_store.utils.record_cache import RecordCache

RECORDS = {bytes([index]) * 32: bytes([index, 1]) * 40 * index for index in range(1, 40)}


def write_records():
    with closing(RecordCache(path := Path("cache/records.sqlite"))) as cache:
        cache.write(RECORDS.items())
    return path


def test_read_returns_values_in_key_order_and_none_for_absent_keys():
    keys = [*reversed(RECORDS), b"absent"] * 20
    with closing(RecordCache(write_records())) as cache:
        assert cache.read(keys) == list(map(RECORDS.get, keys))


def test_damage_never_changes_a_value_and_is_repaired_by_writing():
    content, rng, missing_count = (
        (path := write_records()).read_bytes(),
        np.random.default_rng(0),
        0,
    )
    offsets = [*range(0, 130, 3), *range(3900, 4200, 7), *rng.integers(len(content), size=60)]
    for offset in offsets:
        damaged = bytearray(content)
        damaged[offset] ^= 0xA5
        path.write_bytes(damaged if offset % 10 else content[:offset])
        with closing(RecordCache(path)) as cache:
            values = dict(zip(RECORDS, cache.read(list(RECORDS)), strict=True))
            assert all(value in (None, RECORDS[key]) for key, value in values.items())
            missing_count += None in values.values()
            cache.write(RECORDS.items())
            assert cache.read(list(RECORDS)) == list(RECORDS.values()), offset
    assert missing_count > len(offsets) / 3
