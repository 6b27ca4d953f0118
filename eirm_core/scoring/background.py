"""Background variables as regressors: coded as contrasts, and reduced to uncorrelated components."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import product

import numpy as np
import polars as pl

from eirm_core.data.dataset import Dataset, MissingRules
from eirm_core.engine import Engine
from eirm_core.errors import DesignError
from eirm_core.scoring.views import WEIGHT, ViewPartition, in_batches, parts_of

MOST_CODES = 12  # a number with more values is a quantity
MOST_LEVELS = 500
MOST_CONTRASTS = 4_000
FEWEST = 10  # students with responses in each domain, for a contrast to be estimated
PERSONS_PER_COMPONENT = 20
FLAT = 1e-8


@dataclass(frozen=True)
class Variable:
    """A category has an indicator for each of `levels`; a quantity is itself, with an indicator for being missing."""

    name: str
    levels: tuple[str | None, ...] | None
    centre: float = 0.0

    def __len__(self) -> int:
        return 2 if self.levels is None else len(self.levels)

    def columns(self, persons: pl.DataFrame) -> np.ndarray:
        column = _cleaned(persons[self.name])
        if self.levels is None:
            return np.column_stack([(column.cast(pl.Float64) - self.centre).fill_null(0), column.is_null()])
        text = column.cast(pl.String)
        return np.array([text.eq_missing(level).to_numpy() for level in self.levels], float).reshape(-1, len(text)).T


@dataclass(frozen=True)
class Components:
    """(contrasts - centre) @ weights. Each term is a variable, or an interaction of several."""

    terms: tuple[tuple[Variable, ...], ...]
    centre: np.ndarray
    weights: np.ndarray
    explained: float | None = None

    @property
    def names(self) -> list[str]:
        return [f"z{number + 1}" for number in range(self.weights.shape[1])]

    @property
    def needs(self) -> list[str]:
        return list(dict.fromkeys(variable.name for term in self.terms for variable in term))

    def __call__(self, persons: pl.DataFrame) -> pl.DataFrame:
        contrasts = [np.empty((persons.height, 0))]
        for term in self.terms:
            blocks = [variable.columns(persons).T for variable in term]
            contrasts += [reduce(np.multiply, columns)[:, None] for columns in product(*blocks)]
        return pl.DataFrame((np.hstack(contrasts) - self.centre) @ self.weights, self.names, orient="row")


def components(
    dataset: Dataset,
    direct: Sequence[str],
    background: Sequence[str],
    share: float,
    rules: MissingRules,
    engine: Engine,
) -> Components:
    """For a view. `direct` terms are kept whole; of what the `background` adds to them, `share` of the variance is.

    A term is a column's name, or several joined by colons.
    """
    names = [tuple(term.split(":")) for term in dict.fromkeys([*direct, *background])]
    variables = _variables(dataset, list(dict.fromkeys(name for term in names for name in term)), engine)
    terms = tuple(tuple(variables[name] for name in term) for term in names)
    sizes = [int(np.prod([len(variable) for variable in term])) for term in terms]
    if sum(sizes) > MOST_CONTRASTS:
        raise DesignError(f"The background makes {sum(sizes):,} contrasts; the limit is {MOST_CONTRASTS:,}. Use fewer.")
    raw = Components(terms, np.zeros(sum(sizes)), np.eye(sum(sizes)))
    if not sum(sizes):
        return raw
    domain = dataset.items["domain"].rank("dense").to_numpy() - 1
    parts = in_batches(engine, partial(_sums, raw, domain, rules), parts_of(dataset))
    grams, counts = reduce(lambda total, part: (total[0] + part[0], total[1] + part[1]), parts)
    return _reduced(raw, grams, counts, np.repeat(np.arange(len(terms)) < len(set(direct)), sizes), share)


def _reduced(raw: Components, grams: np.ndarray, counts: np.ndarray, is_direct: np.ndarray, share: float) -> Components:
    """From the totals of `_sums`."""
    means = grams[:, 0, 1:] / grams[:, :1, 0]
    covariances = grams[:, 1:, 1:] / grams[:, :1, :1] - means[:, :, None] * means[:, None]
    variances = np.diag(covariances[0])
    usable = (counts[:, 1:].min(0) >= FEWEST) & (variances > FLAT * np.diag(grams[0])[1:] / grams[0, 0, 0])
    standard = np.diag(usable / np.sqrt(np.where(usable, variances, 1)))
    kept, _ = _principal(standard[:, usable & is_direct], covariances[0])
    rest = standard[:, usable & ~is_direct]
    reduced, spread = _principal(rest - kept @ (kept.T @ covariances[0] @ rest), covariances[0])
    explained = np.append(0, np.cumsum(spread) / spread.sum())
    most = min(int(counts[:, 0].min() // PERSONS_PER_COMPONENT), len(spread))
    n = min(int(np.searchsorted(explained, share - 1e-9)), most)
    weights = np.hstack([kept, reduced[:, :n]])
    for among_responders in covariances[1:]:
        # A combination that is constant among those who took a domain has no coefficient there.
        sizes_there, axes = np.linalg.eigh(weights.T @ among_responders @ weights)
        weights = weights if (sizes_there > 1e-6).all() else weights @ axes[:, sizes_there > 1e-6]
    return replace(raw, centre=means[0], weights=weights, explained=explained[n] if len(spread) else None)


def _principal(columns: np.ndarray, covariance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The principal components of some combinations of the contrasts, scaled to variance 1, and their own variances."""
    variances, axes = np.linalg.eigh(columns.T @ covariance @ columns)
    order = np.flatnonzero(variances > FLAT)[::-1]
    axes = axes[:, order]
    signs = np.sign(np.sqrt(np.arange(2, len(axes) + 2)) @ axes)  # rounding would otherwise choose them
    return columns @ (axes * signs / np.sqrt(variances[order])), variances[order]


