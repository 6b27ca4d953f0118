"""Items whose parameters are given, in the convention of `Fit.items`: the logit of step k is a (theta - b_k)."""

from dataclasses import dataclass

import numpy as np
import polars as pl
from scipy import sparse

from eirm_core.errors import DesignError
from eirm_core.model.design import Design
from eirm_core.model.register import Register


@dataclass(frozen=True)
class Anchors:
    """`rows` maps an item to its values among `a`, `b`, `c`, `a1`... and `b1`...; those not given are estimated."""

    rows: dict[str, dict[str, float]]

    @classmethod
    def of(cls, table: pl.DataFrame, items: pl.Series) -> "Anchors":
        """Rows for items that this test lacks are passed over, so that a whole bank can serve."""
        table = table.rename(lambda name: name.strip().lower())
        values = table.select(pl.col(r"^([ab]\d*|c)$")).columns
        if "item" not in table or not values:
            raise DesignError("The anchor table needs the column 'item', and some of a, b, c and b1, b2 and so on.")
        table = table.select(pl.col("item").cast(pl.String), *values)
        if (repeated := table.filter(pl.col("item").is_duplicated())).height:
            raise DesignError(f"The anchor table lists item '{repeated['item'][0]}' twice. Keep one row.")
        spelling = {item.lower(): item for item in items.cast(pl.String)}
        rows = {
            spelling[item.lower()]: {
                name: _number(item, name, value) for name, value in row.items() if value is not None
            }
            for row in table.iter_rows(named=True)
            if (item := row.pop("item") or "").lower() in spelling
        }
        if not any(rows.values()):
            raise DesignError("The anchor table gives no value for any item of this test. Check the items' names.")
        return cls({item: row for item, row in rows.items() if row})

    def locates(self, item: str) -> bool:
        return any(name.startswith("b") for name in self.rows.get(item, ()))

    def applied(self, design: Design, register: Register, of_item_alone: np.ndarray) -> sparse.csr_array:
        """Fix the register's offsets, and return its new matrix. Terms such as raters and DIF still act on anchors."""
        places, offset = register.positions.coefficients[:, 0], register.offset
        names = design.reader.items["item"].cast(pl.String).to_numpy()[design.on_items.item_of_predictor]
        kept, ties = np.ones(len(offset)), sparse.lil_array((len(offset), len(offset)))
        for predictor in np.flatnonzero(np.isin(names, list(self.rows))).tolist():
            given = self._given(design, predictor, names[predictor])
            intercept = places[predictor, 0]
            if "c" in given:
                kept[intercept], offset[intercept] = 0, np.log(given["c"] / (1 - given["c"]))
            if not given.keys() & {"a", "b"}:
                continue
            (dimensions,) = np.nonzero(design.loadings.matrix[predictor * (1 + design.on_items.n_covariates)])
            if len(dimensions) != 1:
                raise DesignError(
                    f"Item '{names[predictor]}' loads on {len(dimensions)} dimensions; an anchor must load on one."
                )
            loading = places[predictor, 1 + dimensions[0]]
            if "a" in given:
                kept[loading], offset[loading] = 0, given["a"]
            if "b" in given:
                kept[intercept], offset[intercept] = 0, -given["b"] * offset[loading]
                ties[intercept, loading] = -given["b"] * kept[loading]
        matrix = register.matrix
        own = matrix @ sparse.diags_array(np.isin(np.arange(matrix.shape[1]), of_item_alone).astype(float))
        return sparse.csr_array(matrix - own + (sparse.diags_array(kept) + ties.tocsr()) @ own)

    def _given(self, design: Design, predictor: int, item: str) -> dict[str, float]:
        """The values that bear on one predictor, as `a`, `b` and `c`."""
        row, step = self.rows[item], design.on_items.step[predictor]
        number = design.on_items.item_of_predictor[predictor]
        n_steps, model = design.models.families[number].n_steps, design.models.names[number]
        if row.get("c", 0) and model != "3pl":
            raise DesignError(f"Anchor '{item}' has a guessing parameter, but its model here is {model}. Make it 3pl.")
        if step == 0:
            return {"c": max(row["c"], 1e-12)} if "c" in row else {}
        steps = {name for name in row if name.startswith("b") and name != "b"}
        if self.locates(item) and (steps or n_steps > 1) and steps != {f"b{k + 1}" for k in range(n_steps)}:
            raise DesignError(
                f"Anchor '{item}' is scored 0 to {n_steps} here, so it needs {'b1 to ' * (n_steps > 1)}b{n_steps}, "
                f"but it has {', '.join(sorted(steps)) or 'only b'}. Mend the table, or remove the anchor."
            )
        return {
            name: row.get(f"{name}{step}", row.get(name, 0.0)) for name in "ab" if {name, f"{name}{step}"} & row.keys()
        }


def _number(item: str, name: str, value: object) -> float:
    if isinstance(value, str) or not np.isfinite(number := float(value)) or (name == "c" and not 0 <= number < 1):  # type: ignore[arg-type]
        raise DesignError(
            f"The anchor table gives '{value}' as {name} of item '{item}'. Give a number, for c from 0 to below 1."
        )
    return number
