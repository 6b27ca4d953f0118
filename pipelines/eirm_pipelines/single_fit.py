"""One model from files to a folder of results, with no server."""

from functools import partial
from pathlib import Path

from eirm_core.checks.check import check
from eirm_core.data import storage
from eirm_core.data.dataset import Dataset
from eirm_core.data.layout import Layout
from eirm_core.data.load import examine
from eirm_core.engine import Engine, Threads
from eirm_core.model.specification import Specification
from eirm_jobs.calibrate import SCORES, calibrate_into
from eirm_jobs.datasets import partitioned_for, stored_dataset
from eirm_jobs.engines import EngineName, SparkOptions, choose_engine, open_engine
from eirm_jobs.publish import draft_for, publish_files, require_replaceable
from eirm_jobs.report import CHECKS, REPORT, write_report
from eirm_pipelines import terminal
from eirm_pipelines.errors import NotConverged


def fit_and_publish(
    data: str,
    items: str | None,
    layout: Layout,
    model: Specification,
    anchors: str | None,
    engine_name: EngineName,
    spark: SparkOptions,
    out: Path,
) -> None:
    if model.method != "mml" and (engine_name == "spark" or choose_engine(engine_name, spark) == "spark"):
        model.estimator.refuse_spark()
    inputs = list(filter(None, (data, items, anchors)))
    require_replaceable(["fit.json", "items.csv", "parameters.csv", SCORES, REPORT], out, inputs)
    terminal.announce_compiling()
    with draft_for(out) as draft, open_engine(engine_name, spark, draft.parent / "spark.log") as engine:
        read = partial(read_for, data, items, engine, draft.parent / "datasets")
        with terminal.activity("Reading and checking"):
            findings = check(read(layout), layout=layout, engine=engine, models=[model], anchors=[anchors])
            dataset = partitioned_for(model, findings.passed(), layout, read)
        with terminal.fitting(model.model) as progress:
            fit = calibrate_into(draft, dataset, layout, model, engine, anchors, progress)
        write_report(draft, Path(storage.display(data)).name, {model.model: fit}, [findings])
        publish_files(draft, out, inputs)
    terminal.summarise({model.model: fit}, [findings], out / CHECKS)
    print(f"Report: {out / REPORT}")
    if not fit.converged:
        raise NotConverged.of([model.model])


def read_for(data: str, items: str | None, engine: Engine, scratch: Path, layout: Layout) -> Dataset:
    """Executors read their own partitions from files; threads need no files."""
    if isinstance(engine, Threads):
        return examine(data, items, layout)
    return stored_dataset([data], items, layout, str(scratch), engine)
