"""The `dif` section of a cycle's configuration. `docs/configuration.md` lists each setting."""

import os
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal
from urllib.parse import urlsplit

from eirm_core.assessment.dif.rules import DifRules
from eirm_core.data.files.layout import Layout
from eirm_core.model.request.choices import ModelName
from eirm_core.model.request.specification import Specification
from eirm_pipelines.errors import ConfigurationError

Figure = Literal[
    "flagged", "new", "persistent", "resolved", "unverified", "class_c", "flagged_items", "drifting_items",
    "not_estimable", "largest_effect", "largest_test_effect", "persons_without_group",
]  # fmt: skip


@dataclass(frozen=True, kw_only=True)
class Alert:
    """Fires if the figure `when` is over `above`. The address of a webhook is a secret, and is never recorded."""

    when: Figure
    above: float = 0.0
    fail: bool = False
    webhook: str | None = field(default=None, repr=False)

    def address(self) -> str | None:
        """The webhook, with any $NAME taken from the environment."""
        if self.webhook is None:
            return None
        address = os.path.expandvars(self.webhook)
        try:
            parts = urlsplit(address)
            valid = parts.scheme in ("http", "https") and parts.hostname and "${" not in address
        except ValueError:
            valid = False
        if not valid:
            raise ConfigurationError(
                f"The webhook of the alert on '{self.when}' is no http:// or https:// address. "
                "Mend it, or set the environment variable that it names."
            )
        return address


@dataclass(frozen=True, kw_only=True)
class Monitoring:
    groups: tuple[str, ...]
    references: dict[str, str] = field(default_factory=dict, hash=False)
    model: ModelName = "2pl"
    weight: str | None = None
    cluster: tuple[str, ...] = ()
    anchors: tuple[str, ...] = ()
    explain: str | None = None
    likelihood_ratio: bool = False
    drift: bool = True
    fit_statistics: bool = True
    free_misfit: bool = False
    rules: DifRules = field(default_factory=DifRules)
    alerts: tuple[Alert, ...] = ()

    def __post_init__(self) -> None:
        if not self.groups:
            raise ConfigurationError("'dif.groups' is empty. Name at least one column.")
        if self.drift and "drift" in self.groups:
            raise ConfigurationError("The name 'drift' is taken by the comparison of cycles. Rename that column.")
        if strays := set(self.references) - set(self.groups):
            raise ConfigurationError(f"'dif.references' names '{strays.pop()}'. List it in 'dif.groups'.")

    def specification(self, models: Sequence[Specification]) -> Specification:
        return Specification(model=self.model, weight=self.weight, cluster=self.cluster, missing=models[0].missing)

    def layout(self, base: Layout) -> Layout:
        weights = dict.fromkeys([*base.weights, *filter(None, [self.weight])])
        return replace(base, columns=tuple(dict.fromkeys([*base.columns, *self.groups])), weights=tuple(weights))

    def record(self) -> dict[str, Any]:
        alerts = [asdict(alert) | {"webhook": alert.webhook is not None} for alert in self.alerts]
        return asdict(self) | {"alerts": alerts}
