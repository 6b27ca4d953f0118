"""The models of De Boeck and Wilson (2004) and De Boeck et al. (2011), against independent fits.

The book subtracts item effects, and formulas add them, so `-` below turns our sign into the book's.
"""

import json
from dataclasses import dataclass

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

from datasets import ROOT, TOENAIL
from eirm_core import compare, fit, partner_response, running_sum
from verbal_aggression import BINARY, ITEMS, LONG, NAMES, WIDE

CASES = json.loads((ROOT / "tests" / "data" / "published" / "recomputed.json").read_text())
EXACT, LAPLACE, CROSSED_WEIGHTS, CROSSED_VARIANCES = 0.01, 0.05, 0.02, 0.05
FIGURES = 0.002
RASCH = "r2 ~ 0 + item + (1 | id)"
PROPERTIES = "do + other + blame + express"
BY_GENDER = "(0 + female | id) + (0 + male | id)"


@dataclass(frozen=True)
class Found:
    estimate: np.ndarray
    se: np.ndarray

    def __neg__(self):
        return Found(-self.estimate, self.se)


def named(m, *names):
    table = pl.concat([m.parameters.drop("side"), m.variances]).unique("term", keep="first")
    rows = [table.row(by_predicate=pl.col("term") == name)[1:] for name in names]
    return Found(*np.array(rows, float).T.squeeze())


def each_item(m, pattern="item[{}]", names=NAMES):
    return named(m, *map(pattern.format, names))


def column(m, name):
    return Found(m.items[name].to_numpy(), m.items[f"se_{name}"].to_numpy())


def combination(m, text):
    return Found(*np.array(m.contrast(text).select("estimate", "se").row(0)))


def weights(m, *names):
    """The book's weights of item properties, under its names."""
    return {"intercept": -named(m, "(Intercept)")} | {name: -named(m, name) for name in names}


def persons(m):
    return {"anger": named(m, "Anger"), "male": named(m, "Gender[M]")}


def covariance(m, *terms):
    def name(row, column):
        if row != column:
            return f"cov({terms[min(row, column)]}, {terms[max(row, column)]} | id)"
        return "var(id)" if terms[row] == "(Intercept)" else f"var({terms[row]} | id)"

    found = named(m, *(name(*place) for place in np.ndindex(len(terms), len(terms))))
    return Found(found.estimate.reshape(len(terms), -1), found.se)


def check_figures(case, found, tolerance=FIGURES):
    assert found.keys() == case["estimates"].keys()
    for name, ours in found.items():
        assert_allclose(ours.estimate, case["estimates"][name], rtol=0, atol=tolerance, err_msg=name)
        if name in case.get("se", {}):
            assert_allclose(ours.se, case["se"][name], rtol=0, atol=tolerance, err_msg=f"se of {name}")


def check_fit(case, m, tolerance=EXACT):
    assert m.converged
    assert m.n_parameters == case.get("n_parameters", m.n_parameters)
    for name, ours in {"deviance": m.deviance, "AIC": m.aic, "BIC": m.bic}.items():
        assert ours == pytest.approx(case.get(name, ours), abs=tolerance), name


def check(id, m, **found):
    check_fit(CASES[id], m)
    check_figures(CASES[id], found)


def check_laplace(case, m, **found):
    check_fit(case, m, LAPLACE)
    check_figures(case, found)


def check_crossed(id, formula, fixed, variances):
    """The figures are Laplace throughout. Ours integrate persons exactly, so the deviances are not compared."""
    case, m = CASES[id], fit(LONG, formula=formula)
    assert m.converged and m.n_parameters == case["n_parameters"]
    assert {*fixed(m), *variances} == case["estimates"].keys()
    for name, ours in fixed(m).items():
        assert ours.estimate == pytest.approx(case["estimates"][name], abs=CROSSED_WEIGHTS), name
        assert ours.se == pytest.approx(case["se"][name], abs=CROSSED_WEIGHTS), name
    for name, term in variances.items():
        assert named(m, term).estimate == pytest.approx(case["estimates"][name], abs=CROSSED_VARIANCES), name


# The four basic models


def test_rasch():
    m = fit(BINARY, ITEMS)
    check("rasch", m, beta=column(m, "b"), variance=named(m, "var(id)"))


def test_rasch_probit():
    m = fit(LONG, formula=RASCH, link="probit")
    check("rasch_probit", m, beta=-each_item(m), variance=named(m, "var(id)"))


def test_rasch_laplace():
    m = fit(LONG, formula=RASCH, nodes=1)
    check_laplace(CASES["rasch_laplace"], m, easiness=each_item(m), variance=named(m, "var(id)"))


