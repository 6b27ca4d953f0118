"""`eirm check`"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from eirm_pipelines.commands import options

if TYPE_CHECKING:
    from eirm_core.checks.check import Findings
    from eirm_pipelines.settings.config import Cycle


def check(
    data: Annotated[list[str], Argument(help="A cycle's configuration in YAML, or one or more response files.")],
    items: options.Items = None,
    id: options.Id = "id",
    weight: Annotated[list[str] | None, Option(help="A column of sampling weights.")] = None,
    cluster: options.Cluster = None,
    booklet: Annotated[str | None, Option(help="The column that names a person's booklet.")] = None,
    response: options.Response = None,
    background: Annotated[list[str] | None, Option(help="A file of person columns, joined by id.")] = None,
    fields: options.Fields = None,
    sheet: options.Sheet = None,
    encoding: options.Encoding = None,
    out: Annotated[Path | None, Option(help="A folder for the problems and the classical statistics.")] = None,
) -> None:
    """List every problem, and give classical statistics. Exits with 2 if any problem is an error."""
    from eirm_core.checks.check import check as check_input
    from eirm_core.data.files.layout import Layout
    from eirm_pipelines.errors import ConfigurationError
    from eirm_pipelines.settings.config import is_configuration, read_cycle

    layout = Layout(
        id=id,
        cluster=tuple(cluster or ()),
        weights=tuple(weight or ()),
        booklet=booklet,
        response=response,
        background=tuple(background or ()),
        fields=fields,
        sheet=sheet,
        encoding=encoding,
    )
    if is_configuration(data[0]):
        if len(data) > 1 or items or layout != Layout():
            raise ConfigurationError(f"{data[0]} says what to read. Give it alone, or with --out.")
        cycle = read_cycle(Path(data[0]))
        data, items, layout, reports = list(cycle.responses), cycle.items, cycle.layout, _of_cycle(cycle)
    else:
        reports = {"": check_input(data, items, layout)}
    for findings in reports.values():
        if findings.dataset and not out:
            print(findings.statistics(), end="\n\n")
        print(findings.summary())
    if out:
        _save(reports, out, [*data, *layout.background, *filter(None, (items, layout.fields))])
    if any(findings.errors for findings in reports.values()):
        raise Exit(2)


def _of_cycle(cycle: "Cycle") -> dict[str, "Findings"]:
    """The findings of each response column, by the prefix of their files."""
    from dataclasses import replace

    from eirm_core.checks.check import check as check_input
    from eirm_jobs.running.drafts import folder_name
    from eirm_pipelines.steps.suitability import unsuited

    layouts, reports = cycle.layouts(), {}
    for layout, models in layouts.items():
        anchors = [model.anchors for model in models]
        findings = check_input(list(cycle.responses), cycle.items, layout, models=models, anchors=anchors)
        if findings.dataset and not findings.errors:
            findings = replace(findings, problems=(*findings.problems, *unsuited(cycle, models, findings.dataset)))
        reports[f"{folder_name(layout.response or 'wide')}-" if len(layouts) > 1 else ""] = findings
    return reports


def _save(reports: dict[str, "Findings"], out: Path, inputs: list[str]) -> None:
    from eirm_core.data.readers.tables import write_csv
    from eirm_jobs.running.drafts import deliver_files, draft_for

    with draft_for(out) as folder:
        for prefix, findings in reports.items():
            persons = {"unanswered": findings.unanswered} if findings.unanswered.height else {}
            for name, table in (findings.tables | persons).items():
                write_csv(table, folder / f"{prefix}{name}.csv")
        deliver_files(folder, out, inputs)
    print(f"The tables are in {out}.")
