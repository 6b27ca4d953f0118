"""What each named model means for one item: its family, and which of its parameters are its own."""

from dataclasses import dataclass
from typing import get_args

import numpy as np
import polars as pl

from eirm_core.errors import DesignError
from eirm_core.model.items.families import Adjacent, Baseline, Cumulative, Family, Guessing, Sequential
from eirm_core.model.items.links import LINKS
from eirm_core.model.request.choices import ModelName
from eirm_core.model.request.classes_and_bundles import members_of
from eirm_core.model.request.specification import Specification

FREE_SLOPE = ("2pl", "3pl", "gpcm", "grm", "nominal", "2pl bundle")
POLYTOMOUS: dict[str, type[Family]] = {"grm": Cumulative, "sequential": Sequential, "nominal": Baseline}
ON_POLYTOMOUS = {"rasch": "pcm", "2pl": "gpcm", "3pl": "gpcm"}
ON_BINARY = {"pcm": "rasch", "rsm": "rasch", "sequential": "rasch", "gpcm": "2pl", "grm": "2pl", "nominal": "2pl"}


@dataclass(frozen=True)
class ItemModels:
    names: np.ndarray
    families: tuple[Family, ...]

    @classmethod
    def of(cls, items: pl.DataFrame, spec: Specification) -> "ItemModels":
        """The item table's `model` overrides the model asked for."""
        link = LINKS[spec.link]
        stated = items["model"].cast(pl.String) if "model" in items else [None] * items.height
        names, families = [], []
        rows = zip(items["item"], stated, items["max_score"].fill_null(1), members_of(items), strict=True)
        for item, own, top, members in rows:
            name = (own or spec.model).strip().lower()
            if name not in get_args(ModelName):
                raise DesignError(f"Item '{item}' has the model '{own}'. Choose from {', '.join(get_args(ModelName))}.")
            name = (ON_POLYTOMOUS if top > 1 else ON_BINARY).get(name, name)
            name = {"rasch": "2pl", "pcm": "gpcm"}.get(name, name) if spec.factors else name
            family = POLYTOMOUS.get(name, Adjacent) if top > 1 else Guessing if name == "3pl" else Sequential
            if len(members) > 1:
                name, family = "2pl bundle" if name in FREE_SLOPE else "bundle", Baseline
            if spec.link != "logit" and family in (Adjacent, Baseline):
                raise DesignError(
                    f"Item '{item}' follows the {name}, which has no {spec.link} form. Use grm or sequential."
                )
            names.append(name)
            families.append(family(max(top, 1) + 1, link))
        return cls(np.array(names), tuple(families))

    @property
    def free_slope(self) -> np.ndarray:
        return np.isin(self.names, FREE_SLOPE)

    @property
    def n_steps(self) -> np.ndarray:
        return np.array([family.n_steps for family in self.families])
