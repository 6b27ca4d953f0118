"""Mistakes that a user can mend. Each message names the place and the remedy."""

from collections.abc import Sequence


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
