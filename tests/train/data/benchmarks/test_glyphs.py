"""The built-in data."""

from collections import Counter

from pas_train.data.benchmarks.glyphs import generate_glyphs


def test_generate_glyphs_is_deterministic_for_a_seed():
    images = generate_glyphs()
    assert images.decoded.pixels.shape == (12 * 7 * 80, 24, 24, 1)
    assert set(Counter(parent for parent, _ in set(images.classes)).values()) == {7}
    first, repeated, other = (
        glyphs.decoded.fingerprints for glyphs in (images, generate_glyphs(), generate_glyphs(1))
    )
    assert len(set(first)) == len(images.ids)
    assert first == repeated != other
