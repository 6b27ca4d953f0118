"""What the user asks for, before any data are seen."""

from dataclasses import dataclass, field
from typing import Literal

from eirm_core.data.dataset import MissingRules

ModelName = Literal["rasch", "2pl", "3pl", "pcm", "rsm", "gpcm", "grm", "sequential", "nominal"]


@dataclass(frozen=True)
class Specification:
    """The settings of one model; `eirm_core.fit` describes each. Plain values only, so that it stores as JSON."""

    model: ModelName = "rasch"
    formula: str | None = None
    slopes: str | None = None
    guessing: str | None = None
    guessing_prior: tuple[float, float] = (5.0, 17.0)
    link: Literal["logit", "probit"] = "logit"
    factors: int | None = None
    rotation: Literal["varimax", "oblimin", "none"] = "oblimin"
    weight: str | None = None
    school_weight: str | None = None
    group: str | None = None
    reference: str | None = None
    cluster: tuple[str, ...] = ()
    crossed: tuple[str, ...] = ()
    missing: MissingRules = field(default_factory=MissingRules)
    nodes: int | None = None
    max_passes: int = 500
