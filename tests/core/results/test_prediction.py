import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from polars.testing import assert_frame_equal
from scipy.optimize import brentq
from scipy.special import expit, softmax
from scipy.stats import norm

from eirm_core import InputError, Layout, fit, load_fit, to_long
from eirm_core.results.scores.modes import TabulatedModes
from verbal_aggression import BINARY, ITEMS, LONG, NAMES, SCHOOLS, WIDE, fitted

LLTM = "~ btype + mode + Anger + (1 | id) + (1 | item) + (1 | school)"
TIMED = LONG.with_columns(
    time=np.random.default_rng(1).lognormal(size=LONG.height), rater=pl.col("Anger") * pl.int_range(pl.len()) % 3
)
MODELS = {
    "rasch": (SCHOOLS, {}),
    "3pl": (SCHOOLS, {"model": "3pl"}),
    "groups": (WIDE, {"model": "gpcm", "group": "Gender"}),
    "rsm": (WIDE, {"model": "rsm", "formula": "~ 0 + item + scale(Anger) + (1 | id)"}),
    "nominal": (WIDE, {"model": "nominal"}),
    "anchors": (
        SCHOOLS,
        {"model": "2pl", "anchors": pl.DataFrame({"item": NAMES[:2], "a": [1.2, 1.5], "b": [-1.0, 0.0]})},
    ),
    "schools": (SCHOOLS, {"formula": "~ 0 + item + Anger + (1 | id) + (1 | school) + (1 | region)", "weight": "w"}),
    "random items": (SCHOOLS, {"formula": LLTM}),
    "dimensions": (SCHOOLS, {"formula": "~ 0 + item + Anger:mode + (0 + mode | id)"}),
    "exploratory": (SCHOOLS, {"factors": 2, "nodes": 3}),
    "testlets": (SCHOOLS, {"formula": "~ 0 + item + (1 | id) + (1 | id:mode)", "nodes": 1}),
    "strata": (LONG, {"formula": "r2 ~ 0 + item + Gender + dif + (0 + Gender | id)"}),
    "covariates": (TIMED, {"formula": "resp ~ btype + Gender * mode + factor(rater) + scale(log(time)) + (1 | id)"}),
    "no persons": (LONG, {"formula": "r2 ~ btype + Anger"}),
}


def weights(m):
    return dict(m.parameters.select("term", "estimate").rows())


def effect(m, level, unit):
    return m.random_effects(level).row(by_predicate=pl.col(level) == unit, named=True)["estimate"]


@pytest.mark.parametrize("name", MODELS)
def test_a_loaded_fit_treats_its_data_and_any_part_of_them_as_the_fit_did(name, tmp_path):
    data, settings = MODELS[name]
    m = fit(data, None if "item" in data else ITEMS, **settings)
    m.save(tmp_path)
    loaded = load_fit(tmp_path)
    assert_frame_equal(loaded.scores("eap", data), m.scores(), abs_tol=2e-4)
    assert_frame_equal(loaded.scores("map", data), m.scores("map"), abs_tol=2e-4)
    assert_frame_equal(loaded.simulate(data, seed=1), m.simulate(seed=1))
    everyone = m.predict()
    for some in (data.filter(pl.col("id") == 3), data.filter(pl.col("Gender") == "F").reverse()):
        part = loaded.predict(some)
        assert_frame_equal(part, part.select("id", "item").join(everyone, ["id", "item"], maintain_order="left"))
    if "item" in data:
        alone = loaded.predict(data.slice(30, 1), effects=False)
        assert_frame_equal(alone, m.predict(effects=False).slice(30, 1))
    else:
        short = loaded.predict(data.drop(NAMES[:20]), items=NAMES[20:], effects=False)
        assert_frame_equal(short, m.predict(effects=False).filter(pl.col("item").is_in(NAMES[20:])))


def test_the_link_is_the_sum_of_the_terms_and_of_the_effects_that_are_known_and_wanted():
    m = fitted(LLTM)
    w = weights(m)
    new = pl.DataFrame(
        {
            "id": ["a", "b", "a"],
            "item": ["new", "S1DoShout", "S1DoShout"],
            "btype": ["scold", "shout", "shout"],
            "mode": ["want", "do", "do"],
            "Anger": [20, 30, 20],
            "school": [3, 99, 3],
        }
    )
    shout = w["(Intercept)"] + w["btype[shout]"]
    fixed = np.array([w["(Intercept)"] + w["btype[scold]"] + w["mode[want]"], shout, shout])
    fixed += w["Anger"] * new["Anger"].to_numpy()
    school, item = effect(m, "school", "3") * np.array([1, 0, 1]), effect(m, "item", "S1DoShout") * np.array([0, 1, 1])
    assert school.any() and item.any()
    assert_allclose(m.predict(new, type="link")["link"], fixed + school + item)
    assert_allclose(m.predict(new, type="link", effects="school")["link"], fixed + school)
    assert_allclose(m.predict(new, effects=False)["expected"], expit(fixed))
    assert_frame_equal(m.predict(new.to_pandas()).select("id", "item"), new.select("id", "item"))


