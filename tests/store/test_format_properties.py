"""Property test: any representation round-trips through a store."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from pas_store import (
    SPLITS,
    Embeddings,
    Layout,
    Provenance,
    Representation,
    add_representation,
)

JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(-1e300, 1e300) | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=6,
)
HEADS = arrays(st.sampled_from(["f4", "f8", "i4", "?"]), array_shapes(min_dims=0, min_side=0))


@settings(max_examples=25)
@given(
    splits=st.lists(st.sampled_from(SPLITS), min_size=1, max_size=30),
    width=st.integers(1, 40),
    exponent=st.integers(-30, 30),
    head=HEADS,
    details=st.dictionaries(st.text(), JSON_VALUES, max_size=3),
)
def test_arbitrary_representation_round_trips(
    tmp_path_factory, splits, width, exponent, head, details
):
    rng = np.random.default_rng(width)
    ids, raw = rng.permutation(len(splits)), 10.0**exponent * rng.normal(size=(len(splits), width))
    paths = [("parent", split) for split in splits]
    layout, rows = Layout.from_paths(list(map(str, ids)), splits, paths)
    embeddings = {
        split: Embeddings.from_raw(raw[indices], "raw") for split, indices in rows.items()
    }
    representation = Representation(
        embeddings, Provenance("any", details=details), head={"weight": head}
    )
    stored = add_representation(tmp_path_factory.mktemp("any"), layout, "x", representation)
    stored.check()
    assert stored.provenance == representation.provenance
    np.testing.assert_array_equal(stored.head()["weight"], head, strict=True)
    assert set(stored.splits) == set(splits)
    for split in stored.splits:
        indices = [ids.tolist().index(int(image)) for image in stored.store.ids(split)]
        assert sorted(indices) == [row for row, name in enumerate(splits) if name == split]
        np.testing.assert_allclose(stored.raw(split), raw[indices], rtol=1e-6)
