"""A fit as a folder of JSON and Parquet files, with CSV copies of the main tables for people to read."""

import hashlib
import io
import json
from dataclasses import asdict, fields
from importlib.metadata import version
from typing import Any

import numpy as np
import polars as pl

from eirm_core.data.files import storage
from eirm_core.data.items.dataset import MissingRules
from eirm_core.data.readers.tables import write_csv
from eirm_core.errors import DataError
from eirm_core.model.items.item_columns import POPULATION
from eirm_core.model.request.specification import Mirid, Specification
from eirm_core.results.record.record import FitRecord
from eirm_core.results.record.saved_model import SavedModel, with_tuples

KIND, FORMAT_VERSION = "eirm fit", 2
RECORD, MODEL = "fit.json", "tables/model.json"
NAMED_EFFECTS = "named_effects"
TABLES = tuple(field.name for field in fields(FitRecord) if field.type is pl.DataFrame)
_OTHERS = ("specification", "covariance", "frozen", "solution", "source")
FACTS = tuple(field.name for field in fields(FitRecord) if field.name not in (*TABLES, *_OTHERS))


def save_fit(fit: FitRecord, folder: storage.Uri, public_effects: pl.DataFrame | None = None) -> None:
    """fit.json comes last and holds the other files' digests, so a save that was cut short cannot pass for whole.

    public_effects : these stand in the table of effects, and the fit's own go to a file that can be kept back
    """
    tables = {name: getattr(fit, name) for name in TABLES}
    if public_effects is not None and not public_effects.equals(fit.effects):
        tables |= {"effects": public_effects, NAMED_EFFECTS: fit.effects}
    tables |= {"covariance": pl.DataFrame({"value": fit.covariance.ravel()}), "scoring": fit.frozen.items}
    contents = {_table_file(name): _parquet(table) for name, table in tables.items()}
    contents[MODEL] = json.dumps(fit.frozen.to_json()).encode()
    for name, content in contents.items():
        storage.write_bytes(storage.join(folder, name), content)
    for name in ("items", "parameters"):
        write_csv(getattr(fit, name), storage.join(folder, f"{name}.csv"))
    record: dict[str, Any] = {"kind": KIND, "format_version": FORMAT_VERSION, "eirm_version": version("eirm")}
    record |= {name: getattr(fit, name) for name in (*FACTS, "aic", "bic")}
    record["specification"] = asdict(fit.specification)
    record["files"] = {name: hashlib.sha256(content).hexdigest() for name, content in contents.items()}
    storage.write_bytes(storage.join(folder, RECORD), json.dumps(record, indent=1, ensure_ascii=False).encode())


def read_fit(folder: storage.Uri, public: bool) -> FitRecord:
    record = _record(folder)

    def content(name: str) -> bytes:
        uri = storage.join(folder, name)
        if not storage.is_file(uri):
            raise _damaged(folder, f"{name} is missing")
        if hashlib.sha256(found := storage.read_bytes(uri)).hexdigest() != record["files"][name]:
            raise _damaged(folder, f"{name} is not as it was written")
        return found

    try:
        tables = {name: pl.read_parquet(content(_table_file(name))) for name in (*TABLES, "covariance", "scoring")}
        covariance = tables.pop("covariance")["value"].to_numpy().reshape(2 * [tables["parameters"].height])
        frozen = SavedModel.from_json(json.loads(content(MODEL)), tables.pop("scoring"))
        spec = specification_from(record["specification"])
        if not public and _table_file(NAMED_EFFECTS) in record["files"] and _is_there(folder, NAMED_EFFECTS):
            tables["effects"] = pl.read_parquet(content(_table_file(NAMED_EFFECTS)))
        if record["format_version"] == 1:
            tables["items"] = _with_link_and_population(tables["items"], tables["abilities"], spec)
        parts: dict[str, Any] = tables | {name: record[name] for name in FACTS}
    except (KeyError, TypeError, AttributeError) as error:
        raise _damaged(folder, f"{RECORD} is incomplete ({error})") from None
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


def _is_there(folder: storage.Uri, table: str) -> bool:
    return storage.is_file(storage.join(folder, _table_file(table)))


def _record(folder: storage.Uri) -> dict[str, Any]:
    name, uri = storage.display(folder), storage.join(folder, RECORD)
    if not storage.is_file(uri):
        raise DataError(f"{name} is not a folder with a {RECORD}. Name the folder that the fit was saved in.")
    try:
        record = json.loads(storage.read_bytes(uri))
    except ValueError:
        raise _damaged(folder, f"{RECORD} is not JSON") from None
    if not isinstance(record, dict) or record.get("kind") != KIND:
        raise DataError(f"The {RECORD} in {name} was not written by eirm. Name the folder that the fit was saved in.")
    if record.get("format_version") not in range(1, FORMAT_VERSION + 1):
        raise DataError(
            f"{name} was saved by eirm {record.get('eirm_version')} in format {record.get('format_version')}, and this "
            f"version reads formats up to {FORMAT_VERSION}. Use that version of eirm, or fit the model again."
        )
    return record


def _damaged(folder: storage.Uri, fault: str) -> DataError:
    return DataError(f"The fit in {storage.display(folder)} is damaged: {fault}. Copy or save the whole folder again.")


def _table_file(name: str) -> str:
    return f"tables/{name}.parquet"


def _parquet(table: pl.DataFrame) -> bytes:
    table.write_parquet(buffer := io.BytesIO())
    return buffer.getvalue()