def test_rasch_person_scores():
    case, m = CASES["rasch_person_scores"], fit(BINARY, ITEMS)
    every_sum = pl.DataFrame(np.tri(25, 24, -1, int), NAMES).with_row_index("id")
    eap, mode = m.scores("eap", every_sum), m.scores("map", every_sum)
    assert_allclose(
        [eap["theta"], eap["se"], mode["theta"]], [case["eap"], case["posterior_sd"], case["map"]], atol=FIGURES
    )
    sums = BINARY.select(pl.sum_horizontal(NAMES)).to_series().to_numpy()
    assert_allclose(m.scores("eap")["theta"], np.array(case["eap"])[sums], atol=FIGURES)
    assert_allclose(m.scores("map")["theta"], np.array(case["map"])[sums], atol=FIGURES)


def test_latent_regression():
    m = fit(LONG, formula="r2 ~ 0 + item + Anger + Gender + (1 | id)")
    check("latent_regression", m, **persons(m), variance=named(m, "var(id)"), beta=-each_item(m))


def test_lltm():
    m, rasch = fit(LONG, formula=f"r2 ~ {PROPERTIES} + (1 | id)"), fit(LONG, formula=RASCH)
    check("lltm", m, **weights(m, "do", "other", "blame", "express"), variance=named(m, "var(id)"))
    assert compare(m, rasch)["chisq"][1] == pytest.approx(CASES["lltm"]["lr_vs_rasch"], abs=EXACT)
    correlation = np.corrcoef(m.items["b"], rasch.items["b"])[0, 1]
    assert correlation == pytest.approx(CASES["lltm"]["cor_with_rasch_beta"], abs=FIGURES)


def test_lltm_dummy():
    m = fit(LONG, formula="r2 ~ do + other + curse + scold + (1 | id)")
    check("lltm_dummy", m, **weights(m, "do", "other", "curse", "scold"), variance=named(m, "var(id)"))


def test_latent_regression_lltm():
    m = fit(LONG, formula=f"r2 ~ Anger + Gender + {PROPERTIES} + (1 | id)")
    found = persons(m) | weights(m, "do", "other", "blame", "express")
    check("latent_regression_lltm", m, **found, variance=named(m, "var(id)"))


def test_two_pl():
    m = fit(BINARY, ITEMS, model="2pl")
    check("two_pl", m, alpha=column(m, "a"), beta=-each_item(m))


# Polytomous responses


@pytest.mark.parametrize(
    ("id", "settings"),
    [
        ("pcm", {"model": "pcm"}),
        ("grm_equal_slopes", {"model": "grm", "slopes": "~ 0"}),
        ("sequential", {"model": "sequential"}),
    ],
    ids=["pcm", "grm_equal_slopes", "sequential"],
)
def test_two_steps(id, settings):
    m = fit(WIDE, ITEMS, **settings)
    check(id, m, beta_1=column(m, "b1"), beta_2=column(m, "b2"), sd=named(m, "sd(id)"))


def test_pcm_person():
    m = fit(WIDE, ITEMS, model="pcm", formula="~ 0 + item + Anger + Gender + (1 | id)")
    check("pcm_person", m, **persons(m), sd=named(m, "sd(id)"), beta_1=column(m, "b1"), beta_2=column(m, "b2"))


def test_rsm():
    m = fit(WIDE, ITEMS, model="rsm")
    check("rsm", m, beta=-each_item(m), sd=named(m, "sd(id)"), **{"lambda": -named(m, "step[2]")})


def test_rsm_person():
    m = fit(WIDE, ITEMS, model="rsm", formula="~ 0 + item + Anger + Gender + (1 | id)")
    found = persons(m) | {"lambda": -named(m, "step[2]")}
    check("rsm_person", m, **found, beta=-each_item(m), sd=named(m, "sd(id)"))


def test_linear_pcm():
    m = fit(
        LONG, model="pcm", formula="resp ~ 0 + step + step:(do + other + curse + scold) + Anger + Gender + (1 | id)"
    )
    found = persons(m)
    for step in (1, 2):
        found[f"intercept_{step}"] = -named(m, f"step[{step}]")
        found |= {f"{name}_{step}": -named(m, f"step[{step}]:{name}") for name in ("do", "other", "curse", "scold")}
    check("linear_pcm", m, **found, sd=named(m, "sd(id)"))


