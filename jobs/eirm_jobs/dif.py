"""The DIF steps of a cycle: the groups, drift from earlier cycles, and item and person fit."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import polars as pl

from eirm_core.assessment.dif.drift import DRIFT
from eirm_core.assessment.dif.freeing import free_misfit
from eirm_core.assessment.dif.groups import regrouped
from eirm_core.assessment.dif.result import Dif
from eirm_core.assessment.dif.scan import Request, scan_cycles
from eirm_core.data.datasets.stored import is_dataset, reopen
from eirm_core.data.files import storage
from eirm_core.data.files.layout import Layout
from eirm_core.data.files.problems import raise_errors
from eirm_core.data.items.dataset import Dataset
from eirm_core.data.readers.tables import write_csv
from eirm_core.engine import Engine
from eirm_core.errors import InputError
from eirm_core.model.design.grouping import cluster_to_keep_whole
from eirm_core.model.items.item_columns import POPULATION
from eirm_core.model.request.specification import Specification
from eirm_core.results.calibrate import calibrate
from eirm_core.results.disclosure import Withheld
from eirm_jobs.diagnostics import Diagnostics
from eirm_jobs.running.drafts import folder_name

SINCE_FIRST, SINCE_LAST = "since the first cycle", "since the last cycle"


def drift_since(
    earlier: Mapping[str, str], cycle: str, dataset: Dataset, request: Request, engine: Engine
) -> tuple[list[Dif], list[str]]:
    """Scans against the first cycle, which shows slow drift, and against the last, which covers newer items; and notes.

    earlier : the folder of each earlier cycle's dataset, the oldest first
    """
    names, scans, notes = list(earlier), [], []
    # The facets and anchors were chosen for this cycle's groups, and need not suit another cycle's items.
    request = replace(request, anchors=(), explain=None)
    for label, name in zip((SINCE_FIRST, SINCE_LAST), dict.fromkeys(names[:1] + names[-1:]), strict=False):
        try:
            old = _reopened(earlier[name], request.spec)
            found = scan_cycles({name: old, cycle: dataset}, name, request, engine)
        except InputError as error:
            notes.append(f"{DRIFT}: not estimable against {name}. {error}")
            continue
        # A name that stays the same from cycle to cycle lets these flags have a history.
        renamed = pl.col("group").replace(cycle, label)
        table, groups, curves = (part.with_columns(renamed) for part in (found.table, found.groups, found.curves))
        scans.append(replace(found, table=table, groups=groups, curves=curves))
    return scans, notes


def _reopened(folder: str, spec: Specification) -> Dataset:
    if not is_dataset(folder):
        raise InputError(f"Its dataset is no longer in {storage.display(folder)}. Run that cycle again.")
    dataset = reopen(folder, Layout(weights=(spec.weight,) if spec.weight else ()))
    raise_errors(dataset.problems)
    if cluster_to_keep_whole(dataset, spec):
        raise InputError("It was run with other clusters. Run that cycle again with these.")
    return dataset


def write_fit_statistics(folder: Path, dataset: Dataset, request: Request, engine: Engine) -> None:
    """Of the scan's model, for all persons as one group."""
    diagnostics = Diagnostics(request.rules.mean_square, request.rules.rmsd, residuals=True)
    diagnostics.write(folder, calibrate(dataset, request.spec, engine=engine), engine)


def write_freed(
    folder: Path,
    dataset: Dataset,
    references: Mapping[str, str | None],
    request: Request,
    engine: Engine,
) -> None:
    """Calibrations of the groups that are large enough, in which the pairs that misfit have their own parameters.

    A fit that has a suppressed group leaves only its items.
    """
    for variable, reference in references.items():
        groups, own = request.groups(dataset, variable, reference), folder / "freed" / folder_name(variable)
        large = [k for k, size in enumerate(groups.sizes) if size >= request.rules.min_cases]
        if len(large) < 2:
            continue
        groups = groups.only(large)
        spec = replace(request.spec, group=variable, reference=groups.labels[0], crossed=request.spec.cluster)
        if request.domain:
            spec = replace(spec, formula=f"~ 0 + item + (0 + factor(`{request.domain}`) | `{dataset.id}`)")
        fit = calibrate(regrouped(dataset, groups), spec, engine=engine)
        freed = free_misfit(fit, rules=request.rules, engine=engine)
        if set(groups.labels).isdisjoint(request.withheld.get(variable, Withheld()).labels):
            freed.fit.save(own)
        else:
            write_csv(freed.fit.items.drop(POPULATION), own / "items.csv")
        write_csv(freed.pairs, own / "freed.csv")
        write_csv(freed.remaining, own / "remaining.csv")
