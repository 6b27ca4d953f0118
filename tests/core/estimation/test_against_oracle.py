"""Whole fits against plain numerical maximisation of likelihoods that are written out here."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import oracle
from eirm_core import fit
from oracle import GRID, estimate


def test_mixed_families_with_gaps_give_the_plain_likelihood_and_eap():
    rng = np.random.default_rng(1)
    models = {"3pl": "binary", "2pl": "binary", "rasch": "binary", "gpcm": "adjacent", "grm": "cumulative"}
    models |= {"sequential": "sequential", "nominal": "baseline"}
    theta = rng.normal(size=3000)
    steps = [0.1 if kind == "binary" else (-0.6, 0.7) for kind in models.values()]
    scores = np.column_stack(
        [
            oracle.draw(rng, oracle.probabilities(kind, theta, 1.2, b))
            for kind, b in zip(models.values(), steps, strict=True)
        ]
    )
    scores[:, 1:][rng.random((3000, 6)) < 0.3] = np.nan
    fitted = fit(oracle.wide(scores), oracle.item_table(7, model=list(models)))

    curves = []
    for row in fitted.items.iter_rows(named=True):
        a = (row["a1"], row["a2"]) if row["a"] is None else row["a"]
        b = row["b"] if row["b1"] is None else (row["b1"], row["b2"])
        curves.append(oracle.probabilities(models[row["model"]], GRID, a, b, row["c"] or 0))
    sd = estimate(fitted, "sd(id)")
    assert fitted.deviance == pytest.approx(-2 * oracle.marginal(scores, curves, 0, sd).sum(), abs=0.01)

    posterior = oracle.likelihoods(scores, curves) * stats.norm.pdf(GRID, 0, sd)
    posterior /= posterior.sum(1, keepdims=True)
    eap = fitted.scores("eap").sort(pl.col("id").cast(int))
    assert_allclose(eap["theta"], posterior @ GRID, atol=1e-4)
    assert_allclose(eap["se"], np.sqrt(posterior @ GRID**2 - (posterior @ GRID) ** 2), atol=1e-4)


def test_guessing_has_a_beta_prior():
    rng = np.random.default_rng(2)
    theta = rng.normal(size=1500)
    scores = np.column_stack(
        [oracle.draw(rng, oracle.probabilities("binary", theta, 1.5, b, 0.2)) for b in (-1, 0, 0.5, 1)]
    )

    def log_posterior(x):
        curves = [
            oracle.probabilities("binary", GRID, x[8], b, c) for b, c in zip(x[:4], special.expit(x[4:8]), strict=True)
        ]
        return oracle.marginal(scores, curves).sum() + stats.beta.logpdf(special.expit(x[4:8]), 5, 17).sum()

    best, _ = oracle.maximise(log_posterior, np.array([-1, 0, 0.5, 1, *[-1.4] * 4, 1.5]))
    items = fit(oracle.wide(scores), "q*", model="3pl", slopes="~ 1").items
    assert_allclose(items["b"], best[:4], atol=1e-3)
    assert_allclose(items["c"], special.expit(best[4:8]), atol=1e-3)
    assert_allclose(items["a"], best[8], atol=1e-3)


@pytest.mark.parametrize("clustered", [False, True])
def test_weighted_fit_and_its_sandwich(clustered):
    rng = np.random.default_rng(3)
    school, raw = rng.integers(0, 25, 400), rng.lognormal(3, 0.6, 400)
    scores = oracle.binary(rng, (rng.normal(size=25)[school] + rng.normal(size=400))[:, None] - [-1, 0, 0.3, 1])

    def by_person(x):
        return (
            raw
            / raw.mean()
            * oracle.marginal(scores, [oracle.probabilities("binary", GRID, 1, b) for b in x[:4]], 0, x[4] ** 0.5)
        )

    best, top = oracle.maximise(lambda x: by_person(x).sum(), np.array([-1, 0, 0.3, 1, 2.0]))
    bread = np.linalg.inv(-oracle.hessian(lambda x: by_person(x).sum(), best))
    units = np.eye(25)[school].T if clustered else np.eye(400)
    by_unit = units @ oracle.gradient(by_person, best).T
    se = np.sqrt(np.diag(bread @ by_unit.T @ by_unit @ bread) * len(units) / (len(units) - 1))

    fitted = fit(oracle.wide(scores, w=raw, school=school), "q*", weight="w", cluster="school" if clustered else ())
    assert fitted.deviance == pytest.approx(-2 * top, abs=0.01)
    assert_allclose(fitted.parameters["estimate"], best * [-1, -1, -1, -1, 1], atol=1e-3)
    assert_allclose(fitted.parameters["se"], se, rtol=1e-3)
    assert fitted.aic is None


@pytest.mark.parametrize("weighted", [False, True])
def test_three_levels(weighted):
    rng = np.random.default_rng(4)
    school, x = np.arange(180) % 15, rng.normal(size=180)
    theta = rng.normal(0, 0.8, 15)[school] + 0.5 * x + rng.normal(size=180)
    scores = oracle.binary(rng, theta[:, None] - [-1, 0, 0.2, 1])
    raw = rng.uniform(1, 4, 180) * rng.uniform(1, 3, 15)[school] if weighted else np.ones(180)
    members = np.eye(15)[school].T
    school_weight = members @ raw / 12
    within, school_weight = raw / school_weight[school], school_weight / school_weight.mean()
    effects, grid = np.linspace(-4, 4, 41), GRID[::4]

    def joint(p):
        """(n_schools, n_effects)"""
        persons = oracle.likelihoods(scores, [oracle.probabilities("binary", grid, 1, -d) for d in p[:4]])
        density = stats.norm.pdf(grid, p[4] * x[:, None, None] + effects[:, None], p[5] ** 0.5) * (grid[1] - grid[0])
        given = np.log(np.einsum("pq,puq->pu", persons, density))
        return np.exp(members @ (within[:, None] * given)) * stats.norm.pdf(effects, 0, p[6] ** 0.5) * 0.2

    def by_school(p):
        return school_weight * np.log(joint(p).sum(1))

    formula = "~ 0 + item + x + (1 | id) + (1 | school)"
    fitted = fit(
        oracle.wide(scores, x=x, school=school, w=raw), "q*", formula=formula, weight="w" if weighted else None
    )
    ours = fitted.parameters["estimate"].to_numpy()
    bread = np.linalg.inv(-oracle.hessian(lambda p: by_school(p).sum(), ours))
    slopes = oracle.gradient(by_school, ours)
    covariance = bread @ slopes @ slopes.T @ bread * 15 / 14 if weighted else bread
    assert fitted.deviance == pytest.approx(-2 * by_school(ours).sum(), abs=0.01)
    assert_allclose(bread @ slopes.sum(1), 0, atol=1e-3)  # a Newton step on the plain likelihood goes nowhere
    assert_allclose(fitted.parameters["se"], np.sqrt(np.diag(covariance)), rtol=3e-3)

    posterior = joint(ours) / joint(ours).sum(1, keepdims=True)
    table = fitted.random_effects("school").sort(pl.col("school").cast(int))
    assert_allclose(table["estimate"], posterior @ effects, atol=1e-3)
    assert_allclose(table["se"], np.sqrt(posterior @ effects**2 - (posterior @ effects) ** 2), atol=2e-3)
    assert fitted.intraclass_correlations.row(0)[:2] == ("school", pytest.approx(ours[6] / (ours[5] + ours[6])))


def test_four_levels():
    rng = np.random.default_rng(5)
    room, school = np.arange(480) // 4, np.arange(480) // 12
    theta = rng.normal(0, 0.7, 40)[school] + rng.normal(0, 0.7, 120)[room] + rng.normal(size=480)
    scores = oracle.binary(rng, theta[:, None] - [-1, 0, 0.2, 1, 0.5])
    fitted = fit(
        oracle.wide(scores, room=room, school=school), "q*", formula="~ 0 + item + (1 | id) + (1 | school/room)"
    )
    grid = GRID[::3]

    def log_likelihood(p):
        def smoothed(values, variance):
            return values @ stats.norm.pdf(grid[:, None], grid, variance**0.5) * (grid[1] - grid[0])

        persons = smoothed(
            oracle.likelihoods(scores, [oracle.probabilities("binary", grid, 1, -d) for d in p[:5]]), p[5]
        )
        rooms = smoothed(persons.reshape(120, 4, -1).prod(1), p[7])
        return np.log(smoothed(rooms.reshape(40, 3, -1).prod(1), p[6])[:, len(grid) // 2]).sum()

    assert fitted.parameters["term"].to_list()[5:] == ["var(id)", "var(school)", "var(school:room)"]
    ours = fitted.parameters["estimate"].to_numpy()
    bread = np.linalg.inv(-oracle.hessian(log_likelihood, ours))
    assert fitted.deviance == pytest.approx(-2 * log_likelihood(ours), abs=0.01)
    assert_allclose(bread @ oracle.gradient(log_likelihood, ours), 0, atol=1e-3)
    assert_allclose(fitted.parameters["se"], np.sqrt(np.diag(bread)), rtol=3e-3)


def test_random_items():
    """Against Laplace's formula with numerical derivatives, and against the integral itself by quadrature."""
    rng = np.random.default_rng(6)
    scores = oracle.binary(rng, rng.normal(0, 1.2, (300, 1)) + np.array([-0.9, 0.2, 0.6, 1.3]))
    patterns, counts = np.unique(scores, axis=0, return_counts=True)
    grid = GRID[::4]

    def log_joint(b, p):
        eta = (2 * patterns[:, :, None] - 1) * (grid + p[0] + b[..., None, :, None])
        persons = np.log(special.expit(eta).prod(-2) @ stats.norm.pdf(grid, 0, p[1] ** 0.5) * (grid[1] - grid[0]))
        return persons @ counts - (b**2 / p[2] + np.log(2 * np.pi * p[2])).sum(-1) / 2

    def peak(p):
        b = special.logit(scores.mean(0)) - p[0]
        for _ in range(5):
            bend = -oracle.hessian(lambda b: log_joint(b, p), b, 0.01)
            b = b + np.linalg.solve(bend, oracle.gradient(lambda b: log_joint(b, p), b))
        return b, bend

    def laplace(p):
        b, bend = peak(p)
        return log_joint(b, p) - np.linalg.slogdet(bend / (2 * np.pi))[1] / 2

    fitted = fit(oracle.wide(scores), "q*", formula="~ 1 + (1 | id) + (1 | item)")
    ours, se = fitted.parameters["estimate"].to_numpy(), fitted.parameters["se"].to_numpy()
    bread = np.linalg.inv(-oracle.hessian(laplace, ours, 0.01))
    assert fitted.deviance == pytest.approx(-2 * laplace(ours), abs=0.01)
    assert_allclose(bread @ oracle.gradient(laplace, ours, 1e-3), 0, atol=2e-3)
    assert_allclose(se, np.sqrt(np.diag(bread)), rtol=0.02)
    mode, bend = peak(ours)
    assert_allclose(fitted.random_effects("item")["estimate"], mode, atol=2e-3)

    nodes, weights = np.polynomial.hermite_e.hermegauss(5)
    index = np.indices([5] * 4).reshape(4, -1).T
    root = np.linalg.cholesky(np.linalg.inv(bend))
    terms = log_joint(mode + nodes[index] @ root.T, ours) + (np.log(weights) + nodes**2 / 2)[index].sum(1)
    assert fitted.deviance == pytest.approx(-2 * (special.logsumexp(terms) + np.linalg.slogdet(root)[1]), abs=0.05)


