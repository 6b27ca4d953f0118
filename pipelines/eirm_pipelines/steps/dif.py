"""DIF monitoring as a step of the cycle: scan, set the flags against earlier cycles, record, and raise alerts."""

import json
import shutil
import sys
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from eirm_core.assessment.dif.groups import Groups
from eirm_core.assessment.dif.history import history, summary
from eirm_core.assessment.dif.result import Dif
from eirm_core.assessment.dif.scan import Request, scan_dataset
from eirm_core.data.files.layout import Layout
from eirm_core.data.items.dataset import Dataset
from eirm_core.data.readers.tables import write_csv
from eirm_core.engine import Engine
from eirm_core.model.request.classes_and_bundles import as_modelled
from eirm_core.model.request.placement import place
from eirm_core.plots.dif import dif_page
from eirm_core.results.disclosure import Withheld
from eirm_jobs import dif as jobs
from eirm_jobs.diagnostics import ITEM_FIT, PERSON_FIT, Q3, Diagnostics
from eirm_jobs.ingest.datasets import found_again, partitioned_for, stored_at
from eirm_pipelines import terminal
from eirm_pipelines.errors import AlertRaised, NotConverged
from eirm_pipelines.records import dif as records
from eirm_pipelines.records.dif import FOLDER, PAGE, Record
from eirm_pipelines.records.tracking import Run
from eirm_pipelines.settings.config import Cycle, CycleModel
from eirm_pipelines.settings.dif import Monitoring
from eirm_pipelines.steps import alerts
from eirm_pipelines.steps.tasks import step

FLAGS = "flags.csv"
FLAG_COLUMNS = ("cycle", "status", "variable", "group", "item", "class", "effect", "se", "mh_delta", "reason")


@dataclass(frozen=True)
class Monitored:
    """`step` places the cycle on the axis of MLflow's charts."""

    record: Record
    figures: dict[str, float | None]
    fired: list[alerts.Fired]
    step: int


@step(name="dif")
def monitor(
    cycle: Cycle,
    dataset: Dataset,
    layout: Layout,
    read: Callable[[Layout], Dataset],
    engine: Engine,
    run: Run,
    draft: Path,
    withheld: Mapping[str, Withheld],
) -> Monitored:
    settings = cycle.dif
    assert settings
    known = records.read_records(run.client, run.experiment)
    order = records.in_order([*known, cycle.cycle])
    earlier = {name: known[name] for name in order[: order.index(cycle.cycle)]}
    dataset = partitioned_for(settings.specification(cycle.models), dataset, layout, read)
    with terminal.activity("Scanning for DIF"):
        scan = _scan(cycle, settings, dataset, earlier, engine, draft / FOLDER, withheld)
    scans = {name: scan if name == cycle.cycle else known[name].scan for name in order}
    figures = summary(scans, cycle.cycle)
    fired = alerts.fired(settings.alerts, figures)
    known[cycle.cycle] = Record(scan, stored_at(dataset), list(map(str, fired)))
    write_csv(history(scans).drop_nulls("status").select(FLAG_COLUMNS), draft / FOLDER / FLAGS)
    page = dif_page(f"{cycle.programme}: DIF monitoring", scans, {name: known[name].alerts for name in order})
    (draft / PAGE).write_text(page, "utf-8")
    is_number = cycle.cycle.isdecimal() and len(cycle.cycle) < 16
    return Monitored(known[cycle.cycle], figures, fired, int(cycle.cycle) if is_number else len(earlier) + 1)


