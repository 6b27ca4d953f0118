"""A link between two calibrations: which common items held still, the line that they give, and its error."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, get_args

import numpy as np
import polars as pl
from scipy.special import erf

from eirm_core.assessment.linking.item_parameters import calibrated, populations_of, transformed
from eirm_core.assessment.linking.transformation import Line, Method, Pairs
from eirm_core.data.files.problems import listing
from eirm_core.errors import DesignError
from eirm_core.model.items.curves import Normal
from eirm_core.model.items.item_columns import VALUES

SIGNIFICANT = 2.576  # standard errors; 1% on two sides
ITEMS_PER_RELEASE = 100  # one item among so many hardly moves the line, so a large pool releases several a round
SAME_CURVES = {"rasch": "2pl", "pcm": "gpcm", "rsm": "gpcm"}


@dataclass(frozen=True)
class Link:
    """
    items     : item, domain, unit, b_old, b_new (linked), drift, se_drift, released
    constants : domain, n_items, n_released, n_units, stretch, shift, link_error (at the old population's mean)
    jackknife : domain, unit, shift, stretch; leaving a unit out moves a linked theta by shift + stretch * theta,
                scaled so that the squares of these moves add up to the link's variance
    """

    items: pl.DataFrame
    constants: pl.DataFrame
    jackknife: pl.DataFrame

    @property
    def anchors(self) -> list[str]:
        return self.items.filter(~pl.col("released"))["item"].to_list()

    @property
    def lines(self) -> dict[str, Line]:
        return {domain: Line(*numbers) for domain, *numbers in self.constants["domain", "stretch", "shift"].rows()}

    def applied(self, new: pl.DataFrame) -> pl.DataFrame:
        """The new parameters on the old scale."""
        return moved(calibrated(new), self.lines)


def link(
    old: Any,
    new: Any,
    method: Method = "stocking-lord",
    *,
    units: Mapping[str, str] | None = None,
    populations: Mapping[str, Normal] | None = None,
    drift: float | None = 0.3,
    fewest_items: int = 5,
) -> Link:
    """Link each domain of `new` to `old`; both are laid out like `Fit.items`.

    units        : for items that share a stimulus, its name; the jackknife leaves out one unit at a time
    populations  : for each domain, the old population; by default that of `old`, or else standard normal
    drift        : items that moved significantly and further than this are released, the worst first; None keeps all
    fewest_items : in each domain, after releasing
    """
    if method not in get_args(Method):
        raise DesignError(f"There is no linking method '{method}'. Choose from {', '.join(get_args(Method))}.")
    old, new = calibrated(old), calibrated(new)
    old = spelt_like(old, new["item"])
    _refuse_changed(old, new)
    parts, populations = [], {**populations_of(old), **(populations or {})}
    for (domain,), own in new.partition_by("domain", as_dict=True).items():
        common = own.filter(pl.col("item").is_in(old["item"].to_list()))
        _require_enough(domain, common.height, 0, fewest_items)
        earlier = common.select("item").join(old, on="item", maintain_order="left")
        pairs = Pairs(earlier, common, populations.get(domain, Normal()))
        unit = np.array([(units or {}).get(item) or item for item in common["item"]])
        parts.append(_of_domain(domain, pairs, method, unit, np.inf if drift is None else drift, fewest_items))
    return Link(*(pl.concat(tables) for tables in zip(*parts, strict=True)))


def moved(table: pl.DataFrame, lines: Mapping[str, Line]) -> pl.DataFrame:
    domains = table.with_row_index().partition_by("domain", as_dict=True)
    return pl.concat(transformed(own, *lines[domain]) for (domain,), own in domains.items()).sort("index").drop("index")


def spelt_like(table: pl.DataFrame, items: pl.Series) -> pl.DataFrame:
    """An item is the same whatever the case of its name."""
    spelling = dict(zip(items.str.to_lowercase(), items, strict=True))
    return table.with_columns(pl.Series("item", [spelling.get(name.lower(), name) for name in table["item"]]))


def anchor_table(table: pl.DataFrame) -> pl.DataFrame:
    """What `fit(anchors=...)` needs to hold these items fixed."""
    return table.select("item", pl.col(VALUES))


def _of_domain(
    domain: str, pairs: Pairs, method: Method, unit: np.ndarray, limit: float, fewest: int
) -> tuple[pl.DataFrame, pl.DataFrame, pl.DataFrame]:
    used, line = np.ones(len(unit), bool), None
    while True:
        line = pairs.line(method, used, line)
        drift, se = pairs.drift(line)
        cut = np.maximum(limit, SIGNIFICANT * se)
        excess = np.abs(drift) * (used & (np.abs(drift) > cut))
        if not excess.any():
            break
        worst = np.argsort(-excess, kind="stable")[: max(1, len(used) // ITEMS_PER_RELEASE)]
        used[worst[excess[worst] > 0]] = False
        _require_enough(domain, len(used), int((~used).sum()), fewest)
    names, number = np.unique(unit[used], return_inverse=True)
    if len(names) < 2:
        raise DesignError(
            f"The link items of '{domain}' are all in one unit, so the link's error is unknown. Add more."
        )
    stretches, shifts = pairs.lines_without(method, used, number, line).T
    scale, relative = np.sqrt(1 - 1 / len(names)) * _screening_factor((drift / cut)[used]), stretches / line.stretch
    moves = {"shift": scale * (shifts - relative * line.shift), "stretch": scale * (relative - 1)}
    error = float(np.linalg.norm(moves["shift"] + moves["stretch"] * pairs.theta.mean()))
    items = {"item": pairs.new["item"], "domain": domain, "unit": unit, "b_old": pairs.old["b"]}
    items |= {"b_new": pairs.new["b"] * line.stretch + line.shift, "drift": drift, "se_drift": se, "released": ~used}
    counts = {"n_items": int(used.sum()), "n_released": int((~used).sum()), "n_units": len(names)}
    constants = {"domain": domain, **counts, **line._asdict(), "link_error": error}
    return pl.DataFrame(items), pl.DataFrame(constants), pl.DataFrame({"domain": domain, "unit": names, **moves})


def _screening_factor(kept: np.ndarray) -> float:
    """How much the jackknife understates the error, given the kept items' drifts as shares of their cut.

    The screen also cuts the tails of ordinary drift, most on the side away from the line. For normal drift cut at
    z standard deviations, that leaves the share r of its variance, and divides the line's error by r.
    """
    z = np.linspace(8, 1.85, 200)  # so the factor stops at about 1.4
    r = 1 - z * np.sqrt(2 / np.pi) * np.exp(-z * z / 2) / erf(z / np.sqrt(2))
    return float(1 / np.interp(np.sqrt((kept**2).mean()), np.sqrt(r) / z, r))


def _require_enough(domain: str, n_common: int, n_released: int, fewest: int) -> None:
    if n_common - n_released < max(fewest, 2):
        released = f", and {n_released} of them moved too far to serve" * bool(n_released)
        raise DesignError(
            f"Too few link items in '{domain}': it has {n_common} in common with the earlier scale{released}. "
            f"A link needs {max(fewest, 2)}. Check that items have the names they had before, or lower `fewest_items`."
        )


def _refuse_changed(old: pl.DataFrame, new: pl.DataFrame) -> None:
    both = new.join(old, on="item", suffix="_old").with_columns(pl.col("model", "model_old").replace(SAME_CURVES))
    changes = {"max_score": "highest score", "model": "model", "domain": "domain"}
    for column, name in changes.items():
        if (changed := both.filter(pl.col(column) != pl.col(f"{column}_old"))).height:
            item, now, before = changed["item", column, f"{column}_old"].row(0)
            others = f" So did that of {listing(changed['item'][1:])}." * (changed.height > 1)
            raise DesignError(
                f"The {name} of item '{item}' changed from {before} to {now}, so it cannot link the scales.{others} "
                "Treat it as before, or give it a new name so that it counts as a new item."
            )
