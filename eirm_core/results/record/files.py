"""A fit as a folder of JSON and Parquet files, with CSV copies of the main tables for people to read."""

import json
from dataclasses import asdict, fields
from typing import Any

import numpy as np
import polars as pl

from eirm_core.data.files import storage
from eirm_core.data.items.dataset import MissingRules
from eirm_core.data.readers.folders import FolderFormat, with_tuples
from eirm_core.data.readers.tables import write_csv
from eirm_core.model.items.item_columns import POPULATION
from eirm_core.model.request.specification import Mirid, Specification
from eirm_core.results.record.record import FitRecord
from eirm_core.results.record.saved_model import SavedModel

FORMAT = FolderFormat("a fit", "fit.json", version=2)
MODEL = "tables/model.json"
NAMED_EFFECTS = "named_effects"
TABLES = tuple(field.name for field in fields(FitRecord) if field.type is pl.DataFrame)
_OTHERS = ("specification", "covariance", "frozen", "solution", "source")
FACTS = tuple(field.name for field in fields(FitRecord) if field.name not in (*TABLES, *_OTHERS))


def save_fit(fit: FitRecord, folder: storage.Uri, public_effects: pl.DataFrame | None = None) -> None:
    """public_effects: these stand in the table of effects, and the fit's own go to a file that can be kept back."""
    tables = {name: getattr(fit, name) for name in TABLES}
    if public_effects is not None and not public_effects.equals(fit.effects):
        tables |= {"effects": public_effects, NAMED_EFFECTS: fit.effects}
    tables |= {"covariance": pl.DataFrame({"value": fit.covariance.ravel()}), "scoring": fit.frozen.items}
    for name in ("items", "parameters"):
        write_csv(getattr(fit, name), storage.join(folder, f"{name}.csv"))
    facts = {name: getattr(fit, name) for name in (*FACTS, "aic", "bic")}
    facts |= {"kind": "eirm fit", "specification": asdict(fit.specification)}
    files = {_table_file(name): table for name, table in tables.items()}
    FORMAT.write(folder, facts, files | {MODEL: json.dumps(fit.frozen.to_json()).encode()})


def read_fit(folder: storage.Uri, public: bool) -> FitRecord:
    with FORMAT.opened(folder) as saved:
        tables = {name: saved.table(_table_file(name)) for name in (*TABLES, "covariance", "scoring")}
        covariance = tables.pop("covariance")["value"].to_numpy().reshape(2 * [tables["parameters"].height])
        frozen = SavedModel.from_json(json.loads(saved.content(MODEL)), tables.pop("scoring"))
        spec, named = specification_from(saved.record["specification"]), _table_file(NAMED_EFFECTS)
        if not public and named in saved.digests and saved.holds(named):
            tables["effects"] = saved.table(named)
        if saved.version == 1:
            tables["items"] = _with_link_and_population(tables["items"], tables["abilities"], spec)
        parts: dict[str, Any] = tables | {name: saved.record[name] for name in FACTS}
    return FitRecord(specification=spec, covariance=np.array(covariance), frozen=frozen, **parts)


def specification_from(record: dict[str, Any]) -> Specification:
    settings = with_tuples(record)
    settings["missing"] = MissingRules(**settings["missing"])
    settings["mirid"] = settings["mirid"] and Mirid(**with_tuples(settings["mirid"]))
    return Specification(**settings)


def _with_link_and_population(items: pl.DataFrame, abilities: pl.DataFrame, spec: Specification) -> pl.DataFrame:
    """Format 1 had them only in the settings and in the distribution that the report draws."""
    is_calibrated = pl.col("model").is_not_null()
    items = items if spec.method == "lmm" else items.with_columns(link=pl.when(is_calibrated).then(pl.lit(spec.link)))
    if "b" not in items or abilities.is_empty():
        return items
    mean = pl.col("theta").dot("share")
    moments = abilities.group_by("dimension").agg(mean=mean, sd=((pl.col("theta") - mean) ** 2).dot("share").sqrt())
    dimension = pl.col("dimension") if "dimension" in items else pl.when(is_calibrated).then(pl.lit(moments[0, 0]))
    return items.with_columns(
        dimension.replace_strict(moments["dimension"], moments[moment], default=None).alias(name)
        for moment, name in zip(("mean", "sd"), POPULATION, strict=True)
    )


def _table_file(name: str) -> str:
    return f"tables/{name}.parquet"
