"""The table reader: quotes, titles and missing columns."""

from pathlib import Path

import pytest

from pas_store import (
    PasError,
)
from pas_store.utils.tables import FINE_COLUMN_NAMES, Column, open_table, read_columns

COLUMNS = Column(("path",)), Column(FINE_COLUMN_NAMES, option="--fine-column")


def read_text(text):
    Path("t.csv").write_text(text)
    return [cells for _, cells in read_columns(Path("t.csv"), *COLUMNS)]


@pytest.mark.parametrize("separator", ",\t;")
@pytest.mark.parametrize("later_remark", ["plain", 'of 5"', '"quoted" text'])
def test_stray_quote_in_unused_column_is_rejected_by_row(separator, later_remark):
    remarks = ["note", "plain", '"by the gate', "plain", later_remark, "plain"]
    rows = [["path", "fine"], *([f"{index}.png", "a"] for index in range(5))]
    text = "\n".join(
        separator.join([*row, remark]) for row, remark in zip(rows, remarks, strict=True)
    )
    with pytest.raises(PasError, match=r"Row 3 of t\.csv has an unclosed quote"):
        read_text(text)


def test_quoted_cell_may_span_lines():
    text = 'path,fine,note\n0.png,a,"first, line\nsecond"\n1.png,b,"x"'
    assert read_text(text) == [["0.png", "a"], ["1.png", "b"]]


def test_title_that_equals_a_column_name_is_skipped_and_reported():
    Path("t.csv").write_text("Labels;\nid;label\n1;a\n")
    table = open_table(Path("t.csv"), Column(FINE_COLUMN_NAMES))
    assert (table.header, table.read_text(1)) == (["id", "label"], ["a"])
    assert "row 1: Labels" in table.notes[0]


def test_missing_column_error_lists_columns_and_option():
    with pytest.raises(PasError, match=r"no column 'fine', only: path, taxon\. .* --fine-column"):
        read_text("My table\npath;taxon\n0.png;a\n")
