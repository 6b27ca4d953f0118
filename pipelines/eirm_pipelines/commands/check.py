"""`eirm check`"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

if TYPE_CHECKING:
    from eirm_core.checks.check import Findings


def check(
    data: Annotated[list[str], Argument(help="A cycle's configuration in YAML, or one or more response files.")],
    items: Annotated[str | None, Option(help="The item table, or a pattern for the item columns.")] = None,
    id: Annotated[str, Option(help="The column that names a person.")] = "id",
    weight: Annotated[list[str] | None, Option(help="A column of sampling weights.")] = None,
    cluster: Annotated[list[str] | None, Option(help="The sampling cluster; repeat it for a joint key.")] = None,
    booklet: Annotated[str | None, Option(help="The column that names a person's booklet.")] = None,
    response: Annotated[str | None, Option(help="For long data, the response column.")] = None,
    background: Annotated[list[str] | None, Option(help="A file of person columns, joined by id.")] = None,
    fields: Annotated[str | None, Option(help="For fixed-width files, the table of their fields.")] = None,
    sheet: Annotated[str | None, Option(help="The sheet of a workbook that has several.")] = None,
    encoding: Annotated[str | None, Option(help="Of text that is not UTF-8, UTF-16 or Windows-1252.")] = None,
    out: Annotated[Path | None, Option(help="A folder for the problems and the classical statistics.")] = None,
) -> None:
    """List every problem with the input, and give classical statistics. Exits with 2 if any is an error."""
    from eirm_core.checks.check import check as check_input
    from eirm_core.data.layout import Layout
    from eirm_pipelines.config import Model, folder_name, read_cycle
    from eirm_pipelines.errors import ConfigurationError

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
    readings: dict[Layout, list[Model]] = {layout: []}
    if data[0].lower().endswith((".yaml", ".yml")):
        if len(data) > 1 or items or layout != Layout():
            raise ConfigurationError(f"{data[0]} says what to read. Give it alone, or with --out.")
        cycle = read_cycle(Path(data[0]))
        data, items, layout, readings = list(cycle.responses), cycle.items, cycle.layout, cycle.layouts()
    reports = {}
    for own, models in readings.items():
        findings = check_input(data, items, own, models=models, anchors=[model.anchors for model in models])
        reports[f"{folder_name(own.response or 'wide')}-" if len(readings) > 1 else ""] = findings
        if findings.dataset and not out:
            print(findings.statistics(), end="\n\n")
        print(findings.summary())
    if out:
        _save(reports, out, [*data, *layout.background, *filter(None, (items, layout.fields))])
    if any(findings.errors for findings in reports.values()):
        raise Exit(2)


def _save(reports: dict[str, "Findings"], out: Path, inputs: list[str]) -> None:
    """`reports` are keyed by the prefix of their files."""
    from eirm_core.data.tables import write_csv
    from eirm_jobs.publish import draft_for, publish_files

    with draft_for(out) as folder:
        for prefix, findings in reports.items():
            persons = {"unanswered": findings.unanswered} if findings.unanswered.height else {}
            for name, table in (findings.tables | persons).items():
                write_csv(table, folder / f"{prefix}{name}.csv")
        publish_files(folder, out, inputs)
    print(f"The tables are in {out}.")
