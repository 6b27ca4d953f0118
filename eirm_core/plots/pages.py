"""The templates. Everything passed to them is escaped."""

import math
from functools import cache
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined


def render(template: str, **values: Any) -> str:
    return _environment().get_template(template).render(**values)


def figure(value: object, digits: int = 3) -> str:
    """A table cell's text. What is missing or not a number shows as a dash."""
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return "\N{EN DASH}"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int | float):
        return format(value, f"z,.{digits}f" if isinstance(value, float) else ",").replace("-", "\N{MINUS SIGN}")
    return str(value)


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("eirm_core.plots"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
        extensions=["jinja2.ext.do"],
    )
    environment.filters["figure"] = figure
    return environment
