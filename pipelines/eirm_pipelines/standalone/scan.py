"""One DIF scan from files to a folder of results, with no server."""

from collections.abc import Mapping

from eirm_core.assessment.dif.result import CSV_FILES
from eirm_core.assessment.dif.scan import Request, scan_dataset
from eirm_core.plots.dif import dif_page
from eirm_jobs.dif import write_fit_statistics, write_freed
from eirm_jobs.report import CHECKS, REPORT
from eirm_pipelines import terminal
from eirm_pipelines.errors import NotConverged
from eirm_pipelines.standalone.job import Job


def scan_into_folder(
    job: Job, references: Mapping[str, str | None], request: Request, fit_statistics: bool, free_misfit: bool
) -> None:
    with job.opened(request.spec, [*CSV_FILES.values(), REPORT]) as work:
        with terminal.activity("Scanning for DIF"):
            scan = scan_dataset(work.dataset, references, request, work.engine)
            if fit_statistics:
                write_fit_statistics(work.draft, work.dataset, request, work.engine)
            if free_misfit:
                write_freed(work.draft, work.dataset, references, request, work.engine)
        scan.save(work.draft)
        work.findings.save(work.draft / CHECKS)
        (work.draft / REPORT).write_text(dif_page(f"DIF in {job.title}", {"now": scan}), "utf-8")
    terminal.summarise({}, [work.findings], job.out / CHECKS)
    unknown = scan.table["flagged"].null_count()
    counts = f"{scan.flagged.height:,} of {scan.table.height:,} pairs of an item and a group are flagged"
    print(f"{counts}; {unknown:,} are not estimable.", *scan.notes, sep="\n  ")
    print(f"Report: {job.out / REPORT}")
    if not scan.converged:
        raise NotConverged.of(["DIF"])
