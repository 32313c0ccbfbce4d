"""Recognizes and parses the URL of a store."""

import os
import re
from dataclasses import dataclass
from typing import Self
from urllib.parse import SplitResult, urlsplit

from pas_store.utils.errors import PasError, create_unknown_name_error

_SCHEMES = ("s3", "gs", "https", "http")
# `pathlib` collapses "s3://" to "s3:/". A scheme of one letter is a Windows drive.
_SCHEME_PREFIX = re.compile(rf"({'|'.join(_SCHEMES)}|[a-z][a-z0-9+]+(?=://)):[/\\]+", re.IGNORECASE)


def is_url(path: str | os.PathLike[str]) -> bool:
    """Return whether `path` starts with a URL scheme."""
    return _SCHEME_PREFIX.match(os.fspath(path)) is not None


@dataclass(frozen=True, repr=False)
class Url:
    """A URL. `str` and `repr` omit its user, password and query, and `os.fspath` includes them."""

    parts: SplitResult

    @classmethod
    def parse(cls, path: str | os.PathLike[str]) -> Self:
        """Parse `path`, for which `is_url` is true. No error message contains its credentials."""
        try:
            parts = urlsplit(_SCHEME_PREFIX.sub(r"\1://", os.fspath(path), count=1))
            is_valid = bool(parts.hostname) and parts.port != 0
        except ValueError:
            is_valid = False
        if not is_valid:
            raise PasError(
                "The store's URL has no valid host and port. Write it as SCHEME://HOST/PATH, and "
                "percent-encode any special characters in a password."
            )
        if parts.scheme not in _SCHEMES:
            raise create_unknown_name_error("URL scheme", parts.scheme, _SCHEMES)
        return cls(parts._replace(path=parts.path.rstrip("/"), fragment=""))

    @property
    def host(self) -> str:
        """The host and port, or the bucket."""
        return self.parts.netloc.rpartition("@")[2]

    def resolve(self) -> Self:
        """Return this URL, which is absolute. The counterpart of `Path.resolve`."""
        return self

    def __fspath__(self) -> str:
        return self.parts.geturl()

    def __str__(self) -> str:
        return f"{self.parts.scheme}://{self.host}{self.parts.path}"

    def __repr__(self) -> str:
        return f"Url({str(self)!r})"
