"""The front door: from frames or files to a fitted model."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import polars as pl

from eirm_core.checks.check import check
from eirm_core.data.files.arguments import as_settings, as_tuple
from eirm_core.data.files.columns import as_text
from eirm_core.data.files.layout import Code, Layout
from eirm_core.data.items.dataset import MissingRules
from eirm_core.data.readers.tables import read_table
from eirm_core.engine import Engine, Threads
from eirm_core.errors import listed
from eirm_core.likelihood.objective import Step
from eirm_core.model.loading import load_for
from eirm_core.model.request.choices import CorrelationName, LinkName, MethodName, ModelName, RotationName
from eirm_core.model.request.specification import Mirid, Specification
from eirm_core.results.calibrate import calibrate
from eirm_core.results.fit import Fit


def fit(
    data: Any,
    items: Any = None,
    *,
    id: str | None = None,
    item: str | None = None,
    model: ModelName = "rasch",
    formula: str | None = None,
    slopes: str | None = None,
    guessing: str | None = None,
    guessing_prior: tuple[float, float] = Specification.guessing_prior,
    slope_prior: tuple[float, float] | None = None,
    link: LinkName = "logit",
    factors: int | None = None,
    rotation: RotationName = "oblimin",
    anchors: Any = None,
    weight: str | None = None,
    school_weight: str | None = None,
    group: str | None = None,
    reference: str | float | None = None,
    cluster: str | Sequence[str] = (),
    crossed: str | Sequence[str] = (),
    labels: Sequence[Code] = (),
    missing: MissingRules | None = None,
    layout: Layout | None = None,
    nodes: int | None = None,
    adaptive: bool = True,
    mirid: Mirid | None = None,
    bundles: str | None = None,
    dependence: str | None = None,
    decay: Sequence[str] = (),
    classes: int | None = None,
    starts: int = Specification.starts,
    seed: int = Specification.seed,
    start: Mapping[str, float] | None = None,
    max_passes: int = Specification.max_passes,
    method: MethodName = "mml",
    reml: bool = False,
    correlation: CorrelationName = "exchangeable",
    chains: int = Specification.chains,
    draws: int = Specification.draws,
    warmup: int = Specification.warmup,
    variance_prior: tuple[float, float] | None = None,
    engine: Engine | None = None,
    progress: Callable[[Step], None] | None = None,
) -> Fit:
    """Fit an item response model, by marginal maximum likelihood unless `method` says otherwise.

    data           : a Polars or pandas frame or a path; wide, or long if the formula has a left side
    items          : the item table as a frame or path, a list of columns, or a pattern such as "Q*"
    id             : the column that names a person; by default `id` or, in data without it, a formula's only grouping
    item           : the item column of long data, if it is not called `item`
    model          : for the items whose row in the item table names none
    formula        : as in lme4, with effects that add to the logit; by default "~ 0 + item + (1 | id)"
    slopes         : a formula; "~ 1" is one common slope, and "~ 0" fixes all at 1
    slope_prior    : the mean and standard deviation of a normal prior on estimated slopes; by default none
    guessing       : a formula for the logit of the 3PL's c, which has a Beta `guessing_prior`
    factors        : the number of exploratory dimensions, shown after `rotation`
    anchors        : a table of given item parameters, laid out like `Fit.items`
    weight         : the persons' sampling weights; `school_weight` is that of the widest nested level
    group          : gives each of its values a mean and a variance, against the `reference`
    cluster        : the sampling cluster, for standard errors; several columns form one key
    crossed        : groupings whose codes mean the same unit in every group
    labels         : the responses of long data, from the lowest score up
    missing        : what omitted, invalid and not-reached responses count as
    layout         : further settings for reading the data
    nodes          : adaptive nodes in each dimension, 1 being Laplace; by default the accuracy is automatic
    adaptive       : False keeps those nodes on the prior, as older programs do
    mirid          : makes composite items' easiness a weighted sum of that of their components
    bundles        : a column of the item table whose items depend on each other, by the formula `dependence`
    decay          : terms of the formula, such as earlier responses, that get the weights d, d^2, d^3...
    classes        : the size of a mixture, whose formulas use `class`; the best of `starts` runs from `seed` is kept
    start          : starting values by term
    method         : cml, jml, gibbs, pql, pql2, mql, gee or lmm in place of mml; see docs/estimators.md
    reml           : restricted estimation of the variances, for lmm, pql, pql2 and mql
    correlation    : the working correlation of gee
    chains         : of gibbs, each of which keeps `draws` after a `warmup`; they start from `seed`
    variance_prior : of gibbs: the degrees of freedom and sum of squares of an inverse chi-square; by default a half-t
    engine         : where the passes run; threads by default
    """
    spec = Specification(
        model=model,
        formula=formula,
        slopes=slopes,
        guessing=guessing,
        guessing_prior=guessing_prior,
        slope_prior=slope_prior,
        link=link,
        factors=factors,
        rotation=rotation,
        weight=weight,
        school_weight=school_weight,
        group=group,
        reference=None if reference is None else as_text(pl.Series([reference]))[0],
        cluster=as_tuple(cluster),
        crossed=as_tuple(crossed),
        missing=as_settings(MissingRules, missing or {}, "missing"),
        nodes=nodes,
        adaptive=adaptive,
        mirid=None if mirid is None else as_settings(Mirid, mirid, "mirid"),
        bundles=bundles,
        dependence=dependence,
        decay=as_tuple(decay),
        classes=classes,
        starts=starts,
        seed=seed,
        start=dict(start or {}),
        method=method,
        reml=reml,
        correlation=correlation,
        chains=chains,
        draws=draws,
        warmup=warmup,
        variance_prior=variance_prior,
        max_passes=max_passes,
    )
    base, engine = as_settings(Layout, layout or {}, "layout"), engine or Threads()
    base = replace(base, labels=labels if len(labels) else base.labels, item=item or base.item)
    layout = spec.layout(spec.person_column(data, base) if id is None else id, base)
    table = None if anchors is None else read_table(anchors)
    findings = check(load_for(spec, data, items, layout), None, layout, engine, [spec], [table], quick=True)
    dataset = findings.passed()
    if kinds := list(dict.fromkeys(problem.kind for problem in findings.warnings)):
        logging.getLogger("eirm").warning(
            "The data deserve a look (%s); eirm_core.check has the details.", listed(kinds)
        )
    return calibrate(dataset, spec, engine=engine, anchors=table, progress=progress).with_source(data, layout)
