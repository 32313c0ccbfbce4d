"""Renders the Jinja2 templates of all pages, with every value escaped."""

from collections.abc import Iterable, Mapping
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from pas_store.utils.files import StrPath, check_output

_ENVIRONMENT = Environment(
    loader=PackageLoader("pas_eval.report"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def check_page_path(
    path: StrPath, replace: bool, option: str, inputs: Iterable[StrPath] = ()
) -> None:
    """Reject a `path` at which no page can be written. The messages name `option`."""
    check_output(path, (".html", ".htm"), replace, inputs, option)


def render_template(template_name: str, **context: Any) -> str:
    """Render a file of the `templates` directory."""
    return _ENVIRONMENT.get_template(template_name).render(**context)


def render_gallery(template_name: str, uris: Mapping[str, str], **context: Any) -> str:
    """Render a page without scripts, in which each of `uris` is one CSS class."""
    image_indices = {key: index for index, key in enumerate(uris)}
    return render_template(
        template_name, uris=uris.values(), image_indices=image_indices, **context
    )
