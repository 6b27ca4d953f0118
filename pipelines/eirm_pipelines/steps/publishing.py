"""The steps of a cycle that follow calibration: link, draw plausible values, tabulate, score, and register the bank."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from eirm_core.assessment.bank.bank import load_bank
from eirm_core.data.files.layout import Layout
from eirm_core.data.items.dataset import Dataset
from eirm_core.engine import Engine
from eirm_core.model.design.grouping import is_whole
from eirm_core.results.fit import Fit
from eirm_jobs.publication import sequence
from eirm_jobs.publication.context import Context
from eirm_jobs.publication.results import BANK, PUBLICATION, STUDENTS, TABLES, Published
from eirm_jobs.report import REPORT
from eirm_jobs.running.reuse import Steps
from eirm_pipelines import terminal
from eirm_pipelines.errors import GatesFailed
from eirm_pipelines.records.registry import Registry
from eirm_pipelines.records.tracking import Run, metric_names
from eirm_pipelines.settings.config import Cycle
from eirm_pipelines.steps.tasks import step

MEASURES = ("mean", "standard_error", "reliability", "link_error", "released_share")


def prepare(
    cycle: Cycle,
    datasets: Mapping[str, tuple[Dataset, Layout]],
    read: Callable[[Layout], Dataset],
    engine: Engine,
    steps: Steps,
) -> Context | None:
    """Finds the bank and checks the settings, before any time is spent on fitting."""
    if not (settings := cycle.publication):
        return None
    model = cycle.published_model
    dataset, layout = datasets[model.name]
    earlier = load_bank(settings.link.bank) if settings.link.bank else Registry.of(cycle).earlier(cycle.cycle)
    context = Context(
        cycle.programme, cycle.cycle, settings, model.specification, cycle.items, layout, dataset, earlier,
        engine, steps, cycle.dataset_store,
    )  # fmt: skip
    context.check()
    if is_whole(dataset, context.school):
        return context
    return replace(context, dataset=read(replace(layout, cluster=context.school)))


def publish(context: Context, fit: Fit, draft: Path) -> Published:
    return sequence.publish(context, fit, draft / PUBLICATION, _step)


def conclude(cycle: Cycle, run: Run, results: Path, published: Published) -> None:
    """Tracks the publication and registers its bank, which is approved only if it passed the gates."""
    print(*_described(published), f"Tables: {results / PUBLICATION / REPORT}", sep="\n")
    print(_step("register the bank", lambda: _register(cycle, run, results / PUBLICATION, published)))
    if published.failed:
        raise GatesFailed(
            f"The cycle failed these gates: {', '.join(published.failed)}. Do not publish it. "
            f"See {results / PUBLICATION / 'gates.csv'}."
        )


def _step(name: str, work: Callable[[], Any]) -> Any:
    with terminal.activity(name.capitalize()):
        return step(name=name)(work)()


def _register(cycle: Cycle, run: Run, folder: Path, published: Published) -> str:
    assert cycle.publication
    registry, summary = Registry.of(cycle), published.summary
    with run.nested("publication", failed=bool(published.failed), kind="publication", cycle=cycle.cycle) as nested:
        for measure in MEASURES:
            names = metric_names(measure, summary["domain"])
            nested.log_metrics((name, value, 0) for name, value in zip(names, summary[measure], strict=True))
        nested.log_files(*filter(Path.is_file, folder.iterdir()))
        for name in (TABLES, STUDENTS) if cycle.publication.track_student_files else (TABLES,):
            run.client.log_artifacts(nested.id, str(folder / name), name)
        version = registry.register(nested, folder / BANK, not published.failed)
    if published.failed or not cycle.publication.approve:
        state = "not approved"
    elif registry.succeeds_approved(published.bank):
        registry.approve(version)
        state = "approved"
    else:
        state = "not approved, because it does not follow the approved bank"
    return f"Bank: {registry.name}, version {version.version}, {state}"


def _described(published: Published) -> Iterator[str]:
    for row in published.summary.iter_rows(named=True):
        mean = "suppressed" if row["mean"] is None else f"{row['mean']:.1f} (SE {row['standard_error'] or 0:.1f})"
        link = (
            f"link error {row['link_error']:.1f}" if row["linked"] else "no earlier bank, so this cycle sets the scale"
        )
        yield f"{row['domain']}: mean {mean}; {link}"
