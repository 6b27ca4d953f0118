"""The cycle's version of the item bank: the earlier one, with this cycle's items, link and figures added."""

from dataclasses import asdict
from importlib.metadata import version

import numpy as np
import polars as pl

from eirm_core.assessment.bank.bank import CODES, Bank
from eirm_core.assessment.figures.trends import MOVES, Scale, chained
from eirm_core.assessment.linking.item_parameters import with_populations
from eirm_core.assessment.linking.link import spelt_like
from eirm_core.data.files import storage
from eirm_core.data.items.item_table import RULE_COLUMNS, item_frame, read_items
from eirm_core.data.readers.tables import read_table
from eirm_core.model.items.curves import Normal
from eirm_core.model.parameters import sides
from eirm_core.results.fit import Fit
from eirm_jobs.ingest.datasets import stored_at
from eirm_jobs.publication.context import Context
from eirm_jobs.publication.linking import Linked


def frozen_scales(context: Context, moments: dict[str, Normal]) -> dict[str, Scale]:
    """A domain's scale is set once, in the first cycle that has it."""
    wanted, known = context.settings.scale, context.earlier.scales if context.earlier else {}
    standardising = {
        domain: Scale(wanted.mean - wanted.sd / own.sd * own.mean, wanted.sd / own.sd)
        for domain, own in moments.items()
    }
    return {domain: known.get(domain) or wanted.constants.get(domain) or standardising[domain] for domain in moments}


def new_bank(
    context: Context, linked: Linked, moments: dict[str, Normal], scales: dict[str, Scale], figures: pl.DataFrame
) -> Bank:
    earlier, layout, trailing = context.earlier, context.layout, context.layout.trailing
    populations = (earlier.populations if earlier else {}) | moments
    items = with_populations(_stacked(linked.items, linked.old), populations)
    rules = _rules(context, items["item"].to_list())
    figures = figures.select(pl.lit(context.cycle).alias("cycle"), pl.all())
    return Bank(
        programme=context.programme,
        cycle=context.cycle,
        history=(earlier.history if earlier else {}) | {context.cycle: earlier.digest if earlier else None},
        target=Normal(float(context.settings.scale.mean), float(context.settings.scale.sd)),
        scales=(earlier.scales if earlier else {}) | scales,
        populations=populations,
        method=context.settings.scores,
        missing=context.missing,
        reading={
            "id": layout.id,
            "booklet": layout.booklet,
            "long": layout.response and {name: getattr(layout, name) for name in ("response", "item", "repeats")},
            "trailing": trailing and {"run": trailing.run, "keep_first": trailing.keep_first},
            **{name: getattr(layout, name) for name in CODES},
        },
        lineage=_lineage(context, linked),
        items=items,
        rules=_stacked(rules, spelt_like(earlier.rules, rules["item"])) if earlier else rules,
        order=read_table(trailing.order, text=["item", "booklet", "block"])
        if trailing and trailing.order
        else pl.DataFrame(),
        covariance=_covariance(linked.fit),
        moves=_moves(context, linked),
        figures=pl.concat([earlier.figures, figures]) if earlier else figures,
    )


def _covariance(fit: Fit) -> pl.DataFrame:
    """Of the items' terms alone. Those of the population would give the means of groups that the tables suppress."""
    of_items = fit.parameters["side"].is_in([sides.ITEM, sides.SLOPE, sides.GUESSING]).to_numpy()
    names = [str(number) for number in range(1, of_items.sum() + 1)]
    matrix = pl.DataFrame(dict(zip(names, fit.covariance[np.ix_(of_items, of_items)], strict=True)))
    return fit.parameters.filter(of_items)["term", "estimate"].hstack(matrix)


def _stacked(new: pl.DataFrame, old: pl.DataFrame) -> pl.DataFrame:
    return pl.concat([new, old.join(new, on="item", how="anti", maintain_order="left")], how="diagonal_relaxed")


def _rules(context: Context, known: list[str]) -> pl.DataFrame:
    """The item table with the decisions written in."""
    layout, dataset = context.layout, context.dataset
    frame, unscaled = dataset.items, {}
    if context.item_table:
        table = read_items(*item_frame(context.item_table, frame["item"].cast(pl.String).to_list(), layout), layout)
        frame, unscaled = table.frame, table.unscaled
    frame = frame.select(pl.col(name).cast(pl.String) for name in (*RULE_COLUMNS, "n_options") if name in frame)
    status = [unscaled.get(item) or ("scale" if item in known else "no parameters") for item in frame["item"]]
    return frame.drop("model", strict=False).with_columns(status=pl.Series(status))


def _moves(context: Context, linked: Linked) -> pl.DataFrame:
    earlier = context.earlier.moves if context.earlier else pl.DataFrame(schema=MOVES)
    if not linked.link:
        return earlier
    origins = linked.old.filter(pl.col("item").is_in(linked.link.anchors))
    return pl.concat([earlier, chained(linked.link.jackknife, origins, earlier, context.cycle)])


def _lineage(context: Context, linked: Linked) -> dict[str, object]:
    return {
        "eirm_version": version("eirm"),
        "input_hash": context.dataset.input_hash,
        "dataset": stored_at(context.dataset),
        "calibration_weight": context.specification.weight,
        "specification": asdict(context.specification),
        "decisions": [asdict(decision) for decision in context.layout.decisions],
        "publication": asdict(context.settings.with_inputs(storage.display)),
        "lines": {domain: line._asdict() for domain, line in linked.lines.items()},
    }
