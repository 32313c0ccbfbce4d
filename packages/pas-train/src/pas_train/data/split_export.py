"""`export_split`: writes a split as a table that `--split` reads."""

from typing import Any

from pas_store.layout import VALIDATION_SPLITS
from pas_store.utils.files import (
    StrPath,
    check_output,
    format_spreadsheet_csv,
    write_file_atomically,
)
from pas_train.data.source import Source
from pas_train.data.source_split import check_split_options, load_source_split
from pas_train.data.split import SplitImages
from pas_train.data.summary import format_summary
from pas_train.runtime.progress import Progress


def export_split(
    out: StrPath = "split.csv", *, replace: bool = False, quiet: bool = False, **source: Any
) -> None:
    """Write the split that `fit` would use, as a CSV table that its `split` argument accepts.

    Args:
        out: The path of the CSV file.
        replace: Whether to overwrite `out` if it exists.
        quiet: Whether to suppress the notices and the progress.
        **source: The data options, which are the fields of `Source`.
    """
    data_source, progress = Source(**source), Progress(quiet)
    check_output(out, (".csv",), replace, data_source.list_input_files())
    check_split_options(data_source, split := load_source_split(data_source, None, progress))
    progress.log(format_summary(split))
    write_file_atomically(out, format_spreadsheet_csv(_build_split_table(split)))


def _build_split_table(split: SplitImages) -> list[dict[str, str]]:
    """Build a row for each image in `split`. The class and parent columns are informational."""
    images, validation_classes = split.images, split.validation_classes
    validation_values = {name: value for value, name in VALIDATION_SPLITS.items()}
    return [
        {
            "id": images.ids[row],
            "split": validation_values[name] if path in validation_classes else name,
            "class": path[-1],
            "parent": "/".join(path[:-1]),
        }
        for name, rows in split.rows.items()
        for row in rows
        for path in [images.classes[row]]
    ]
