"""A cycle as a Prefect flow: ingest, check, scan for DIF, calibrate each model, publish, report, track."""

import json
import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from prefect import flow

from eirm_core.checks.check import Findings, check
from eirm_core.data.files import storage
from eirm_core.data.files.layout import Layout
from eirm_core.data.items.dataset import Dataset
from eirm_core.engine import Engine
from eirm_core.errors import InputError
from eirm_core.results.fit import Fit
from eirm_jobs.calibrate import Calibration
from eirm_jobs.diagnostics import ITEM_FIT
from eirm_jobs.engines import choose_engine, open_engine
from eirm_jobs.ingest.datasets import partitioned_for, stored_dataset
from eirm_jobs.publication.context import Context
from eirm_jobs.publication.results import Published
from eirm_jobs.report import CHECKS, COMPARISON, REPORT, write_report
from eirm_jobs.running.drafts import deliver_run, draft_for, folder_name, upload_run
from eirm_jobs.running.reuse import Steps
from eirm_pipelines import terminal
from eirm_pipelines.errors import NotConverged
from eirm_pipelines.records.store import Store, experiment_page
from eirm_pipelines.records.tracking import Run, kind_of
from eirm_pipelines.settings.config import Cycle, CycleModel, read_cycle
from eirm_pipelines.settings.design import with_design
from eirm_pipelines.steps import dif, publishing
from eirm_pipelines.steps.recovery import State, guarded_run
from eirm_pipelines.steps.tasks import step

SETTINGS = "cycle.json"


@flow(name="eirm-cycle")
def run_cycle(configuration: str) -> str:
    """Returns the folder of the results. They are published before they are tracked, so MLflow cannot lose them."""
    cycle = read_cycle(Path(configuration))
    store = Store(Path(cycle.work))
    steps = Steps(str(Path(cycle.work, "steps")), choose_engine(cycle.engine, cycle.spark), [], cycle.checkpoints)
    with guarded_run(cycle, Path(configuration)) as run:
        run.log_tags(engine=steps.engine)
        run.log_settings({name: value for name, value in cycle.record().items() if name != "models"})
        terminal.announce_compiling()
        with draft_for(State.of(cycle).folder) as draft:
            fits, findings, monitored, published = _calibrate_all(cycle, run, draft, steps)
            results = deliver_run(draft, cycle.results)
        terminal.summarise(fits, findings, results / CHECKS)
        if steps.reused:
            print(f"Unchanged, so not repeated: {', '.join(steps.reused)}")
        print(f"Report: {results / REPORT}")
        if cycle.archive:
            archive(cycle, cycle.archive, run, results)
        track(cycle, run, results, fits, findings[0].passed())
        page = store.server and experiment_page(store.server, run.experiment)
        print(f"MLflow: {page or shlex.join(['eirm', 'dashboard', configuration])}")
        if monitored:
            dif.conclude(cycle, run, results, monitored)
        if published:
            publishing.conclude(cycle, run, results, published)
        if failed := [name for name, fit in fits.items() if not fit.converged]:
            raise NotConverged.of(failed)
    return str(results)


def _calibrate_all(
    cycle: Cycle, run: Run, draft: Path, steps: Steps
) -> tuple[dict[str, Fit], list[Findings], dif.Monitored | None, Published | None]:
    """All data are checked, and suited to their models, before the first fit starts."""
    with open_engine(cycle.engine, cycle.spark, Path(cycle.work, "spark.log")) as engine:
        read, findings, datasets = partial(ingest, cycle, engine), [], {}
        for layout, models in cycle.layouts().items():
            findings.append(check_data(read(layout), layout, models, engine))
            for model in models:
                with _naming(model):
                    datasets[model.name] = partitioned_for(model, findings[-1].passed(), layout, read), layout
        cycle = with_design(cycle, {name: dataset for name, (dataset, _) in datasets.items()})
        context, monitored = publishing.prepare(cycle, datasets, read, engine, steps), None
        if cycle.dif:
            withheld = {name: context.withheld(name) for name in cycle.dif.groups if context}
            monitored = dif.monitor(cycle, *datasets[cycle.published_model.name], read, engine, run, draft, withheld)
        fits = {
            model.name: calibrate(cycle, model, *datasets[model.name], engine, draft, steps) for model in cycle.models
        }
        published = publishing.publish(context, fits[cycle.published_model.name], draft) if context else None
    report(cycle, draft, fits, findings, context)
    return fits, findings, monitored, published


@contextmanager
def _naming(model: CycleModel) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"Model '{model.name}': {error}") from error


@step()
def ingest(cycle: Cycle, engine: Engine, layout: Layout) -> Dataset:
    with terminal.activity("Reading the responses"):
        return stored_dataset(cycle.responses, cycle.items, layout, cycle.dataset_store, engine)


@step(name="check")
def check_data(dataset: Dataset, layout: Layout, models: Sequence[CycleModel], engine: Engine) -> Findings:
    with terminal.activity("Checking the responses"):
        anchors = [model.anchors for model in models]
        findings = check(dataset, layout=layout, engine=engine, models=models, anchors=anchors)
    findings.passed()
    return findings


@step(task_run_name="calibrate {model.name}")
def calibrate(
    cycle: Cycle, model: CycleModel, dataset: Dataset, layout: Layout, engine: Engine, draft: Path, steps: Steps
) -> Fit:
    folder, diagnostics = _folder_of(model, draft), dif.diagnostics_for(cycle, model)
    # A school's effect is the result of a group of one school, which a publication's tables suppress.
    calibration = Calibration(dataset, layout, model.specification, model.anchors, diagnostics, not cycle.publication)
    with _naming(model), terminal.fitting(model.name) as progress:
        fit = calibration.once(steps, model.name, folder, engine, progress)
    if diagnostics.residuals:
        dif.collect_fit_statistics(folder, draft)
    return fit


def _folder_of(model: CycleModel, results: Path) -> Path:
    return results / "models" / folder_name(model.name)


@step()
def report(
    cycle: Cycle, draft: Path, fits: Mapping[str, Fit], findings: Sequence[Findings], context: Context | None
) -> None:
    with terminal.activity("Writing the report"):
        (draft / SETTINGS).write_text(json.dumps(cycle.record(), indent=1, ensure_ascii=False), "utf-8")
        write_report(draft, cycle.title, fits, findings, context.withheld if context else None)


@step()
def archive(cycle: Cycle, store: str, run: Run, results: Path) -> None:
    with terminal.activity("Copying the results to the archive"):
        copy = upload_run(results, storage.join(store, folder_name(cycle.programme), folder_name(cycle.cycle)))
    print(f"Archive: {storage.display(copy)}")
    run.log_tags(archive=storage.display(copy))


@step()
def track(cycle: Cycle, run: Run, results: Path, fits: Mapping[str, Fit], dataset: Dataset) -> None:
    with terminal.activity("Recording in MLflow"):
        run.log_tags(input_hash=str(dataset.input_hash), results=str(results))
        run.log_files(*filter(Path.exists, (results / name for name in (REPORT, COMPARISON, SETTINGS))))
        for model in cycle.models:
            fit = fits[model.name]
            tags = {"kind": model.kind or kind_of(fit), "cycle": cycle.cycle, "input_hash": str(dataset.input_hash)}
            with run.nested(model.name, failed=not fit.converged, **tags) as nested:
                nested.log_fit(fit)
                nested.log_files(*filter(Path.exists, [_folder_of(model, results) / ITEM_FIT]))
