"""Ways for a command to fail, besides those in `eirm_core.errors`."""

from eirm_core.errors import InputError


class ConfigurationError(InputError):
    """A cycle's configuration cannot be understood."""


class NotConverged(RuntimeError):
    """Results were written for inspection, but are not fit to publish."""

    @classmethod
    def of(cls, models: list[str]) -> "NotConverged":
        return cls(
            f"The fit of {', '.join(map(repr, models))} did not converge, so do not publish it. "
            "Look at the report's notes and convergence chart; then simplify the model or allow more passes."
        )


class AlertRaised(RuntimeError):
    """Results were written for inspection, but a DIF alert is set to fail the cycle."""


class GatesFailed(RuntimeError):
    """Results were written for inspection, but the bank was not approved."""