def test_new_items_of_wide_data_are_described_by_a_table():
    m, items = fitted(LLTM), pl.DataFrame({"item": ["x", "y"], "btype": ["curse", "shout"], "mode": ["do", "do"]})
    found = m.predict(pl.DataFrame({"Anger": [10], "school": ["new"]}), items=items, type="link")
    w = weights(m)
    assert found["item"].to_list() == ["x", "y"]
    assert_allclose(found["link"], w["(Intercept)"] + 10 * w["Anger"] + np.array([0, w["btype[shout]"]]))


def test_a_person_gets_the_mode_given_the_responses_in_the_data():
    m = fitted()
    b, variance = m.items["b"].to_numpy(), weights(m)["var(id)"]
    total = sum(BINARY.select(NAMES).row(0))
    mode = brentq(lambda theta: total - expit(theta - b).sum() - theta / variance, -5, 5)
    assert_allclose(m.predict()["expected"].head(24), expit(mode - b), atol=1e-6)
    assert_allclose(m.predict(BINARY.select("id").head(1))["expected"], expit(-b))


def test_transforms_keep_what_they_learned_and_categories_follow_the_model():
    m = fit(WIDE, ITEMS, model="gpcm", formula="~ 0 + item + scale(Anger) + (1 | id)")
    theta = weights(m)["scale(Anger)"] * (35 - WIDE["Anger"].mean()) / WIDE["Anger"].std()
    steps = m.items["a"].to_numpy()[:, None] * (theta - m.items.select("b1", "b2").to_numpy())
    wanted, new = softmax(np.pad(steps.cumsum(1), [(0, 0), (1, 0)]), 1), pl.DataFrame({"Anger": [35]})
    assert_allclose(m.predict(new, type="link").select("link1", "link2"), steps)
    assert_allclose(m.predict(new, type="probabilities").select("p0", "p1", "p2"), wanted)
    assert_allclose(m.predict(new)["expected"], wanted @ [0, 1, 2])


def test_a_continuous_predictor_and_an_offset_under_the_probit_link():
    m = fit(TIMED, formula="r2 ~ log(time) + offset(do) + (1 | id)", link="probit")
    w, new = weights(m), pl.DataFrame({"time": [1.0, 7.5], "do": [1, 0]})
    assert_allclose(m.predict(new)["expected"], norm.cdf(w["(Intercept)"] + w["log(time)"] * np.log([1, 7.5]) + [1, 0]))


def test_long_and_wide_data_give_the_same():
    long = to_long(BINARY, NAMES)
    of_long = fit(long, formula="response ~ 0 + item + (1 | id)")
    for m in (fitted(), of_long):
        assert_frame_equal(m.predict(long), m.predict(BINARY))
    assert_frame_equal(fitted().scores(data=LONG, response="r2"), of_long.scores(data=BINARY), abs_tol=1e-4)


def test_new_data_are_scored_by_the_rules_of_the_fit(tmp_path):
    codes = [pl.col(name).replace_strict({0: "A", 1: "-", 2: "C"}) for name in NAMES]
    raw, items = WIDE.with_columns(codes), ITEMS.with_columns(key=pl.lit("C"))
    fit(raw, items, layout=Layout(not_reached=("-",))).save(tmp_path / "fit")
    raw.write_csv(tmp_path / "new.csv")
    scored = WIDE.with_columns(pl.col(NAMES).replace_strict({0: 0, 1: None, 2: 1}))
    assert_frame_equal(
        load_fit(tmp_path / "fit").scores(data=tmp_path / "new.csv"), fit(scored, ITEMS).scores(), abs_tol=1e-4
    )


def test_an_item_that_was_set_aside_gets_no_prediction():
    data = LONG.with_columns(r2=pl.when(pl.col("item") == NAMES[0]).then(1).otherwise("r2"))
    m = fit(data, formula="r2 ~ 0 + item + (1 | id)")
    assert m.predict()["expected"].is_null().to_list() == (data["item"] == NAMES[0]).to_list()
    assert m.simulate(seed=1).filter(pl.col("item") == NAMES[0])["r2"].to_list() == [1] * 316


def test_residual_scores_leave_out_predictors_and_schools():
    m = fitted("~ 0 + item + Anger + (1 | id) + (1 | school)")
    schools = SCHOOLS.select(pl.col("school").cast(str)).join(
        m.random_effects("school"), "school", maintain_order="left"
    )
    explained = weights(m)["Anger"] * SCHOOLS["Anger"] + schools["estimate"]
    assert_allclose(m.scores(residual=True)["theta"], m.scores()["theta"] - explained, atol=1e-5)


