"""Configures a process that runs a single command."""

import atexit
import gc
import sys
from collections import Counter
from io import TextIOWrapper
from typing import Any

from pas_store.utils.errors import PasError, report_errors


class RejectRepeatedOptions:
    """A mixin for Typer's command class, which would keep only the last value of an option."""

    def parse_args(self: Any, ctx: Any, args: list[str]) -> list[str]:
        """Exit with status 1 if `args` repeats an option that takes one value."""
        for option, count in Counter(self.make_parser(ctx).parse_args(list(args))[2]).items():
            if count > 1 and not option.multiple:
                names = " or ".join(option.opts + option.secondary_opts)
                with report_errors():
                    raise PasError(f"{names} is given {count} times, but takes one value.")
        remaining: list[str] = super().parse_args(ctx, args)  # type: ignore[misc]
        return remaining


def configure_process() -> None:
    """Write UTF-8 regardless of the locale, and run the garbage collector less often.

    Otherwise its passes over the imported modules take a large fraction of a short command's time.
    """
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    gc.set_threshold(100_000)
    atexit.register(_skip_final_collection)


def _skip_final_collection() -> None:
    """Call `gc.freeze`, unless an extension built with nanobind (such as Triton) is loaded.

    nanobind reports each of its objects that the final collection did not free as a leak.
    """
    if all(metaclass.__module__ != "nanobind" for metaclass in type.__subclasses__(type)):
        gc.freeze()
