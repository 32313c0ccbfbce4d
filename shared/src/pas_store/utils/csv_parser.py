"""Parses delimited text into rows, detecting the separator and the title rows."""

import csv
from collections.abc import Callable, Iterator
from itertools import chain, islice
from pathlib import Path

from pas_store.utils.errors import PasError
from pas_store.utils.files import FORMULA_PREFIXES

type Row = tuple[int, list[str]]
"""A row's 1-based number and its cells."""

_ESCAPED_FORMULA_PREFIXES = tuple(f"'{prefix}" for prefix in FORMULA_PREFIXES)
_SEPARATORS = ",;\t|"
_SAMPLE_ROW_COUNT = 20
_MAX_TITLE_ROWS = 100


def read_csv_rows(
    path: Path, is_first_row: Callable[[list[str]], bool]
) -> tuple[list[Row], list[Row]]:
    """Return the non-blank rows before the first that satisfies `is_first_row`, and the rest.

    Among the separators that produce such a row, the one that gives the following rows the most
    cells is used. If there is no such row, return the first few rows and an empty list.
    """
    try:
        lines = path.read_text("utf-8-sig").split("\n")
    except UnicodeDecodeError as error:
        raise PasError(f"{path} is not UTF-8 text. Save it as CSV UTF-8.") from error
    if "".join(lines[:9]).lstrip()[:14].lower().startswith(("<!doctype html", "<html")):
        raise PasError(f"{path} is a web page, not a table. Download the raw file.")
    candidates, samples = [], []
    for separator in _SEPARATORS:
        skipped_rows, rows = list[Row](), _parse_rows(path, lines, separator, check_quotes=False)
        for row in islice(rows, _MAX_TITLE_ROWS):
            if is_first_row(row[1]):
                sample = [row, *islice(rows, _SAMPLE_ROW_COUNT)]
                widths = {len(cells) for _, cells in sample}
                candidates.append((min(widths), separator, len(skipped_rows)))
                break
            skipped_rows.append(row)
        else:
            samples.append(skipped_rows[:_SAMPLE_ROW_COUNT])
            continue
        if len(widths) == 1 and min(widths) > 1:
            break
    if not candidates:
        return max(samples, key=lambda rows: sum(len(cells) for _, cells in rows)), []
    _, separator, start = max(candidates, key=lambda candidate: candidate[0])
    all_rows = list(_parse_rows(path, lines, separator, check_quotes=True))
    return all_rows[:start], all_rows[start:]


def _parse_rows(path: Path, lines: list[str], separator: str, check_quotes: bool) -> Iterator[Row]:
    """Yield the non-blank rows, stripping whitespace and formula-escaping apostrophes."""
    # A quote that is still open at the end of the file consumes the last, empty line.
    terminated_lines = (f"{line}\n" for line in chain(lines, [""]))
    reader = csv.reader(terminated_lines, delimiter=separator, skipinitialspace=True)
    number = line_count = width = 0
    try:
        for number, cells in enumerate(reader, 1):
            if check_quotes and reader.line_num > line_count + 1:
                # A cell may span lines, but not lines that are themselves rows of the table.
                counts = [line.count(separator) for line in lines[line_count + 1 : reader.line_num]]
                if reader.line_num > len(lines) or (width > 1 and width - 1 in counts):
                    raise PasError(
                        f"Row {number} of {path} has an unclosed quote, which would hide the rows "
                        "after it. Close or remove the quote."
                    )
            line_count, width = reader.line_num, max(width, len(cells))
            stripped_cells = list(map(str.strip, cells))
            if "'" in "".join(stripped_cells):
                stripped_cells = [
                    cell[cell.startswith(_ESCAPED_FORMULA_PREFIXES) :] for cell in stripped_cells
                ]
            if any(stripped_cells):
                yield number, stripped_cells
    except csv.Error as error:
        raise PasError(
            f"Row {number + 1} of {path} is not valid CSV ({error}). Check for an unclosed quote."
        ) from error
