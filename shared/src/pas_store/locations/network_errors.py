"""Converts a failed request to an `OSError` that contains no credentials."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus
from http.client import HTTPException
from urllib.error import URLError

from obstore.exceptions import BaseError

_STATUS = re.compile(r"(?:status code:|HTTP Error) (\d{3})")
_STATUS_PHRASES = {status.value: status.phrase for status in HTTPStatus}
_URL = re.compile(r"https?://\S+")
_CAUSE_BY_PATTERN = {
    "timed ?out": "the request timed out",
    "connection ?refused": "the connection was refused",
    "dns error|name or service|name resolution": "the host name was not resolved",
    "certificate": "the server's certificate is not trusted",
    "redirect without location": "the bucket is in another region than AWS_REGION",
    "content-length": "the response has no Content-Length",
    "credential|token|service account": "the credentials cannot be loaded",
}


@contextmanager
def wrap_network_errors(target: object) -> Iterator[None]:
    """Raise `FileNotFoundError`, `PermissionError` or `ConnectionError` if a request fails.

    The original error quotes the URL and the response, so only its category is reported.
    """
    try:
        yield
    except FileNotFoundError:
        raise FileNotFoundError(f"There is no file at {target}.") from None
    except (BaseError, URLError, HTTPException, TimeoutError, ConnectionError) as error:
        raise _convert_error(target, _URL.sub("", str(error))) from None


def _convert_error(target: object, message: str) -> OSError:
    if match := _STATUS.search(message):
        status = int(match[1])
        cause = f"the server responded {status} {_STATUS_PHRASES.get(status, '')}".rstrip()
        if status == HTTPStatus.NOT_FOUND:
            return FileNotFoundError(f"There is no file at {target}.")
        if status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
            return PermissionError(
                f"Cannot read {target}: {cause}. Check the URL and the credentials."
            )
    else:
        causes = (text for key, text in _CAUSE_BY_PATTERN.items() if re.search(key, message, re.I))
        cause = next(causes, "the connection failed")
    return ConnectionError(
        f"Cannot read {target}: {cause}. Check the URL and the network, and run the command again."
    )