@pytest.mark.parametrize(
    ("id", "model"), [("linear_grm", "grm"), ("linear_rsm", "rsm")], ids=["linear_grm", "linear_rsm"]
)
def test_shared_steps(id, model):
    m = fit(LONG, model=model, slopes="~ 0", formula="resp ~ do + other + curse + scold + Anger + Gender + (1 | id)")
    found = persons(m) | weights(m, "do", "other", "curse", "scold") | {"lambda": -named(m, "step[2]")}
    check(id, m, **found, sd=named(m, "sd(id)"))


# Longitudinal data with a standard deviation of 4


def toenail(**settings):
    m = fit(TOENAIL / "visits_long.csv", formula="severe ~ treatment * month + (1 | id)", **settings)
    return m, ("(Intercept)", "treatment[terbinafine]", "month", "treatment[terbinafine]:month", "sd(id)")


def test_toenail_glmm():
    m, (intercept, treated, month, both, sd) = toenail()
    intercepts = {"intercept_A": named(m, intercept), "intercept_B": combination(m, f"{intercept} + {treated}")}
    slopes = {"slope_A": named(m, month), "slope_B": combination(m, f"{month} + {both}")}
    check("toenail_glmm", m, **intercepts, **slopes, sd=named(m, sd))


@pytest.mark.parametrize("nodes", [3, 5, 10, 20, 50])
def test_toenail_quadrature(nodes):
    case, (m, names) = CASES["toenail_quadrature"][f"adaptive_{nodes}"], toenail(nodes=nodes)
    check_fit(case, m)
    found = named(m, *names)
    assert_allclose([found.estimate, found.se], [case["coefficients"], case["se"]], rtol=0, atol=FIGURES)


# Random items


def test_lltm_error():
    check_crossed(
        "lltm_error",
        f"r2 ~ {PROPERTIES} + (1 | id) + (1 | item)",
        lambda m: weights(m, "do", "other", "blame", "express"),
        {"variance": "var(id)", "item_variance": "var(item)"},
    )


def test_lltm_heteroscedastic_error():
    terms = {name: f"btype[{name}]" for name in ("curse", "scold", "shout")} | {"do": "mode[do]", "self": "situ[self]"}
    check_crossed(
        "lltm_heteroscedastic_error",
        "r2 ~ 0 + btype + mode + situ + (1 | id) + (0 + mode | item)",
        lambda m: {name: named(m, term) for name, term in terms.items()},
        {"variance": "var(id)"} | {f"item_variance_{mode}": f"var(mode[{mode}] | item)" for mode in ("want", "do")},
    )


def test_random_persons_random_items():
    check_crossed(
        "random_persons_random_items",
        "r2 ~ 1 + (1 | id) + (1 | item)",
        lambda m: {"intercept": named(m, "(Intercept)")},
        {"variance": "var(id)", "item_variance": "var(item)"},
    )


# Groups, DIF and DFF


def two_groups(m):
    return {"mean_m": named(m, "Gender[M]"), "variance_m": named(m, "var(id)[M]"), "beta": -each_item(m)}


def with_dif(items):
    """The item's name for men on these items, and otherwise the reference level."""
    affected = pl.col("item").is_in(items) & (pl.col("Gender") == "M")
    return LONG.with_columns(dif=pl.when(affected).then(pl.col("item").cast(str)).otherwise(pl.lit("none")))


def test_two_group_rasch():
    m = fit(BINARY, ITEMS, group="Gender")
    check("two_group_rasch", m, **two_groups(m), variance_f=named(m, "var(id)[F]"))


def test_two_group_rasch_by_formula():
    m = fit(LONG, formula=f"r2 ~ 0 + item + Gender + {BY_GENDER}")
    variances = {"variance_f": named(m, "var(id)[female]"), "variance_m": named(m, "var(id)[male]")}
    check("two_group_rasch", m, mean_m=named(m, "Gender[M]"), **variances, beta=-each_item(m))


def test_two_group_2pl():
    m = fit(BINARY, ITEMS, model="2pl", group="Gender")
    check("two_group_2pl", m, **two_groups(m), alpha=column(m, "a"))


@pytest.mark.parametrize(
    ("id", "items"),
    [("dif_uniform_all", NAMES[:23]), ("dif_do_items", NAMES[12:])],
    ids=["dif_uniform_all", "dif_do_items"],
)
def test_uniform(id, items):
    m = fit(with_dif(items), formula="r2 ~ 0 + item + dif + (1 | id)", group="Gender")
    check(id, m, **two_groups(m), variance_f=named(m, "var(id)[F]"), delta=-each_item(m, "dif[{}]", items))


def test_dif_nonuniform_all():
    m = fit(with_dif(NAMES[:23]), formula="r2 ~ 0 + item + dif + (1 | id)", slopes="~ 0 + item + dif", group="Gender")
    slopes = {"alpha": each_item(m, "slope:item[{}]"), "delta_alpha": each_item(m, "slope:dif[{}]", NAMES[:23])}
    check("dif_nonuniform_all", m, **two_groups(m), **slopes, delta=-each_item(m, "dif[{}]", NAMES[:23]))


