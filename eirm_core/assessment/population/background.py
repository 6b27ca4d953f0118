"""Background variables as regressors: coded as contrasts, and reduced to uncorrelated components."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial, reduce
from itertools import product

import numpy as np
import polars as pl

from eirm_core.assessment.population.tabulated import Indicators
from eirm_core.data.datasets.views import STRATUM, WEIGHT, ViewPartition, in_batches, parts_of
from eirm_core.data.items.dataset import Dataset, MissingRules
from eirm_core.engine import Engine
from eirm_core.errors import DesignError
from eirm_core.linear_algebra import independent

MOST_CODES = 12  # a number with more values is a quantity
MOST_LEVELS = 500
MOST_CONTRASTS = 4_000
FEWEST = 10  # respondents in a domain, for a contrast to be estimated there
FEWEST_IF_SHOWN = 3  # for a group that a table shows; with fewer, all might have an extreme score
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
class Contrasts:
    """The tabulated groups' indicators, and then the columns of each term: a variable, or an interaction of several."""

    groups: Indicators
    terms: tuple[tuple[Variable, ...], ...]

    @property
    def needs(self) -> list[str]:
        own = (variable.name for term in self.terms for variable in term)
        return list(dict.fromkeys([*self.groups.combinations.values.columns, *own]))

    def __call__(self, persons: pl.DataFrame) -> tuple[np.ndarray, np.ndarray]:
        """The columns, and each person's stratum."""
        indicators, stratum = self.groups(persons)
        columns = [indicators]
        for term in self.terms:
            blocks = [variable.columns(persons).T for variable in term]
            columns += [reduce(np.multiply, chosen)[:, None] for chosen in product(*blocks)]
        return np.hstack(columns), stratum


@dataclass(frozen=True)
class Components:
    """The regressors (contrasts - centre[stratum]) @ weights.

    only_for  : for each, the one domain that can estimate it, or None
    explained : the share that they keep of what the background adds
    """

    contrasts: Contrasts
    centre: np.ndarray
    weights: np.ndarray
    only_for: tuple[str | None, ...]
    explained: float | None

    @property
    def regressors(self) -> dict[str, str | None]:
        return {f"z{number}": domain for number, domain in enumerate(self.only_for, 1)}

    @property
    def names(self) -> list[str]:
        return [*self.regressors, STRATUM]

    @property
    def needs(self) -> list[str]:
        return self.contrasts.needs

    def __call__(self, persons: pl.DataFrame) -> pl.DataFrame:
        columns, stratum = self.contrasts(persons)
        regressors = (columns - self.centre[stratum]) @ self.weights
        return pl.DataFrame(dict(zip(self.names, [*regressors.T, stratum], strict=True)))


