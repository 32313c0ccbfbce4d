"""Which labels name a class, and which mean unknown."""

import pytest

from pas_store import PasError
from pas_store.labels import LabelParser


def clean_labels(labels, unknown_labels=None):
    return LabelParser(unknown_labels).clean_column(labels, lambda row: f"Row {row}")


@pytest.mark.parametrize(
    "missing",
    [
        "NA",
        "#N/A",
        "N/A",
        "nan",
        "NULL",
        "None",
        "<NA>",
        "-1",
        "-1.0",
        "-999",
        "no_label",
        "Unlabeled",
    ],
)
def test_null_value_is_unknown_unless_unknown_labels_omits_it(missing):
    assert clean_labels(["0", missing, "1"]) == ["0", "", "1"]
    assert clean_labels(["0", missing, "1"], "1") == ["0", missing.removesuffix(".0"), ""]


def test_numbers_are_classes_when_they_count_through_zero():
    assert clean_labels(["-2", "-1", "0.0", "1"]) == ["-2", "-1", "0", "1"]
    assert clean_labels(["1.0", "1.5"]) == ["1.0", "1.5"]
    with pytest.raises(PasError, match="could be classes, or codes"):
        clean_labels(["-999", "-1", "0"])


@pytest.mark.parametrize(
    "cell", ['[{"x": 1}]', '{"choices": ["a"]}', "['a', 'b']", "[1, 2]", "#REF!"]
)
def test_structured_cell_is_rejected(cell):
    with pytest.raises(PasError, match=r"Row 1 has the label .* JSON"):
        clean_labels(["a", cell])


def test_class_that_repeats_its_parent_is_coarse_only_beside_siblings():
    paths = [
        ("Bombus", "Bombus"),
        ("Bombus", "Bombus alpinus"),
        ("Apis", "Apis sp."),
        ("Kiwi",) * 2,
    ]
    actual = LabelParser().resolve_paths(paths, str)
    assert actual == [("Bombus", ""), paths[1], ("Apis", ""), paths[3]]
    numbers = [("0", "0"), ("0", "1")]
    assert LabelParser().resolve_paths(numbers, str) == numbers
    assert LabelParser("").resolve_paths(paths, str) == paths
