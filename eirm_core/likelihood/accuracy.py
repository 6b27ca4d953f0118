"""Chooses the integration rules from the parameters, and the finer ones that confirm them."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from eirm_core.errors import DesignError
from eirm_core.likelihood.persons.adaptive import AdaptiveIntegrand
from eirm_core.likelihood.persons.grid import Grid, GridTables
from eirm_core.likelihood.persons.integral import Integrand, Need
from eirm_core.likelihood.persons.rules import Adaptive
from eirm_core.model.items.links import LINKS
from eirm_core.model.model import Model
from eirm_core.model.parameters.map import Values

LEVEL_SPAN = 4.0  # standard deviations of the schools' effects that the grid allows for


TOLERANCE = 0.005  # on the deviance, against the finer rule
SAMPLING_TOLERANCE = 0.3
MANY_PERSONS = 20_000
MAX_GRID = {1: 1024, 2: 400, 3: 88, 4: 32}  # nodes in each dimension
MAX_ADAPTIVE_NODES = 4096
MAX_OWN_NODES = 150  # that `nodes` may ask for
MAX_LEVEL_NODES = 1000
MAX_LEVEL_EFFECTS = 6  # each one multiplies the nodes
FIRST_ADAPTIVE = {1: 7, 2: 7, 3: 5, 4: 5}  # more dimensions are sampled
FINEST = 6
MAX_RETURNS = 3  # to the grid; a search cannot settle between two rules that disagree
NARROW = 0.02  # a prior variance this small, in units of the error variance, would need too fine a grid


@dataclass(frozen=True)
class Rules:
    persons: Grid | Adaptive
    levels: tuple[Adaptive, ...]

    @property
    def sampled(self) -> bool:
        return isinstance(self.persons, Adaptive) and self.persons.sampled

    @property
    def tolerance(self) -> float:
        return SAMPLING_TOLERANCE if self.sampled else TOLERANCE

    def integrand(
        self, model: Model, values: Values, jacobian: sparse.csr_array | None = None, need: Need = Need.GRADIENT
    ) -> Integrand:
        if isinstance(self.persons, Grid):
            assert model.dimension_of_cell is not None
            return GridTables(self.persons, model.cells, model.dimension_of_cell, values, jacobian)
        return AdaptiveIntegrand(self.persons, model.cells, values, jacobian, need, model.testlets[1])

    def finer(self) -> "Rules":
        """Twice as fine, and for the grid a little wider too."""
        persons = self.persons
        if isinstance(persons, Grid):
            size = _rounded(2.15 * persons.size, len(persons.low))
            margin = ((size - 1) / 2 - (persons.size - 1)) * persons.spacing / 2
            persons = Grid(tuple(persons.low - margin), tuple(persons.high + margin), size)
        else:
            persons = replace(persons, size=persons.size * (4 if persons.sampled else 2))
        return Rules(persons, tuple(replace(rule, size=2 * rule.size) for rule in self.levels))


class Accuracy:
    """
    fineness  : rises when a finer rule over the persons disagrees; `level_fineness` is that of the levels
    reach     : how far the prior means lay from their stratum's
    confirmed : the rules that a finer one has borne out, to within `error` of deviance
    """

    def __init__(self, model: Model) -> None:
        self.model, self.nodes = model, model.design.spec.nodes
        self.n_dimensions = model.parameters.positions.n_dimensions
        self.fineness = self.level_fineness = 0
        self.reach = np.full((2, self.n_dimensions), 2.0 * bool(model.parameters.positions.regression.size))
        self.confirmed: Rules | None = None
        self.error: float | None = None
        self._grid: Grid | None = None
        self._n_left = 0
        most = min(MAX_OWN_NODES, (50 * MAX_ADAPTIVE_NODES) ** (1 / self.n_dimensions))
        if self.nodes is not None and not 1 <= self.nodes <= most:
            raise DesignError(
                f"{self.nodes} nodes in each of {self.n_dimensions} dimensions is out of range. Leave `nodes` out."
            )
        if (n_effects := sum(model.design.persons.n_effects)) > MAX_LEVEL_EFFECTS:
            raise DesignError(
                f"The levels above the person have {n_effects} random effects, and the limit is {MAX_LEVEL_EFFECTS}. "
                "Use fewer."
            )

    def test_information(self, values: Values) -> np.ndarray:
        """(d,) about the most that one person's responses tell. NaN if the values give no probabilities."""
        first_pass, total = self.model.first_pass, np.zeros(self.n_dimensions)
        counts = first_pass.cell_gram[:, 0, 0]
        size = np.diagonal(first_pass.cell_gram, axis1=1, axis2=2) / counts[:, None]
        n_loading = np.zeros(self.n_dimensions)
        for kind in self.model.cells.kinds:
            coefficients, n_steps = values.coefficients[kind.predictors], kind.family.n_steps
            eta = np.repeat(coefficients[:, :, 0, :1], 3, -1)
            eta[:n_steps] += np.array([-1.0, 0.0, 1.0]) - eta[:n_steps].mean(0)
            loadings = np.sqrt(np.einsum("jcxd,cx->jcd", coefficients[..., 1:] ** 2, size[kind.cells]))
            peaks = np.einsum("jcd,jlct,lcd->cdt", loadings, kind.family.information(eta), loadings).max(2)
            total += counts[kind.cells] @ peaks
            n_loading += counts[kind.cells] @ loadings.any(0)
        return total / np.maximum(n_loading, 1) * first_pass.longest + 1e-6

    def rules(self, values: Values, information: np.ndarray) -> Rules:
        levels = self._levels(self.level_fineness)
        if self.nodes is not None:
            return Rules(Adaptive(self.n_dimensions, self.nodes, moves=self.model.design.spec.adaptive), levels)
        if not self.model.of_persons:
            return Rules(Adaptive(self.n_dimensions, 1, moves=False), levels)
        grid = self._choose_grid(values, information) if self._n_left < MAX_RETURNS else None
        self._n_left += bool(self._grid and not grid)
        self._grid = grid
        return Rules(self._grid or self._adaptive(self.fineness), levels)

    def confirming(self, rules: Rules) -> Rules | None:
        """The user's own number of nodes is taken as it is."""
        if self.nodes is None and self.model.of_persons:
            return rules.finer()
        return replace(rules.finer(), persons=rules.persons) if rules.levels else None

    def refine(self, rules: Rules, of_persons: float, of_levels: float) -> bool:
        """Each rule whose own error matters. False if those are as fine as they get."""
        changed = False
        if of_levels > rules.tolerance / 2 and self._levels(self.level_fineness + 1) != rules.levels:
            self.level_fineness, changed = self.level_fineness + 1, True
        can_adapt = self.nodes is None and self._adaptive(self.fineness + 1) != rules.persons
        if of_persons > rules.tolerance / 2 and self.fineness < FINEST and (self._grid or can_adapt):
            self.fineness, self._grid, changed = self.fineness + 1, None, True
        return changed

    def _levels(self, fineness: int) -> tuple[Adaptive, ...]:
        n_effects = self.model.design.persons.n_effects
        most = max(int(MAX_LEVEL_NODES ** (1 / max(sum(n_effects), 1))), 2)
        first = 3 if sum(n_effects) > 2 else 4 if sum(n_effects) == 2 and self.model.n_persons >= MANY_PERSONS else 5
        return tuple(Adaptive(n, min(first + 2 * min(fineness, FINEST), most)) for n in n_effects)

    def _adaptive(self, fineness: int) -> Adaptive:
        d = self.n_dimensions
        if (general := self.model.testlets[0]) is not None:
            return Adaptive(d, min(int(9 * 1.45**fineness), 60), general=general)
        if d not in FIRST_ADAPTIVE:
            return Adaptive(d, min(256 * 4**fineness, MAX_ADAPTIVE_NODES), sampled=True)
        most = min(int(MAX_ADAPTIVE_NODES ** (1 / d) + 1e-9), 75)
        return Adaptive(d, min(int(FIRST_ADAPTIVE[d] * (1.7 if d == 1 else 1.45) ** fineness), most))

    def _choose_grid(self, values: Values, information: np.ndarray) -> Grid | None:
        """None where the adaptive rule has to serve. A grid that is still good is kept, to keep values comparable."""
        covariances, root = values.covariances, np.sqrt(information)
        narrowest = np.linalg.eigvalsh(covariances * np.outer(root, root)).min()
        if (
            self.model.dimension_of_cell is None
            or self.n_dimensions not in MAX_GRID
            or narrowest < NARROW * (1 if self._grid else 2)
        ):
            return None
        sd = np.sqrt(np.diagonal(covariances, axis1=1, axis2=2))
        tail = np.sqrt(2 * np.log(200 * max(self.model.n_persons, 20_000))) + 0.5 * self.fineness
        low, high = (values.means - tail * sd).min(0) - self.reach[0], (values.means + tail * sd).max(0) + self.reach[1]
        # The trapezoid rule errs by about exp(-2 pi^2 sd^2 / spacing^2) on a normal curve of that sd.
        factor = np.pi * np.sqrt(2 / np.log(40 * max(self.model.n_persons, 200_000))) / 1.25**self.fineness
        posterior = np.linalg.inv(np.linalg.inv(covariances) + np.diag(information))
        # The bound on the information is generous and persons' errors cancel; the prior's are the same for everyone.
        spacing = factor * np.minimum(1.2 * _resolution(posterior), 0.85 * _resolution(covariances))
        limit = MAX_GRID[self.n_dimensions]
        if ((high - low) / spacing).max() > limit:
            return None
        # A logistic curve of slope a has poles pi / a from the real line, which bound the spacing too.
        steepest = LINKS[self.model.design.spec.link].sharpness * np.abs(values.coefficients[:, 0, 1:]).max(0) + 1e-9
        spacing = np.minimum(spacing, np.maximum(1.1 * factor / steepest, (high - low) / limit))
        size, grid = ((high - low) / spacing).max() + 1, self._grid
        if grid and grid.size <= 1.4 * size + 8 and (grid.spacing <= 1.06 * spacing).all():
            slack = 0.3 * sd.max(0)
            if (grid.low <= low + slack).all() and (grid.high >= high - slack).all():
                return grid
        return Grid(tuple(low), tuple(high), _rounded(size, self.n_dimensions))


def _rounded(size: float, n_dimensions: int) -> int:
    """Up to whole vector registers, except where the cost is a power of the size."""
    multiple = 8 if n_dimensions == 1 else 2
    return int(np.ceil(size / multiple)) * multiple


def _resolution(covariances: np.ndarray) -> np.ndarray:
    """(d,) the narrowest width that the grid meets along each axis, counting the ridge of a high correlation."""
    sd = np.sqrt(np.diagonal(covariances, axis1=1, axis2=2))
    closest = np.abs(covariances / sd[:, :, None] / sd[:, None] - np.eye(sd.shape[1])).max(2)
    return (sd * np.sqrt(np.minimum(1, 2 * (1 - closest)))).min(0)


def accuracy_reaching(model: Model, regression: np.ndarray, departures: np.ndarray, largest: float) -> Accuracy:
    """Its grid reaches every prior mean, given their departures (n, d) and the largest predictor of a school effect."""
    accuracy, of_levels = Accuracy(model), regression[model.design.persons.n_given :]
    of_schools = LEVEL_SPAN * largest * np.linalg.norm(of_levels, axis=0)
    accuracy.reach = np.maximum([-departures.min(0), departures.max(0)], 0) + of_schools
    return accuracy
