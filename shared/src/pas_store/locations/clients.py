"""Configures the obstore client of a URL: its credentials, timeouts and retries."""

import base64
import os
from datetime import timedelta
from typing import Any
from urllib.parse import unquote

from obstore.store import GCSStore, HTTPStore, S3Store

from pas_store.utils.errors import PasError
from pas_store.utils.urls import Url

type Client = S3Store | GCSStore | HTTPStore

TIMEOUT = timedelta(seconds=20)
"""The longest wait for a connection or for more data. A download may take any time in total."""
MAX_RETRIES = 3

_SIGNING_VARIABLES = {
    "s3": (
        "AWS_ACCESS_KEY_ID",
        "AWS_WEB_IDENTITY_TOKEN_FILE",
        "AWS_CONTAINER_CREDENTIALS_",
        "AWS_SKIP_SIGNATURE",
    ),
    "gs": (
        "GOOGLE_APPLICATION_CREDENTIALS",
        "GOOGLE_SERVICE_ACCOUNT",
        "GOOGLE_BEARER_TOKEN",
        "GOOGLE_SKIP_SIGNATURE",
    ),
}


def create_client(url: Url) -> Client:
    """Create a client whose keys are relative to the bucket or host of `url`."""
    options: dict[str, Any] = {
        "client_options": {
            "allow_http": url.parts.scheme != "https",
            "connect_timeout": TIMEOUT,
            "read_timeout": TIMEOUT,
            "timeout": timedelta(days=7),
        },
        "retry_config": {"max_retries": MAX_RETRIES, "retry_timeout": 2 * TIMEOUT},
    }
    if url.parts.scheme not in _SIGNING_VARIABLES:
        options["client_options"]["default_headers"] = build_authorization_headers(url)
        return HTTPStore(url.parts._replace(netloc=url.host, path="").geturl(), **options)
    if url.parts.query or url.host != url.parts.netloc:
        raise PasError(
            f"{url} cannot have a user, a password or a query. Set the credentials in the "
            "environment, or pass a signed https:// URL."
        )
    # Without credentials, obstore would request them from the cloud's metadata address.
    if not any(
        value and name.startswith(_SIGNING_VARIABLES[url.parts.scheme])
        for name, value in os.environ.items()
    ):
        options["skip_signature"] = True
    return (S3Store if url.parts.scheme == "s3" else GCSStore)(url.host, **options)


def build_authorization_headers(url: Url) -> dict[str, str]:
    """Return the header for basic authentication, if `url` has a user."""
    if url.parts.username is None:
        return {}
    credentials = unquote(f"{url.parts.username}:{url.parts.password or ''}")
    return {"Authorization": f"Basic {base64.b64encode(credentials.encode()).decode()}"}
