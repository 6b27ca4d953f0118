"""Settings as people type them in Python, brought to the plain forms that are stored."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import fields
from numbers import Real
from typing import Any

from eirm_core.errors import InputError


def as_tuple(values: Any) -> tuple[Any, ...]:
    """A lone value is a list of one, and a path is text."""
    if values is None:
        return ()
    several = values if isinstance(values, Iterable) and not isinstance(values, str) else [values]
    return tuple(os.fspath(value) if isinstance(value, os.PathLike) else value for value in several)


def as_settings(kind: Any, value: Any, name: str) -> Any:
    """An instance of the dataclass `kind`, which a dict of its fields may stand for."""
    try:
        return value if isinstance(value, kind) else kind(**value)
    except TypeError as error:
        given = f"the keys {', '.join(map(str, value))}" if isinstance(value, Mapping) else repr(value)
        known = ", ".join(setting.name for setting in fields(kind))
        raise InputError(f"`{name}` takes {kind.__name__}(...) or a dict of {known}; it was given {given}.") from error


def require_number(name: str, value: Any) -> None:
    if not isinstance(value, Real):
        raise InputError(f"`{name}` takes a number; it was given {value!r}.")


def require_text(name: str, value: Any, meaning: str = "the name of one column of the data") -> None:
    if not isinstance(value, str | None):
        raise InputError(f"`{name}` takes {meaning}, as text; it was given a value of type {type(value).__name__}.")
