"""Standard errors of figures from a complex sample: replicate weights, and Rubin's rules over plausible values."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Literal

import numpy as np
import polars as pl

from eirm_core.analysis import keyed
from eirm_core.data.problems import listing
from eirm_core.errors import DataError, DesignError
from eirm_core.scoring.views import joint_key

N_GROUPS = 100
MOST_ZONES = 500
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
    method  : groups, a jackknife over random groups of whole schools (or of students, if no school is named);
              fay; jk2 with both halves of each zone; jk2-half with one; census, which has no sampling error
    weights : a pattern such as W_FSTR* for columns of replicate weights
    zone    : for a jackknife without such columns, the column of zones; `half` tells their two halves apart
    fay     : Fay's factor; 0 is plain balanced repeated replication
    first_only : take the sampling variance from the first plausible value alone
    """

    method: Literal["groups", "fay", "jk2", "jk2-half", "census"] = "groups"
    weights: str | None = None
    zone: str | None = None
    half: str | None = None
    fay: float = 0.5
    first_only: bool = False

    def __post_init__(self) -> None:
        given = {name for name in ("weights", "zone", "half") if getattr(self, name)}
        if (allowed := TAKES.get(self.method)) is None:
            raise DesignError(f"There is no replication method '{self.method}'. Choose from {', '.join(TAKES)}.")
        if given not in allowed:
            needs = ", or ".join(" and ".join(f"`{name}`" for name in sorted(names)) for names in allowed)
            raise DesignError(f"The replication method '{self.method}' takes {needs or 'no columns'}. Check `method`.")
        if not 0 <= self.fay < 1:
            raise DesignError(f"Fay's factor cannot be {self.fay}. Give one from 0 up to 1, such as 0.5.")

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
    """A replication laid over the data. The sampling variance is `factor` times the sum of squared deviations."""

    settings: Replication
    columns: tuple[str, ...]
    factor: float
    zones: pl.Series | None = None
    upper_half: object = None

    @classmethod
    def of(
        cls,
        settings: Replication,
        available: Sequence[str],
        sampled: Sequence[str],
        read: Callable[[list[str]], pl.DataFrame],
    ) -> "Replicates":
        """sampled: the columns that name a unit of sampling; read: gives columns of all persons."""
        factor = {"jk2": 0.5, "groups": 1 - 1 / N_GROUPS}.get(settings.method, 1.0)
        if supplied := settings.supplied(available):
            fay = 1 / (len(supplied) * (1 - settings.fay) ** 2)
            return cls(settings, tuple(supplied), fay if settings.method == "fay" else factor)
        if not (settings.zone and settings.half):
            return cls(settings, tuple(sampled) if settings.method == "groups" else (), factor)
        persons = read([settings.zone, settings.half])
        _require_complete(persons)
        zones, halves = (column.unique().sort() for column in persons)
        if len(halves) != 2 or len(zones) > MOST_ZONES:
            raise DataError(
                f"'{settings.zone}' has {len(zones):,} zones and '{settings.half}' has the values {listing(halves)}. "
                f"A jackknife needs up to {MOST_ZONES} zones of two halves. Check the two columns."
            )
        return cls(settings, (settings.zone, settings.half), factor, zones, halves[1])

    def weights(self, persons: pl.DataFrame, weight: np.ndarray) -> np.ndarray:
        """(n_persons, 1 + n_replicates), the full weight first."""
        own = persons.select(self.columns)
        _require_complete(own)
        if self.settings.weights:
            if faulty := [c.name for c in own if not (c.dtype.is_numeric() and (c.is_finite() & (c >= 0)).all())]:
                raise DataError(f"{listing(faulty)} must hold replicate weights of 0 or more. Narrow the pattern.")
            return np.column_stack([weight, own.to_numpy()])
        return weight[:, None] * np.column_stack([np.ones(len(weight)), self._multipliers(own, len(weight))])

    def _multipliers(self, own: pl.DataFrame, n_persons: int) -> np.ndarray:
        if self.settings.method == "census":
            return np.empty((n_persons, 0))
        if self.zones is None:
            group = keyed.keys(0, "jackknife", joint_key(own, self.columns).to_list()) % N_GROUPS
            return group[:, None] != np.arange(N_GROUPS)
        zone, half = own
        change = self.zones.search_sorted(zone).to_numpy()[:, None] == np.arange(len(self.zones))
        change = change * np.where((half == self.upper_half).to_numpy(), 1.0, -1.0)[:, None]
        return np.hstack([1 + change, 1 - change]) if self.settings.method == "jk2" else 1 + change

    def pooled(self, values: np.ndarray) -> dict[str, np.ndarray]:
        """Rubin's rules for values (..., 1 + n_replicates, n_plausible_values)."""
        full, n = values[..., 0, :], values.shape[-1]
        sampling = self.factor * ((values[..., 1:, :] - full[..., None, :]) ** 2).sum(-2)
        within = sampling[..., 0] if self.settings.first_only else sampling.mean(-1)
        between = full.var(-1, ddof=1) if n > 1 else np.zeros_like(within)
        se = np.sqrt(within + (1 + 1 / n) * between)
        return {"estimate": full.mean(-1), "se": se, "sampling_variance": within, "imputation_variance": between}


def _require_complete(persons: pl.DataFrame) -> None:
    if lacking := [column.name for column in persons if column.has_nulls()]:
        raise DataError(f"Some students have no value in {listing(lacking)}, which standard errors need. Fill it in.")
