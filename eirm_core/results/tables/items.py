"""The item table: the logit of step k is a (theta - b_k), with D = 1."""

from functools import cached_property

import numpy as np
import polars as pl
from scipy import sparse
from scipy.special import expit

from eirm_core.arrays import indicators
from eirm_core.estimation.common.delta import Derived
from eirm_core.likelihood.solution import Solution
from eirm_core.model.items.item_columns import POPULATION
from eirm_core.model.items.links import LINKS
from eirm_core.model.parameters.estimability import category_counts
from eirm_core.results.tables.population import theta_overall
from eirm_core.results.tables.rotation import rotate


class ItemEstimates:
    """An item with several cells, as under DIF or with raters, is shown at their average over its responses."""

    def __init__(self, solution: Solution, chosen: np.ndarray | bool = True) -> None:
        """`chosen` (n_predictors,) limits that average, as to one class of a mixture."""
        self.chosen = chosen
        self.solution, self.design = solution, solution.model.design
        self.flat = Derived(solution.values.flat(), solution.model.parameters.jacobian(solution.x))
        self.places = solution.model.parameters.positions.coefficients[:, 0]
        self.n_steps = self.design.models.n_steps

    def frame(self) -> pl.DataFrame:
        model, items = self.solution.model, self.design.reader.items
        names = items["item"].cast(pl.String)
        status = ["anchor" if model.anchors and name in model.anchors.rows else "estimated" for name in names]
        quantities = self._one_dimension() if self._loads().sum(1).max() <= 1 else self._several_dimensions()
        quantities |= self._guessing()
        pairs = [
            quantity.columns(name, f"se_{name}", self.solution.covariance) for name, quantity in quantities.items()
        ]
        leading = [pair[k] for k in (0, 1) for pair in pairs[:2]] if "a" in quantities else pairs[0] + pairs[1]
        n = category_counts(self.design, model.first_pass.counts).sum(1).round().astype(np.int64)
        columns = [names, *leading, *(series for pair in pairs[2:] for series in pair), *self._dimension()]
        table = pl.DataFrame(columns).with_columns(
            model=pl.Series(self.design.models.names.tolist()),
            n=n,
            status=pl.Series(status),
            link=pl.lit(self.design.spec.link),
            **self._population(),
        )
        listed = [(item, f"set aside: {reason}") for item, reason in model.set_aside.items()]
        listed += [
            (str(item), f"not scaled: {reason}")
            for item, reason in self.solution.dataset.unscaled.select("item", "reason").rows()
        ]
        others = pl.DataFrame(listed, {"item": pl.String, "status": pl.String}, orient="row")
        return pl.concat([table, others], how="diagonal")

    def loadings(self, x: np.ndarray) -> np.ndarray:
        """(n_items, d) of the first step."""
        return self._averaging(1) @ self.solution.model.parameters.values(x).coefficients[:, 0, 1:]

    def rotation(self, x: np.ndarray) -> np.ndarray:
        """Rotated loadings are loadings @ this."""
        spec = self.design.spec
        rotates = (spec.factors or 1) > 1 and spec.rotation != "none"
        if not rotates:
            return np.eye(len(self.design.loadings.names))
        return rotate(self._standardised_loadings(x), spec.rotation, self._best_rotation)

    def _standardised_loadings(self, x: np.ndarray) -> np.ndarray:
        """Correlations of the latent response with the factors. Among slopes, the steepest would decide the axes."""
        probits = self.loadings(x) * LINKS[self.design.spec.link].logits_per_unit / LINKS["probit"].logits_per_unit
        return probits / np.sqrt(1 + (probits**2).sum(1, keepdims=True))

    @cached_property
    def _best_rotation(self) -> np.ndarray:
        return rotate(self._standardised_loadings(self.solution.x), self.design.spec.rotation)

    @property
    def loading_parameters(self) -> np.ndarray:
        return np.unique(self.flat.gradient[self.places[:, 1:].ravel()].indices)

    def _averaging(self, step: int) -> sparse.csr_array:
        on_items = self.design.on_items
        counts = on_items.cells.totals(self.solution.model.first_pass.counts)[on_items.cells.of_predictor]
        rows = np.flatnonzero((on_items.step == step) & self.chosen)
        item = on_items.item_of_predictor[rows]
        share = counts[rows] / np.bincount(item, counts[rows])[item]
        return sparse.csr_array((share, (item, rows)), (len(self.n_steps), len(counts)))

    def _loads(self) -> np.ndarray:
        on_items = self.design.on_items
        return (
            indicators(on_items.item_of_predictor).T @ np.abs(self.design.loadings.matrix[:: 1 + on_items.n_covariates])
            > 0
        )

    def _by_step(self, places: np.ndarray) -> list[Derived]:
        return [self.flat[places].combined(self._averaging(step + 1)) for step in range(self.n_steps.max())]

    def _one_dimension(self) -> dict[str, Derived]:
        own = 1 + self._loads().argmax(1)[self.design.on_items.item_of_predictor]
        slopes, intercepts = self._by_step(self.places[np.arange(len(own)), own]), self._by_step(self.places[:, 0])
        steps = [Derived(-d.value, -d.gradient).times(a.raised(-1)) for d, a in zip(intercepts, slopes, strict=True)]
        mean = sparse.hstack(
            [sparse.diags_array((k < self.n_steps) / self.n_steps) for k in range(len(steps))], format="csr"
        )
        mean.eliminate_zeros()
        quantities = {"a": slopes[0], "b": Derived.stacked(steps, len(self.solution.x)).combined(mean)}
        if len(steps) > 1:
            quantities |= {f"b{k + 1}": _where(self.n_steps > 1, step) for k, step in enumerate(steps)}
        varies = np.any([(k < self.n_steps) & ~np.isclose(a.value, slopes[0].value) for k, a in enumerate(slopes)], 0)
        if varies.any():
            quantities["a"] = _where(~varies, slopes[0])
            quantities |= {f"a{k + 1}": _where(varies & (k < self.n_steps), a) for k, a in enumerate(slopes)}
        return quantities

    def _several_dimensions(self) -> dict[str, Derived]:
        """No single difficulty exists, so the logit is shown as the loadings times theta, plus d."""
        names, x = self.design.loadings.names, self.solution.x
        if self.design.spec.factors:
            rotated = Derived.numerically(
                lambda x: (self.loadings(x) @ self.rotation(x)).ravel(), x, self.loading_parameters
            )
            loadings = [rotated[np.arange(d, len(rotated.value), len(names))] for d in range(len(names))]
        else:
            loadings = [self._by_step(self.places[:, 1 + d])[0] for d in range(len(names))]
        intercepts = self._by_step(self.places[:, 0])
        steps = {
            f"d{k + 1}" if len(intercepts) > 1 else "d": _where(k < self.n_steps, d) for k, d in enumerate(intercepts)
        }
        return {f"a_{name}": loading for name, loading in zip(names, loadings, strict=True)} | steps

    def _guessing(self) -> dict[str, Derived]:
        guesses = self.design.models.names == "3pl"
        if not guesses.any():
            return {}
        logit = self.flat[self.places[:, 0]].combined(self._averaging(0))
        c = expit(logit.value)
        return {"c": _where(guesses, Derived(c, sparse.diags_array(c * (1 - c)) @ logit.gradient))}

    def _population(self) -> dict[str, np.ndarray]:
        """Of all persons together, on each item's own dimension."""
        loads, model = self._loads(), self.solution.model
        if loads.sum(1).max() > 1 or not model.of_persons or not self.design.spec.estimator.has_population:
            return {}
        moments = (moment[loads.argmax(1)] for moment in theta_overall(self.solution))
        return dict(zip(POPULATION, moments, strict=True))

    def _dimension(self) -> list[pl.Series]:
        loads, names = self._loads(), self.design.loadings.names
        if len(names) == 1 or loads.sum(1).max() > 1:
            return []
        return [pl.Series("dimension", [names[d] for d in loads.argmax(1)])]


def _where(applies: np.ndarray, quantity: Derived) -> Derived:
    return Derived(np.where(applies, quantity.value, np.nan), quantity.gradient)
