"""Putting the cycle's items on the bank's scale."""

from dataclasses import dataclass, fields, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from eirm_core.assessment.bank.bank import Bank
from eirm_core.assessment.linking.conventions import import_parameters
from eirm_core.assessment.linking.design_effects import design_effects
from eirm_core.assessment.linking.item_parameters import parameters_of, populations_of, with_populations
from eirm_core.assessment.linking.link import Link, anchor_table, link, moved, spelt_like
from eirm_core.assessment.linking.refit import Administration, concurrent
from eirm_core.assessment.linking.transformation import Line
from eirm_core.data.datasets.stored import is_dataset, open_dataset
from eirm_core.data.items.dataset import Dataset
from eirm_core.errors import DesignError
from eirm_core.results.calibrate import calibrate
from eirm_core.results.fit import Fit, load_fit
from eirm_core.results.record.files import specification_from
from eirm_jobs.ingest.datasets import found_again
from eirm_jobs.publication.context import Context

IMPORTED = "imported"
LINK_TABLES = [field.name for field in fields(Link)]


@dataclass(frozen=True)
class Linked:
    """
    items : this cycle's, on the bank's scale, each with the `cycle` that set its parameters
    old   : those that it was linked to; empty in a base cycle
    fit   : the last calibration; `lines` took each domain from its scale to the bank's
    """

    items: pl.DataFrame
    old: pl.DataFrame
    fit: Fit
    lines: dict[str, Line]
    link: Link | None


def link_cycle(context: Context, fit: Fit) -> Linked:
    new = _with_effective_sizes(context, parameters_of(fit)).with_columns(cycle=pl.lit(context.cycle))
    if (old := _earlier_items(context, new)) is None:
        return Linked(new, new.clear(), fit, _unmoved(new), None)
    settings = replace(context.settings.link, bank=None, parameters=None)
    given = [{"item": item, **values} for item, values in fit.frozen.anchors.items()]
    inputs = (
        context.dataset,
        context.specification,
        context.weight,
        new,
        old,
        given,
        settings,
        context.earlier and context.earlier.digest,
    )
    folder = Path(context.steps.once("link", inputs, partial(_link_into, context, old, new, given)))
    tables = {
        name: pl.read_parquet(folder / f"{name}.parquet", glob=False) for name in ("linked", "lines", *LINK_TABLES)
    }
    lines = {domain: Line(*numbers) for domain, *numbers in tables.pop("lines").rows()}
    last = load_fit(folder / "fit") if (folder / "fit").exists() else fit
    return Linked(tables.pop("linked"), old, last, lines, Link(**tables))


def _with_effective_sizes(context: Context, items: pl.DataFrame) -> pl.DataFrame:
    """For the errors of drift, now and in later cycles."""
    spec, effects = context.specification, np.ones(items.height)
    if spec.weight or context.school:
        effects = design_effects(context.dataset, items, spec.weight, context.school, spec.missing, context.engine)
    return items.with_columns(n_effective=(pl.col("n") / effects).round(1))


def _earlier_items(context: Context, new: pl.DataFrame) -> pl.DataFrame | None:
    settings = context.settings.link
    if context.earlier:
        return spelt_like(context.earlier.items, new["item"])
    if not settings.parameters:
        return None
    old = spelt_like(import_parameters(settings.parameters, settings.convention), new["item"])
    own = old.drop("domain").join(new["item", "domain"], on="item", maintain_order="left")
    return own.with_columns(cycle=pl.lit(IMPORTED))


def _link_into(
    context: Context, old: pl.DataFrame, new: pl.DataFrame, given: list[dict[str, Any]], folder: str
) -> None:
    """given: the rows of the model's own `anchors`."""
    method, bank, spec = context.settings.link.method, context.earlier, context.specification
    fit, lines = None, _unmoved(new)
    if method == "concurrent" and bank:
        before = _earlier_dataset(context, bank)
        old = old.filter(pl.col("item").is_in(before.items["item"].cast(pl.String).to_list()))
        found = _screened(context, old, new)
        earlier = Administration(before, specification_from(bank.lineage["specification"]), old)
        later = Administration(
            context.dataset, spec, new, pl.DataFrame(given, infer_schema_length=None) if given else None
        )
        fit, items, lines = concurrent(earlier, later, found.anchors, context.engine)
        items = _sized_like(items, new).with_columns(cycle=pl.lit(context.cycle))
    else:
        found = _screened(context, old, _continued(old, new))
        if method == "fixed":
            fit, items = _anchored(context, old.filter(pl.col("item").is_in(found.anchors)), new)
        else:
            lines |= found.lines
            items = moved(new, lines).with_columns(cycle=pl.lit(context.cycle))
    constants = pl.DataFrame([{"domain": domain, **line._asdict()} for domain, line in lines.items()])
    for name, table in (vars(found) | {"linked": items, "lines": constants}).items():
        table.write_parquet(Path(folder, f"{name}.parquet"), mkdir=True)
    if fit:
        fit.save(Path(folder, "fit"))


def _screened(context: Context, old: pl.DataFrame, new: pl.DataFrame) -> Link:
    """The methods that calibrate again take their anchors from a Stocking-Lord link."""
    settings, bank = context.settings.link, context.earlier
    return link(
        old,
        new,
        "stocking-lord" if settings.method in ("fixed", "concurrent") else settings.method,
        units=_units(context.dataset.items, settings.unit or "unit"),
        populations=bank.populations if bank else None,
        drift=settings.drift,
        fewest_items=settings.fewest_items,
    )


def _anchored(context: Context, anchors: pl.DataFrame, new: pl.DataFrame) -> tuple[Fit, pl.DataFrame]:
    """An anchor keeps the bank's row, with the errors and the count of the cycle that estimated it."""
    fit = calibrate(context.dataset, context.specification, engine=context.engine, anchors=anchor_table(anchors))
    found = _sized_like(parameters_of(fit), new)
    rows = pl.concat([anchors, found], how="diagonal_relaxed").unique("item", keep="first", maintain_order=True)
    items = with_populations(new.select("item").join(rows, on="item", maintain_order="left"), populations_of(found))
    return fit, items.with_columns(pl.col("cycle").fill_null(pl.lit(context.cycle)))


def _sized_like(items: pl.DataFrame, new: pl.DataFrame) -> pl.DataFrame:
    return items.join(new["item", "n_effective"], on="item", how="left", maintain_order="left")


def _continued(old: pl.DataFrame, new: pl.DataFrame) -> pl.DataFrame:
    """Beside linked domains, one with a new name and only new items starts a scale of its own."""
    is_known = pl.col("domain").is_in(old["domain"].to_list()) | pl.col("item").is_in(old["item"].to_list())
    continued = new.filter(is_known.any().over("domain"))
    return continued if continued.height else new


def _unmoved(items: pl.DataFrame) -> dict[str, Line]:
    return dict.fromkeys(items["domain"], Line(1.0, 0.0))


def _units(items: pl.DataFrame, column: str) -> dict[str, str]:
    return (
        dict(zip(items["item"].cast(pl.String), items[column].cast(pl.String), strict=True)) if column in items else {}
    )


def _earlier_dataset(context: Context, bank: Bank) -> Dataset:
    recorded = bank.lineage["dataset"]
    for place in (found_again(recorded, context.store), recorded):
        if is_dataset(place) and (dataset := open_dataset(place)).input_hash == bank.lineage["input_hash"]:
            return dataset
    raise DesignError(
        f"Concurrent linking needs the responses of {bank.cycle}, which are no longer in {recorded}. "
        "Restore that folder, or link by another method."
    )
