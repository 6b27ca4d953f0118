"""One DIF scan from files to a folder of results, with no server."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path

from eirm_core.checks.check import check
from eirm_core.data import storage
from eirm_core.data.layout import Layout
from eirm_core.dif.api import scan_dataset
from eirm_core.dif.groups import Groups
from eirm_core.dif.result import CSV_FILES
from eirm_core.dif.scan import Request
from eirm_core.plots.dif import dif_page
from eirm_jobs.datasets import partitioned_for
from eirm_jobs.dif import write_fit_statistics, write_freed
from eirm_jobs.engines import EngineName, SparkOptions, open_engine
from eirm_jobs.publish import draft_for, publish_files, require_replaceable
from eirm_jobs.report import CHECKS, REPORT
from eirm_pipelines import terminal
from eirm_pipelines.config import folder_name
from eirm_pipelines.errors import NotConverged
from eirm_pipelines.single_fit import read_for


def scan_and_publish(
    data: str,
    items: str | None,
    layout: Layout,
    references: Mapping[str, str | None],
    request: Request,
    fit_statistics: bool,
    free_misfit: bool,
    engine_name: EngineName,
    spark: SparkOptions,
    out: Path,
) -> None:
    inputs = list(filter(None, (data, items)))
    require_replaceable([*CSV_FILES.values(), REPORT], out, inputs)
    terminal.announce_compiling()
    with draft_for(out) as draft, open_engine(engine_name, spark, draft.parent / "spark.log") as engine:
        read = partial(read_for, data, items, engine, draft.parent / "datasets")
        with terminal.activity("Reading and checking"):
            findings = check(read(layout), layout=layout, engine=engine, models=[request.spec])
            dataset = partitioned_for(request.spec, findings.passed(), layout, read)
        with terminal.activity("Scanning for DIF"):
            scan = scan_dataset(dataset, references, request, engine)
            if fit_statistics:
                write_fit_statistics(draft, dataset, request, engine)
            for variable, reference in references.items() if free_misfit else ():
                groups = Groups.of(dataset, variable, reference)
                write_freed(draft / "freed" / folder_name(variable), dataset, groups, request, engine)
        scan.save(draft)
        findings.save(draft / CHECKS)
        (draft / REPORT).write_text(dif_page(f"DIF in {Path(storage.display(data)).name}", {"now": scan}), "utf-8")
        publish_files(draft, out, inputs)
    terminal.summarise({}, [findings], out / CHECKS)
    unknown = scan.table["flagged"].null_count()
    counts = f"{scan.flagged.height:,} of {scan.table.height:,} pairs of an item and a group are flagged"
    print(f"{counts}; {unknown:,} are not estimable.", *scan.notes, sep="\n  ")
    print(f"Report: {out / REPORT}")
    if not scan.converged:
        raise NotConverged.of(["DIF"])
