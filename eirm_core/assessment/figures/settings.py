"""What to tabulate."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from eirm_core.assessment.figures.replication import Replication
from eirm_core.data.files.arguments import as_tuple
from eirm_core.data.files.problems import missing_column, raise_errors
from eirm_core.errors import DesignError


@dataclass(frozen=True)
class Tables:
    """
    by              : columns to break the figures down by; `region:sex` compares the sexes within each region
    labels          : for a column, the name of each code
    reference       : for a column, the value that gaps are taken from; by default the first
    levels          : each proficiency level's lower bound; `levels_in` gives a domain its own
    fewest_students : smaller groups are suppressed, as are those in fewer than `fewest_schools`
    complementary   : also suppress whatever would give those away by subtraction, within a table or across them
    """

    by: tuple[str, ...] = ()
    labels: dict[str, dict[str, str]] = field(default_factory=dict)
    reference: dict[str, str] = field(default_factory=dict)
    percentiles: tuple[float, ...] = (10, 25, 50, 75, 90)
    levels: dict[str, float] = field(default_factory=dict)
    levels_in: dict[str, dict[str, float]] = field(default_factory=dict)
    replication: Replication = field(default_factory=Replication)
    fewest_students: int = 30
    fewest_schools: int = 3
    complementary: bool = True

    def __post_init__(self) -> None:
        for name in ("by", "percentiles"):
            object.__setattr__(self, name, as_tuple(getattr(self, name)))
        if not all(0 < p < 100 for p in self.percentiles) or len(set(self.percentiles)) < len(self.percentiles):
            raise DesignError("Percentiles lie between 0 and 100, and each is named once. Check `percentiles`.")
        if any(len(set(levels.values())) < len(levels) for levels in (self.levels, *self.levels_in.values())):
            raise DesignError("Two proficiency levels have the same lower bound. Give each its own.")
        if unused := [name for name in (*self.reference, *self.labels) if name not in self.columns]:
            raise DesignError(f"'{unused[0]}' has a reference or labels, but is not listed under `by`. Add it there.")
        if alike := [name for name, own in self.labels.items() if len(set(own.values())) < len(own)]:
            raise DesignError(f"Two codes of '{alike[0]}' have the same label. To join groups, recode the column.")

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(name for term in self.by for name in term.split(":")))

    def require_columns(self, available: Sequence[str], *others: str | None) -> None:
        wanted = [*others, *self.columns, *self.replication.halves]
        raise_errors(missing_column(name, "the data", available) for name in wanted if name and name not in available)
        self.replication.supplied(available)
