"""A sample's design, as the replicates from which the sampling variance of any figure follows."""

from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Literal

import numpy as np
import polars as pl

from eirm_core.assessment.figures.sample import Sample
from eirm_core.data.datasets.partitions import pick
from eirm_core.data.files.problems import listing
from eirm_core.errors import DataError, DesignError

MOST_ZONES = 500
PIECES_INSPECTED = 8
TAKES: dict[str, list[set[str]]] = {
    "groups": [set()],
    "fay": [{"weights"}],
    "jk2": [{"zone", "half"}, {"weights"}],
    "jk2-half": [{"zone", "half"}, {"weights"}],
    "census": [set()],
}


@dataclass(frozen=True)
class Replication:
    """
    method  : groups, a jackknife that leaves out each school in turn (or each student, if no school is named);
              fay; jk2 with both halves of each zone; jk2-half with one; census, which has no sampling error
    weights : a pattern such as W_FSTR* for columns of replicate weights, which show their own kind of jk2
    zone    : for a jackknife without such columns, the column of zones; `half` tells their two halves apart
    fay     : Fay's factor, 0 being plain balanced repeated replication; by default that which the weights show
    first_only : take the sampling variance from the first plausible value alone
    """

    method: Literal["groups", "fay", "jk2", "jk2-half", "census"] = "groups"
    weights: str | None = None
    zone: str | None = None
    half: str | None = None
    fay: float | None = None
    first_only: bool = False

    def __post_init__(self) -> None:
        given = {name for name in ("weights", "zone", "half") if getattr(self, name)}
        if (allowed := TAKES.get(self.method)) is None:
            raise DesignError(f"There is no replication method '{self.method}'. Choose from {', '.join(TAKES)}.")
        if given not in allowed:
            needs = ", or ".join(" and ".join(f"`{name}`" for name in sorted(names)) for names in allowed)
            raise DesignError(f"The replication method '{self.method}' takes {needs or 'no columns'}. Check `method`.")
        if not 0 <= (self.fay or 0) < 1:
            raise DesignError(f"Fay's factor cannot be {self.fay}. Give one from 0 up to 1, such as 0.5.")

    @property
    def halves(self) -> tuple[str, ...]:
        """The columns that name a half of a zone, which is a unit of sampling."""
        return (self.zone, self.half) if self.zone and self.half else ()

    def supplied(self, available: Sequence[str]) -> list[str]:
        found = [name for name in available if self.weights and fnmatchcase(name.lower(), self.weights.lower())]
        if self.weights and len(found) < 2:
            raise DataError(
                f"The pattern '{self.weights}' matches {len(found)} columns of replicate weights. "
                "Write it like W_FSTR*, and list their file under `background` if they have their own."
            )
        return found


