"""Mistakes that a user can mend. Each message names the place and the remedy."""

from collections.abc import Sequence
from difflib import get_close_matches


class InputError(ValueError):
    """The command line shows these without a traceback, and exits with status 2."""


class DataError(InputError):
    """A file or table cannot be read as what it should be."""


class FormulaError(InputError):
    """A formula is malformed, or does not suit the data."""


class DesignError(InputError):
    """The model cannot be estimated from these data."""


def listed(names: Sequence[str], most: int = 8) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def did_you_mean(name: str, known: Sequence[str]) -> str:
    """A sentence that offers the nearest known name, or else lists some."""
    by_folded_name = {other.casefold(): other for other in known}
    nearest = get_close_matches(name.casefold(), by_folded_name, n=1)
    return f"Did you mean '{by_folded_name[nearest[0]]}'?" if nearest else f"Choose from {listed(known, 20)}."
