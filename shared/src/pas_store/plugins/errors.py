"""Reports an error in a user's code as one message, with the user's own line."""

import site
import sysconfig
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from pas_store.utils.errors import PasError

_PACKAGE_NAMES = {"pas_store", "pas_train", "pas_eval"}
_LIBRARY_DIRECTORIES = [
    Path(path).resolve() for path in (sysconfig.get_path("stdlib"), *site.getsitepackages())
]


class ResultError(Exception):
    """A plug-in returned an invalid value, which the message describes."""


def is_user_file(path: str) -> bool:
    """Whether `path` is outside PAS, the standard library and the installed packages."""
    parts = Path(path).parts
    is_library = "site-packages" in parts or any(
        map(Path(path).resolve().is_relative_to, _LIBRARY_DIRECTORIES)
    )
    return not (is_library or path.startswith("<") or _PACKAGE_NAMES.intersection(parts))


@contextmanager
def wrap_plugin_errors(
    name: str,
    describe_step: Callable[[], str],
    passed_through: tuple[type[Exception], ...] = (),
) -> Iterator[None]:
    """Convert any error in the block to a `PasError` that names the plug-in `name`.

    `describe_step` completes "when …". An error of a type in `passed_through` is left as it is,
    unless it was raised under the user's code.
    """
    try:
        yield
    except ResultError as error:
        raise PasError(f"{name} returned {error} when {describe_step()}.") from None
    except (Exception, SystemExit) as error:
        frames = [f for f in traceback.extract_tb(error.__traceback__) if is_user_file(f.filename)]
        if isinstance(error, passed_through) and not frames:
            raise
        location = f" ({frames[-1].filename}, line {frames[-1].lineno})" if frames else ""
        cause = " ".join(f"{type(error).__name__}: {error}".split())
        raise PasError(f"{name} failed when {describe_step()}: {cause}{location}") from error