def test_dff():
    m = fit(LONG, formula=f"r2 ~ 0 + item + Gender + dif + {BY_GENDER}")
    variances = {"variance_f": named(m, "var(id)[female]"), "variance_m": named(m, "var(id)[male]")}
    check("dff", m, mean_m=named(m, "Gender[M]"), **variances, delta=-named(m, "dif"), beta=-each_item(m))


def random_weight(m, gender):
    names = {"var_theta": "var(id)", "cov": "cov((Intercept), gamma | id)", "var_gamma": "var(gamma | id)"}
    return {f"{key}_{gender.lower()}": named(m, f"{name}[{gender}]") for key, name in names.items()}


def means_of_men(m):
    return {"mean_theta_m": named(m, "Gender[M]"), "mean_gamma_m": named(m, "Gender[M]:gamma"), "beta": -each_item(m)}


def test_rw_dff_dummy():
    m = fit(LONG.with_columns(gamma=-pl.col("dif")), formula="r2 ~ 0 + item + (1 + gamma | id)", group="Gender")
    check("rw_dff_dummy", m, **means_of_men(m), **random_weight(m, "M"), var_theta_f=named(m, "var(id)[F]"))


def test_rw_dff_contrast():
    data = LONG.with_columns(gamma=pl.col("facet") * (pl.col("female") - pl.col("male")))
    m = fit(data, formula="r2 ~ 0 + item + (1 + gamma | id)", group="Gender")
    check("rw_dff_contrast", m, **means_of_men(m), **random_weight(m, "M"), **random_weight(m, "F"))


def both_ways(id, data, formula, figures, of_laplace=None):
    m = fit(data, formula=formula)
    check(id, m, **figures(m))
    m = fit(data, formula=formula, nodes=1)
    check_laplace(CASES[id]["laplace"], m, **(of_laplace or figures)(m))


def with_random_slope(id, data, formula, slope, **fixed):
    def figures(m, **terms):
        return {name: named(m, term) for name, term in (fixed | {slope: slope} | terms).items()}

    entries = {"var_theta": "var(id)", "cov": f"cov((Intercept), {slope} | id)", "var_slope": f"var({slope} | id)"}
    both_ways(
        id,
        data,
        formula,
        lambda m: figures(m, **entries),
        lambda m: figures(m) | {"covariance": covariance(m, "(Intercept)", slope)},
    )


def test_gender_impact():
    formula = "r2 ~ 0 + item + Gender + (1 | id)"
    both_ways(
        "gender_impact", LONG, formula, lambda m: {"male": named(m, "Gender[M]"), "variance": named(m, "var(id)")}
    )


def test_dif_subset():
    m = fit(LONG, formula="r2 ~ 0 + item + Gender + dif + (1 | id)")
    check("dif_subset", m, dif=named(m, "dif"), male=named(m, "Gender[M]"), variance=named(m, "var(id)"))


def test_dif_subset_random():
    formula = "r2 ~ 0 + item + Gender + dif + (1 + dif | id)"
    with_random_slope("dif_subset_random", LONG, formula, "dif", male="Gender[M]")


def test_latent_regression_heteroscedastic():
    both_ways(
        "latent_regression_heteroscedastic",
        LONG,
        f"r2 ~ 0 + item + Anger + Gender + {BY_GENDER}",
        lambda m: persons(m) | {"variance_f": named(m, "var(id)[female]"), "variance_m": named(m, "var(id)[male]")},
    )


# Dependence on other responses


def dependent(first):
    """With `dep`, the response to the `first` item of the pair, and `pair`, which numbers the pairs."""
    partners = zip(NAMES[12:], NAMES[:12], strict=True) if first == "want" else zip(NAMES[:12], NAMES[12:], strict=True)
    data = partner_response(LONG, "id", "r2", dict(partners), name="dep")
    return data.with_columns(pair=pl.col("item").to_physical() % 12)


WEIGHTS = {"pair": "dep:factor(pair)", "behaviour": "dep:btype", "situation": "dep:situation", "common": "dep"}


@pytest.mark.parametrize("id", [f"{order}_{shared}" for order in ("want_do", "do_want") for shared in WEIGHTS])
def test_recursive(id):
    first, _, shared = id.split("_")
    m = fit(dependent(first), formula=f"r2 ~ 0 + item + {WEIGHTS[shared]} + (1 | id)")
    delta = named(m, *m.parameters.filter(pl.col("side") == "person-by-item")["term"])
    beta = {"beta": -each_item(m)} if shared == "behaviour" else {}
    check(id, m, delta=delta, variance=named(m, "var(id)"), **beta)


