"""What all the methods share: the result type, and refusing what they cannot honour."""

import re
from functools import cache

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

from eirm_core import InputError, compare, fit, item_fit, load_fit
from eirm_core.engine import Threads
from eirm_core.model.request.methods import METHODS
from eirm_core.plots.report import report
from verbal_aggression import BINARY, ITEMS, LONG, NAMES, SCHOOLS, WIDE

OTHERS = [name for name in METHODS if name != "mml"]
FEW = BINARY[:80].select("id", *NAMES[:8])


@cache
def fitted(method):
    return fit(FEW, NAMES[:8], method=method, **{"draws": 50, "warmup": 20} if method == "gibbs" else {})


@pytest.mark.parametrize("method", OTHERS)
def test_a_fit_is_summarised_saved_and_reported(method, tmp_path):
    m = fitted(method)
    m.save(tmp_path)
    loaded = load_fit(tmp_path)
    assert loaded.summary() == m.summary() and METHODS[method].title in m.summary() and repr(loaded) == repr(m)
    assert loaded.draws.equals(m.draws) and loaded.specification == m.specification
    assert (m.deviance is not None, m.aic is not None) == (method in ("cml", "jml", "lmm"), method in ("cml", "lmm"))
    page = report("Title", {"one": loaded}, comparison=compare(m, loaded, strict=False))
    assert NAMES[7] in page and ("R-hat near 1" in page) == (method == "gibbs")


@pytest.mark.parametrize("method", OTHERS)
def test_what_is_done_with_a_fit_works_or_is_refused(method):
    m, exact = fitted(method), fitted("mml")
    has_population = method in ("gibbs", "pql", "pql2", "mql")
    uses = [
        (lambda m: m.scores("eap")["theta"], has_population),
        (lambda m: m.scores("wle", FEW)["theta"], method not in ("gee", "lmm")),
        (lambda m: m.predict()["expected"], has_population),
        (lambda m: m.plausible_values(1)["pv1"], has_population),
        (lambda m: m.simulate(seed=1).drop("id").sum_horizontal(), has_population),
        (lambda m: item_fit(m).items["infit"], has_population),
    ]
    for number, (use, works) in enumerate(uses):
        if works:
            assert np.corrcoef(use(m), use(exact))[0, 1] > 0.7
        elif (method, number) != ("gee", 2):
            with pytest.raises(InputError, match=f"A fit by '{method}' has no distribution of ability"):
                use(m)


def test_gee_predicts_the_proportions_in_the_population():
    expected = fitted("gee").predict().group_by("item", maintain_order=True).agg(pl.mean("expected"))["expected"]
    assert_allclose(expected, FEW.drop("id").mean().row(0), atol=1e-6)


def test_gee_errors_are_the_sandwich_over_clusters():
    m = fit(SCHOOLS, NAMES[:5], formula="~ 1", method="gee", correlation="independence", cluster="school")
    scores = SCHOOLS.select(NAMES[:5]).to_numpy()
    p = scores.mean()
    se = np.linalg.norm(np.bincount(SCHOOLS["school"], (scores - p).sum(1))) / (scores.size * p * (1 - p))
    assert m.n_clusters == 20 and m.parameters.row(0)[1:3] == pytest.approx((np.log(p / (1 - p)), se))


@pytest.mark.parametrize("link", ["logit", "probit"])
def test_exchangeable_gee_agrees_with_statsmodels(link):
    import statsmodels.api as sm

    data = LONG.filter(pl.col("id") <= 50, pl.int_range(pl.len()) % 7 > 0).with_columns(constant=1.0)
    m = fit(data, formula="r2 ~ do + Anger", method="gee", link=link)
    family = sm.families.Binomial(getattr(sm.families.links, link.capitalize())())
    y, design, ids = (data[names].to_numpy() for names in ("r2", ["constant", "do", "Anger"], "id"))
    other = sm.GEE(y, design, ids, family=family, cov_struct=sm.cov_struct.Exchangeable()).fit(ctol=1e-9)
    assert_allclose(m.parameters.select("estimate", "se").to_numpy().T, [other.params, other.bse], rtol=1e-5)
    assert m.variances["estimate"][0] == pytest.approx(other.cov_struct.dep_params, rel=1e-5)


def test_a_linear_model_without_a_residual_is_refused():
    with pytest.raises(InputError, match="no residual"):
        fit(LONG.filter(pl.col("id") < 9).with_columns(copy="r2"), formula="r2 ~ copy + (1 | id)", method="lmm")


def test_working_correlations_that_form_no_matrix_are_refused():
    with pytest.raises(InputError, match="do not form a correlation matrix"):
        fit(LONG, formula="r2 ~ btype + Anger", method="gee", correlation="unstructured")


def test_a_random_intercept_is_the_analysis_of_variance():
    scores = WIDE[:60].select(NAMES[:6]).to_numpy()
    error = ((scores - scores.mean(0) - scores.mean(1)[:, None] + scores.mean()) ** 2).sum() / (59 * 5)
    m = fit(WIDE[:60], NAMES[:6], method="lmm", reml=True)
    expected = [*scores.mean(0), scores.mean(1).var(ddof=1) - error / 6, error]
    assert_allclose(m.parameters["estimate"], expected, atol=1e-4)
    with pytest.raises(InputError, match="fitted by REML"):
        compare(m, m)
    with pytest.raises(InputError, match="not log odds ratios"):
        m.odds_ratios()