def _sums(
    raw: Components, domain: np.ndarray, rules: MissingRules, part: ViewPartition
) -> tuple[np.ndarray, np.ndarray]:
    """Of (1, contrasts): weighted products over all and over each domain's responders; and responders' counts."""
    persons = ViewPartition(part.base, replace(part.lens, derived=raw)).persons([WEIGHT, *raw.names]).to_numpy()
    weight, columns = persons[:, 0], np.column_stack([np.ones(len(persons)), persons[:, 1:]])
    responses, responded = part.responses(rules), np.zeros((domain.max() + 1, len(weight)))
    responded[domain[responses.item], np.repeat(np.arange(len(weight)), np.diff(responses.offsets))] = 1
    grams = [(columns.T * (weight * counted)) @ columns for counted in (1.0, *responded)]
    return np.array(grams), (responded * (weight > 0)) @ (columns != 0)


def _variables(dataset: Dataset, names: list[str], engine: Engine) -> dict[str, Variable]:
    found = list(engine.map(partial(_tallies, names), parts_of(dataset))) if names else []
    variables = {}
    for number, name in enumerate(names):
        tally = pl.concat(part[number][0] for part in found).group_by("value").sum().sort("n", "value", descending=True)
        values = tally["value"].drop_nulls()
        if values.dtype.is_numeric() and len(values) > MOST_CODES:
            total, count = np.sum([part[number][1] for part in found], 0)
            variables[name] = Variable(name, None, float(total / count))
        elif tally.height > MOST_LEVELS:
            raise DesignError(f"'{name}' has over {MOST_LEVELS} different values. Group them, or leave it out.")
        else:
            others = tally["value"].cast(pl.String)[1:]  # the commonest is the reference
            variables[name] = Variable(name, tuple(others))
    return variables


def _tallies(names: list[str], part: ViewPartition) -> list[tuple[pl.DataFrame, np.ndarray]]:
    """For each variable: its values with their counts, up to one too many; and a number's sum and count."""
    persons, selection = part.base.persons(names), part.lens.selection
    persons = persons.filter(selection.rows(part.base)) if selection else persons
    found = []
    for column in (_cleaned(persons[name]).alias("value") for name in names):
        total = column.cast(pl.Float64).sum() if column.dtype.is_numeric() else 0
        found.append((column.value_counts(name="n").head(MOST_LEVELS + 1), np.array([total, column.count()], float)))
    return found


def _cleaned(column: pl.Series) -> pl.Series:
    if column.dtype.is_float():
        return column.fill_nan(None)
    return column if column.dtype.is_numeric() else column.cast(pl.String)
