"""The options of the commands that write an HTML page with images."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from pas_store.utils.errors import PasError

if TYPE_CHECKING:
    from pas_eval.report.thumbnails import ImageLocator
    from pas_store.reader import Store

Html = Annotated[Path | None, Option("--html", help="The .html page to write, with the photos.")]
Images = Annotated[
    list[Path] | None,
    Option(
        "--images",
        metavar="DIR",
        help="For the page: a directory that the image ids are relative to. Repeat it.",
    ),
]


def open_page_inputs(
    features: str, html: Path | None, images: list[Path] | None, replace: bool
) -> "tuple[Store, ImageLocator | None]":
    """Validate --html and --images, and open the store and, with --html, its images."""
    from pas_store.reader import open_store

    if not html:
        if images:
            raise PasError("--images has no effect without --html. Remove it.")
        return open_store(features), None

    from pas_eval.report.rendering import check_page_path
    from pas_eval.report.thumbnails import ImageLocator

    check_page_path(html, replace, "--html")
    store = open_store(features)
    return store, ImageLocator(store, images or ())
