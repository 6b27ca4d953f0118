"""Conditional and joint maximum likelihood. Both see a person only through the cells taken and the sum score."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import polars as pl
from scipy import sparse
from scipy.linalg import cho_factor, cho_solve

from eirm_core.errors import DesignError, listed
from eirm_core.estimation.common.estimate import Estimate
from eirm_core.estimation.common.problem import EstimationProblem
from eirm_core.estimation.conditional import kernels
from eirm_core.linear_algebra import least_squares
from eirm_core.model.items.families import Adjacent, Sequential
from eirm_core.model.parameters import sides

MAX_STEPS = 5_000
TOLERANCE = 1e-7  # logits
LONGEST_STEP = 3.0
LONG_BOOKLET = 200  # steps, from which conditional likelihood finds its way by rough information
MAX_ROUGH_PASSES = 12
UNINFORMED = 1e-9  # information, as a share of what the responses could give at most

Factor = tuple[np.ndarray, bool]


class Likelihood:
    """In the weights of the cells' terms. Persons with the lowest or highest possible sum carry no information."""

    def __init__(self, problem: EstimationProblem, own: np.ndarray) -> None:
        cells, parameters = problem.model.cells, problem.model.parameters
        is_conditional = problem.spec.method == "cml"
        self.kernel = kernels.conditional if is_conditional else kernels.joint
        self.first = cells.first_predictor
        places = parameters.positions.coefficients[:, 0, 0]
        self.logits, self.logit_offset = parameters.matrix[places][:, own], parameters.offset[places]
        summing = sparse.block_diag([np.tri(n) for n in np.diff(self.first)], "csr")
        self.matrix, self.offset = sparse.csr_array(summing @ self.logits), summing @ self.logit_offset
        total = np.bincount(problem.person, problem.score)
        most = np.bincount(problem.person, np.diff(self.first)[problem.cell])
        self.n_lowest, self.n_highest = (int(((total == end) & (most > 0)).sum()) for end in (0, most))
        used = ((total > 0) & (total < most))[problem.person]
        self.n_responses = int(used.sum())
        scored = used & (problem.score > 0)
        self.observed = np.bincount((self.first[problem.cell] + problem.score - 1)[scored], minlength=len(places))
        persons = pl.DataFrame({"person": problem.person, "cell": problem.cell, "score": problem.score}).filter(used)
        persons = persons.group_by("person").agg(pl.col("cell").sort(), pl.col("score").sum()).sort("person")
        booklets = persons.group_by("cell", maintain_order=True).agg("score").drop_nulls()
        n_steps, taken = np.diff(self.first), (np.array(own) for own in booklets["cell"].to_list())
        self.booklets = [
            (own, np.bincount(totals, minlength=n_steps[own].sum() + 1).astype(float))
            for own, totals in zip(taken, booklets["score"].to_list(), strict=True)
        ]
        self.can_be_rough = is_conditional and any(len(counts) > LONG_BOOKLET for _, counts in self.booklets)
        self.size = self.matrix.power(2).T @ np.bincount(problem.cell)[cells.of_predictor]

    def __call__(self, x: np.ndarray, roughly: bool) -> tuple[float, np.ndarray, np.ndarray]:
        """The log-likelihood, its gradient and the information. Only the last can be rough."""
        log_weight = self.matrix @ x + self.offset
        value, expected, lower = self.observed @ log_weight, np.zeros(len(log_weight)), np.zeros(2 * log_weight.shape)
        for cells, n_with_total in self.booklets:
            kernel = kernels.roughly_conditional if roughly and len(n_with_total) > LONG_BOOKLET else self.kernel
            value -= kernel(cells, n_with_total, (self.first, log_weight), (expected, lower))
        information = self.matrix.T @ (self.matrix.T @ (lower + np.tril(lower, -1).T)).T
        return value, self.matrix.T @ (self.observed - expected), information


@dataclass(frozen=True)
class Basis:
    """Directions in which to move, as a matrix that is never formed: (I - shift mean')[:, kept] * scale."""

    kept: np.ndarray
    shift: np.ndarray
    mean: np.ndarray
    scale: np.ndarray

    @classmethod
    def of(cls, kept: np.ndarray, shift: np.ndarray, mean: np.ndarray, size: np.ndarray) -> "Basis":
        """Each direction has the length 1, where the parameters' squares are weighted by `size`."""
        squares = size * (1 - 2 * shift * mean) + size @ shift**2 * mean**2
        return cls(kept, shift, mean, squares[kept] ** -0.5)

    def project(self, array: np.ndarray) -> np.ndarray:
        """array @ basis."""
        return (array[..., self.kept] - np.multiply.outer(array @ self.shift, self.mean[self.kept])) * self.scale

    def combine(self, array: np.ndarray) -> np.ndarray:
        """array @ basis'."""
        whole = np.zeros((*array.shape[:-1], len(self.shift)))
        whole[..., self.kept] = array * self.scale
        return whole - np.multiply.outer(whole @ self.mean, self.shift)


def estimate(problem: EstimationProblem) -> Estimate:
    _require_sufficient_sums(problem)
    model, method = problem.model, problem.spec.method
    own = np.flatnonzero(np.isin(model.parameters.sides, (sides.ITEM, sides.PERSON_BY_ITEM)))
    likelihood = Likelihood(problem, own)
    if not likelihood.booklets:
        raise DesignError(f"Every person has the lowest or highest possible sum, so '{method}' has nothing to go on.")
    x, basis = _origin(problem, likelihood, model.start[own])
    x, value, factor, converged, passes = _maximise(problem, likelihood, x, basis, own)
    full = model.start * np.equal(model.parameters.sides, sides.VARIANCE)
    full[own], n_free = x, len(basis.kept)
    covariance = basis.combine(basis.combine(cho_solve(factor, np.eye(n_free))).T)
    counts = {"n_parameters": n_free}
    if method == "jml":
        n_extreme = likelihood.n_lowest + likelihood.n_highest
        counts |= {"n_persons": model.n_persons - n_extreme, "n_responses": likelihood.n_responses}
    return Estimate.of(
        problem,
        full,
        covariance,
        own,
        converged=converged,
        passes=passes,
        deviance=-2 * value,
        effects=(),
        notes=_notes(problem, likelihood, is_centred=n_free < len(own)),
        **counts,
    )


