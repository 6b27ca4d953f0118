"""The `publication` section of a cycle. `docs/configuration.md` lists each setting."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Literal

from eirm_core.assessment.figures.settings import Tables
from eirm_core.assessment.figures.trends import Scale
from eirm_core.assessment.linking.conventions import Convention
from eirm_core.assessment.population.conditioning import Conditioning
from eirm_core.data.files.layout import Layout
from eirm_core.data.files.problems import missing_column, raise_errors
from eirm_core.data.items.dataset import Dataset, MissingRules
from eirm_core.errors import DesignError
from eirm_core.results.scores.point_estimates import ScoreMethod


@dataclass(frozen=True)
class Linking:
    """
    bank       : a bank's folder, in place of the approved version in the registry
    parameters : a table in some `convention`, for a first cycle that continues an older scale
    unit       : the item table's column that names shared stimuli; `unit` if there is one
    """

    method: Literal["fixed", "concurrent", "mean-mean", "mean-sigma", "haebara", "stocking-lord"] = "fixed"
    bank: str | None = None
    parameters: str | None = None
    convention: Convention = "eirm"
    unit: str | None = None
    drift: float = 0.3
    fewest_items: int = 5

    def __post_init__(self) -> None:
        if not self.drift > 0:
            raise DesignError("`drift` must be above 0. To release no item, write inf.")


@dataclass(frozen=True)
class ReportingScale:
    """The base cycle gets this mean and SD, unless `constants` gives a domain's scale outright."""

    mean: float = 500
    sd: float = 100
    constants: dict[str, Scale] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not all(number > 0 for number in (self.sd, *(scale.slope for scale in self.constants.values()))):
            raise DesignError("A reporting scale's `sd` and `slope` must be above 0.")


@dataclass(frozen=True)
class Gates:
    """Limits for each domain; errors are in reporting points. Every fit must also have converged."""

    released_share: float | None = 1 / 3
    link_error: float | None = None
    reliability: float | None = None
    standard_error: float | None = None
    students: int | None = None


@dataclass(frozen=True)
class Publication:
    """
    model   : the name of the calibration that defines the scale; by default the first
    weight  : the students' total weight; by default that which the cycle names elsewhere
    school  : the columns that name a school; likewise
    missing : the rules for scores and plausible values; by default the model's
    approve : give the new bank the alias `approved` if it passes the gates
    """

    model: str | None = None
    weight: str | None = None
    school: tuple[str, ...] = ()
    missing: MissingRules | None = None
    link: Linking = field(default_factory=Linking)
    scores: ScoreMethod = "wle"
    plausible_values: Conditioning = field(default_factory=Conditioning)
    scale: ReportingScale = field(default_factory=ReportingScale)
    tables: Tables = field(default_factory=Tables)
    gates: Gates = field(default_factory=Gates)
    approve: bool = True
    student_files: Literal["parquet", "csv"] = "parquet"
    track_student_files: bool = False

    def __post_init__(self) -> None:
        if self.plausible_values.n < 2:
            raise DesignError("Standard errors need at least 2 plausible values. Raise `n`.")

    @property
    def all_tables(self) -> Tables:
        """Each breakdown is also made within each population."""
        if not (population := self.plausible_values.population):
            return self.tables
        within = [f"{population}:{term}" for term in self.tables.by if population not in term.split(":")]
        return replace(self.tables, by=tuple(dict.fromkeys([population, *self.tables.by, *within])))

    def layout(self, base: Layout) -> Layout:
        """`base`, with what the publication needs of the data."""
        weights = dict.fromkeys([*base.weights, *filter(None, [self.weight])])
        return replace(base, cluster=base.cluster or self.school, weights=tuple(weights))

    def require_columns(self, dataset: Dataset) -> None:
        known = dataset.person_columns
        raise_errors(
            missing_column(name, "the data", known) for name in self.plausible_values.columns if name not in known
        )
        self.all_tables.require_columns(known, self.weight, *self.school)

    def with_inputs(self, change: Callable[[str], str]) -> "Publication":
        link = self.link
        located = replace(
            link, bank=link.bank and change(link.bank), parameters=link.parameters and change(link.parameters)
        )
        return replace(self, link=located)
