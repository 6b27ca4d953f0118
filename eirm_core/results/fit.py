"""A fitted model, as users see it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import polars as pl

from eirm_core.data.files.layout import Layout
from eirm_core.data.files.storage import Uri
from eirm_core.engine import Engine, Threads
from eirm_core.errors import InputError
from eirm_core.results.record.files import read_fit, save_fit
from eirm_core.results.record.record import FitRecord

if TYPE_CHECKING:
    from eirm_core.results.inference.hypotheses import Written


@dataclass(frozen=True, eq=False, repr=False)
class Fit(FitRecord):
    """A fitted model. Its tables and figures are the fields of `FitRecord`.

    Each method imports its work when it is called, so that loading a fit to read its tables compiles nothing.
    """

    def chains(self) -> dict[str, np.ndarray]:
        """Each term's draws (n_chains, n_draws), as in arviz.from_dict({"posterior": fit.chains()})."""
        if self.draws.is_empty():
            raise InputError("Only a fit by the method 'gibbs' has draws.")
        n_chains, terms = self.specification.chains, self.draws.drop(".chain", ".draw")
        # To ArviZ a slash would mean a path.
        return {term.name.replace("/", "_"): term.to_numpy().reshape(n_chains, -1) for term in terms}

    def with_source(self, data: Any, layout: Layout) -> "Fit":
        """Remembers how the data were read, so that new data are read alike, and the data themselves if given."""
        return replace(self, frozen=self.frozen.read_by(layout), source=None if data is None else (data, layout))

    def class_probabilities(self, *, engine: Engine | None = None) -> pl.DataFrame:
        """For a mixture: the id column, the most probable `class`, and the probabilities p1, p2 and so on."""
        from eirm_core.results.scores.scores import class_probabilities

        return class_probabilities(self, engine or Threads())

    def random_effects(self, level: str) -> pl.DataFrame:
        """The effects of one level, such as "school", with 95% intervals."""
        rows = self.effects.filter(pl.col("level") == level)
        if rows.is_empty():
            known = ", ".join(self.effects["level"].unique(maintain_order=True)) or "none"
            raise InputError(f"The model has no effects of '{level}'; it has: {known}. For persons, use scores().")
        return rows.drop("level").rename({"unit": level})

    def scores(
        self,
        method: str = "eap",
        data: Any = None,
        *,
        residual: bool = False,
        items: Any = None,
        response: str | None = None,
        layout: Layout | None = None,
        engine: Engine | None = None,
    ) -> pl.DataFrame:
        """The id column, theta and se, for each dimension. A person without responses gets none.

        method   : "eap" is the posterior mean, "map" the conditional mode, "ml" the maximum likelihood estimate,
                   which extreme scores lack, and "wle" Warm's weighted one
        data     : other persons to score, read as in `predict`; their schools' effects come from their own responses
        residual : leaves out what the predictors, groups and schools add to theta, as lme4's ranef() does
        """
        from eirm_core.results.new_data.applying import read_for
        from eirm_core.results.scores.scores import scores

        if method not in self.specification.estimator.scores:
            self.specification.estimator.require_population(f"the score '{method}'")
        as_fitted = all(setting is None for setting in (data, items, response, layout))
        new = None if as_fitted else read_for(self, data, items, response, layout)
        return scores(self, method, new, residual, engine or Threads())

    def plausible_values(self, n: int = 10, seed: int = 1, *, engine: Engine | None = None) -> pl.DataFrame:
        """The id column and pv1, pv2, ... for each dimension: draws from each person's posterior, responses or none.

        They give unbiased figures for the groups that the model's predictors describe. They are no one's own score.
        """
        from eirm_core.results.scores.scores import plausible_values

        self.specification.estimator.require_population("a plausible value")
        return plausible_values(self, n, seed, engine or Threads())

    def predict(
        self,
        data: Any = None,
        *,
        type: Literal["response", "probabilities", "link"] = "response",
        effects: bool | str | Sequence[str] = True,
        items: Any = None,
        response: str | None = None,
        layout: Layout | None = None,
    ) -> pl.DataFrame:
        """The id, the item and the prediction, for each row of long data or each person and item of wide data.

        data     : a frame or a path, with or without responses; by default the data of the fit
        type     : gives the column `expected`; `p0`, `p1` and so on; or `link`, numbered by step if there are several
        effects  : the levels whose random effects count, or all, or none. A new school or item has an effect of 0.
                   A person's is the conditional mode given that person's responses in `data`, and 0 without any
        items    : the items that wide data were given, or a table that describes new items
        response : the response column of long data, if it is not that of the formula, or else `response`
        layout   : replaces the settings with which the fit's data were read
        """
        from eirm_core.results.new_data.applying import read_for
        from eirm_core.results.prediction.prediction import predict

        if self.specification.method != "gee":
            self.specification.estimator.require_population("a prediction")
        return predict(self, read_for(self, data, items, response, layout), type, effects)

    def simulate(
        self,
        data: Any = None,
        *,
        seed: int,
        effects: bool | str | Sequence[str] = True,
        items: Any = None,
        response: str | None = None,
        layout: Layout | None = None,
    ) -> pl.DataFrame:
        """The data, read as in `predict`, with responses drawn from the model. What was not given stays so.

        Persons are drawn anew, as are new schools and items. Known ones keep their effects at the levels in `effects`.
        """
        from eirm_core.results.new_data.applying import read_for
        from eirm_core.results.prediction.simulation import simulate

        self.specification.estimator.require_population("a simulation")
        return simulate(self, read_for(self, data, items, response, layout), seed, effects)

    def wald(self, *hypotheses: "Written") -> pl.DataFrame:
        """One joint test of all the hypotheses; without any, a test of each term.

        A term ("btype"), a parameter ("btype[scold]") or a pattern ("item[S1*") says that those weights are 0, as
        do weights by name or a matrix with a column for each parameter. An equation reads "a - 2 b = 0.5".
        """
        from eirm_core.results.inference.wald import wald

        return wald(self, hypotheses)

    def contrast(self, *contrasts: "Written", level: float = 0.95, **named: "Written") -> pl.DataFrame:
        """A row of estimate, se, z, p, lower and upper for each sum, such as "btype[scold] - btype[shout]"."""
        from eirm_core.results.inference.wald import contrast

        return contrast(self, contrasts, named, level)

    def intervals(self, level: float = 0.95) -> pl.DataFrame:
        """`parameters` with z, p, lower and upper."""
        from eirm_core.results.inference.wald import intervals

        return intervals(self, level)

    def odds_ratios(self, level: float = 0.95) -> pl.DataFrame:
        """Given the random effects. Where items have slopes, the terms of theta have no one odds ratio and no row."""
        from eirm_core.results.inference.wald import odds_ratios

        return odds_ratios(self, level)

    def summary(self, *, full: bool = False) -> str:
        """Long lists, such as that of the items, are cut short unless `full`."""
        from eirm_core.results.inference.summary import summary

        return summary(self, full)

    def save(self, folder: Uri) -> None:
        """Writes fit.json, items.csv, parameters.csv and what `load_fit` reads. None of it describes a person."""
        save_fit(self, folder)


def load_fit(folder: Uri, *, public: bool = False) -> Fit:
    """Reads what `Fit.save` wrote. Nothing in the folder is run as code.

    public : leave out the effects of schools that the folder keeps apart as confidential
    """
    return Fit(**vars(read_fit(folder, public)))
