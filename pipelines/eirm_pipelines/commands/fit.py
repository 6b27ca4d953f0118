"""`eirm fit`"""

from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from eirm_core.errors import InputError
from eirm_core.model.request.choices import CorrelationName, LinkName, MethodName, ModelName, RotationName
from eirm_pipelines.commands import options

if TYPE_CHECKING:
    from eirm_core.model.request.specification import Specification


def fit(
    data: Annotated[str, Argument(help="The responses: wide, or long if the formula has a left side.")],
    out: options.Results,
    items: options.Items = None,
    id: Annotated[str | None, Option(help="The column that names a person; by default id.")] = None,
    item: Annotated[str, Option(help="The item column of long data.")] = "item",
    label: Annotated[list[str] | None, Option(help="A response of long data; repeat it from the lowest up.")] = None,
    sheet: options.Sheet = None,
    encoding: options.Encoding = None,
    model: Annotated[
        ModelName,
        Option(
            case_sensitive=False, metavar="NAME", help="rasch, 2pl, 3pl, pcm, rsm, gpcm, grm, sequential or nominal."
        ),
    ] = "rasch",
    formula: Annotated[str | None, Option(help="As in lme4: '~ 0 + item + ses + (1 | id) + (1 | school)'.")] = None,
    slopes: Annotated[str | None, Option(help="A formula for the slopes; '~ 1' is one common slope.")] = None,
    guessing: Annotated[str | None, Option(help="A formula for guessing.")] = None,
    slope_prior: Annotated[tuple[float, float] | None, Option(help="The mean and SD of a normal prior.")] = None,
    guessing_prior: Annotated[tuple[float, float], Option(help="The shapes of a Beta prior.")] = (5.0, 17.0),
    link: Annotated[
        LinkName, Option(help="probit is the normal ogive, and cloglog the complementary log-log.")
    ] = "logit",
    factors: Annotated[int | None, Option(min=1, help="The number of exploratory factors.")] = None,
    rotation: Annotated[RotationName, Option(help="Of the factors.")] = "oblimin",
    weight: options.Weight = None,
    school_weight: Annotated[str | None, Option(help="The column of the schools' own weights.")] = None,
    group: Annotated[str | None, Option(help="Each value of this column gets a mean and a variance.")] = None,
    reference: Annotated[str | None, Option(help="The group whose mean is 0.")] = None,
    cluster: options.Cluster = None,
    crossed: Annotated[list[str] | None, Option(help="A column whose codes mean the same in every group.")] = None,
    anchors: Annotated[str | None, Option(help="A table of item parameters to hold fixed.")] = None,
    equivalent_groups: Annotated[
        bool, Option("--equivalent-groups", help="Booklets were dealt at random, so they need no link items.")
    ] = False,
    nodes: Annotated[int | None, Option(min=1, help="Nodes per dimension; 1 is Laplace. Automatic by default.")] = None,
    adaptive: Annotated[bool, Option(help="Without it, the nodes stay on the prior, as in older programs.")] = True,
    mirid: Annotated[
        tuple[str, str, str] | None,
        Option(metavar="FAMILY COMPONENT COMPOSITE", help="Two item columns, and the value that marks a composite."),
    ] = None,
    random_weight: Annotated[list[str] | None, Option(help="A MIRID component whose weight varies by person.")] = None,
    bundles: Annotated[str | None, Option(help="The item table's column that joins dependent items.")] = None,
    dependence: Annotated[str | None, Option(help="A formula for the dependence within bundles.")] = None,
    decay: Annotated[list[str] | None, Option(help="A term weighted d; repeat it for d^2, d^3...")] = None,
    classes: Annotated[int | None, Option(min=2, help="The number of latent classes.")] = None,
    starts: Annotated[int, Option(min=1, help="Of a mixture.")] = 12,
    seed: Annotated[int, Option(help="Of whatever is drawn at random.")] = 1,
    method: Annotated[
        MethodName,
        Option(case_sensitive=False, metavar="NAME", help="mml, cml, jml, gibbs, pql, pql2, mql, gee or lmm."),
    ] = "mml",
    reml: Annotated[bool, Option("--reml", help="Restricted estimation, for lmm, pql, pql2 and mql.")] = False,
    correlation: Annotated[CorrelationName, Option(help="The working correlation of gee.")] = "exchangeable",
    chains: Annotated[int, Option(min=1, help="Of gibbs.")] = 4,
    draws: Annotated[int, Option(min=1, help="That each chain keeps.")] = 1000,
    warmup: Annotated[int, Option(min=1, help="Draws that each chain drops first.")] = 500,
    variance_prior: Annotated[tuple[float, float] | None, Option(help="Of gibbs: df and sum of squares.")] = None,
    max_passes: Annotated[int, Option(min=1, help="When to give up.")] = 500,
    engine: options.Engine = "auto",
    master: options.Master = None,
) -> None:
    """Fit one model, without Prefect or MLflow."""
    specification = _specification(locals())

    from eirm_core.data.files.layout import Layout
    from eirm_jobs.spark.options import SparkOptions
    from eirm_pipelines.standalone.fit import fit_into_folder
    from eirm_pipelines.standalone.job import Job

    base = Layout(
        item=item, labels=tuple(label or ()), sheet=sheet, encoding=encoding, equivalent_groups=equivalent_groups
    )
    layout = specification.layout(id or specification.person_column(data, base), base)
    fit_into_folder(Job(data, items, layout, engine, SparkOptions(master), out), specification, anchors)


def _specification(given: dict[str, Any]) -> "Specification":
    """From the options that have the name of a setting."""
    from dataclasses import fields

    from eirm_core.model.request.specification import Mirid, Specification

    stated: dict[str, Any] = {
        name: tuple(value) if isinstance(value, list) else value for name, value in given.items() if value is not None
    }
    if "mirid" in stated:
        family, component, composite = stated["mirid"]
        stated["mirid"] = Mirid(family, component, composite, stated.get("random_weight", ()))
    elif "random_weight" in stated:
        raise InputError("--random-weight names a component of a MIRID. Give --mirid too.")
    names = {setting.name for setting in fields(Specification)}
    return Specification(**{name: value for name, value in stated.items() if name in names})
