"""Each student's own score, with the reliability and the conversion tables that go with it."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import astuple
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

from eirm_core.assessment.bank.bank import on_scale
from eirm_core.assessment.bank.conversion import conversion_table
from eirm_core.assessment.figures.trends import Scale
from eirm_core.assessment.linking.anchored_scores import anchored_scores
from eirm_core.data.datasets.booklets import booklet_keys, item_keys
from eirm_core.data.files.columns import as_text
from eirm_core.data.items.dataset import Partition
from eirm_core.model.items.curves import Normal
from eirm_core.results.scores.point_estimates import column_name, reliability
from eirm_jobs.publication.context import Context
from eirm_jobs.score import write_frames

FEWEST_TAKERS, MOST_FORMS = 30, 60


def score_students(
    context: Context, items: pl.DataFrame, populations: dict[str, Normal], scales: dict[str, Scale]
) -> Path:
    """A folder with the students' scores, reliability.parquet, forms.parquet and conversion.parquet."""
    settings = context.settings
    options = (settings.scores, settings.student_files, context.missing, context.weight, context.layout.booklet)
    inputs = (context.dataset, items.drop("cycle"), populations, scales, *options)
    return Path(context.steps.once("scores", inputs, partial(_score_into, context, items, populations, scales)))


def _score_into(
    context: Context, items: pl.DataFrame, populations: dict[str, Normal], scales: dict[str, Scale], folder: str
) -> None:
    _write_scores(context, items, populations, scales, folder).write_parquet(Path(folder, "reliability.parquet"))
    forms, method = _forms(context), context.settings.scores
    tables = [
        on_scale(conversion_table(own, method, astuple(populations[domain])), {domain: scales[domain]}).select(
            pl.lit(form).alias("form"), pl.lit(domain).alias("domain"), pl.all()
        )
        for form, given in forms["form", "items"].rows()
        for (domain,), own in items.filter(pl.col("item").is_in(given)).partition_by("domain", as_dict=True).items()
    ]
    (pl.concat(tables) if tables else pl.DataFrame()).write_parquet(Path(folder, "conversion.parquet"))
    forms.with_columns(pl.col("items").list.join(" ")).write_parquet(Path(folder, "forms.parquet"))


def _write_scores(
    context: Context, items: pl.DataFrame, populations: dict[str, Normal], scales: dict[str, Scale], folder: str
) -> pl.DataFrame:
    """Returns each domain's reliability, which is tallied on the way."""
    dataset, method, domains = context.dataset, context.settings.scores, list(populations)
    sums = np.zeros((len(domains), 5))  # The count; then weighted sums of 1, theta, its square and its error variance.

    def tallied() -> Iterator[pl.DataFrame]:
        frames = anchored_scores(dataset, items, populations, method, context.missing, context.engine)
        for partition, frame in zip(dataset.partitions, frames, strict=True):
            weight = (
                partition.persons([context.weight]).to_series().to_numpy() if context.weight else np.ones(frame.height)
            )
            for own, domain in zip(sums, domains, strict=True):
                theta, se = (frame[column_name(name, domain, domains)].to_numpy() for name in ("theta", "se"))
                own += [np.isfinite(theta).sum(), *np.nansum(weight * [0 * theta + 1, theta, theta**2, se**2], 1)]
            yield on_scale(frame, scales)

    write_frames(tallied(), Path(folder, f"scores.{context.settings.student_files}"))
    mean, square, error = (sums[:, 2:] / sums[:, 1:2]).T
    found = {"domain": domains, "method": method, "n": sums[:, 0].astype(int)}
    return pl.DataFrame(found | {"reliability": reliability(square - mean**2, error, method)})


def _forms(context: Context) -> pl.DataFrame:
    """The commonest sets of items that students were given. An adaptive test has none."""
    names, counts = context.dataset.items["item"].cast(pl.String), Counter[tuple[str, tuple[int, ...]]]()
    for found in context.engine.map(partial(_forms_in, context.layout.booklet, len(names)), context.dataset.partitions):
        counts.update(found)
    common = sorted((form, n) for form, n in counts.most_common(MOST_FORMS) if n >= FEWEST_TAKERS and form[1])
    rows, seen = [], Counter[str]()
    for (booklet, given), n in common:
        seen[booklet] += 1
        name = str(seen[booklet]) if not booklet else booklet + f" ({seen[booklet]})" * (seen[booklet] > 1)
        rows.append((name, n, names.gather(list(given)).to_list()))
    return pl.DataFrame(rows, {"form": pl.String, "n": pl.Int64, "items": pl.List(pl.String)}, orient="row")


def _forms_in(booklet: str | None, n_items: int, partition: Partition) -> dict[tuple[str, tuple[int, ...]], int]:
    given = partition.given()
    signature = booklet_keys(given.offsets, given.item, item_keys(n_items))
    label = as_text(partition.persons([booklet]).to_series()).fill_null("") if booklet else ""
    persons = pl.DataFrame({"signature": signature, "label": label}).with_row_index()
    forms = (
        persons.group_by("label", "signature")
        .agg(pl.col("index").min(), pl.len())
        .top_k(4 * MOST_FORMS, by=["len", "index"])
    )
    return {
        (label, tuple(given.item[given.offsets[first] : given.offsets[first + 1]].tolist())): n
        for label, _, first, n in forms.rows()
    }
