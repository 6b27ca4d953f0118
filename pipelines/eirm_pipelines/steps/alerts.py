"""Alerts on a cycle's DIF figures."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import httpx

from eirm_pipelines.settings.dif import Alert

TIMEOUT = 10  # seconds


@dataclass(frozen=True)
class Fired:
    alert: Alert
    value: float

    def __str__(self) -> str:
        return f"DIF alert: '{self.alert.when}' is {round(self.value, 3):g}, over the limit of {self.alert.above:g}."


def fired(alerts: Sequence[Alert], figures: Mapping[str, float | None]) -> list[Fired]:
    watched = ((alert, figures[alert.when]) for alert in alerts)
    return [Fired(alert, value) for alert, value in watched if value is not None and value > alert.above]


def notify(found: Fired, context: Mapping[str, Any]) -> str | None:
    """Calls the alert's webhook, if it has one, and says what went wrong. A redirection is not followed.

    The message holds counts only: the names of live items are confidential.
    """
    if (address := found.alert.address()) is None:
        return None
    message = {"text": str(found), "when": found.alert.when, "value": found.value, "above": found.alert.above}
    try:
        answer = httpx.post(address, json=message | dict(context), timeout=TIMEOUT)
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        return type(error).__name__  # its text may quote the address
    return None if answer.is_success else f"HTTP {answer.status_code}"
