"""A fit as a folder of JSON and Parquet files, with CSV copies of the main tables for people to read."""

import io
import json
from dataclasses import asdict, fields
from importlib.metadata import version
from typing import Any

import numpy as np
import polars as pl

from eirm_core.data import storage
from eirm_core.data.dataset import MissingRules
from eirm_core.data.tables import write_csv
from eirm_core.errors import DataError
from eirm_core.model.specification import Specification
from eirm_core.results.fit import Fit

FORMAT_VERSION = 1
TABLES = tuple(field.name for field in fields(Fit) if field.type is pl.DataFrame)
FACTS = tuple(
    field.name for field in fields(Fit) if field.name not in (*TABLES, "specification", "covariance", "solution")
)


def save_fit(fit: Fit, folder: storage.Uri) -> None:
    """fit.json comes last, so a folder that has it is whole."""
    tables = {name: getattr(fit, name) for name in TABLES} | {
        "covariance": pl.DataFrame({"value": fit.covariance.ravel()})
    }
    for name, table in tables.items():
        table.write_parquet(buffer := io.BytesIO())
        storage.write_bytes(storage.join(folder, "tables", f"{name}.parquet"), buffer.getbuffer())
    for name in ("items", "parameters"):
        write_csv(getattr(fit, name), storage.join(folder, f"{name}.csv"))
    record = {"format_version": FORMAT_VERSION, "eirm_version": version("eirm")} | {
        name: getattr(fit, name) for name in FACTS
    }
    record |= {"aic": fit.aic, "bic": fit.bic, "specification": asdict(fit.specification)}
    storage.write_bytes(storage.join(folder, "fit.json"), json.dumps(record, indent=1, ensure_ascii=False).encode())


def load_fit(folder: storage.Uri) -> Fit:
    record = json.loads(storage.read_bytes(storage.join(folder, "fit.json")))
    if record["format_version"] > FORMAT_VERSION:
        raise DataError(
            f"{storage.display(folder)} was saved by eirm {record['eirm_version']} in a newer format. Upgrade eirm."
        )
    tables = {name: _read(folder, name) for name in TABLES}
    covariance = _read(folder, "covariance")["value"].to_numpy().reshape(2 * [tables["parameters"].height])
    facts = {name: record[name] for name in FACTS}
    return Fit(
        specification=_specification(record["specification"]), covariance=np.array(covariance), **tables, **facts
    )


def _read(folder: storage.Uri, name: str) -> pl.DataFrame:
    return pl.read_parquet(storage.read_bytes(storage.join(folder, "tables", f"{name}.parquet")))


def _specification(settings: dict[str, Any]) -> Specification:
    settings = {name: tuple(value) if isinstance(value, list) else value for name, value in settings.items()}
    return Specification(**settings | {"missing": MissingRules(**settings["missing"])})
