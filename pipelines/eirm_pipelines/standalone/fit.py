"""One model from files to a folder of results, with no server."""

from eirm_core.model.request.specification import Specification
from eirm_jobs.calibrate import SCORES, Calibration
from eirm_jobs.diagnostics import ITEM_FIT
from eirm_jobs.engines import choose_engine
from eirm_jobs.report import CHECKS, REPORT, write_report
from eirm_pipelines import terminal
from eirm_pipelines.errors import NotConverged
from eirm_pipelines.standalone.job import Job


def fit_into_folder(job: Job, model: Specification, anchors: str | None) -> None:
    if model.method != "mml" and (job.engine == "spark" or choose_engine(job.engine, job.spark) == "spark"):
        model.estimator.refuse_spark()
    with job.opened(model, ["fit.json", "items.csv", "parameters.csv", SCORES, ITEM_FIT, REPORT], anchors) as work:
        with terminal.fitting(model.model) as progress:
            fit = Calibration(work.dataset, job.layout, model, anchors).into(work.draft, work.engine, progress)
        write_report(work.draft, job.title, {model.model: fit}, [work.findings])
    terminal.summarise({model.model: fit}, [work.findings], job.out / CHECKS)
    print(f"Report: {job.out / REPORT}")
    if not fit.converged:
        raise NotConverged.of([model.model])
