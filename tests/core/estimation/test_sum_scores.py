from itertools import product

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy.special import logsumexp, softmax

from eirm_core import InputError, compare, fit
from eirm_core.estimation.conditional import sum_scores
from verbal_aggression import BINARY, ITEMS, LONG, NAMES


def simulated(steps, n, sd=1.0, seed=1):
    """Partial credit scores of skewed abilities, for a list of each item's step difficulties."""
    rng = np.random.default_rng(seed)
    theta, columns = sd * (rng.exponential(size=n) - 1), {}
    for number, own in enumerate(steps):
        p = softmax(np.column_stack([np.zeros(n), np.cumsum(theta[:, None] - own, 1)]), 1)
        columns[f"i{number:03}"] = (p.cumsum(1)[:, :-1] < rng.random((n, 1))).sum(1)
    return pl.DataFrame(columns).with_row_index("id")


def test_partial_credit_in_booklets_equals_the_enumerated_likelihood():
    steps = [[-0.5], [-1, 0.5], [0.3], [0, -0.4, 1], [0.6]]
    data = simulated(steps, 500).with_columns(
        pl.when(pl.col("id") % 3 != booklet).then(name) for booklet, name in enumerate(["i000", "i003"])
    )
    m, counts = fit(data, "i0*", method="cml"), data.drop("id").group_by(pl.all()).len().rows()
    terms = m.parameters["term"].to_list()

    def log_likelihood(x):
        weight = dict(zip(terms, x, strict=True))
        logits = [
            [0, *(weight[f"item[i00{j}]"] + weight.get(f"item[i00{j}]:step[{k + 1}]", 0) for k in range(len(own)))]
            for j, own in enumerate(steps)
        ]
        table, total = [np.cumsum(own) for own in logits], 0
        for *scores, n in counts:
            taken = {j: score for j, score in enumerate(scores) if score is not None}
            patterns = (p for p in product(*(range(len(table[j])) for j in taken)) if sum(p) == sum(taken.values()))
            others = [sum(table[j][score] for j, score in zip(taken, p, strict=True)) for p in patterns]
            total += n * (sum(table[j][score] for j, score in taken.items()) - np.logaddexp.reduce(others))
        return total

    x = m.parameters["estimate"].to_numpy()
    assert log_likelihood(x) == pytest.approx(m.log_likelihood, abs=1e-8)
    assert m.items["b"].mean() == pytest.approx(0, abs=1e-10)
    variances, axes = np.linalg.eigh(m.covariance)
    for move in (0.01 * axes[:, 1:] * np.sqrt(variances[1:])).T:  # a hundredth of a standard error each way
        falls = [m.log_likelihood - log_likelihood(x + sign * move) for sign in (1, -1)]
        assert_allclose(falls, 0.01**2 / 2, rtol=0.01)


def test_a_test_too_long_for_plain_symmetric_functions():
    b = np.linspace(-2.5, 2.5, 400)
    data = simulated(b[:, None], 150)
    anchors = pl.DataFrame({"item": ["i200"], "b": [b[200] + 10]})
    m = fit(data, "i[0-9]*", method="cml", anchors=anchors)
    assert logsumexp(np.cumsum(m.items["b"].to_numpy())) > 1000  # far past the range of floating point
    errors = m.items["b"].to_numpy() - b
    assert m.converged and abs(errors.mean() - 10) < 0.5 and errors.std() < 0.3


@pytest.mark.parametrize("n_items", [3, 120])
def test_rough_information_on_the_way_leaves_no_trace(n_items, monkeypatch):
    data, fits = simulated(np.linspace(-1, 1, n_items)[:, None] + [-0.4, 0.4], 200), []
    for long_booklet in (0, 1000):
        monkeypatch.setattr(sum_scores, "LONG_BOOKLET", long_booklet)
        fits.append(fit(data, "i[0-9]*", method="cml"))
    rough, exact = fits
    assert rough.converged and rough.deviance == pytest.approx(exact.deviance)
    assert_allclose(rough.parameters["estimate"], exact.parameters["estimate"], atol=1e-6)
    assert_allclose(rough.covariance, exact.covariance, atol=1e-7)


