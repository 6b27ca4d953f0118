"""`eirm dif`"""

from typing import Annotated, Literal

from typer import Argument, Option

from eirm_core.errors import InputError
from eirm_core.model.request.choices import ModelName
from eirm_pipelines.commands import options


def dif(
    data: Annotated[str, Argument(help="The responses: wide, or long with --response.")],
    group: Annotated[list[str], Option(help="A column of groups to compare; repeat it for several.")],
    out: options.Results,
    items: options.Items = None,
    id: options.Id = "id",
    response: options.Response = None,
    sheet: options.Sheet = None,
    encoding: options.Encoding = None,
    reference: Annotated[
        list[str] | None, Option(help="The reference group, or COLUMN=VALUE for each. By default the largest.")
    ] = None,
    model: Annotated[ModelName, Option(case_sensitive=False, metavar="NAME", help="As for 'eirm fit'.")] = "2pl",
    weight: options.Weight = None,
    cluster: options.Cluster = None,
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
    engine: options.Engine = "auto",
    master: options.Master = None,
) -> None:
    """Test every item in every group for DIF. It needs neither Prefect nor MLflow."""
    from eirm_core.assessment.dif.rules import DifRules
    from eirm_core.assessment.dif.scan import Request, references_of
    from eirm_core.data.files.layout import Layout
    from eirm_core.model.request.specification import Specification
    from eirm_jobs.spark.options import SparkOptions
    from eirm_pipelines.standalone.job import Job
    from eirm_pipelines.standalone.scan import scan_into_folder

    given: dict = {"flag_by": flag_by, "flag_class": flag_class, "delta": delta, "min_cases": min_cases}
    given |= {"false_discovery_rate": false_discovery_rate, "max_rounds": None if purify else 0}
    rules = DifRules(**{name: value for name, value in given.items() if value is not None})
    specification = Specification(model=model, weight=weight, cluster=tuple(cluster or ()))
    request = Request(specification, rules, tuple(anchor or ()), explain, likelihood_ratio)
    references = references_of(group, dict(_reference(text, group) for text in reference or ()))
    layout = specification.layout(
        id, Layout(response=response, columns=tuple(references), sheet=sheet, encoding=encoding)
    )
    job = Job(data, items, layout, engine, SparkOptions(master), out)
    scan_into_folder(job, references, request, fit_statistics, free_misfit)


def _reference(text: str, groups: list[str]) -> tuple[str, str]:
    for column in groups:
        if text.startswith(f"{column}="):
            return column, text.removeprefix(f"{column}=")
    if len(groups) > 1:
        raise InputError(f"Say whose reference '{text}' is, as in --reference {groups[0]}={text}.")
    return groups[0], text