@dataclass(frozen=True)
class Replicates:
    """A replication laid over the data. The sampling variance is `factor` times the sum of squared deviations.

    df : its degrees of freedom
    """

    settings: Replication
    columns: tuple[str, ...]
    factor: float
    df: float
    zones: pl.Series | None = None
    upper_half: object = None

    @classmethod
    def of(cls, settings: Replication, sample: Sample, n_units: int) -> "Replicates":
        """n_units: the schools, or else the students."""
        if supplied := settings.supplied(sample.columns):
            return cls(settings, tuple(supplied), *_factor_and_df(settings, sample, supplied))
        if settings.method == "census":
            return cls(settings, (), 0.0, np.inf)
        if settings.method == "groups":
            return cls(settings, sample.school, 1 - 1 / max(n_units, 1), n_units - 1)
        persons = sample.read(settings.halves)
        _require_complete(persons)
        zones, halves = (column.unique().sort() for column in persons)
        if len(halves) != 2 or len(zones) > MOST_ZONES:
            raise DataError(
                f"'{settings.zone}' has {len(zones):,} zones and '{settings.half}' has the values {listing(halves)}. "
                f"A jackknife needs up to {MOST_ZONES} zones of two halves. Check the two columns."
            )
        return cls(settings, settings.halves, 0.5 if settings.method == "jk2" else 1.0, len(zones), zones, halves[1])

    @property
    def leaves_out_units(self) -> bool:
        """Then there are as many replicates as units, and each follows from the totals less the unit's own sums."""
        return self.settings.method == "groups"

    def weights(self, persons: pl.DataFrame, weight: np.ndarray) -> np.ndarray:
        """(n_persons, 1 + n_replicates), the full weight first."""
        own = pick(persons, self.columns)
        if self.settings.weights:
            return np.column_stack([weight, _as_weights(own)])
        _require_complete(own)
        if self.zones is None:
            return weight[:, None]
        zone, half = own
        change = self.zones.search_sorted(zone).to_numpy()[:, None] == np.arange(len(self.zones))
        change = change * np.where((half == self.upper_half).to_numpy(), 1.0, -1.0)[:, None]
        changes = [change, -change] if self.settings.method == "jk2" else [change]
        return weight[:, None] * (1 + np.hstack([np.zeros((len(weight), 1)), *changes]))


def _factor_and_df(settings: Replication, sample: Sample, columns: list[str]) -> tuple[float, float]:
    """In any valid replication, the factor times a student's sum of squared relative changes of weight is about 1.

    That sum is 1 with one replicate for each zone, 2 with two, and R (1 - k)^2 for R of Fay's with his factor k.
    """
    n, change = len(columns), _typical_change(settings, sample, columns)
    if settings.method != "fay":
        factor = 0.5 if change > np.sqrt(2) else 1.0
    else:
        shown = min(round(20 * (1 - np.sqrt(change / n))) / 20, 0.95)  # adjustments for non-response blur it a little
        factor = 1 / (n * (1 - (shown if settings.fay is None else settings.fay)) ** 2)
    if not 0.6 < factor * change < 1.5:
        raise DataError(
            f"The replicate weights '{settings.weights}' are not of the kind that `method` and `fay` say: its sampling "
            f"variances would be {factor * change:.2g} times what they should. Check both, and the pattern."
        )
    return factor, n / 2 if settings.method != "fay" and factor < 1 else n


def _typical_change(settings: Replication, sample: Sample, columns: list[str]) -> float:
    pieces = sample.pieces[:: len(sample.pieces) // PIECES_INSPECTED + 1]
    persons = pl.concat(piece.persons([*columns, *filter(None, [sample.weight])]) for piece in pieces)
    replicates, weight = _as_weights(pick(persons, columns)), sample.weights_of(persons)
    ratios = replicates[weight > 0] / weight[weight > 0, None]
    # A house weight is the total weight times a constant, which no figure feels.
    ratios /= np.median(ratios.mean(1))
    if np.median(np.abs(ratios.mean(1) - 1)) > 0.03 + 2.1 / len(columns):
        own = f"the weight '{sample.weight}'" if sample.weight else "equal weights"
        raise DataError(
            f"The replicate weights '{settings.weights}' do not vary around {own}. Name their own `weight`."
        )
    changes = ((ratios - 1) ** 2).sum(1)
    return float(np.median(changes[changes >= changes.mean() / 10]))  # those taken with certainty hardly change


def _as_weights(columns: pl.DataFrame) -> np.ndarray:
    _require_complete(columns)
    if faulty := [c.name for c in columns if not (c.dtype.is_numeric() and (c.is_finite() & (c >= 0)).all())]:
        raise DataError(f"{listing(faulty)} must hold replicate weights of 0 or more. Narrow the pattern.")
    return columns.to_numpy()


def _require_complete(persons: pl.DataFrame) -> None:
    if lacking := [column.name for column in persons if column.has_nulls()]:
        raise DataError(f"Some students have no value in {listing(lacking)}, which standard errors need. Fill it in.")
