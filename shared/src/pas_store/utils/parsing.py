"""Parses the text forms of options, so that a function accepts what its command accepts."""

from collections.abc import Iterable
from fractions import Fraction
from typing import Any

from pas_store.utils.errors import PasError


def parse_fraction(option: str, value: float | str) -> float:
    """Convert a number, or text such as "0.5" or "1/3", to a float. Errors name `option`."""
    try:
        return float(Fraction(value))
    except (ValueError, TypeError, ArithmeticError):
        raise PasError(
            f"{option} takes a number or a fraction, such as 0.5 or 1/3, not {value!r}."
        ) from None


def split_values(values: Any) -> list[Any]:
    """Flatten `None`, one value or an iterable into a list. Text is split at commas."""
    if isinstance(values, str):
        return [part.strip() for part in values.split(",")]
    if isinstance(values, Iterable):
        return [part for value in values for part in split_values(value)]
    return [] if values is None else [values]


def parse_integers(option: str, values: Any, keyword: str | None = None) -> list[Any]:
    """Apply `split_values`, and convert each text value other than `keyword` to an integer."""

    def parse_integer(text: str) -> int | str:
        if text.lower() != keyword and not text.isdecimal():
            alternative = f" or {keyword!r}" if keyword else ""
            raise PasError(f"{option} takes integers{alternative}, not {text!r}.")
        return int(text) if text.isdecimal() else text.lower()

    return [
        parse_integer(value) if isinstance(value, str) else value for value in split_values(values)
    ]
