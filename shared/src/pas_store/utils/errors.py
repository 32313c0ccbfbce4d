"""Errors that the user can fix, and how a command reports them."""

import errno
import sys
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from numbers import Integral, Real

_FIX_BY_ERRNO = {
    **dict.fromkeys([errno.ENOSPC, errno.EDQUOT, errno.EFBIG], "Free disk space"),
    **dict.fromkeys([errno.EACCES, errno.EPERM, errno.EROFS], "Make it writable"),
}


class PasError(ValueError):
    """Invalid input. The message states the cause and the fix."""


class DamagedStoreError(PasError):
    """A store's content does not match what was written to it."""


def create_unknown_name_error(kind: str, name: str, valid_names: Iterable[str]) -> PasError:
    """Create the error for a `name` of this `kind` that is not in `valid_names`."""
    return PasError(
        f"There is no {kind} {name!r}. Choose from: {', '.join(valid_names) or 'none'}."
    )


def get_registry_entry[T](kind: str, name: str, registry: Mapping[str, T]) -> T:
    """Return `registry[name]`, or raise a `PasError` that lists the valid names."""
    if name not in registry:
        raise create_unknown_name_error(kind, name, registry)
    return registry[name]


def check_range(name: str, value: int, minimum: int, maximum: int) -> None:
    """Raise `PasError` unless `value` is an integer in [`minimum`, `maximum`]."""
    if not isinstance(value, Integral) or isinstance(value, bool):
        raise PasError(f"{name} must be an integer, not {value!r}.")
    if not minimum <= value <= maximum:
        raise PasError(f"{name} must be between {minimum:,} and {maximum:,}, not {value:,}.")


def check_number(
    name: str, value: float, minimum: float, upper_bound: float = float("inf")
) -> None:
    """Raise `PasError` unless `value` is a finite number in [`minimum`, `upper_bound`)."""
    if (
        not isinstance(value, Real)
        or isinstance(value, bool)
        or not minimum <= float(value) < upper_bound
    ):
        limit_text = f" and below {upper_bound:g}" * (upper_bound != float("inf"))
        raise PasError(
            f"{name} must be a number of at least {minimum:g}{limit_text}, not {value!r}."
        )


def format_name_list(names: Iterable[str], max_count: int = 3) -> str:
    """Format the first `max_count` of the sorted `names`, and a count of the rest."""
    sorted_names = sorted(names)
    remainder_text = (
        f" and {len(sorted_names) - max_count:,} more" if len(sorted_names) > max_count else ""
    )
    return ", ".join(map(repr, sorted_names[:max_count])) + remainder_text


@contextmanager
def wrap_write_errors(
    target: object, alternative_fix: str = "choose another path"
) -> Iterator[None]:
    """Name `target` and a fix in the `OSError` for a full or read-only file system.

    The original error names a temporary file, or no file.
    """
    try:
        yield
    except OSError as error:
        if error.errno not in _FIX_BY_ERRNO:
            raise
        hint = f"{_FIX_BY_ERRNO[error.errno]}, or {alternative_fix}."
        raise type(error)(f"Cannot write {target}: {error.strerror}. {hint}") from error


def wrap_temporary_file_errors() -> AbstractContextManager[None]:
    """Like `wrap_write_errors`, for a file in the system's temporary directory."""
    return wrap_write_errors(
        f"a temporary file in {tempfile.gettempdir()}", "set TMPDIR to another directory"
    )


@contextmanager
def report_errors() -> Iterator[None]:
    """On `PasError` or `OSError`, print the message and exit with status 1."""
    try:
        yield
    except BrokenPipeError:
        raise
    except (PasError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        raise SystemExit(1) from None
