"""What the user asks for, before any data are seen."""

from dataclasses import dataclass, field, replace
from numbers import Integral
from typing import Literal, get_args

from eirm_core.data.dataset import MissingRules
from eirm_core.data.layout import Layout
from eirm_core.errors import DesignError

ModelName = Literal["rasch", "2pl", "3pl", "pcm", "rsm", "gpcm", "grm", "sequential", "nominal"]
LinkName = Literal["logit", "probit"]
RotationName = Literal["varimax", "oblimin", "none"]


@dataclass(frozen=True)
class Specification:
    """The settings of one model; `eirm_core.fit` describes each. Plain values only, so that it stores as JSON."""

    model: ModelName = "rasch"
    formula: str | None = None
    slopes: str | None = None
    guessing: str | None = None
    guessing_prior: tuple[float, float] = (5.0, 17.0)
    slope_prior: tuple[float, float] | None = None
    link: LinkName = "logit"
    factors: int | None = None
    rotation: RotationName = "oblimin"
    weight: str | None = None
    school_weight: str | None = None
    group: str | None = None
    reference: str | None = None
    cluster: tuple[str, ...] = ()
    crossed: tuple[str, ...] = ()
    missing: MissingRules = field(default_factory=MissingRules)
    nodes: int | None = None
    max_passes: int = 500

    def __post_init__(self) -> None:
        for name, hint in (("model", ModelName), ("link", LinkName), ("rotation", RotationName)):
            if (value := getattr(self, name)) not in get_args(hint):
                raise DesignError(f"There is no {name} '{value}'. Choose from {', '.join(get_args(hint))}.")
        for name in ("factors", "nodes", "max_passes"):
            if (value := getattr(self, name)) is not None and (not isinstance(value, Integral) or value < 1):
                raise DesignError(f"`{name}` must be a whole number of at least 1, not {value!r}.")
        if len(self.guessing_prior) != 2 or not min(self.guessing_prior) >= 1:
            raise DesignError(
                "`guessing_prior` takes the two shapes of a Beta density, each at least 1; (1, 1) is flat."
            )
        if self.slope_prior and (len(self.slope_prior) != 2 or not self.slope_prior[1] > 0):
            raise DesignError("`slope_prior` takes the mean and the positive standard deviation of a normal density.")

    def layout(self, id: str, base: Layout | None = None) -> Layout:
        """`base`, with what this model needs of the data."""
        from eirm_core.formula.parse import parse

        base = base or Layout()
        formulas = [parse(text) for text in (self.formula, self.slopes, self.guessing) if text]
        response = formulas[0].response if self.formula else None
        named = sorted({name for formula in formulas for name in formula.variables} | {*filter(None, [self.group])})
        weights = dict.fromkeys([*base.weights, *filter(None, [self.weight, self.school_weight])])
        layout = replace(base, id=id, cluster=base.cluster or self.cluster, weights=tuple(weights))
        layout = replace(layout, columns=tuple(dict.fromkeys([*base.columns, *named])))
        return replace(layout, response=response, repeats=True) if response else layout
