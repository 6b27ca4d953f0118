"""A fit in a screenful of text, laid out as lme4 lays it out."""

import re
import textwrap
from collections import Counter
from collections.abc import Sequence

import polars as pl

from eirm_core.formula.terms import INTERCEPT
from eirm_core.model.parameters import sides
from eirm_core.results.inference.hypotheses import term_of
from eirm_core.results.inference.wald import cluster_df, with_tests
from eirm_core.results.record.record import FitRecord

WIDTH = 100
LONGEST, SHOWN = 12, 6  # a term with more rows than the first is cut to the second
SECTIONS = {
    "Fixed effects (a larger one makes a high score likelier)": (sides.ITEM, sides.PERSON, sides.PERSON_BY_ITEM),
    "Slopes": (sides.SLOPE,),
    "Guessing (logits)": (sides.GUESSING,),
}
_VARIANCE = re.compile(r"var\((?:(.*) \| )?(.*?)\)(\[.*\])?")
_STARS = ((0.001, "***"), (0.01, "**"), (0.05, "*"), (0.1, "."))


class Summary(str):
    """Text that a prompt or a notebook shows as print() does."""

    __slots__ = ()

    def __repr__(self) -> str:
        return str(self)


def summary(fit: FitRecord, full: bool) -> Summary:
    parts = [_heading(fit), _criteria(fit), _random_effects(fit, full) + _counts(fit)]
    parts += [_weights(fit, title, own, full) for title, own in SECTIONS.items()]
    parts.append(_notes(fit, full))
    return Summary("\n\n".join("\n".join(lines) for lines in parts if lines))


def _heading(fit: FitRecord) -> list[str]:
    spec, models = fit.specification, Counter(fit.items["model"].drop_nulls())
    accuracy = (
        "" if fit.integration_error is None else f" (deviance within {fit.integration_error:.1g} of a finer rule)"
    )
    shared = {block.level for block in fit.frozen.level_covariances} - {":".join(key) for key in fit.frozen.levels}
    integration = fit.integration + accuracy + (f"; Laplace over {', '.join(sorted(shared))}" if shared else "")
    facts = {
        "Formula": spec.formula or "~ 0 + item" + f" + (1 | {fit.id})" * (spec.method != "gee"),
        "Slopes": spec.slopes,
        "Guessing": spec.guessing,
        "Items": ", ".join(f"{n:,} {model}" for model, n in models.items())
        + f" ({spec.link})" * (spec.method != "lmm"),
        "Group": spec.group,
        "Weights": ", ".join(filter(None, [spec.weight, spec.school_weight])),
        "Integration": integration if spec.method == "mml" else None,
        "Variances": "restricted maximum likelihood" * spec.reml,
        "Correlation": spec.correlation * (spec.method == "gee"),
        "Chains": _chains(fit),
        "Std. errors": _kind_of_errors(fit),
    }
    title = f"Item response model fit by {spec.estimator.title}" + ("" if fit.converged else ": NOT CONVERGED")
    return [title, *(f"{name:>12}: {fact}" for name, fact in facts.items() if fact)]


def _chains(fit: FitRecord) -> str | None:
    if fit.posterior.is_empty():
        return None
    spec, (rhat, ess) = fit.specification, fit.posterior.select(pl.max("rhat"), pl.min("ess")).row(0)
    return f"{spec.chains} of {spec.draws:,} draws; R-hat at most {rhat:.3f}, effective size at least {ess:,.0f}"


def _kind_of_errors(fit: FitRecord) -> str:
    if fit.n_clusters is None:
        return fit.specification.estimator.errors
    key = fit.specification.cluster or [*fit.frozen.levels, [fit.id]][0]
    return f"sandwich over {fit.n_clusters:,} units of {':'.join(key)}; p from t({cluster_df(fit)})"


def _criteria(fit: FitRecord) -> list[str]:
    figures = {"AIC": fit.aic, "BIC": fit.bic, "logLik": fit.log_likelihood, "deviance": fit.deviance}
    shown = {name: f"{value:.1f}" for name, value in figures.items() if value is not None}
    return _aligned([[*shown, "parameters"], [*shown.values(), str(fit.n_parameters)]], n_left=0)


