"""Tests and intervals from the covariance of the estimates.

A sandwich from m + 1 clusters is itself uncertain, so there the references are t(m) and the adjusted F of Korn and
Graubard (1990). With many clusters they are the normal and the chi-square.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress

import numpy as np
import polars as pl
from scipy import sparse
from scipy.special import chdtrc, fdtrc, ndtr, ndtri, stdtr, stdtrit

from eirm_core.errors import InputError
from eirm_core.model.parameters import sides
from eirm_core.results.inference.hypotheses import Hypotheses, Hypothesis, Written
from eirm_core.results.record.record import FitRecord

MANY = 200  # equations, as of a term with a parameter for each item; their weights are mostly 0


def wald(fit: FitRecord, written: Sequence[Written]) -> pl.DataFrame:
    reader = Hypotheses(_usable(fit))
    if parts := [reader.read(each) for each in written]:
        weights, value = np.vstack([part.weights for part in parts]), np.concatenate([part.value for part in parts])
        hypotheses = [Hypothesis(", ".join(part.label for part in parts), weights, value)]
    else:
        hypotheses = reader.each_term()
    schema = {"hypothesis": pl.String, "chisq": pl.Float64, "df": pl.Int64, "p": pl.Float64, "reference": pl.String}
    return pl.DataFrame([_joint_test(fit, hypothesis) for hypothesis in hypotheses], schema, orient="row")


def contrast(fit: FitRecord, written: Sequence[Written], named: Mapping[str, Written], level: float) -> pl.DataFrame:
    reader, rows = Hypotheses(_usable(fit)), []
    if not written and not named:
        raise InputError('Give a contrast, such as "btype[scold] - btype[shout]".')
    for label, each in [*((None, each) for each in written), *named.items()]:
        hypothesis = reader.read(each)
        if len(hypothesis.value) != 1:
            raise InputError(f"'{hypothesis.label}' stands for several parameters. Test them together with wald().")
        departure, covariance = _moments(fit, hypothesis)
        rows.append((label or hypothesis.label, departure[0], np.sqrt(covariance[0, 0])))
    return with_tests(fit, pl.DataFrame(rows, ["contrast", "estimate", "se"], orient="row"), level)


def intervals(fit: FitRecord, level: float) -> pl.DataFrame:
    """A variance gets no test, and an interval on the log scale, which keeps it positive."""
    table = with_tests(fit, _usable(fit), level)
    is_variance = (pl.col("side") == sides.VARIANCE) & pl.col("term").str.starts_with("var(")
    estimate = pl.col("estimate")
    return table.with_columns(
        *(pl.when(~is_variance).then(name) for name in ("z", "p")),
        *(
            pl.when(is_variance).then(estimate * (pl.col(end) / estimate - 1).exp()).otherwise(end).alias(end)
            for end in ("lower", "upper")
        ),
    ).select(pl.exclude("side"), "side")


def odds_ratios(fit: FitRecord, level: float) -> pl.DataFrame:
    if fit.specification.method == "lmm":
        raise InputError("The weights of a linear model are differences in the score, not log odds ratios.")
    if fit.specification.link != "logit":
        raise InputError(
            f"The weights of a {fit.specification.link} model are not log odds ratios. Fit it with the logit link."
        )
    anchored = any(name.startswith("a") and a != 1 for row in fit.frozen.anchors.values() for name, a in row.items())
    has_slopes = anchored or sides.SLOPE in fit.parameters["side"] or "offset" in (fit.specification.slopes or "")
    in_logit = [sides.ITEM, sides.PERSON_BY_ITEM, *([] if has_slopes else [sides.PERSON])]
    rows = intervals(fit, level).filter(pl.col("side").is_in(in_logit))
    return rows.select(
        "term", pl.col("estimate").exp().alias("odds_ratio"), pl.col("lower", "upper").exp(), "p", "side"
    )


def with_tests(fit: FitRecord, table: pl.DataFrame, level: float = 0.95) -> pl.DataFrame:
    """Adds z, p, lower and upper to a table of estimate and se."""
    if not 0 < level < 1:
        raise InputError(f"The level must lie between 0 and 1, such as 0.95, not {level}.")
    z, df = (table["estimate"] / table["se"]).to_numpy(), cluster_df(fit)
    tail = ndtr(-np.abs(z)) if df is None else stdtr(df, -np.abs(z))
    margin = float(ndtri((1 + level) / 2) if df is None else stdtrit(df, (1 + level) / 2)) * pl.col("se")
    return table.with_columns(
        z=pl.Series(z, nan_to_null=True),
        p=pl.Series(2 * tail, nan_to_null=True),
        lower=pl.col("estimate") - margin,
        upper=pl.col("estimate") + margin,
    )


def cluster_df(fit: FitRecord) -> int | None:
    return None if fit.n_clusters is None else fit.n_clusters - 1


def _usable(fit: FitRecord) -> pl.DataFrame:
    if not fit.converged:
        raise InputError("The fit did not converge, so its standard errors mean nothing. See its notes.")
    return fit.parameters


def _moments(fit: FitRecord, hypothesis: Hypothesis) -> tuple[np.ndarray, np.ndarray]:
    used = np.flatnonzero(hypothesis.weights.any(0))
    weights, (estimate, se) = (
        hypothesis.weights[:, used],
        (fit.parameters[c].to_numpy()[used] for c in ("estimate", "se")),
    )
    if np.isnan(estimate).any() or np.isnan(se).all():
        raise InputError(f"'{hypothesis.label}' involves nothing that was estimated, or something that cannot be.")
    term, side = fit.parameters["term"], fit.parameters["side"]
    is_variance = [side[k] == sides.VARIANCE and term[k].startswith("var(") for k in used.tolist()]
    if (((weights != 0).sum(1) == 1) & weights[:, is_variance].any(1) & (hypothesis.value == 0)).any():
        raise InputError("A variance of 0 lies on the boundary, where a Wald test fails. Use compare() on two fits.")
    covariance = np.nan_to_num(fit.covariance[np.ix_(used, used)])
    sums = sparse.csr_array(weights) if len(weights) > MANY else weights
    return sums @ estimate - hypothesis.value, sums @ (sums @ covariance).T


def _joint_test(fit: FitRecord, hypothesis: Hypothesis) -> tuple[str, float, int, float, str]:
    departure, covariance = _moments(fit, hypothesis)
    sd, m = np.sqrt(np.maximum(np.diag(covariance), 1e-300)), cluster_df(fit)
    estimated = hypothesis.weights * np.nan_to_num(fit.parameters["se"].to_numpy()) / sd[:, None]
    df = _rank(estimated[:, estimated.any(0)])
    if m is not None and df > m:
        raise InputError(
            f"{m + 1} clusters cannot test the {df} parameters of '{hypothesis.label}' at once. Test fewer."
        )
    chisq = _chi_square(hypothesis.label, departure / sd, covariance / np.outer(sd, sd), df)
    if m is None:
        return hypothesis.label, chisq, df, float(chdtrc(df, chisq)), f"chisq({df})"
    left = m - df + 1
    return hypothesis.label, chisq, df, float(fdtrc(df, left, chisq / df * left / m)), f"F({df}, {left})"


def _rank(rows: np.ndarray) -> int:
    share_no_column = np.count_nonzero(rows) == rows.shape[1]
    return int(rows.any(1).sum() if share_no_column else np.linalg.matrix_rank(rows))


def _chi_square(label: str, z: np.ndarray, correlation: np.ndarray, df: int) -> float:
    if df == len(z):
        with suppress(np.linalg.LinAlgError):
            return float(z @ np.linalg.solve(correlation, z))
    sizes, axes = np.linalg.eigh(correlation)
    projected = z @ axes
    if np.abs(projected[:-df]).max(initial=0) > 1e-6 * (1 + np.abs(projected[-df:]).max()):
        raise InputError(f"The equations '{label}' contradict each other. Remove one.")
    return float((projected[-df:] ** 2 / sizes[-df:]).sum())