@dataclass(frozen=True)
class _Covariances:
    """Of the contrasts among some persons: their covariance within the strata, and how many have each."""

    covariance: np.ndarray
    counts: np.ndarray

    def orthonormal(self, columns: np.ndarray) -> np.ndarray:
        """Gram and Schmidt's basis for these combinations of the contrasts. Unlike eigenvectors, it is unique."""
        gram = columns.T @ self.covariance @ columns
        kept = independent(gram, 100 * FLAT)
        return np.linalg.solve(np.linalg.cholesky(gram[np.ix_(kept, kept)]), columns[:, kept].T).T

    def beyond(self, basis: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """What the columns add to an orthonormal basis."""
        return columns - basis @ (basis.T @ self.covariance @ columns)

    def estimable(self, columns: np.ndarray) -> np.ndarray:
        """A basis without what is constant among these persons, or singles out one or two of them.

        A cell too small for a column of its own can still be the difference between other columns.
        """
        basis, variances = self.orthonormal(columns), np.diag(self.covariance)
        rare = np.flatnonzero((self.counts > 0) & (self.counts < FEWEST) & (variances > FLAT * FLAT))
        fitted = basis.T @ self.covariance[:, rare] / np.sqrt(variances[rare])
        leverage = (fitted**2).sum(0) / self.counts[rare]
        singled_out = self.orthonormal(basis @ fitted[:, leverage > 1 / (FEWEST_IF_SHOWN - 0.5)])
        return self.orthonormal(self.beyond(singled_out, basis)) if singled_out.size else basis


@dataclass(frozen=True)
class _Moments:
    """Of the contrasts in one population.

    centre        : (n_strata, k) their means
    standardising : (k, k) gives each a variance of 1, or of 0 if it is constant within the strata
    by_domain     : among those who responded there
    """

    centre: np.ndarray
    standardising: np.ndarray
    everyone: _Covariances
    by_domain: dict[str, _Covariances]
    fewest_respondents: int

    @classmethod
    def of(cls, dataset: Dataset, contrasts: Contrasts, rules: MissingRules, engine: Engine) -> "_Moments":
        domain, n = dataset.items["domain"].rank("dense").to_numpy() - 1, contrasts.groups.n_strata
        parts = in_batches(engine, partial(_sums, contrasts, domain, rules), parts_of(dataset))
        grams, counts = reduce(lambda total, part: (total[0] + part[0], total[1] + part[1]), parts)
        totals = np.diagonal(grams, axis1=1, axis2=2)[:, :n, None]
        means = grams[:, :n, n:] / totals
        covariances = (grams[:, n:, n:] - grams[:, n:, :n] @ means) / totals.sum(1, keepdims=True)
        variances = np.diag(covariances[0])
        varies = variances > FLAT * np.diag(grams[0])[n:] / totals[0].sum()
        standardising = np.diag(varies / np.sqrt(np.where(varies, variances, 1)))
        everyone, *others = map(_Covariances, covariances * np.outer(varies, varies), counts[:, n:])
        by_domain = dict(zip(dataset.items["domain"].unique().sort(), others, strict=True))
        return cls(means[0], standardising, everyone, by_domain, int(counts[1:, :n].sum(1).min()))


def components(
    dataset: Dataset,
    groups: Indicators,
    direct: Sequence[str],
    background: Sequence[str],
    share: float,
    rules: MissingRules,
    engine: Engine,
) -> Components:
    """For a view. It keeps the `groups` and `direct` terms whole, and `share` of the variance that `background` adds.

    A term is a column's name, or several joined by colons.
    """
    names = [tuple(term.split(":")) for term in dict.fromkeys([*direct, *background])]
    variables = _variables(dataset, list(dict.fromkeys(name for term in names for name in term)), engine)
    contrasts = Contrasts(groups, tuple(tuple(variables[name] for name in term) for term in names))
    sizes = [len(groups), *(int(np.prod([len(variable) for variable in term])) for term in contrasts.terms)]
    if sum(sizes) > MOST_CONTRASTS:
        raise DesignError(
            f"Breakdowns and background make {sum(sizes):,} contrasts; the limit is {MOST_CONTRASTS:,}. Use fewer."
        )
    is_direct = np.repeat(np.arange(len(sizes)) <= len(set(direct)), sizes)
    fewest = np.append(np.where(groups.is_shown, FEWEST_IF_SHOWN, FEWEST), np.full(sum(sizes[1:]), FEWEST))
    return _reduced(contrasts, _Moments.of(dataset, contrasts, rules, engine), is_direct, fewest, share)


def _reduced(
    contrasts: Contrasts, moments: _Moments, is_direct: np.ndarray, fewest: np.ndarray, share: float
) -> Components:
    """is_direct, fewest: for each contrast, whether it is kept whole, and the respondents that it needs."""
    everyone, by_domain, standard = moments.everyone, moments.by_domain, moments.standardising
    usable = {domain: own.counts >= fewest for domain, own in by_domain.items()}
    usable_in_all = np.all(list(usable.values()), axis=0)

    def estimable_in_all(columns: np.ndarray) -> np.ndarray:
        for own in by_domain.values():
            columns = own.estimable(columns)
        return everyone.orthonormal(columns)

    whole = estimable_in_all(standard[:, usable_in_all & is_direct])
    principal, variances = _principal(
        everyone.beyond(whole, standard[:, usable_in_all & ~is_direct]), everyone.covariance
    )
    explained = np.append(0, np.cumsum(variances) / variances.sum())
    most = min(moments.fewest_respondents // PERSONS_PER_COMPONENT, len(variances))
    n = min(int(np.searchsorted(explained, share - 1e-9)), most)
    common = estimable_in_all(np.hstack([whole, principal[:, :n]]))

    # A group that took only some of the domains keeps its mean in those.
    blocks: dict[str | None, np.ndarray] = {None: common}
    for domain, own in by_domain.items() if len(by_domain) > 1 else ():
        blocks[domain] = own.estimable(own.beyond(own.orthonormal(common), standard[:, usable[domain] & is_direct]))
    only_for = tuple(domain for domain, block in blocks.items() for _ in block.T)
    weights = np.hstack(list(blocks.values()))
    return Components(contrasts, moments.centre, weights, only_for, explained[n] if len(variances) else None)


def _principal(columns: np.ndarray, covariance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The principal components of some combinations of the contrasts, scaled to variance 1, and their own variances."""
    variances, axes = np.linalg.eigh(columns.T @ covariance @ columns)
    order = np.flatnonzero(variances > FLAT)[::-1]
    axes = axes[:, order]
    signs = np.sign(np.sqrt(np.arange(2, len(axes) + 2)) @ axes)  # rounding would otherwise choose them
    return columns @ (axes * signs / np.sqrt(variances[order])), variances[order]


def _sums(
    contrasts: Contrasts, domain: np.ndarray, rules: MissingRules, part: ViewPartition
) -> tuple[np.ndarray, np.ndarray]:
    """Of (the strata's indicators, the contrasts), over all persons and then over each domain's respondents: weighted
    products, and how many persons have each."""
    columns, stratum = contrasts(part.original(contrasts.needs))
    columns = np.hstack([stratum[:, None] == np.arange(contrasts.groups.n_strata), columns])
    weight = part.persons([WEIGHT]).to_series().to_numpy()
    among = np.vstack([weight > 0, part.n_responses(rules, domain).T > 0]).astype(float)
    return np.array([(columns.T * (weight * counted)) @ columns for counted in among]), among @ (columns != 0)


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
    persons, found = part.original(names), []
    for column in (_cleaned(persons[name]).alias("value") for name in names):
        total = column.cast(pl.Float64).sum() if column.dtype.is_numeric() else 0
        found.append((column.value_counts(name="n").head(MOST_LEVELS + 1), np.array([total, column.count()], float)))
    return found


def _cleaned(column: pl.Series) -> pl.Series:
    if column.dtype.is_float():
        return column.fill_nan(None)
    return column if column.dtype.is_numeric() else column.cast(pl.String)
