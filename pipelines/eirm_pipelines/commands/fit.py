"""`eirm fit`"""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

Model = Literal["rasch", "2pl", "3pl", "pcm", "rsm", "gpcm", "grm", "sequential", "nominal"]


def fit(
    data: Annotated[str, Argument(help="The responses: wide, or long if the formula has a left side.")],
    out: Annotated[Path, Option(help="The folder for the results.")],
    items: Annotated[str | None, Option(help="The item table.")] = None,
    id: Annotated[str, Option(help="The column that names a person.")] = "id",
    model: Annotated[
        Model,
        Option(
            case_sensitive=False, metavar="NAME", help="rasch, 2pl, 3pl, pcm, rsm, gpcm, grm, sequential or nominal."
        ),
    ] = "rasch",
    formula: Annotated[str | None, Option(help="As in lme4: '~ 0 + item + ses + (1 | id) + (1 | school)'.")] = None,
    slopes: Annotated[str | None, Option(help="A formula for the slopes; '~ 1' is one common slope.")] = None,
    guessing: Annotated[str | None, Option(help="A formula for guessing.")] = None,
    link: Annotated[Literal["logit", "probit"], Option()] = "logit",
    factors: Annotated[int | None, Option(min=1, help="The number of exploratory factors.")] = None,
    weight: Annotated[str | None, Option(help="The column of sampling weights.")] = None,
    school_weight: Annotated[str | None, Option(help="The column of the schools' own weights.")] = None,
    group: Annotated[str | None, Option(help="Each value of this column gets a mean and a variance.")] = None,
    reference: Annotated[str | None, Option(help="The group whose mean is 0.")] = None,
    cluster: Annotated[
        list[str] | None, Option(help="The sampling cluster; repeat it for a key of several columns.")
    ] = None,
    crossed: Annotated[list[str] | None, Option(help="A column whose codes mean the same in every group.")] = None,
    anchors: Annotated[str | None, Option(help="A table of item parameters to hold fixed.")] = None,
    nodes: Annotated[int | None, Option(min=1, help="Nodes per dimension; 1 is Laplace. Automatic by default.")] = None,
    max_passes: Annotated[int, Option(min=1)] = 500,
    engine: Annotated[
        Literal["auto", "local", "spark"], Option(help="auto is Spark only on a named cluster.")
    ] = "auto",
    master: Annotated[str | None, Option(help="A Spark master URL, or a Spark Connect address.")] = None,
) -> None:
    """Fit one model, without Prefect or MLflow."""
    from eirm_core.model.specification import Specification
    from eirm_jobs.engines import SparkOptions
    from eirm_pipelines.single_fit import fit_and_publish

    specification = Specification(
        model=model,
        formula=formula,
        slopes=slopes,
        guessing=guessing,
        link=link,
        factors=factors,
        weight=weight,
        school_weight=school_weight,
        group=group,
        reference=reference,
        cluster=tuple(cluster or ()),
        crossed=tuple(crossed or ()),
        nodes=nodes,
        max_passes=max_passes,
    )
    fit_and_publish(data, items, id, specification, anchors, engine, SparkOptions(master), out)
