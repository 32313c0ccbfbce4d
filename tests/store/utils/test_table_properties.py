"""Property tests: any table reads as it was written."""

import csv
import io
from pathlib import Path

import pyarrow.parquet
from hypothesis import given, settings
from hypothesis import strategies as st

from pas_store import (
    PasError,
)
from pas_store.utils.files import (
    format_spreadsheet_csv,
)
from pas_store.utils.tables import Column, read_columns

HEADER = ["path", "fine", "coarse"]
COLUMNS = [Column((name,)) for name in HEADER]
CHARACTERS = st.sampled_from(',;\t|" =+-@é名07') | st.characters(exclude_categories=["Cc", "Cs"])
CELLS = st.text(CHARACTERS, max_size=6).map(str.strip) | st.sampled_from(
    ["NA", "007", "1e3", "null"]
)
ROWS = st.lists(st.lists(CELLS, min_size=3, max_size=3).filter(any), min_size=1, max_size=25)
MANY_EXAMPLES = settings(max_examples=200)


def read_cells(file):
    return [cells for _, cells in read_columns(Path(file), *COLUMNS)]


@MANY_EXAMPLES
@given(
    rows=ROWS,
    order=st.permutations(range(3)),
    delimiter=st.sampled_from(",;\t|"),
    lineterminator=st.sampled_from(["\n", "\r\n", "\r"]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig"]),
    title=st.sampled_from([[], [["Birds, by hand; 2020"], []]]),
    convert_case=st.sampled_from([str.lower, str.upper]),
)
def test_csv_round_trips_in_any_dialect(
    rows, order, encoding, title, convert_case, delimiter, lineterminator, quoting
):
    text = io.StringIO()
    writer = csv.writer(text, delimiter=delimiter, lineterminator=lineterminator, quoting=quoting)
    writer.writerows(
        [*title, *([row[i] for i in order] for row in [[*map(convert_case, HEADER)], *rows])]
    )
    Path("table.csv").write_bytes(text.getvalue().encode(encoding))
    assert read_cells("table.csv") == rows


@given(ROWS)
def test_parquet_and_spreadsheet_csv_round_trip(rows):
    records = [dict(zip(HEADER, row, strict=True)) for row in rows]
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(records), "table.parquet")
    Path("table.csv").write_text(format_spreadsheet_csv(records), "utf-8")
    assert read_cells("table.parquet") == read_cells("table.csv") == rows


@MANY_EXAMPLES
@given(st.binary() | st.text(',;\t|"\n\r\0a').map(str.encode), st.sampled_from(["csv", "parquet"]))
def test_arbitrary_bytes_give_rows_or_pas_error(data, suffix):
    Path(file := f"table.{suffix}").write_bytes(b"path,fine,coarse\n" + data)
    try:
        is_valid_result = all(len(cells) == 3 for cells in read_cells(file))
    except PasError as error:
        is_valid_result = file in str(error)
    assert is_valid_result