def test_unlinked_halves_of_a_long_test_are_refused():
    data = simulated(np.zeros((220, 1)), 120)
    easy, hard, is_able = data.columns[1:111], data.columns[111:], pl.col("id") % 2
    data = data.with_columns(pl.col(easy) | is_able.cast(int), pl.col(hard) * is_able)
    with pytest.raises(InputError, match="no chain of persons"):
        fit(data, "i[0-9]*", method="cml")


@pytest.mark.parametrize("method", ["cml", "jml"])
def test_the_rating_scale_is_recovered_from_skewed_abilities(method):
    b = np.linspace(-1, 1, 30)
    m = fit(simulated(b[:, None] + [-0.6, 0.6], 1500), "i0*", model="rsm", method=method)
    assert m.n_parameters == 30
    assert_allclose(m.items["b"], b, atol=0.17)
    assert m.parameters.filter(term="step[2]")["estimate"][0] == pytest.approx(-1.2, abs=0.1)


def test_joint_estimates_and_errors_are_those_of_a_logistic_regression():
    from statsmodels.discrete.discrete_model import Logit

    data = simulated(np.linspace(-1, 1, 8)[:, None], 60)
    scores = data.drop("id").to_numpy()
    scores = scores[scores.sum(1) % 8 > 0]
    design = np.hstack([np.tile(np.eye(8)[:, 1:], (len(scores), 1)), np.repeat(np.eye(len(scores)), 8, 0)])
    plain, m = Logit(scores.ravel(), design).fit(disp=0), fit(data, "i0*", method="jml")
    ours = m.contrast(*(f"item[i00{j}] - item[i000]" for j in range(1, 8)))
    assert_allclose([ours["estimate"], ours["se"]], [plain.params[:7], plain.bse[:7]], atol=1e-6)
    assert m.log_likelihood == pytest.approx(plain.llf) and m.n_responses == scores.size


@pytest.mark.filterwarnings("ignore:Dropped 1 groups")
def test_the_conditional_lltm_is_a_conditional_logistic_regression():
    from statsmodels.discrete.conditional_models import ConditionalLogit

    data = LONG.filter(pl.col("id") <= 25)
    terms = ["do", "other", "curse", "dif"]
    plain = ConditionalLogit(data["r2"].to_numpy(), data.select(terms).to_numpy(), groups=data["id"].to_numpy())
    m = fit(data, formula=f"r2 ~ {' + '.join(terms)} + (1 | id)", method="cml")
    x = m.parameters["estimate"].to_numpy()[1:]
    assert m.n_parameters == 4 and m.log_likelihood == pytest.approx(plain.loglike(x))
    assert_allclose(plain.score(x), 0, atol=1e-5)


def test_conditional_fits_compare_with_each_other_only():
    lltm, rasch = (fit(BINARY, ITEMS, formula=own, method="cml") for own in ("~ btype + mode + (1 | id)", None))
    assert compare(lltm, rasch).select("chisq", "df").row(1) == (lltm.deviance - rasch.deviance, 20)
    with pytest.raises(InputError, match="different likelihoods"):
        compare(rasch, fit(BINARY, ITEMS))


@pytest.mark.parametrize("method", ["cml", "jml"])
def test_an_item_that_only_perfect_scorers_solve_is_named(method):
    data = BINARY.with_columns(rare=(pl.sum_horizontal(NAMES) == 24).cast(int))
    with pytest.raises(InputError, match=r"Given the sum scores, item\[rare\] cannot"):
        fit(data, [*NAMES, "rare"], method=method)


def test_the_limit_on_passes_is_reported():
    m = fit(BINARY, ITEMS, method="cml", max_passes=2)
    assert not m.converged and "did not converge" in m.notes[0]