def test_a_linear_model_converges_to_a_variance_of_zero():
    data = LONG.filter(pl.col("id") < 40).with_columns(even=pl.int_range(pl.len()) % 5 // 3)
    m, plain = (fit(data, formula=f"even ~ btype {random}", method="lmm") for random in ("+ (1 | id)", ""))
    assert m.converged and m.deviance == pytest.approx(plain.deviance)
    assert_allclose(m.parameters["se"][:3], plain.parameters["se"][:3], rtol=1e-4)


def test_a_singular_linear_model_keeps_its_standard_errors():
    data, terms = LONG.filter(pl.col("id") < 20).sort("id", "item"), ["do", "other", "blame", "express"]
    m = fit(data, formula=f"resp ~ do + (1 + {' + '.join(terms)} | id)", method="lmm")
    z, factor = np.column_stack([np.ones(24), data[:24].select(terms)]), np.array(m.frozen.factors[0])
    within = z @ factor @ factor.T @ z.T + m.parameters["estimate"][-1] * np.eye(24)
    assert m.converged and np.linalg.matrix_rank(factor, 1e-3) < 5
    assert_allclose(m.covariance[:2, :2], np.linalg.inv(19 * z[:, :2].T @ np.linalg.solve(within, z[:, :2])))


def test_linear_models_with_uncorrelated_effects_are_compared():
    data, randoms = LONG.filter(pl.col("id") <= 40), ("", "+ (1 | id)", "+ (1 + do || id)")
    fits = [fit(data, formula=f"resp ~ do {random}", method="lmm") for random in randoms]
    table = compare(*fits)
    assert table["n_parameters"].to_list() == [3, 4, 5] and table["chisq"][1:].min() > 1
    assert table["reference"][2] == "0.5 chisq(0) + 0.5 chisq(1)"


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"method": "irls"}, "There is no method 'irls'"),
        ({"method": "cml", "weight": "w"}, "'cml' cannot honour `weight`. Leave it out, or use: mml."),
        ({"method": "gibbs", "nodes": 5}, "cannot honour `nodes`"),
        ({"method": "pql", "classes": 2}, "cannot honour `classes`"),
        ({"reml": True}, "'mml' cannot honour `reml`. Leave it out, or use: pql, pql2, mql, lmm."),
        ({"method": "gee", "anchors": pl.DataFrame({"item": NAMES[:1], "b": [0.0]})}, "cannot honour `anchors`"),
        ({"method": "gibbs", "variance_prior": (0, 1)}, "both positive"),
        ({"method": "gibbs", "seed": -1}, "`seed` that is a whole number"),
        ({"method": "gibbs", "draws": 10**8}, "that many draws"),
        ({"method": "jml", "model": "2pl"}, "cannot fit estimated slopes"),
        ({"method": "gibbs", "model": "3pl"}, "cannot fit estimated slopes"),
        ({"method": "cml", "formula": "~ 0 + item + Anger + (1 | id)"}, "Anger, a predictor of persons"),
        ({"method": "cml", "formula": "~ 1 + (1 | id) + (1 | item)"}, "random effects other than (1 | id)"),
        ({"method": "cml", "anchors": pl.DataFrame({"item": NAMES[:1], "a": [2.0], "b": [0.0]})}, "slopes other than"),
        ({"method": "gee", "formula": "~ 0 + item + (1 | id)"}, "has no random effects"),
        ({"method": "gee", "correlation": "unstructured", "cluster": "school"}, "at most one response to each item"),
        ({"method": "lmm", "formula": "~ 1 + (1 | id) + (1 | school)"}, "takes only random terms of the form"),
        ({"method": "lmm", "model": "pcm"}, "takes scores as numbers"),
    ],
)
def test_what_a_method_cannot_honour_is_refused(settings, message):
    with pytest.raises(InputError, match=re.escape(message)):
        fit(SCHOOLS, ITEMS[:4], **settings)


@pytest.mark.parametrize("settings", [{"method": "gibbs"}, {"method": "gee"}, {"method": "cml", "model": "sequential"}])
def test_other_kinds_of_item_are_refused(settings):
    with pytest.raises(InputError, match="cannot fit item 'S1WantCurse'"):
        fit(WIDE, ITEMS[:4], **settings)


@pytest.mark.parametrize("method", ["pql", "gee"])
def test_a_predictor_that_separates_the_scores_is_named_as_the_cause(method):
    data = LONG.filter(pl.col("id") <= 15).with_columns(leak=pl.col("r2") * pl.col("do"))
    with pytest.raises(InputError, match="separates the scores"):
        fit(data, formula="r2 ~ leak", method=method)


def test_an_engine_other_than_threads_is_refused():
    class Elsewhere:
        map, sweep = Threads(1).map, Threads(1).sweep

    with pytest.raises(InputError, match="'cml' runs on one machine only"):
        fit(FEW, NAMES[:8], method="cml", engine=Elsewhere())
