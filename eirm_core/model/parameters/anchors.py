"""Items whose parameters are given, in the convention of `Fit.items`: the logit of step k is a (theta - b_k)."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import polars as pl
from scipy import sparse

from eirm_core.errors import DesignError, listed
from eirm_core.linear_algebra import least_squares
from eirm_core.model.design.design import Design
from eirm_core.model.items.item_columns import VALUES, checked, links_of, slope_factor
from eirm_core.model.items.item_models import POLYTOMOUS
from eirm_core.model.parameters.builder import ParameterBuilder
from eirm_core.model.request.choices import LinkName

AGREEMENT = 0.02  # logits; published parameters are rounded


class _Constraints(NamedTuple):
    """On the flat values. `given` is NaN where free; those `replaced` are `ties` @ the free ones + `tied_offset`."""

    given: np.ndarray
    replaced: np.ndarray
    ties: sparse.csr_array
    tied_offset: np.ndarray


@dataclass(frozen=True)
class Anchors:
    """
    rows      : each item's values among `a`, `b`, `c`, `a1`... and `b1`...; those not given are estimated
    converted : the items that were calibrated under the other link
    """

    rows: dict[str, dict[str, float]]
    models: dict[str, str] = field(default_factory=dict)
    converted: frozenset[str] = frozenset()

    @classmethod
    def of(cls, table: pl.DataFrame, items: pl.Series, link: LinkName = "logit") -> "Anchors":
        """Rows for items that this test lacks are passed over, so that a whole bank can serve."""
        table = checked(table)
        values = table.select(pl.col(VALUES)).columns
        if not values:
            raise DesignError("The anchor table needs the column 'item', and some of a, b, c and b1, b2 and so on.")
        stated = table.select("item", "model").cast(pl.String).drop_nulls().rows() if "model" in table else []
        table = table.select(pl.col("item").cast(pl.String), *values, links_of(table, link))
        if (repeated := table.filter(pl.col("item").is_duplicated())).height:
            raise DesignError(f"The anchor table lists item '{repeated['item'][0]}' twice. Keep one row.")
        spelling = {item.lower(): item for item in items.cast(pl.String)}
        rows, converted = {}, set()
        for row in table.iter_rows(named=True):
            if item := spelling.get((row.pop("item") or "").lower()):
                factor = slope_factor(row.pop("link"), link)
                given = {name: value for name, value in row.items() if value is not None}
                rows[item] = {name: value * factor if name[0] == "a" else value for name, value in given.items()}
                converted |= {item} if given and factor != 1 else set()
        if not any(rows.values()):
            raise DesignError("The anchor table gives no value for any item of this test. Check the items' names.")
        models = {spelling[item.lower()]: model.lower() for item, model in stated if item.lower() in spelling}
        return cls({item: row for item, row in rows.items() if row}, models, frozenset(converted))

    def locates(self, item: str) -> bool:
        return any(name.startswith("b") for name in self.rows.get(item, ()))

    def by_predictor(self, design: Design) -> np.ndarray:
        """(2, n_predictors): the slope and the difficulty of each step, or NaN. A model's own slope of 1 counts too."""
        given = np.full((2, design.on_items.cells.n_predictors), np.nan)
        items = design.on_items.item_of_predictor
        for predictor, item in enumerate(design.reader.items["item"].cast(pl.String).gather(items)):
            values = self._given(design, predictor, item) if item in self.rows else {}
            is_unit = "b" in values and not (design.placement.slopes or design.models.free_slope[items[predictor]])
            given[:, predictor] = values.get("a", 1 if is_unit else np.nan), values.get("b", np.nan)
        return given

    def applied(self, design: Design, builder: ParameterBuilder, of_item_alone: np.ndarray) -> sparse.csr_array:
        """Fix the builder's offsets, and return its new matrix. Terms such as raters and DIF still act on anchors."""
        if any(set(random.by) <= design.placement.item_variables for random in design.placement.on_cells):
            raise DesignError("Anchors do not combine with random items. Use `0 + item`, or leave the anchors out.")
        offset = builder.offset
        given, replaced, ties, tied_offset = self._constraints(design, builder)
        matrix = builder.matrix
        own = matrix @ sparse.diags_array(np.isin(np.arange(matrix.shape[1]), of_item_alone) * 1.0)
        is_given = ~np.isnan(given)
        tied = ties @ (own * ~is_given[:, None]).tocsr()
        tied.data[np.abs(tied.data) < 1e-12] = 0
        given = np.where(replaced & (abs(tied).sum(1) == 0), tied_offset, given)
        shared, value = _settled(own, given - offset, ~(is_given | replaced), builder.names)
        new = own * ~(is_given | replaced)[:, None] + tied
        builder.offset = np.where(replaced, tied_offset, np.where(is_given, given, offset)) + new @ value
        return sparse.csr_array(matrix - own + new * ~shared)

    def _constraints(self, design: Design, builder: ParameterBuilder) -> _Constraints:
        places, offset = builder.positions.coefficients[:, 0], builder.offset
        cell = design.on_items.cells.of_predictor
        names = design.reader.items["item"].cast(pl.String).to_numpy()[design.on_items.item_of_predictor]
        given, ties = np.full(len(offset), np.nan), sparse.lil_array((len(offset), len(offset)))
        replaced, tied_offset = np.zeros(len(offset), bool), np.zeros(len(offset))
        for predictor, item in enumerate(names):
            values, intercept = self._given(design, predictor, item) if item in self.rows else {}, places[predictor, 0]
            if "c" in values:
                given[intercept] = np.log(values["c"] / (1 - values["c"]))
            if not values.keys() & {"a", "b"}:
                continue
            loading = places[predictor, 1 + _dimension(design, predictor, item)]
            given[loading] = values.get("a", np.nan)
            if "b" in values:  # the intercept is -b times the loading, whether that is given or not
                replaced[intercept], ties[intercept, loading] = True, -values["b"]
                tied_offset[intercept] = -values["b"] * values.get("a", offset[loading])
                if "location" in values and len(steps := places[cell == cell[predictor], 0]) > 1:
                    ties[intercept, steps] = (steps == intercept) - 1 / len(steps)
        return _Constraints(given, replaced, ties.tocsr(), tied_offset)

    def _given(self, design: Design, predictor: int, item: str) -> dict[str, float]:
        """The values that bear on one predictor, as `a`, `b` and `c`."""
        row, step = self.rows[item], design.on_items.step[predictor]
        number = design.on_items.item_of_predictor[predictor]
        n_steps, model = design.models.families[number].n_steps, design.models.names[number]
        if item in self.converted and not (design.placement.slopes or design.models.free_slope[number]):
            raise DesignError(
                f"Anchor '{item}' was calibrated under another link, where a slope of 1 is another unit. "
                "Use that link here too, or estimate the slopes."
            )
        if row.get("c", 0) and model != "3pl":
            raise DesignError(f"Anchor '{item}' has a guessing parameter, but its model here is {model}. Make it 3pl.")
        if n_steps > 1 and POLYTOMOUS.get(self.models.get(item, model)) != POLYTOMOUS.get(model):
            raise DesignError(
                f"Anchor '{item}' comes from a {self.models[item]}, and its steps mean nothing in a {model}."
            )
        if model == "grm" and row.get(f"b{step}", -np.inf) >= row.get(f"b{step + 1}", np.inf) and row.get("a", 1) > 0:
            raise DesignError(
                f"Anchor '{item}' has b{step} above b{step + 1}, but a graded model's thresholds must rise."
            )
        if step == 0:
            return {"c": max(row["c"], 1e-12)} if "c" in row else {}
        steps = {name for name in row if name.startswith("b") and name != "b"}
        if model == "rsm" and "b" in row and not steps:  # the mean of the steps, which stay shared
            return {name: row[name] for name in "ab" if name in row} | {"location": 1}
        if self.locates(item) and (steps or n_steps > 1) and steps != {f"b{k + 1}" for k in range(n_steps)}:
            raise DesignError(
                f"Anchor '{item}' is scored 0 to {n_steps} here, so it needs {'b1 to ' * (n_steps > 1)}b{n_steps}, "
                f"but it has {', '.join(sorted(steps)) or 'only b'}. If nobody chose the top score, give `max_score`."
            )
        return {
            name: row.get(f"{name}{step}", row.get(name, 0.0)) for name in "ab" if {name, f"{name}{step}"} & row.keys()
        }


