"""Saves a report's plots as PDF files, named after the page and the plot."""

import re
from collections.abc import Iterable
from itertools import count
from pathlib import Path

from pas_eval.report.figures import Plot
from pas_store.utils.errors import PasError, wrap_write_errors
from pas_store.utils.files import (
    StrPath,
    check_outside_stores,
    check_writable,
    write_file_atomically,
)
from pas_store.utils.urls import Url, is_url

_MAX_NAME_LENGTH = 80


def check_plot_directory(directory: StrPath, prefix: str, replace: bool) -> None:
    """Reject a `directory` that `save_plots` cannot write to, or in which it may replace a file."""
    if is_url(directory):
        raise PasError(f"--plots {Url.parse(directory)} is a URL. Pass a local directory.")
    directory = Path(directory)
    if not directory.parent.is_dir() or (directory.exists() and not directory.is_dir()):
        raise PasError(
            f"--plots {directory} is not a directory, nor a new one in an existing directory. Pass "
            "another path."
        )
    check_outside_stores(directory / prefix)
    check_writable(directory if directory.exists() else directory.parent)
    old_paths = [path for path in directory.glob("*.pdf") if path.name.startswith(f"{prefix}-")]
    if old_paths and not replace:
        raise PasError(
            f"{min(old_paths)} exists. Pass another directory as --plots, or overwrite it with "
            "--replace."
        )


def save_plots(plots: Iterable[Plot], directory: StrPath, prefix: str) -> None:
    """Write each of `plots` to `directory` as `PREFIX-NAME.pdf`, with a number if names collide."""
    with wrap_write_errors(directory):
        Path(directory).mkdir(exist_ok=True)
    used_names: set[str] = set()
    for plot in plots:
        stem = "-".join(re.findall(r"[a-z0-9]+", plot.name.lower()))[:_MAX_NAME_LENGTH]
        candidates = (stem + f"-{number}" * (number > 1) for number in count(1))
        used_names.add(name := next(c for c in candidates if c not in used_names))
        write_file_atomically(Path(directory, f"{prefix}-{name}.pdf"), plot.render_pdf())
