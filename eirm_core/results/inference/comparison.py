"""Information criteria and likelihood-ratio tests of several fits."""

from typing import Any

import polars as pl
from scipy.special import chdtrc

from eirm_core.errors import InputError
from eirm_core.model.parameters import sides
from eirm_core.results.inference.nestedness import lacking
from eirm_core.results.record.record import FitRecord

EXACT = ("grid", "adaptive quadrature", "quasi-Monte Carlo")
SLACK = 0.05  # by how much the deviance of a larger model may exceed that of its special case, through rounding
SCHEMA = {
    "model": pl.String,
    "n_parameters": pl.Int64,
    "deviance": pl.Float64,
    "aic": pl.Float64,
    "bic": pl.Float64,
    "against": pl.String,
    "chisq": pl.Float64,
    "df": pl.Int64,
    "p": pl.Float64,
    "reference": pl.String,
    "note": pl.String,
}

Named = tuple[str, FitRecord]


def compare(*fits: FitRecord, strict: bool = True, nested: bool = False, **named_fits: FitRecord) -> pl.DataFrame:
    """A row for each fit, in the order given, tested against the latest earlier one with which it is nested.

    `reference` names the distribution of `chisq`; `note` says why there is no test. Unnamed fits are m1, m2 and so on.

    strict : if False, fits that cannot be compared get a note instead of raising an error
    nested : vouches that successive fits are nested although their formulas do not show it, as with recoded columns
    """
    models = [*((f"m{number}", fit) for number, fit in enumerate(fits, 1)), *named_fits.items()]
    if not models or not all(isinstance(fit, FitRecord) for _, fit in models):
        raise InputError("compare() takes fitted models, as in compare(m0, m1) or compare(rasch=m0, twopl=m1).")
    rows = []
    for number, (name, fit) in enumerate(models):
        row = {"model": name} | {key: getattr(fit, key) for key in ("n_parameters", "deviance", "aic", "bic")}
        tests = [_test(earlier, (name, fit), strict, nested) for earlier in reversed(models[:number])]
        tests.append({"note": _unconverged((name, fit))})
        rows.append(row | next((test for test in tests if "p" in test), tests[0]))
    return pl.DataFrame(rows, SCHEMA)


def _test(first: Named, second: Named, strict: bool, nested: bool) -> dict[str, Any]:
    if reason := _unconverged(second) or _unconverged(first) or _incomparable(first, second):
        if strict:
            raise InputError(reason)
        return {"note": reason}
    (name, small), (other, large) = sorted([first, second], key=lambda model: model[1].n_parameters)
    assert small.deviance is not None and large.deviance is not None
    df, chisq = large.n_parameters - small.n_parameters, small.deviance - large.deviance
    if not df:
        return {"note": f"Not nested: {name} and {other} have equally many parameters."}
    if not nested and (feature := lacking(small, large)):
        return {"note": f"Not nested: {name} has {feature}, and {other} has not."}
    if chisq < -SLACK - 2 * ((small.integration_error or 0) + (large.integration_error or 0)):
        return {"note": f"Not nested: {other} has more parameters than {name}, and fits worse."}
    return {"against": first[0], "chisq": max(chisq, 0.0), "df": df} | _significance(small, large, max(chisq, 0.0), df)


def _unconverged(model: Named) -> str | None:
    name, fit = model
    return None if fit.converged else f"{name} did not converge, so its deviance means nothing. See its notes."


def _incomparable(first: Named, second: Named) -> str | None:
    (name, one), (other, two) = first, second
    for label, fit in (first, second):
        if fit.specification.reml or fit.specification.method not in ("mml", "cml", "lmm"):
            by = "REML" if fit.specification.reml else f"'{fit.specification.method}'"
            return f"{label} was fitted by {by}, which gives no likelihood-ratio test. Use wald() on the larger fit."
    if one.specification.method != two.specification.method:
        return f"{name} and {other} maximise different likelihoods. Fit both with the same `method`."
    if one.data_digest != two.data_digest:
        return (
            f"{name} and {other} were fitted to different responses or weights ({one.n_responses:,} and "
            f"{two.n_responses:,} responses). Fit both to the same persons and items, scored alike."
        )
    kinds = {"exact" if fit.integration in EXACT else fit.integration for fit in (one, two) if _has_persons(fit)}
    if len(kinds) > 1:
        return (
            f"{name} ({one.integration}) and {other} ({two.integration}) were integrated differently, which alone "
            "moves the deviance. Fit both with the same `nodes`, or without it."
        )
    if one.n_clusters is not None or two.n_clusters is not None:
        return (
            f"With sampling weights or clusters, the likelihood ratio of {name} and {other} is not chi-square. "
            "Test the added terms with wald() on the larger fit."
        )
    return None


def _has_persons(fit: FitRecord) -> bool:
    return fit.frozen.n_effects > sum(len(block.terms) for block in fit.frozen.level_covariances)


def _significance(small: FitRecord, large: FitRecord, chisq: float, df: int) -> dict[str, Any]:
    """One more random effect gives an even mixture (Stram and Lee, 1994); for several it is an upper bound on p."""
    added, plain = large.frozen.n_effects - small.frozen.n_effects, float(chdtrc(df, chisq))
    if added > 0 and large.specification.factors:
        note = "The smaller model leaves a factor's loadings undefined, so p is too small. Weigh it with the BIC."
        return {"p": plain, "reference": f"chisq({df})", "note": note}
    if added <= 0:
        guesses = sides.GUESSING in large.parameters["side"] and sides.GUESSING not in small.parameters["side"]
        return {"p": plain, "reference": f"chisq({df})" + ", conservative" * guesses}
    fewer = float(chdtrc(df - 1, chisq)) if df > 1 else float(chisq == 0)
    several = added > 1 or (
        len(large.frozen.strata) > 1 and len(large.frozen.dimensions) > len(small.frozen.dimensions)
    )
    return {
        "p": (fewer + plain) / 2,
        "reference": f"0.5 chisq({df - 1}) + 0.5 chisq({df})" + ", conservative" * several,
    }
