"""Matrices of log odds ratios as heat maps."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from eirm_core.plots.pages import render
from eirm_core.results.diagnostics.odds_ratios import odds_ratio_table
from eirm_core.results.fit import Fit

N_SHADES = 8  # on each side of the middle
MOST_LABELS = 60


@dataclass(frozen=True)
class OddsRatios:
    """
    pairs : item, other and n, for the pairs that someone took together; then the log odds ratio `observed`, the one
            `expected` from the mean simulated counts, their `difference`, that difference as a `z` in standard
            deviations of the simulations, and `simulated1` to `simulated3`
    """

    items: list[str]
    pairs: pl.DataFrame

    def plot(self) -> str:
        """One HTML page, with the observed matrix beside those of the simulated data."""
        return _page(self.items, self.pairs)


def log_odds_ratios(fit: Fit, data: Any = None, *, simulations: int = 20, seed: int = 1) -> OddsRatios:
    """Of each pair of items, with .5 added to the four counts. A score counts as high from half its maximum up.

    data : read as in `Fit.predict`; by default the data of the fit
    """
    return OddsRatios(*odds_ratio_table(fit, data, simulations, seed))


def _page(items: Sequence[str], pairs: pl.DataFrame) -> str:
    """The observed and the simulated matrices share one scale, which is white at the model's median."""
    first, second = (pairs[name].cast(pl.Enum(items)).to_physical().to_numpy() for name in ("item", "other"))
    rows, columns = np.append(first, second), np.append(second, first)
    titles = {"observed": "Observed"} | {name: f"Simulated {name[-1]}" for name in pairs.columns if "simulated" in name}
    middle = float(np.median(pairs["expected"])) if pairs.height else 0.0
    reach = float(np.quantile(np.abs(pairs.select(list(titles)).to_numpy() - middle), 0.99)) if pairs.height else 1.0
    panels = []
    for name, title in titles.items():
        share = (np.tile(pairs[name].to_numpy(), 2) - middle) / (reach or 1)
        shade = np.round(share.clip(-1, 1) * N_SHADES)
        layers = [
            (level / N_SHADES, "".join(f"M{x},{y}h1v1h-1z" for x, y in zip(columns[own], rows[own], strict=True)))
            for level in np.unique(shade)
            if level and (own := shade == level).any()
        ]
        panels.append((title, layers))
    return render(
        "dependence.html", items=items, panels=panels, middle=middle, reach=reach, labelled=len(items) <= MOST_LABELS
    )
