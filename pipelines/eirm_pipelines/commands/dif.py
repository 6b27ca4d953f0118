"""`eirm dif`"""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from eirm_core.errors import InputError
from eirm_pipelines.commands.fit import Model


def dif(
    data: Annotated[str, Argument(help="The responses: wide, or long with --response.")],
    group: Annotated[list[str], Option(help="A column of groups to compare; repeat it for several.")],
    out: Annotated[Path, Option(help="The folder for the results.")],
    items: Annotated[str | None, Option(help="The item table.")] = None,
    id: Annotated[str, Option(help="The column that names a person.")] = "id",
    response: Annotated[str | None, Option(help="The response column of long data.")] = None,
    sheet: Annotated[str | None, Option(help="The sheet of a workbook that has several.")] = None,
    encoding: Annotated[str | None, Option(help="Of text that is not UTF-8, UTF-16 or Windows-1252.")] = None,
    reference: Annotated[
        list[str] | None, Option(help="The reference group, or COLUMN=VALUE for each. By default the largest.")
    ] = None,
    model: Annotated[Model, Option(case_sensitive=False, metavar="NAME", help="As for 'eirm fit'.")] = "2pl",
    weight: Annotated[str | None, Option(help="The column of sampling weights.")] = None,
    cluster: Annotated[
        list[str] | None, Option(help="The sampling cluster; repeat it for a key of several columns.")
    ] = None,
    anchor: Annotated[list[str] | None, Option(help="An item taken to be free of DIF; repeat it.")] = None,
    purify: Annotated[bool, Option(help="Drop flagged items from the anchors and test again.")] = True,
    explain: Annotated[str | None, Option(help="Item properties to regress DIF on: '~ format + domain'.")] = None,
    likelihood_ratio: Annotated[bool, Option(help="Also test each pair by refitting, which is slow.")] = False,
    flag_by: Annotated[Literal["either", "model", "mantel_haenszel"] | None, Option(help="By default either.")] = None,
    flag_class: Annotated[Literal["B", "C"] | None, Option(help="The lowest class to flag; by default B.")] = None,
    delta: Annotated[
        tuple[float, float] | None, Option(help="Where classes B and C start on the ETS scale; by default 1 and 1.5.")
    ] = None,
    false_discovery_rate: Annotated[float | None, Option(help="By default 0.05.")] = None,
    min_cases: Annotated[int | None, Option(help="The responses a group needs to an item; by default 200.")] = None,
    fit_statistics: Annotated[bool, Option(help="Also write item fit, Q3 and person fit.")] = False,
    free_misfit: Annotated[bool, Option(help="Also calibrate with misfitting pairs set free.")] = False,
    engine: Annotated[
        Literal["auto", "local", "spark"], Option(help="auto is Spark only on a named cluster.")
    ] = "auto",
    master: Annotated[str | None, Option(help="A Spark master URL, or a Spark Connect address.")] = None,
) -> None:
    """Test every item in every group for DIF, without Prefect or MLflow."""
    from eirm_core.data.layout import Layout
    from eirm_core.dif.api import references_of
    from eirm_core.dif.rules import DifRules
    from eirm_core.dif.scan import Request
    from eirm_core.model.specification import Specification
    from eirm_jobs.engines import SparkOptions
    from eirm_pipelines.dif.single_scan import scan_and_publish

    given: dict = {"flag_by": flag_by, "flag_class": flag_class, "delta": delta, "min_cases": min_cases}
    given |= {"false_discovery_rate": false_discovery_rate, "max_rounds": None if purify else 0}
    rules = DifRules(**{name: value for name, value in given.items() if value is not None})
    specification = Specification(model=model, weight=weight, cluster=tuple(cluster or ()))
    request = Request(specification, rules, tuple(anchor or ()), explain, likelihood_ratio)
    references = references_of(group, dict(_reference(text, group) for text in reference or ()))
    layout = specification.layout(
        id, Layout(response=response, columns=tuple(references), sheet=sheet, encoding=encoding)
    )
    spark = SparkOptions(master)
    scan_and_publish(data, items, layout, references, request, fit_statistics, free_misfit, engine, spark, out)


def _reference(text: str, groups: list[str]) -> tuple[str, str]:
    for column in groups:
        if text.startswith(f"{column}="):
            return column, text.removeprefix(f"{column}=")
    if len(groups) > 1:
        raise InputError(f"Say whose reference '{text}' is, as in --reference {groups[0]}={text}.")
    return groups[0], text