def _scan(
    cycle: Cycle,
    settings: Monitoring,
    dataset: Dataset,
    earlier: dict[str, Record],
    engine: Engine,
    folder: Path,
    withheld: Mapping[str, Withheld],
) -> Dif:
    specification, references = settings.specification(cycle.models), _references(settings, earlier, dataset)
    options = (settings.rules, settings.anchors, settings.explain, settings.likelihood_ratio)
    domain = place(as_modelled(dataset, cycle.published_model), cycle.published_model).domain_column
    request = Request(specification, *options, domain, withheld)
    scan = scan_dataset(dataset, references, request, engine)
    if settings.drift:
        folders = {name: found_again(record.dataset, cycle.dataset_store) for name, record in earlier.items()}
        drifts, notes = jobs.drift_since(folders, cycle.cycle, dataset, request, engine)
        scan = Dif.joined([replace(scan, notes=[*scan.notes, *notes]), *drifts])
    scan.save(folder)
    if settings.free_misfit:
        jobs.write_freed(folder, dataset, references, request, engine)
    return scan


def diagnostics_for(cycle: Cycle, model: CycleModel) -> Diagnostics:
    """The monitored fit statistics are those of the model that defines the scale, not those of the scan's own."""
    if not (settings := cycle.dif):
        return Diagnostics()
    residuals = settings.fit_statistics and model is cycle.published_model
    return Diagnostics(settings.rules.mean_square, settings.rules.rmsd, residuals)


def collect_fit_statistics(model_folder: Path, draft: Path) -> None:
    for name, bring in ((ITEM_FIT, shutil.copyfile), (Q3, shutil.move), (PERSON_FIT, shutil.move)):
        if (model_folder / name).exists():
            bring(model_folder / name, draft / FOLDER / name)


def _references(settings: Monitoring, earlier: dict[str, Record], dataset: Dataset) -> dict[str, str | None]:
    """A reference that is not named stays as it was: the largest group may change, and every sign with it."""
    before = {
        variable: group
        for record in earlier.values()
        for variable, group in record.scan.groups.filter("is_reference").select("variable", "group").rows()
    }

    def inherited(variable: str) -> str | None:
        exists = variable in before and variable in dataset.person_columns
        return before[variable] if exists and before[variable] in Groups.of(dataset, variable, None).labels else None

    return {variable: settings.references.get(variable) or inherited(variable) for variable in settings.groups}


def conclude(cycle: Cycle, run: Run, results: Path, monitored: Monitored) -> None:
    """Records the scan and sends the alerts; only then may one of them fail the cycle."""
    figures, record = monitored.figures, monitored.record
    counts = ", ".join(
        f"{figures[name]:.0f} {name.replace('_', ' ')}" for name in ("flagged", "new", "resolved", "not_estimable")
    )
    print(f"DIF: {counts}. See {results / PAGE}", *record.scan.notes, *record.alerts, sep="\n  ")
    _track(run, results, monitored)
    context = {"programme": cycle.programme, "cycle": cycle.cycle, "run": run.id, "figures": figures}
    for found in monitored.fired:
        if failure := alerts.notify(found, context):
            print(f"Warning: the webhook of the alert on '{found.alert.when}' failed ({failure}).", file=sys.stderr)
            run.log_tags(**{f"dif.webhook_failed.{found.alert.when}": failure})
    if not record.scan.converged:
        raise NotConverged.of(["DIF"])
    if failing := [str(found) for found in monitored.fired if found.alert.fail]:
        raise AlertRaised(f"{' '.join(failing)} Review the flags in {results / PAGE}.")


def _track(run: Run, results: Path, monitored: Monitored) -> None:
    record = monitored.record
    run.log_metrics((f"dif/{name}", value, monitored.step) for name, value in monitored.figures.items())
    run.log_files(results / PAGE)
    # Saved afresh, so that the students' own fit in the results folder cannot come along.
    with tempfile.TemporaryDirectory() as folder:
        record.scan.save(folder)
        run.client.log_artifacts(run.id, folder, FOLDER)
    for file in filter(Path.exists, (results / FOLDER / name for name in (FLAGS, ITEM_FIT, Q3))):
        run.client.log_artifact(run.id, str(file), FOLDER)
    tags = {f"dif.alert.{found.alert.when}": f"{found.value:g}" for found in monitored.fired}
    run.log_tags(**tags, **{records.ALERTS_TAG: json.dumps(record.alerts)})
    run.log_tags(**{records.DATASET_TAG: record.dataset})
