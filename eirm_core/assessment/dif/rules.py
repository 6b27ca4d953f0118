"""When a difference counts: the thresholds, the ETS classes and the control of false discoveries."""

from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np
from scipy.special import chdtrc, fdtrc, ndtri

from eirm_core.errors import DesignError
from eirm_core.results.diagnostics.limits import MEAN_SQUARE_RANGE, RMSD_CUT

DELTA_PER_LOGIT = -2.35  # the ETS scale is negative where the focal group finds an item harder
NOT_ESTIMABLE = "not estimable"
UNKNOWN, A, B, C = -1, 0, 1, 2

Method = Literal["either", "model", "mantel_haenszel"]


@dataclass(frozen=True)
class DifRules:
    """Plain values only, so that they store as JSON and embed in a cycle's configuration.

    level                   : of the tests behind a class
    false_discovery_rate    : that a flag must also meet, among one method's tests for one grouping variable
    delta, smd, r_squared   : where classes B and C start: on the ETS scale, in item SDs, and as a gain in R-squared
    flag_class              : the lowest class that is flagged
    flag_by                 : the methods that can raise a flag
    min_cases, min_clusters : a group needs so many responses to an item, and so many sampling clusters
    max_rounds              : of purification; 0 leaves every item an anchor
    min_anchors             : purification keeps at least so many, those with the smallest effects
    rmsd, mean_square       : the limits of item fit
    """

    level: float = 0.05
    false_discovery_rate: float = 0.05
    delta: tuple[float, float] = (1.0, 1.5)
    smd: tuple[float, float] = (0.17, 0.25)
    r_squared: tuple[float, float] = (0.035, 0.07)
    flag_class: Literal["B", "C"] = "B"
    flag_by: Method = "either"
    min_cases: int = 200
    min_clusters: int = 5
    max_rounds: int = 10
    min_anchors: int = 3
    rmsd: float = RMSD_CUT
    mean_square: tuple[float, float] = MEAN_SQUARE_RANGE

    def __post_init__(self) -> None:
        for name in ("level", "false_discovery_rate", "rmsd"):
            self._require(name, 0 < getattr(self, name) < 1, "lie between 0 and 1")
        for name in ("delta", "smd", "r_squared", "mean_square"):
            pair = getattr(self, name)
            self._require(name, len(pair) == 2 and 0 <= pair[0] <= pair[1], "be two sizes, the smaller first")
        for name, least in (("min_cases", 2), ("min_clusters", 2), ("max_rounds", 0), ("min_anchors", 1)):
            self._require(name, getattr(self, name) >= least, f"be at least {least}")
        self._require("flag_class", self.flag_class in ("B", "C"), "be B or C")
        self._require("flag_by", self.flag_by in get_args(Method), f"be one of {', '.join(get_args(Method))}")

    def _require(self, name: str, holds: bool, demand: str) -> None:
        if not holds:
            raise DesignError(f"The DIF setting `{name}` must {demand}, not {getattr(self, name)!r}.")

    def delta_class(self, delta: np.ndarray, se: np.ndarray, p: np.ndarray) -> np.ndarray:
        """Class C must also lie significantly beyond the start of class B."""
        beyond = np.abs(delta) - self.delta[0] > ndtri(1 - self.level) * se
        return np.minimum(self.size_class(delta, self.delta, p), np.where(beyond, C, B))

    def size_class(self, effect: np.ndarray, cuts: tuple[float, float], p: np.ndarray) -> np.ndarray:
        grade = np.where(p < self.level, np.digitize(np.abs(effect), cuts), A)
        return np.where(np.isfinite(effect) & np.isfinite(p), grade, UNKNOWN)

    def flags(self, grade: np.ndarray, q: np.ndarray) -> np.ndarray:
        return (grade >= "ABC".index(self.flag_class)) & (q <= self.false_discovery_rate)


def class_names(grade: np.ndarray, delta: np.ndarray | None = None, doubled: np.ndarray | bool = False) -> list[str]:
    """Such as 'B-', which is harder for the focal group. Polytomous items have their letter `doubled`."""
    signs = np.full(grade.shape, "") if delta is None else np.select([delta < 0, delta > 0], ["-", "+"], "")
    rows = zip(*(array.ravel().tolist() for array in np.broadcast_arrays(grade, signs, doubled)), strict=True)
    return [NOT_ESTIMABLE if k == UNKNOWN else "ABC"[k] * (1 + twice) + sign * (k > A) for k, sign, twice in rows]


def p_value(chi_square: np.ndarray, df: np.ndarray | int, n_clusters: np.ndarray | None = None) -> np.ndarray:
    """A variance that was estimated from few clusters calls for the F distribution."""
    chi_square = np.maximum(chi_square, 0)
    return chdtrc(df, chi_square) if n_clusters is None else fdtrc(df, n_clusters - 1, chi_square / df)


def q_values(p: np.ndarray) -> np.ndarray:
    """Benjamini and Hochberg's adjustment, over the entries that are not NaN."""
    flat, q = p.ravel(), np.full(p.size, np.nan)
    descending = np.argsort(flat)[: np.isfinite(flat).sum()][::-1]
    q[descending] = np.minimum.accumulate(flat[descending] * len(descending) / np.arange(len(descending), 0, -1))
    return q.reshape(p.shape)