def _random_effects(fit: FitRecord, full: bool) -> list[str]:
    estimates = dict(fit.variances.select("term", "estimate").rows())
    blocks: dict[tuple[str, str], dict[str, float | None]] = {}
    for name, variance in estimates.items():
        if found := _VARIANCE.fullmatch(name):
            blocks.setdefault((found[2], found[3] or ""), {})[found[1] or INTERCEPT] = variance
    rows, levels = [], []
    for (level, stratum), variances in blocks.items():
        terms = list(variances)
        for row, (term, variance) in enumerate(variances.items()):
            pairs = [f"cor({other}, {term} | {level}){stratum}" for other in terms[:row]]
            correlations = [_number(estimates[pair], 2) if pair in estimates else "" for pair in pairs]
            sd = None if variance is None else variance**0.5
            rows.append(["" if row else level + stratum, term, _number(variance), _number(sd), *correlations])
            levels.append(f"{level}[...]" if stratum else f"{level} {row}")
    header = ["Groups", "Name", "Variance", "Std.Dev.", *["Corr"] * any(any(row[4:]) for row in rows)]
    lines = ["Random effects:", *_abridged(header, rows, levels, 2, full)] if rows else []
    shares = fit.intraclass_correlations.select("level", "estimate").rows()[: None if full else LONGEST]
    if shares:
        lines += _wrapped("Intraclass correlations: " + "; ".join(f"{name}, {_number(r, 3)}" for name, r in shares))
    return lines


def _counts(fit: FitRecord) -> list[str]:
    units = fit.effects.group_by("level", maintain_order=True).agg(pl.col("unit").n_unique()).rows()
    groups = "; ".join(f"{level}, {n:,}" for level, n in [(fit.id, fit.n_persons), *units])
    return _wrapped(f"Number of responses: {fit.n_responses:,}, groups: {groups}")


def _weights(fit: FitRecord, title: str, own: Sequence[str], full: bool) -> list[str]:
    table = with_tests(fit, fit.parameters.filter(pl.col("side").is_in(own)))
    rows = [
        [term, _number(estimate), _number(se), _number(z, 2), _p_value(p), _stars(p)]
        for term, estimate, se, z, p in table.select("term", "estimate", "se", "z", "p").rows()
    ]
    header = ["", "Estimate", "Std. Error", "z value", "Pr(>|z|)"]
    return [f"{title}:", *_abridged(header, rows, [term_of(row[0]) for row in rows], 1, full)] if rows else []


def _notes(fit: FitRecord, full: bool) -> list[str]:
    notes = fit.notes if full else fit.notes[:LONGEST]
    more = [f"... and {len(fit.notes) - len(notes):,} more in the fit's notes"] * (len(fit.notes) > len(notes))
    return ["Notes:", *(line for note in notes for line in _wrapped(f"- {note}")), *more] if notes else []


def _abridged(header: list[str], rows: list[list[str]], terms: list[str], n_left: int, full: bool) -> list[str]:
    sizes, seen = Counter(terms), Counter[str]()
    kept, gaps = [header], {}
    for row, term in zip(rows, terms, strict=True):
        seen[term] += 1
        if full or sizes[term] <= LONGEST or seen[term] <= SHOWN:
            kept.append(row)
        elif seen[term] == SHOWN + 1:
            gaps[len(kept) - 1] = f"\n ... {sizes[term] - SHOWN:,} more of {term}; summary(full=True) shows all"
    return [line + gaps.get(number, "") for number, line in enumerate(_aligned(kept, n_left))]


def _aligned(rows: list[list[str]], n_left: int) -> list[str]:
    widths = [max(len(row[k]) for row in rows if k < len(row)) for k in range(max(map(len, rows)))]
    return [
        (" " + "  ".join((c.ljust if k < n_left else c.rjust)(widths[k]) for k, c in enumerate(row))).rstrip()
        for row in rows
    ]


def _wrapped(text: str) -> list[str]:
    return textwrap.wrap(text, WIDTH, subsequent_indent="  ")


def _number(value: float | None, decimals: int = 4) -> str:
    if value is None:
        return "NA"
    return f"{value:.2e}" if decimals == 4 and 0 < abs(value) < 0.001 else f"{value:.{decimals}f}"


def _p_value(p: float | None) -> str:
    return "NA" if p is None else "<2e-16" if p < 2e-16 else f"{p:.1e}" if p < 0.001 else f"{p:.4f}"


def _stars(p: float | None) -> str:
    return next((stars for limit, stars in _STARS if p is not None and p < limit), "").ljust(3)
