"""The marginal log-likelihood as a function of the parameters. The driver's half of a pass."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from eirm_core.engine import Engine
from eirm_core.likelihood.accuracy import Accuracy, Rules
from eirm_core.likelihood.curvature import Curvature
from eirm_core.likelihood.persons.grid import Grid, GridTables
from eirm_core.likelihood.persons.integral import Integrand, Need
from eirm_core.likelihood.population import PopulationSums
from eirm_core.likelihood.priors import Priors
from eirm_core.likelihood.score_variance import ScoreColumns
from eirm_core.likelihood.sweep import PassSums, Sweep
from eirm_core.model.model import Model
from eirm_core.model.parameters.map import Values, assembled

DIFFERENCE_STEP = 1e-3  # in complete-data standard errors
EXPANSION_TOLERANCE = 5e-4  # on a diagonal entry of the information


@dataclass(frozen=True)
class Step:
    """One pass. `gap` is the deviance that the optimiser last expected still to gain."""

    number: int
    purpose: str
    deviance: float
    gap: float | None
    n_nodes: int


@dataclass(frozen=True)
class Point:
    """`value` and its derivatives include the priors; `log_likelihood` does not. Parts not asked for are empty.

    curvature   : of the expanded complete-data problem, so that solving it for the gradient is a step of PX-EM
    information : observed
    meat        : of the sandwich, where there is one
    unresolved  : parameters whose information is good enough for a step, but not yet for a standard error
    counts      : (n_outcomes, size) expected on the grid
    """

    x: np.ndarray
    value: float
    log_likelihood: float
    rules: Rules | None
    gradient: np.ndarray
    curvature: Curvature
    information: np.ndarray
    meat: np.ndarray | None = None
    counts: np.ndarray | None = None
    unresolved: tuple[int, ...] = ()


class Objective:
    def __init__(self, model: Model, engine: Engine, progress: Callable[[Step], None] | None = None) -> None:
        self.model, self.engine, self.progress = model, engine, progress
        self.accuracy, self.priors = Accuracy(model), Priors(model)
        spec = model.design.spec
        self.sandwich = spec.is_weighted or bool(spec.cluster)
        self.steps = [Step(number + 1, "counts", np.nan, None, 0) for number in range(model.n_sweeps)]
        self.gap: float | None = None
        self._gram: np.ndarray | None = None

    def evaluate(self, x: np.ndarray, need: Need, purpose: str, rules: Rules | None = None) -> Point:
        values, empty = self.model.parameters.values(x), np.zeros(0)
        information = self.accuracy.test_information(values)
        if not np.isfinite(information).all():  # thresholds out of order
            return Point(x, -np.inf, -np.inf, None, empty, Curvature.empty(), empty)
        rules = rules or self.accuracy.rules(values, information)
        jacobian = self.model.parameters.jacobian(x)
        columns = ScoreColumns.of(self.model, jacobian) if need == Need.INFORMATION else None
        integrand = rules.integrand(self.model, values, columns.of_coefficients if columns else None, need)
        factors = values.factors if isinstance(rules.persons, Grid) else _kept_from_zero(values, information)
        precisions = np.linalg.inv(factors @ factors.mT) if need >= Need.CURVATURE else None
        scale = self.model.first_pass.weight_scale
        sweep = Sweep(
            need, values, integrand, rules.levels, scale, precisions, columns, self.sandwich, self._gram is None
        )
        sums = self._sweep(sweep, rules, purpose)
        penalty, penalty_gradient, penalty_curvature = self.priors.at(values)
        point = Point(x, sums.log_likelihood + penalty, sums.log_likelihood, rules, empty, Curvature.empty(), empty)
        if need == Need.VALUE or not np.isfinite(point.value):
            return point

        population = PopulationSums(*sums.population)
        gradient = population.gradient(integrand.gradient(sums.cells), values).flat() + penalty_gradient
        point = replace(point, gradient=gradient @ jacobian)
        if need == Need.GRADIENT:
            return point

        assert precisions is not None
        self._recall_gram(population.gram, precisions)

        def complete(observed: bool) -> sparse.csr_array:
            blocks = integrand.curvature(sums.cells, observed)
            of_cells = [(places[:, :, None], places[:, None], block) for places, block in blocks]
            of_population = population.curvature(
                factors, values.class_shares, self.model.parameters.positions, observed
            )
            return assembled([*of_cells, *of_population, penalty_curvature], values.size)

        moves = self.model.parameters.gauge(values, shear=not isinstance(integrand, GridTables))
        of_levels = list(population.level_moves(values, self.model.design.persons.n_effects))
        costs = np.r_[np.zeros(moves.shape[1]), [cost for _, cost in of_levels]]
        moves = np.column_stack([moves, *(move.flat() for move, _ in of_levels)])
        point = replace(point, curvature=Curvature.expanded(complete(False), jacobian, moves, costs))
        if columns is None:
            return point

        hidden, meat, _ = sums.score_variance
        observed = (
            jacobian.T @ complete(True) @ jacobian - columns.widened(hidden) - self.model.parameters.bend(x, gradient)
        )
        if self.sandwich:  # a prior is its own meat, so that the sandwich of a true model is its bread
            n = self.model.first_pass.n_clusters
            of_priors = jacobian.T @ assembled([penalty_curvature], values.size) @ jacobian
            point = replace(point, meat=columns.widened(meat) * n / max(n - 1, 1) + of_priors)
        return self._completed(replace(point, information=observed), integrand, sums, columns)

    def _recall_gram(self, gram: np.ndarray, precisions: np.ndarray) -> None:
        """With one stratum and no classes, the given regressors' products change only by the precision."""
        n_dimensions = precisions.shape[1]
        size = self.model.design.persons.n_given * n_dimensions
        if self._gram is not None:
            gram[:size, :size] = np.kron(self._gram, precisions[0])
        elif len(precisions) == 1 and not self.model.design.spec.classes:
            self._gram = gram[:size:n_dimensions, :size:n_dimensions] / precisions[0, 0, 0]

    def _completed(self, point: Point, integrand: Integrand, sums: PassSums, columns: ScoreColumns) -> Point:
        """Where Louis' identity gives out, differences of the gradient take over, which is exact for any rule."""
        if isinstance(integrand, GridTables):
            unresolved = _unresolved(point.information, sums.score_variance[2] @ abs(columns.jacobian))
            return replace(point, counts=integrand.counts(sums.cells), unresolved=tuple(unresolved))
        # The identity holds for the integral, so not for a coarse rule; and it loses all digits as a variance vanishes.
        first = 0 if self.accuracy.nodes else columns.of_coefficients.shape[1]
        return self._by_differences(point, np.unique(columns.jacobian[first:].indices))

    def resolved(self, point: Point) -> Point:
        return self._by_differences(point, np.array(point.unresolved)) if point.unresolved else point

    def _sweep(self, task: Sweep, rules: Rules, purpose: str) -> PassSums:
        sums = self.engine.total(task, self.model.sources)
        if task.need >= Need.CURVATURE and np.isfinite(sums.reach).all():
            self.accuracy.reach = sums.reach
        self.steps.append(Step(len(self.steps) + 1, purpose, -2 * sums.log_likelihood, self.gap, rules.persons.n_nodes))
        if self.progress:
            self.progress(self.steps[-1])
        return sums

    def _by_differences(self, point: Point, parameters: np.ndarray) -> Point:
        """Replace these parameters' rows and columns of the information, at the cost of a pass each."""
        rows = np.zeros((len(parameters), len(point.x)))
        for row, number in zip(rows, parameters, strict=True):
            x, step = point.x.copy(), min(DIFFERENCE_STEP / np.sqrt(point.curvature.diagonal[number]), 1e-3)
            x[number] += step
            row[:] = (point.gradient - self.evaluate(x, Need.GRADIENT, "difference", point.rules).gradient) / step
        rows[:, parameters] = (rows[:, parameters] + rows[:, parameters].T) / 2
        point.information[parameters], point.information[:, parameters] = rows, rows.T
        return point


def _unresolved(information: np.ndarray, last_terms: np.ndarray) -> np.ndarray:
    """Parameters whose scores are too sharp for the polynomials, as those of an item with a slope of 10 are."""
    ratio = np.minimum(last_terms[1] / (last_terms[0] + 1e-300), 0.8)
    remainder = last_terms[1] * ratio / (1 - ratio)
    return np.flatnonzero(remainder > EXPANSION_TOLERANCE * np.abs(np.diag(information)) + 1e-12)


def _kept_from_zero(values: Values, information: np.ndarray) -> np.ndarray:
    """Factors for the curvature alone. As a variance vanishes, the complete-data curvature would halt every step."""
    signs = np.where(np.diagonal(values.factors, axis1=1, axis2=2) < 0, -1, 1)
    return np.linalg.cholesky(values.covariances + np.diag(np.minimum(0.2 / information, 1e3))) * signs[:, None]
