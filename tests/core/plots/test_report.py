import re
from dataclasses import replace
from html.parser import HTMLParser

import numpy as np
import polars as pl
import pytest

import eirm_core
from eirm_core.assessment.demo.demonstration import simulate_test
from eirm_core.checks.check import check
from eirm_core.data.files.layout import Layout
from eirm_core.plots import figures
from eirm_core.plots.chart import Axis, Chart
from eirm_core.plots.report import report

AWKWARD = '"><i x="'
TEST = simulate_test(600, 12)


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.texts = set(), [], []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes += attributes

    def handle_data(self, text):
        self.texts.append(text.strip())


def fitted(**settings):
    return eirm_core.fit(TEST.responses, TEST.items, id="student", **settings)


def points(mark):
    return np.array(re.findall(r"(-?[\d.]+),(-?[\d.]+)", mark.path), float)


@pytest.fixture(scope="module")
def plain():
    return fitted(model="2pl")


def test_the_page_has_every_part_and_needs_no_other_file(plain):
    html = report("A test", {"main": plain})
    page = Page(html)
    assert {"Items", "Item curves", "Test information", "Person-item map", "Convergence"} <= set(page.texts)
    assert f"{plain.items['a'][0]:.3f}" in page.texts
    assert not page.tags & {"script", "link", "img", "iframe"}
    assert "url(" not in html and "://" not in html


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"formula": "~ 0 + item + ses + (1 | student) + (1 | school)"}, {"Person terms", "school: (Intercept)"}),
        ({"formula": "~ context + step + (1 | student) + (1 | item)"}, {"Item terms", "item: (Intercept)"}),
        ({"formula": "~ 0 + item + (0 + context | student)"}, {"Person-item map (context[sport])"}),
        ({"model": "2pl", "factors": 2, "max_passes": 5}, {"Item curves"}),
        ({"group": "gender"}, {"boy", "girl"}),
        ({"nodes": 1}, {"Item curves"}),
        ({"max_passes": 1}, {"The fit of main did not converge. Do not publish its figures."}),
    ],
)
def test_each_kind_of_model_gets_its_charts(settings, expected):
    page = Page(report("A test", {"main": fitted(**settings)}))
    assert expected <= set(page.texts)
    assert not [value for name, value in page.attributes if name in ("d", "x", "y") and re.search("nan|inf", value)]


def test_names_from_the_data_stay_text():
    responses = TEST.responses.rename({"M01": AWKWARD}).with_columns(pl.col("gender", "school").cast(str) + AWKWARD)
    items = TEST.items.with_columns(pl.col("item").replace("M01", AWKWARD))
    fit = eirm_core.fit(responses, items, id="student", formula="~ 0 + item + gender + (1 | student) + (1 | school)")
    findings = check(responses, items, Layout(id="student"))
    page = Page(report(AWKWARD, {AWKWARD: replace(fit, notes=[AWKWARD]), "other": fit}, [findings]))
    assert "i" not in page.tags
    assert AWKWARD in page.texts


def test_two_thousand_items_make_a_light_page(plain):
    def many(table):
        return pl.concat(table.with_columns(pl.col("item") + f"-{copy}") for copy in range(167))

    html = report("A bank", {"main": replace(plain, items=many(plain.items), curves=many(plain.curves))})
    assert "2,004 panels" in html
    assert len(html) < 4_000_000


def test_item_curves_put_the_model_and_the_observed_points_where_they_belong():
    curves = pl.DataFrame(
        {"theta": [-2.0, 0.0, 2.0], "expected": [0.0, 0.5, 1.0], "observed": [0.9, 1.0, None], "n": [3.0, 50.0, 0.0]}
    ).with_columns(item=pl.lit("Q"), dimension=pl.lit("theta"), category=1)
    (chart,) = figures.item_curves(curves)
    line, dots = map(points, chart.marks)
    assert line[:, 0].tolist() == [chart.left, (chart.left + chart.right) / 2, chart.right]
    assert line[0, 1] > line[1, 1] == (chart.top + chart.bottom) / 2 > line[2, 1]
    assert dots.tolist() == [[line[1, 0], line[2, 1]]]


def test_an_effect_is_drawn_with_its_95_percent_interval():
    table = pl.DataFrame({"term": ["x", "fixed"], "estimate": [1.0, 0.5], "lower": [0.51, None], "upper": [1.49, None]})
    chart = figures.intervals("", "", table)
    interval = next(points(mark) for mark in chart.marks if mark.shape == "line")
    assert interval[:, 0] == pytest.approx([chart.across(0.51), chart.across(1.49)], abs=0.1)


def test_with_six_clusters_the_interval_is_students():
    wide = TEST.responses.with_columns(site=pl.int_range(pl.len()) % 6)
    fit = eirm_core.fit(wide, TEST.items, id="student", formula="~ 0 + item + ses + (1 | student)", cluster="site")
    estimate, se = fit.parameters.filter(term="ses")["estimate", "se"].row(0)
    assert f"ses: {estimate:.3f} \N{PLUS-MINUS SIGN} {2.5706 * se:.3f}" in report("", {"fit": fit})


def test_a_caterpillar_of_many_schools_keeps_the_extremes_and_says_that_it_thins():
    estimate = pl.Series(np.random.default_rng(1).permutation(50_000) / 1000 - 25)
    table = pl.DataFrame(
        {"unit": estimate.cast(str), "estimate": estimate, "lower": estimate - 1, "upper": estimate + 1}
    )
    chart = figures.caterpillar("school", table)
    names = [mark.hint.partition(":")[0] for mark in chart.marks if mark.hint]
    assert (float(names[0]), float(names[-1])) == (estimate.min(), estimate.max())
    assert f"{len(names)} of 50,000 shown" in chart.x.label


@pytest.mark.parametrize(
    ("values", "ticks"),
    [([0.03, 0.52], "0.1 0.2 0.3 0.4 0.5"), ([0, 1300, np.inf], "0 500 1000"), ([3, 3], "2 2.5 3 3.5 4")],
)
def test_ticks_are_round_numbers(values, ticks):
    assert [text for _, text in Axis.around("", values).ticks] == ticks.split()


def test_a_chart_with_nothing_to_draw_is_empty():
    chart = Chart("", Axis.around("", []), Axis.around("", [np.nan]))
    chart.line([0], [np.nan])
    assert chart.marks == []
