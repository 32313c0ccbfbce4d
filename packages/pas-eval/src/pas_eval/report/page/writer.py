"""`write_report`: validates its arguments, and writes the page and the plots."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path

from pas_eval.data import DataSource, PoolSource
from pas_eval.report.page.pdf_files import check_plot_directory, save_plots
from pas_eval.report.page.record_report import build_record_report
from pas_eval.report.page.store_report import StoreReportBuilder
from pas_eval.report.rendering import check_page_path, render_gallery
from pas_eval.report.score_table import ResultSource
from pas_store.reader import open_store
from pas_store.utils.errors import PasError
from pas_store.utils.files import StrPath, redact_paths, write_file_atomically


def write_report(
    features: DataSource | None = None,
    out: StrPath = "report.html",
    *,
    records: ResultSource | Sequence[ResultSource] = (),
    representations: str | Sequence[str] | None = None,
    pool: PoolSource = None,
    seed: int = 0,
    runs: int | None = None,
    images: StrPath | Sequence[StrPath] = (),
    plots: StrPath | None = None,
    replace: bool = False,
) -> Path:
    """Write a self-contained HTML report, from saved records or by scoring a store.

    Args:
        features: A store, its path, or `Arrays`, to score on the paper's protocols. The default is
            "store.zarr", unless there are `records`.
        out: The `.html` file.
        records: Evaluations, comparisons or paths of records, to report instead of `features`.
        representations: The names to score in `features`. The default is all.
        pool: As in `all_way`, for the classifiers that extend the references.
        seed: The seed of the draws, when scoring `features`.
        runs: The number of runs of each protocol. The default is that of `all_way` and `n_way`.
        images: The directories that the store's image ids are relative to. The default is the
            current directory, and the data's directory in it or beside the store.
        plots: A directory in which each plot is also saved as a PDF file.
        replace: Overwrite existing files.

    Returns:
        The path of the page.
    """
    if isinstance(records, str) or not isinstance(records, Sequence):
        records = [records]
    if isinstance(images, str | PathLike):
        images = [images]
    check_page_path(out, replace, "--out", [r for r in records if isinstance(r, str | PathLike)])
    if plots is not None:
        check_plot_directory(plots, Path(out).stem, replace)
    if records:
        if features is not None:
            raise PasError("--features and saved records are mutually exclusive. Pass only one.")
        if representations or pool is not None or seed or runs is not None or images:
            raise PasError(
                "--representation, --pool, --seed, --runs and --images have no effect on saved "
                "records. Remove them."
            )
        report = build_record_report(records)
    else:
        if features is None or isinstance(features, str | PathLike):
            features = open_store("store.zarr" if features is None else features)
        options = {"seed": seed} | ({} if runs is None else {"runs": runs})
        report = StoreReportBuilder(features, representations, pool, images, options).build_report()
    page = render_gallery("report.html", report.image_uris, report=report, redact=redact_paths)
    write_file_atomically(out, page)
    if plots is not None:
        all_plots = (plot for section in report.sections for plot in section.plots)
        save_plots(all_plots, plots, Path(out).stem)
    return Path(out)
