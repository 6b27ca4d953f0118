"""What the user must be told about a fit, in plain sentences."""

import numpy as np

from eirm_core.errors import listed
from eirm_core.estimation.common.notes import NOT_CONVERGED, notes_on_data
from eirm_core.estimation.marginal.faults import NO_ESTIMATE
from eirm_core.estimation.marginal.optimiser import Optimum
from eirm_core.estimation.marginal.runaway import crowded_anchors
from eirm_core.estimation.marginal.uncertainty import Uncertainty
from eirm_core.likelihood.priors import Priors
from eirm_core.likelihood.solution import Solution
from eirm_core.model.model import Model
from eirm_core.model.shards.counts import FirstPass

FEW_CLUSTERS = 20
MIN_CLASS = 10  # persons


def notes_on(solution: Solution, optimum: Optimum, uncertainty: Uncertainty) -> list[str]:
    model, notes = solution.model, list(uncertainty.faults)
    if (notes or not optimum.converged) and (crowded := crowded_anchors(model, solution.x)):
        notes.insert(
            0,
            f"{NO_ESTIMATE} the unit of {listed(crowded)}: the responses do not tell the anchored difficulties apart. "
            "Give the anchors' slopes too, or add anchors that are much easier or harder.",
        )
    if not optimum.converged and not any(note.startswith(NO_ESTIMATE) for note in notes):
        notes.append(NOT_CONVERGED)
    notes += _on_steep_slopes(solution)
    notes += notes_on_data(solution) + (_on_sandwich(model.first_pass) if optimum.point.meat is not None else [])
    notes += unidentified(model) + (_on_classes(solution, optimum, uncertainty) if model.design.spec.classes else [])
    for block, rows in zip(model.covariances, uncertainty.boundary, strict=True):
        for row in np.flatnonzero(rows)[: 1 if block.is_tied else None]:
            if block.matrix(solution.x)[row, row] < 1e-8:
                notes.append(f"{block.name(row, row)} is estimated at zero, its boundary, and has no standard error.")
            else:
                notes.append(
                    f"The covariance over {block.level} is singular: {block.terms[row]} follows from earlier effects."
                )
    error, rules = optimum.integration_error, optimum.point.rules
    if error is not None and rules and error > 0.01:
        kind = "quasi-Monte Carlo integration" if rules.sampled else "the finest rule allowed"
        notes.append(f"With {kind}, the deviance differs by {error:.2f} from that of a finer rule.")
    return notes


def _on_steep_slopes(solution: Solution) -> list[str]:
    priors, parameters = Priors(solution.model), solution.model.parameters
    steep = priors.slopes[priors.slope_departures(solution.values) != 0]
    if not (priors.flat and len(steep)):
        return []
    names = [parameters.names[k] for k in np.unique(parameters.matrix[steep].indices)]
    return [
        f"Beside guessing, the data hardly limit a slope above {priors.flat:.3g}, so a prior holds back "
        f"{listed(names)}. `slope_prior` replaces it."
    ]


def _on_sandwich(first_pass: FirstPass) -> list[str]:
    rough = "so they are rough and may be too small."
    if first_pass.n_clusters < FEW_CLUSTERS:
        return [f"The standard errors rest on {first_pass.n_clusters} clusters, {rough}"]
    if (effective := first_pass.weights.sum() ** 2 / first_pass.squared_weights) < FEW_CLUSTERS:  # Kish's sample size
        return [f"The weights are so uneven that the standard errors rest on a sample of {effective:.0f}, {rough}"]
    return []


def _on_classes(solution: Solution, optimum: Optimum, uncertainty: Uncertainty) -> list[str]:
    shares, spec = solution.values.class_shares, solution.model.design.spec
    notes = [f"{optimum.n_reached} of {spec.starts} starts reached this solution."]
    notes[0] += " Raise `starts` to see whether a better one exists." * ((optimum.n_reached or 0) < 2)
    smallest, size = shares.argmin() + 1, shares.min() * solution.model.n_persons
    if size < MIN_CLASS or uncertainty.faults:
        notes.append(
            f"A class has degenerated: it is nearly empty, answers all alike, or copies another. The smallest, class "
            f"{smallest}, holds {shares.min():.1%} of the persons. Use fewer classes."
        )
    return notes


def unidentified(model: Model) -> list[str]:
    entries = ((block, np.argwhere(np.tril(block.held | block.undetermined))) for block in model.covariances)
    names = list(dict.fromkeys(block.name(row, column) for block, places in entries for row, column in places))
    note = f"The design cannot identify {listed(names)}. What is redundant is held fixed, and not counted."
    return [note] if names else []