def test_want_do_random():
    with_random_slope("want_do_random", dependent("want"), "r2 ~ 0 + item + dep + (1 + dep | id)", "dep")


def test_dynamic_rasch():
    both_ways(
        "dynamic_rasch",
        running_sum(LONG, "id", "r2", name="prosum"),
        "r2 ~ 0 + item + prosum + (1 | id)",
        lambda m: {"prosum": named(m, "prosum"), "variance": named(m, "var(id)")},
    )


def test_dynamic_rasch_random():
    data = running_sum(LONG, "id", "r2", name="prosum")
    with_random_slope("dynamic_rasch_random", data, "r2 ~ 0 + item + prosum + (1 + prosum | id)", "prosum")


# Several dimensions

MODES = "cor(mode[want], mode[do] | id)"
FIVE = ("(Intercept)", "btype[scold]", "btype[shout]", "mode[do]", "situ[self]")
TESTLETS = "r2 ~ 0 + item + (1 | id) + diag(0 + btype | id) + diag(0 + situation | id) + diag(0 + mode | id)"


def test_two_dimensional():
    m = fit(LONG, formula="r2 ~ 0 + item + (0 + mode | id)")
    sds = {f"sd_{mode}": named(m, f"sd(mode[{mode}] | id)") for mode in ("want", "do")}
    check("two_dimensional", m, **sds, correlation=named(m, MODES), beta=-each_item(m))


def test_two_dimensional_2pl():
    m = fit(LONG, formula="r2 ~ 0 + item + (0 + mode | id)", model="2pl")
    of_items = {"alpha": column(m, "a"), "beta": -each_item(m), "location": column(m, "b")}
    check("two_dimensional_2pl", m, correlation=named(m, MODES), **of_items)


def test_rw_lltm():
    m = fit(LONG, formula=f"r2 ~ {PROPERTIES} + (1 + other | id)")
    entries = {"var_theta": "var(id)", "cov": "cov((Intercept), other | id)", "var_g": "var(other | id)"}
    found = weights(m, "do", "other", "blame", "express") | {name: named(m, term) for name, term in entries.items()}
    check("rw_lltm", m, **found)


def test_five_dimensional():
    m = fit(LONG, formula="r2 ~ 0 + item + (1 + btype + mode + situ | id)", nodes=1)
    check_laplace(CASES["five_dimensional"], m, easiness=each_item(m), covariance=covariance(m, *FIVE))


def test_five_dimensional_rw_lltm():
    m = fit(LONG, formula="r2 ~ btype + mode + situ + (1 + btype + mode + situ | id)", nodes=1)
    found = {
        name: named(m, term) for name, term in zip(("intercept", "scold", "shout", "do", "self"), FIVE, strict=True)
    }
    check_laplace(CASES["five_dimensional_rw_lltm"], m, **found, covariance=covariance(m, *FIVE))


def test_seven_dimensional_blocks():
    """Two of the twelve covariance parameters are not identified. The figures count them, and we do not."""
    case = CASES["seven_dimensional_blocks"]
    m = fit(LONG, formula="r2 ~ 0 + item + (0 + btype | id) + (0 + mode | id) + (0 + situ | id)", nodes=1)
    check_fit({"deviance": case["deviance"], "n_parameters": case["n_parameters"] - 2}, m, LAPLACE)
    check_figures(case, {"easiness": each_item(m)})


def variances(m):
    return m.parameters.filter(pl.col("side") == "variance")["estimate"]


def test_testlet_ten_dimensional_laplace():
    case, m = CASES["testlet_ten_dimensional"]["laplace"], fit(LONG, formula=TESTLETS, nodes=1)
    check_fit(case, m, LAPLACE)
    assert_allclose(variances(m), case["variances"], rtol=0, atol=FIGURES)


@pytest.mark.slow
def test_testlet_ten_dimensional():
    case, m = CASES["testlet_ten_dimensional"], fit(LONG, formula=TESTLETS)
    check_fit(case, m, 0.5)
    assert_allclose(variances(m), case["estimates"]["variances"], rtol=0.03)
    correlation = np.corrcoef(each_item(m).estimate, each_item(fit(LONG, formula=RASCH)).estimate)[0, 1]
    assert correlation == pytest.approx(case["cor_beta_with_rasch"], abs=FIGURES)
    assert_allclose(-each_item(m).estimate, case["estimates"]["beta"], rtol=0, atol=0.02)
