import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

from eirm_core import InputError, Layout, MissingRules
from eirm_core.assessment.linking.item_parameters import standardised
from eirm_core.assessment.population.background import components
from eirm_core.assessment.population.conditioning import Conditioning, condition
from eirm_core.assessment.population.tabulated import Tabulated
from eirm_core.data.datasets import partitioning
from eirm_core.data.datasets.views import view
from eirm_core.data.load import load
from eirm_core.engine import Threads
from eirm_core.results.scores.plausible import plausible_values
from programme import answered, students, true_items

random = np.random.default_rng(1)
ITEMS = standardised(true_items(random, 12)).with_columns(domain=pl.Series(6 * ["x", "y"]))
NUMBERS = [f"q{k}" for k in range(8)]
ROW = pl.int_range(1200)
WIDE = answered(random, students(random, 1200), ITEMS).with_columns(
    *(
        pl.Series(name, column)
        for name, column in zip(
            NUMBERS,
            random.normal(size=(8, 3)) @ random.normal(size=(3, 1200)) + random.normal(size=(8, 1200)),
            strict=True,
        )
    ),
    books=pl.when(ROW % 7 > 0).then(ROW % 4),
    age=pl.when(ROW % 9 > 0).then(ROW * 37 % 1000 / 500 + 14),
    rare=ROW < 3,
    constant=1,
    land=pl.Series(np.repeat(["north", "south"], 600)),
)


def regressors(direct, background, share=0.9, wide=WIDE):
    dataset = view(load(wide, ITEMS["item"], Layout()), ITEMS, weight="w")
    groups = Tabulated.of(dataset).within(dataset, MissingRules(), Threads())
    found = components(dataset, groups, direct, background, share, MissingRules(), Threads())
    return found(wide).select(*found.regressors).to_numpy()


def unexplained(columns, z):
    design = np.column_stack([np.ones(len(z)), z])
    return np.abs(columns - design @ np.linalg.lstsq(design, columns)[0]).max()


def test_components_are_those_of_the_weighted_correlation_matrix():
    w, x = WIDE["w"].to_numpy(), WIDE[NUMBERS].to_numpy()
    standard = (x - np.average(x, 0, w)) / np.sqrt(np.diag(np.cov(x.T, aweights=w, ddof=0)))
    _, sizes, axes = np.linalg.svd(standard * np.sqrt(w / w.sum())[:, None], full_matrices=False)
    n = int((np.cumsum(sizes**2) < 0.8 * 8).sum()) + 1
    assert_allclose(np.abs(regressors([], NUMBERS, 0.8)), np.abs(standard @ axes[:n].T / sizes[:n]), atol=1e-8)


def test_direct_terms_enter_whole_with_missing_as_a_level():
    z = regressors(["sex", "books", "sex:books", "age", "rare", "constant"], NUMBERS, 0.5)
    cells = WIDE.select(pl.format("{}{}", "sex", pl.col("books").fill_null(-1))).to_dummies().to_numpy()
    assert unexplained(np.column_stack([cells, WIDE["age"].fill_null(0), WIDE["age"].is_null()]), z) < 1e-8
    assert unexplained(WIDE["rare"].to_numpy().astype(float), z) > 0.9
    assert_allclose(np.cov(z.T, aweights=WIDE["w"], ddof=0), np.eye(z.shape[1]), atol=1e-8)


def test_partitioning_changes_no_component(monkeypatch):
    whole = regressors(["sex"], [*NUMBERS, "age", "books"])
    monkeypatch.setattr(partitioning, "PERSONS", 100)
    assert_allclose(regressors(["sex"], [*NUMBERS, "age", "books"]), whole, atol=1e-8)


def test_a_small_sample_gets_few_components_and_an_identifier_is_refused():
    assert regressors([], NUMBERS, 1, WIDE[:60]).shape[1] == 3
    with pytest.raises(InputError, match="'id' has over 500 different values"):
        regressors([], ["id"])


def test_each_population_has_its_own_regression_over_the_domains_that_it_took():
    y = ITEMS.filter(domain="y")["item"].to_list()
    wide = WIDE.with_columns(pl.when((pl.col("land") == "north") & pl.col("books").is_not_null()).then(pl.col(y)))
    settings = Conditioning(population="land", direct=("sex", "ses", "books"))
    dataset = load(wide, ITEMS["item"], Layout())
    north, south = condition(
        dataset, ITEMS, settings, Tabulated.of(dataset), weight="w", school=(), missing=MissingRules(), engine=Threads()
    )
    assert (north.domains, south.domains) == (["x", "y"], ["x"])
    # Nobody in the north who lacks `books` took y, so that level has a coefficient in x alone.
    assert (north.components.only_for, south.components.only_for) == ((*[None] * 5, "x"), (None,) * 6)
    theta, truth = plausible_values(south.fit.solution, 10, 1, Threads())[:, 0], wide[600:]
    assert_allclose(np.polyfit(truth["ses"], theta.mean(1), 1), np.polyfit(truth["ses"], truth["truth"], 1), atol=0.1)
