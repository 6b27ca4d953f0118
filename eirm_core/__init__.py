"""Explanatory item response models for large-scale tests."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from eirm_core.analysis.comparison import compare as compare
    from eirm_core.analysis.dependence import log_odds_ratios as log_odds_ratios
    from eirm_core.analysis.dependence import marginal_probit as marginal_probit
    from eirm_core.api import fit as fit
    from eirm_core.checks.check import check as check
    from eirm_core.data.dataset import MissingRules as MissingRules
    from eirm_core.data.layout import Layout as Layout
    from eirm_core.diagnostics.dependence import q3 as q3
    from eirm_core.diagnostics.items import item_fit as item_fit
    from eirm_core.diagnostics.persons import person_fit as person_fit
    from eirm_core.dif.api import scan_dif as scan_dif
    from eirm_core.dif.api import scan_drift as scan_drift
    from eirm_core.dif.freeing import free_misfit as free_misfit
    from eirm_core.dif.result import Dif as Dif
    from eirm_core.dif.result import load_dif as load_dif
    from eirm_core.dif.rules import DifRules as DifRules
    from eirm_core.errors import InputError as InputError
    from eirm_core.formula.history import partner_response as partner_response
    from eirm_core.formula.history import previous_response as previous_response
    from eirm_core.formula.history import running_sum as running_sum
    from eirm_core.formula.history import to_long as to_long
    from eirm_core.linking.bank import load_bank as load_bank
    from eirm_core.linking.conventions import export_parameters as export_parameters
    from eirm_core.linking.conventions import import_parameters as import_parameters
    from eirm_core.linking.link import link as link
    from eirm_core.model.specification import Mirid as Mirid
    from eirm_core.reporting.replication import Replication as Replication
    from eirm_core.reporting.settings import Tables as Tables
    from eirm_core.reporting.tables import tabulate as tabulate
    from eirm_core.results.files import load_fit as load_fit
    from eirm_core.results.fit import Fit as Fit
    from eirm_core.scoring.conversion import conversion_table as conversion_table

# Imported on first use, so that commands which fit nothing start at once.
_HOMES = {
    "fit": "api",
    "Mirid": "model.specification",
    "check": "checks.check",
    "compare": "analysis.comparison",
    "Fit": "results.fit",
    "load_fit": "results.files",
    "item_fit": "diagnostics.items",
    "person_fit": "diagnostics.persons",
    "log_odds_ratios": "analysis.dependence",
    "marginal_probit": "analysis.dependence",
    "q3": "diagnostics.dependence",
    "scan_dif": "dif.api",
    "scan_drift": "dif.api",
    "free_misfit": "dif.freeing",
    "Dif": "dif.result",
    "load_dif": "dif.result",
    "DifRules": "dif.rules",
    "load_bank": "linking.bank",
    "export_parameters": "linking.conventions",
    "import_parameters": "linking.conventions",
    "link": "linking.link",
    "Replication": "reporting.replication",
    "Tables": "reporting.settings",
    "tabulate": "reporting.tables",
    "conversion_table": "scoring.conversion",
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
