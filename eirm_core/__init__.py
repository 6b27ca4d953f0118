"""Explanatory item response models for large-scale tests."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from eirm_core.analysis.comparison import compare as compare
    from eirm_core.api import fit as fit
    from eirm_core.data.dataset import MissingRules as MissingRules
    from eirm_core.data.layout import Layout as Layout
    from eirm_core.errors import InputError as InputError
    from eirm_core.formula.history import partner_response as partner_response
    from eirm_core.formula.history import previous_response as previous_response
    from eirm_core.formula.history import running_sum as running_sum
    from eirm_core.formula.history import to_long as to_long
    from eirm_core.results.files import load_fit as load_fit
    from eirm_core.results.fit import Fit as Fit

# Imported on first use, so that commands which fit nothing start at once.
_HOMES = {
    "fit": "api",
    "compare": "analysis.comparison",
    "Fit": "results.fit",
    "load_fit": "results.files",
    "InputError": "errors",
    "Layout": "data.layout",
    "MissingRules": "data.dataset",
    "partner_response": "formula.history",
    "previous_response": "formula.history",
    "running_sum": "formula.history",
    "to_long": "formula.history",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'eirm_core' has no attribute '{name}'")
    return getattr(import_module(f"eirm_core.{_HOMES[name]}"), name)
