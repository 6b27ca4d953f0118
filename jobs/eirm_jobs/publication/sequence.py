"""The order of the steps. Each is run through `step`, so that an orchestrator can watch it."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from eirm_core.results.fit import Fit
from eirm_jobs.publication.banking import frozen_scales
from eirm_jobs.publication.context import Context
from eirm_jobs.publication.linking import link_cycle
from eirm_jobs.publication.population import draw_values
from eirm_jobs.publication.results import Published, tabulate_cycle, write_results
from eirm_jobs.publication.scores import score_students

Step = Callable[[str, Callable[[], Any]], Any]


def publish(context: Context, fit: Fit, folder: Path, step: Step = lambda _, work: work()) -> Published:
    linked = step("link", lambda: link_cycle(context, fit))
    drawn = step("draw plausible values", lambda: draw_values(context, linked.items))
    scales = frozen_scales(context, drawn.moments)
    figures = step("tabulate", lambda: tabulate_cycle(context, drawn, scales))
    scored = step("score", lambda: score_students(context, linked.items, drawn.moments, scales))
    return step(
        "publish", lambda: write_results(folder, context, fit.converged, linked, drawn, scales, figures, scored)
    )
