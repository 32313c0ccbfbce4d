"""Lists a directory on an HTTP server by parsing its index page, since HTTP has no listing API."""

import html
import re
from urllib.error import HTTPError
from urllib.parse import unquote, urlsplit
from urllib.request import Request, urlopen

from pas_store.locations import clients
from pas_store.utils.urls import Url

_LINK = re.compile(r"""href\s*=\s*["']([^"']*)""", re.IGNORECASE)
_MAX_PAGE_BYTES = 16 << 20


def list_linked_directories(url: Url) -> list[str] | None:
    """Return the subdirectories of the zarr group at `url`, or `None` if it has no index page."""
    path = f"{url.parts.path}/"
    # obstore requires a Content-Length, which nginx and Apache omit from an index page.
    request = Request(url.parts._replace(netloc=url.host, path=path).geturl())
    for name, value in clients.build_authorization_headers(url).items():
        request.add_unredirected_header(name, value)
    try:
        with urlopen(request, timeout=clients.TIMEOUT.total_seconds()) as response:
            page = response.read(_MAX_PAGE_BYTES).decode(errors="replace")
    except HTTPError as error:
        error.close()
        if error.code >= 500:
            raise
        return None
    names = {
        unquote(urlsplit(html.unescape(link)).path).removeprefix(unquote(path)).removeprefix("./")
        for link in _LINK.findall(page)
    }
    if "zarr.json" not in names:  # The page is not the index of a group.
        return None
    return [name[:-1] for name in names if re.fullmatch("[^/]+/", name)]
