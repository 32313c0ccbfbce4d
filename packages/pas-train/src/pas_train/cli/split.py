"""`pas-train split`."""

import sys
from pathlib import Path
from typing import Annotated, Any

from typer import Option

import pas_train
from pas_train.cli import options


@options.add_source_options
def run_split(
    out: Annotated[Path, Option(help="The table to write.")] = Path("split.csv"),
    replace: options.Replace = False,
    **source: Any,
) -> None:
    """Write the split that fit would use, as a table to keep, edit or pass to --split."""
    pas_train.export_split(out, replace=replace, **source)
    print(f"Wrote {out}.", file=sys.stderr)