@pytest.mark.slow
def test_testlets_beside_a_single_item():
    rng = np.random.default_rng(7)
    passage = [0, 0, 1, 1, 2, 2, 3, 3]
    specific = np.column_stack([rng.normal(size=(500, 4))[:, passage], np.zeros(500)])
    scores = oracle.binary(rng, rng.normal(size=(500, 1)) + specific - np.linspace(-1, 1, 9))
    items = oracle.item_table(9, passage=[*map(str, passage), None])
    fitted = fit(oracle.wide(scores), items, formula="~ 0 + item + (1 | id) + (1 | id:passage)")
    grid = GRID[::6]

    def joint(p):
        """(n_persons, n_nodes) with the general effect."""
        curves = [oracle.probabilities("binary", grid, 1, -d) for d in p[:9]]
        spread = stats.norm.pdf(grid[:, None], grid, p[10] ** 0.5) * (grid[1] - grid[0])
        testlets = [oracle.likelihoods(scores[:, k : k + 2], curves[k : k + 2]) @ spread for k in (0, 2, 4, 6)]
        alone = oracle.likelihoods(scores[:, 8:], curves[8:])
        return np.prod(testlets, 0) * alone * stats.norm.pdf(grid, 0, p[9] ** 0.5) * (grid[1] - grid[0])

    def log_likelihood(p):
        return np.log(joint(p).sum(1)).sum()

    ours = fitted.parameters["estimate"].to_numpy()
    bread = np.linalg.inv(-oracle.hessian(log_likelihood, ours))
    assert fitted.deviance == pytest.approx(-2 * log_likelihood(ours), abs=0.01)
    assert_allclose(bread @ oracle.gradient(log_likelihood, ours), 0, atol=1e-3)
    assert_allclose(fitted.parameters["se"], np.sqrt(np.diag(bread)), rtol=3e-3)
    assert_allclose(fitted.scores()[:, 1], joint(ours) @ grid / joint(ours).sum(1), atol=1e-3)
