"""What a fit keeps of its model, so that it can be laid over other data. None of it describes a single person."""

from dataclasses import asdict, dataclass, fields, replace
from typing import Any

import numpy as np
import polars as pl

from eirm_core.data.files import storage
from eirm_core.data.files.layout import Layout, Thresholds, Trailing
from eirm_core.data.items.dataset import Dataset
from eirm_core.data.items.item_table import RULE_COLUMNS
from eirm_core.data.readers.folders import with_tuples
from eirm_core.model.model import Model
from eirm_core.model.request.placement import DIMENSION, STEP, variables_of

LEVEL_COVARIANCES = "spreads"  # their key in the file


@dataclass(frozen=True)
class LevelCovariance:
    """The effects of a unit of `level` are `factor` @ a standard normal. Effect r moves theta along directions[r]."""

    level: str
    terms: list[str]
    factor: list[list[float]]
    directions: list[list[float]]


@dataclass(frozen=True)
class SavedModel:
    """The weights of the cells' terms and the units' effects are looked up by name in the fit's tables.

    items            : the calibrated items, with their scoring rules and the properties that the formulas use
    left_out         : items that were listed but not calibrated
    continuous       : the variables that stay with the response
    levels           : the keys of the nested levels, the widest first
    n_effects        : random effects with a variance of their own; one that each group has counts once
    regression       : `Values.regression` for the predictors, then for the levels; `means` and `factors` likewise
    """

    layout: Layout
    items: pl.DataFrame
    left_out: list[str]
    encoding: dict[str, Any]
    anchors: dict[str, dict[str, float]]
    person_variables: list[str]
    item_variables: list[str]
    response_variables: list[str]
    continuous: list[str]
    dimensions: list[str]
    strata: list[str | None]
    levels: list[list[str]]
    level_covariances: list[LevelCovariance]
    n_effects: int
    centre: list[float]
    regression: list[list[float]]
    means: list[list[float]]
    factors: list[list[list[float]]]
    rotation: list[list[float]]
    fineness: int

    @classmethod
    def of(cls, dataset: Dataset, model: Model, x: np.ndarray, rotation: np.ndarray, fineness: int) -> "SavedModel":
        design, values = model.design, model.parameters.values(x)
        placement, persons, spec = design.placement, design.persons, design.spec
        used = variables_of(placement.formula) | variables_of(placement.slopes) | variables_of(placement.guessing)
        used |= {dataset.id, *filter(None, [spec.group])}
        used |= {spec.mirid.family, spec.mirid.component} if spec.mirid else set()
        kept = [name for name in design.reader.items.columns if name in {*used, *RULE_COLUMNS, "n_options"}]
        own = [block for _, block in model.of_persons if block.stratum == persons.strata.labels[0]]
        of_units = [*model.of_levels, *(block for _, block in model.shared)]
        directions = {
            random: np.vstack([term.directions for term in terms]).tolist()
            for grouping in (*persons.levels, *(grouping for grouping, _ in persons.crossed))
            for random, terms in grouping.blocks
        }
        randoms = [random for level in persons.levels for random, _ in level.blocks]
        randoms += [effects.random for effects, _ in model.shared]
        return cls(
            layout=replace(spec.layout(dataset.id), cluster=dataset.cluster, labels=_labels(dataset)),
            items=design.reader.items.select(kept).with_columns(pl.col("item").cast(pl.String)),
            left_out=[*model.set_aside, *dataset.unscaled["item"]],
            encoding=design.encoding.to_json(),
            anchors=model.anchors.rows if model.anchors else {},
            person_variables=sorted(used & placement.person_variables),
            item_variables=sorted((used | {"item", STEP, DIMENSION}) & placement.item_variables),
            response_variables=sorted(used & set(dataset.response_columns)),
            continuous=sorted(design.on_items.survey.continuous),
            dimensions=list(design.loadings.names),
            strata=list(persons.strata.labels),
            levels=[list(level.key) for level in persons.levels],
            level_covariances=[
                LevelCovariance(block.level, list(block.terms), block.factor(x).tolist(), directions.get(random, []))
                for random, block in zip(randoms, of_units, strict=True)
            ],
            n_effects=sum(1 if block.is_tied else len(block.terms) for block in (*own, *of_units)),
            centre=persons.centre.tolist(),
            regression=np.delete(values.regression, slice(len(persons.centre), persons.n_given), 0).tolist(),
            means=values.means.tolist(),
            factors=values.factors.tolist(),
            rotation=rotation.tolist(),
            fineness=fineness,
        )

    def read_by(self, layout: Layout) -> "SavedModel":
        """Keeps a layout's codes. Its decisions are already written into `items`, and its files are that year's."""
        labels, cluster = layout.labels or self.layout.labels, self.layout.cluster
        lasting = replace(layout, labels=labels, cluster=cluster, decisions=(), background=(), fields=None, sheet=None)
        if (trailing := layout.trailing) and trailing.order:  # a URI may carry credentials
            lasting = replace(lasting, trailing=replace(trailing, order=storage.display(trailing.order)))
        return replace(self, layout=replace(lasting, encoding=None))

    def to_json(self) -> dict[str, Any]:
        """All but `items`."""
        record = {field.name: getattr(self, field.name) for field in fields(self) if field.name != "items"}
        blocks = [asdict(block) for block in record.pop("level_covariances")]
        return record | {"layout": asdict(self.layout), LEVEL_COVARIANCES: blocks}

    @classmethod
    def from_json(cls, record: dict[str, Any], items: pl.DataFrame) -> "SavedModel":
        layout = with_tuples(record["layout"])
        layout["trailing"] = layout["trailing"] and Trailing(**layout["trailing"])
        layout["thresholds"] = Thresholds(**layout["thresholds"])
        layout["missing_values"] = with_tuples(layout["missing_values"])
        parts = dict[str, Any](record, layout=Layout(**layout), items=items)
        parts["level_covariances"] = [LevelCovariance(**block) for block in parts.pop(LEVEL_COVARIANCES)]
        return cls(**parts)


def _labels(dataset: Dataset) -> tuple[str, ...]:
    """An item that has answers without a key or a scoring map got them from the labels."""
    rows = dataset.items.select(name for name in ("item", "key", "scoring") if name in dataset.items)
    plain = (item for item, *rules in rows.iter_rows() if not any(rules))
    return dataset.answers.get(next(plain, ""), ())