def _maximise(
    problem: EstimationProblem, likelihood: Likelihood, x: np.ndarray, basis: Basis, own: np.ndarray
) -> tuple[np.ndarray, float, Factor, bool, int]:
    """Newton's method, which ends on exact information: x, the log-likelihood, that factor, convergence and passes."""
    names, roughly = [problem.model.parameters.names[k] for k in own], likelihood.can_be_rough
    point, passes = likelihood(x, roughly), 1
    while True:
        factor = _factor(point[2], basis, names)
        step = basis.combine(cho_solve(factor, basis.project(point[1])))
        length = np.abs(likelihood.logits @ step).max()
        has_ended = (converged := length < TOLERANCE) or passes >= problem.spec.max_passes
        if roughly and (has_ended or passes >= MAX_ROUGH_PASSES):
            point, roughly = likelihood(x, False), False
            continue
        if has_ended:
            return x, point[0], factor, converged, passes
        step *= min(1, LONGEST_STEP / length)
        while (trial := likelihood(x + step, roughly))[0] < point[0] - 1e-10 * abs(point[0]):
            step, passes = step / 2, passes + 1
        x, point, passes = x + step, trial, passes + 1


def _require_sufficient_sums(problem: EstimationProblem) -> None:
    model, design, refusal = problem.model, problem.model.design, problem.spec.estimator.refusal
    for item, name, family in zip(problem.item_names, design.models.names, design.models.families, strict=True):
        if type(family) is not (Adjacent if family.n_categories > 2 else Sequential):
            raise refusal(f"item '{item}', which follows the {name} and not the rasch, pcm or rsm")
    slopes = model.parameters.values(model.start).coefficients[:, 0, 1:]
    if slopes.shape[1] > 1 or model.of_levels or model.shared or len(design.persons.strata) > 1:
        raise refusal(f"random effects other than (1 | {problem.dataset.id})")
    if not np.allclose(slopes, 1):
        raise refusal("slopes other than 1")
    if design.trait:
        raise refusal(f"{design.trait[0].term.label}, a predictor of persons, which their own parameters absorb")
    if design.on_items.n_covariates:
        raise refusal("a continuous person-by-item predictor")
    if model.cells.n_predictors > MAX_STEPS:
        raise refusal(f"{model.cells.n_predictors:,} steps of items; the limit is {MAX_STEPS:,}")


def _origin(problem: EstimationProblem, likelihood: Likelihood, x: np.ndarray) -> tuple[np.ndarray, Basis]:
    """A start and the directions in which it may move. Where all logits can shift alike, the mean difficulty is 0."""
    shift = least_squares(likelihood.logits, np.ones(len(likelihood.offset)))
    if not np.allclose(likelihood.logits @ shift, 1):
        return x, Basis.of(np.arange(len(x)), 0 * x, 0 * x, likelihood.size)
    on_items = problem.model.design.on_items
    counts = np.bincount(problem.cell)[on_items.cells.of_predictor]
    share = (
        counts / np.bincount(on_items.item_of_predictor, counts)[on_items.item_of_predictor] / len(problem.item_names)
    )
    mean, pivot = likelihood.logits.T @ share, int(np.argmax(np.abs(shift)))
    # Each parameter but the pivot moves together with the shift that keeps the mean.
    basis = Basis.of(np.delete(np.arange(len(x)), pivot), shift, mean, likelihood.size)
    return x - shift * (mean @ x + share @ likelihood.logit_offset), basis


def _factor(information: np.ndarray, basis: Basis, names: list[str]) -> Factor:
    """The Cholesky factor of the information along the basis."""
    along = basis.project(basis.project(information).T)
    with suppress(np.linalg.LinAlgError):
        cho_factor(along - UNINFORMED * np.eye(len(along)))
        return cho_factor(along)
    weakest = basis.combine(np.linalg.eigh(along).eigenvectors[:, 0])
    moved = np.abs(weakest - np.median(weakest)) if len(names) > 2 else np.abs(weakest)
    culprits = [name for name, share in zip(names, moved / moved.max(), strict=True) if share > 0.5]
    raise DesignError(
        f"Given the sum scores, {listed(culprits)} cannot be estimated: no chain of persons with mixed scores "
        "links them to the other items both ways. Drop or anchor those items, or use the method 'mml'."
    )


def _notes(problem: EstimationProblem, likelihood: Likelihood, is_centred: bool) -> list[str]:
    notes = ["The scale is placed so that the items' mean difficulty is 0."] * is_centred
    if likelihood.n_lowest or likelihood.n_highest:
        fate = "They say nothing about the items."
        if problem.spec.method == "jml":
            fate = "They have no finite ability and are left out; scores('wle') gives them a score."
        lowest, highest = likelihood.n_lowest, likelihood.n_highest
        notes.append(f"Persons with the lowest possible sum: {lowest:,}; with the highest: {highest:,}. {fate}")
    if problem.spec.method == "jml":
        notes.append("Joint estimates are too spread out, by about 1 part in the test's length, and are not corrected.")
    return notes