def test_scores_come_in_the_order_of_the_data_although_schools_are_kept_together():
    m = fitted(cluster="school")
    assert m.scores()["id"].to_list() == SCHOOLS["id"].cast(str).to_list()
    assert m.scores(data=BINARY.reverse())["id"].to_list() == SCHOOLS["id"].reverse().cast(str).to_list()


def test_partitions_change_nothing():
    m = fitted("~ 0 + item + Anger + (1 | id) + (1 | school)")
    data = m.simulate(pl.select(id=pl.int_range(5000), Anger=20, school=pl.int_range(5000) % 250), seed=1)
    some = data.filter(pl.col("school") % 100 == 7)
    wanted = pl.col("id").cast(int) % 250 % 100 == 7
    assert_frame_equal(m.predict(data).filter(wanted), m.predict(some))
    assert_frame_equal(m.scores(data=data).filter(wanted), m.scores(data=some), abs_tol=1e-4)


def test_a_person_far_from_those_of_the_fit_is_scored_exactly():
    m, theta = fitted("~ 0 + item + Anger + (1 | id)"), np.linspace(-10, 30, 4001)
    w, person = weights(m), BINARY.head(1).with_columns(pl.lit(1).alias(name) for name in NAMES).with_columns(Anger=300)
    density = expit(theta[:, None] - m.items["b"].to_numpy()).prod(1) * norm.pdf(
        theta, 300 * w["Anger"], w["var(id)"] ** 0.5
    )
    assert m.scores(data=person)["theta"][0] == pytest.approx(theta @ density / density.sum(), abs=1e-4)


@pytest.mark.parametrize(
    ("settings", "call", "message"),
    [
        ({}, lambda m: m.predict(pl.DataFrame({"item": ["new"]})), "level 'new' is not among"),
        ({}, lambda m: m.scores(data=BINARY.drop(NAMES[3])), f"no column for the items '{NAMES[3]}'"),
        ({}, lambda m: m.scores(data=WIDE), "'2'"),
        ({}, lambda m: m.scores(data=LONG), "name it with `response`"),
        ({}, lambda m: m.scores("best"), "Choose from wle, ml, eap, map"),
        ({}, lambda m: m.predict(type="odds"), "Choose from response"),
        ({}, lambda m: m.predict(effects="school"), "no effects of 'school'"),
        ({}, lambda m: m.predict(BINARY.head(0)), "no rows"),
        ({}, lambda m: m.predict(pl.concat([BINARY, BINARY])), "id is repeated"),
        ({"group": "Gender"}, lambda m: m.predict(BINARY.with_columns(Gender=pl.lit("X"))), "Gender 'X'"),
        ({"formula": LLTM}, lambda m: m.predict(BINARY), "school"),
        ({"formula": LLTM}, lambda m: m.predict(SCHOOLS.with_columns(Anger=None)), "Anger"),
        ({"formula": LLTM}, lambda m: m.predict(LONG.with_columns(school=1, btype=pl.lit("hit"))), "level 'hit'"),
        ({"formula": LLTM}, lambda m: m.predict(LONG.with_columns(school="do")), "'school' differs"),
        (
            {"formula": "~ 1 + (1 | id)", "model": "2pl"},
            lambda m: m.predict(pl.DataFrame({"item": ["new"]})),
            r"no estimate of slope:item\[new\]",
        ),
    ],
)
def test_refusals(settings, call, message):
    with pytest.raises(InputError, match=message):
        call(fitted(**settings))


@pytest.mark.parametrize(
    "settings", [{"model": "gpcm", "group": "Gender"}, {"formula": "~ 0 + item + Anger + (1 | id)"}]
)
def test_modes_from_tables_are_those_of_newtons_method(settings, monkeypatch):

    model, made, make = fit(WIDE, ITEMS, **settings), [], TabulatedModes.of
    found = []
    for way in (lambda *given: made.append(make(*given)) or made[-1], lambda *_: None):
        monkeypatch.setattr(TabulatedModes, "of", way)
        scores = model.scores("map", residual=True).drop("id").to_numpy().ravel()
        found.append(np.append(scores, model.predict()["expected"]))
    assert len(made) == 2 and all(made)
    assert_allclose(*found, atol=1e-5)


def test_a_mixture_says_that_it_cannot_predict():
    model = fit(BINARY, ITEMS, formula="~ 0 + item + class + class:mode", classes=2, starts=1)
    with pytest.raises(InputError, match="cannot yet be applied"):
        model.predict(BINARY)
