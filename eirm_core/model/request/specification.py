"""What the user asks for, before any data are seen."""

import math
from collections.abc import Collection
from dataclasses import MISSING, dataclass, field, fields, replace
from numbers import Integral, Real
from typing import Any, get_args

from eirm_core.data.files.arguments import require_text
from eirm_core.data.files.layout import Layout
from eirm_core.data.files.text import respell
from eirm_core.data.items.dataset import MissingRules
from eirm_core.data.load import column_names
from eirm_core.errors import DesignError
from eirm_core.formula.parse import parse
from eirm_core.model.request.choices import CorrelationName, LinkName, MethodName, ModelName, RotationName
from eirm_core.model.request.methods import METHODS, Method

CLASS = "class"  # what formulas call a mixture's latent class


@dataclass(frozen=True)
class Mirid:
    """
    family, component : columns of the item table
    composite         : the value of `component` that marks a family's composite item
    random            : the components whose weight varies over persons
    """

    family: str
    component: str
    composite: str
    random: tuple[str, ...] = ()

    def weight_name(self, component: str) -> str:
        return f"weight[{component}]"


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
    adaptive: bool = True
    max_passes: int = 500
    mirid: Mirid | None = None
    bundles: str | None = None
    dependence: str | None = None
    decay: tuple[str, ...] = ()
    classes: int | None = None
    starts: int = 12
    seed: int = 1
    start: dict[str, float] = field(default_factory=dict, hash=False)
    method: MethodName = "mml"
    reml: bool = False
    correlation: CorrelationName = "exchangeable"
    chains: int = 4
    draws: int = 1000
    warmup: int = 500
    variance_prior: tuple[float, float] | None = None

    def __post_init__(self) -> None:
        self._check_words()
        self._check_numbers()
        self._check_combinations()

    @property
    def estimator(self) -> Method:
        return METHODS[self.method]

    @property
    def is_weighted(self) -> bool:
        return bool(self.weight or self.school_weight)

    def _check_words(self) -> None:
        for name in ("weight", "school_weight", "group", "bundles"):
            require_text(name, getattr(self, name))
        for name in ("formula", "slopes", "guessing", "dependence"):
            require_text(name, getattr(self, name), "a formula")
        for column in self.cluster:
            require_text("cluster", column, "the names of columns")
        choices = {"model": ModelName, "link": LinkName, "rotation": RotationName}
        for name, hint in (choices | {"method": MethodName, "correlation": CorrelationName}).items():
            if (value := getattr(self, name)) not in get_args(hint):
                raise DesignError(f"There is no {name} '{value}'. Choose from {', '.join(get_args(hint))}.")

    def _check_numbers(self) -> None:
        for name in ("factors", "nodes", "max_passes", "starts", "chains", "draws", "warmup"):
            if (value := getattr(self, name)) is not None and (not isinstance(value, Integral) or value < 1):
                raise DesignError(f"`{name}` must be a whole number of at least 1, not {value!r}.")
        if self.classes is not None and not (isinstance(self.classes, Integral) and 2 <= self.classes <= 50):
            raise DesignError(f"`classes` must be a whole number from 2 to 50, not {self.classes!r}.")
        if not _is_pair(self.guessing_prior) or min(self.guessing_prior) < 1:
            raise DesignError("`guessing_prior` takes the two shapes of a Beta density, each at least 1.")
        if self.slope_prior and not (_is_pair(self.slope_prior) and self.slope_prior[1] > 0):
            raise DesignError("`slope_prior` takes the mean and the positive standard deviation of a normal density.")
        if self.variance_prior and not (_is_pair(self.variance_prior) and min(self.variance_prior) > 0):
            raise DesignError("`variance_prior` takes the degrees of freedom and the sum of squares, both positive.")
        if (self.classes or self.method == "gibbs") and not (isinstance(self.seed, Integral) and self.seed >= 0):
            raise DesignError(f"Give a `seed` that is a whole number from 0, not {self.seed!r}.")
        for term, value in self.start.items():
            if not _is_number(value):
                raise DesignError(f"`start` must give a number for '{term}', not {value!r}.")

    def _check_combinations(self) -> None:
        if not (self.adaptive or self.nodes):
            raise DesignError("A fixed Gauss-Hermite rule needs its number of `nodes`.")
        if sum(map(bool, (self.mirid, self.bundles, self.decay))) > 1:
            raise DesignError("Choose one of `mirid`, `bundles` and `decay`.")
        if self.dependence and not self.bundles:
            raise DesignError("`dependence` is a formula for bundles. Name their column with `bundles`.")
        for setting in fields(Specification):
            usual = setting.default if setting.default_factory is MISSING else setting.default_factory()
            if getattr(self, setting.name) != usual:
                self.estimator.require(setting.name)
        if self.link == "cloglog" and self.method != "mml":
            raise self.estimator.refusal("the cloglog link")
        if self.method == "gibbs" and self.draws < 10:
            raise DesignError("Gibbs sampling needs at least 10 `draws`.")

    def person_column(self, data: Any, layout: Layout) -> str:
        """The layout's own choice, or `id` if the data have it, or else the formula's only grouping besides items."""
        groupings = {name for random in (parse(self.formula).random if self.formula else ()) for name in random.by}
        names = groupings - {"item", layout.item}
        if layout.id != Layout.id or layout.id in names or not names:
            return layout.id
        others = [name for name in column_names(data, layout, sorted(names)) if name not in (*names, layout.item)]
        if layout.id in others or respell(others, [layout.id]):
            return layout.id
        if len(names) > 1:
            raise DesignError(f"Which of {', '.join(sorted(names))} names a person? Say so with `id`.")
        return names.pop()

    def layout(self, id: str, base: Layout | None = None) -> Layout:
        """`base`, with what this model needs of the data."""
        base = base or Layout()
        formulas = [parse(text) for text in (self.formula, self.slopes, self.guessing) if text]
        response = formulas[0].response if self.formula else None
        named = sorted({name for formula in formulas for name in formula.variables} | {*filter(None, [self.group])})
        weights = dict.fromkeys([*base.weights, *filter(None, [self.weight, self.school_weight])])
        layout = replace(base, id=id, cluster=base.cluster or self.cluster, weights=tuple(weights))
        layout = replace(layout, columns=tuple(dict.fromkeys([*base.columns, *named])))
        return replace(layout, response=response, repeats=True) if response else layout


def _is_number(value: object) -> bool:
    return isinstance(value, Real) and math.isfinite(value)


def _is_pair(value: object) -> bool:
    return isinstance(value, Collection) and len(value) == 2 and all(map(_is_number, value))
