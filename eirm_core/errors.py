"""Mistakes that a user can mend. Each message names the place and the remedy."""


class InputError(ValueError):
    """The command line shows these without a traceback, and exits with status 2."""


class DataError(InputError):
    """A file or table cannot be read as what it should be."""


class FormulaError(InputError):
    """A formula is malformed, or does not suit the data."""


class DesignError(InputError):
    """The model cannot be estimated from these data."""