def _dimension(design: Design, predictor: int, item: str) -> int:
    (dimensions,) = np.nonzero(design.loadings.matrix[predictor * (1 + design.on_items.n_covariates)])
    if len(dimensions) != 1:
        raise DesignError(f"Item '{item}' loads on {len(dimensions)} dimensions; an anchor must load on one.")
    return dimensions[0]


def _settled(
    own: sparse.csr_array, given: np.ndarray, free: np.ndarray, names: list[str]
) -> tuple[np.ndarray, np.ndarray]:
    """Parameters that the anchors determine and share with other items, such as common steps; and their values."""
    rows = own[~np.isnan(given)]
    shared, none = (abs(rows).sum(0) > 0) & (abs(own[free]).sum(0) > 0), np.zeros(own.shape[1])
    if not shared.any():
        return shared, none
    targets, probe = given[~np.isnan(given)], np.random.default_rng(0).normal(size=own.shape[1])
    value, echo = least_squares(rows, np.column_stack([targets, rows @ probe]), ridge=1e-8).T
    shared &= np.abs(echo - probe) < 1e-4
    if shared.any() and np.abs(rows @ value - targets)[abs(rows) @ shared > 0].max() > AGREEMENT:
        raise DesignError(
            f"The anchors disagree about {listed([names[k] for k in np.flatnonzero(shared)])}, which the model has "
            "them share with other items. Use a model in which each item has its own, or mend the anchors."
        )
    return shared, np.where(shared, value, none)
