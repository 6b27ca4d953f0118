"""Draws a test that combines the product's features at random, and writes the same test in other ways."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

import oracle
from eirm_core import Layout, MissingRules, fit

OMITTED, NOT_REACHED = 9, 8
CURVES = {"grm": "cumulative", "sequential": "sequential", "nominal": "baseline"}
FAMILIES = ("rasch", "2pl", "3pl", "pcm", "rsm", "gpcm", "grm", "sequential", "nominal")
FREE_SLOPES = ("2pl", "3pl", "gpcm", "grm", "nominal")
CODED = ("id", "school", "land", "sex")
SPELLINGS = {
    "whole": lambda code: 1000 - 7 * code,
    "decimal": lambda code: code + 1.0,
    "padded": lambda code: f"{code:04}x",
    "words": lambda code: f"Łódź 'S' [{code}], {code % 3}",
}


@dataclass(frozen=True)
class Features:
    family: str
    link: str
    n_domains: int
    predictors: tuple[str, ...]
    schools: str
    weighted: bool
    grouped: bool
    anchored: tuple[str, ...]
    booklets: str
    missing: MissingRules | None


@dataclass(frozen=True)
class Form:
    """How the same responses are written down."""

    spelling: str = "whole"
    is_long: bool = False
    file: str | None = None
    order: int | None = None


def draw_features(random):
    def one(*choices, p=None):
        return choices[random.choice(len(choices), p=p)]

    family, treatment = one(*FAMILIES), lambda: one("wrong", "left_out")
    return Features(
        family=family,
        link=one("logit", "logit", "logit", "logit", "probit", "cloglog")
        if family in ("rasch", "2pl", "3pl", "grm", "sequential")
        else "logit",
        n_domains=one(1, 2, p=[0.9, 0.1]),
        predictors=one((), (), ("x",), ("factor(sex)",), ("year", "factor(sex)"), ("offset(x)",), ("x:domain",)),
        schools=one("none", "none", "effect", "cluster", "both"),
        weighted=one(False, True),
        grouped=one(False, False, True),
        anchored=one((), (), (), ("a", "b"), ("b",), ("a",)),
        booklets=one("one", "rotated", "some without steps"),
        missing=one(None, MissingRules(treatment(), "wrong", treatment())),
    )


def draw_form(random):
    file = (None, None, "csv", "parquet")[random.integers(4)]
    return Form(str(random.choice(list(SPELLINGS))), bool(random.integers(2)), file, int(random.integers(1000)))


class Test:
    """Responses that follow the features' own model, but for those that go missing."""

    __test__ = False

    def __init__(self, features, random):
        self.features, n, k = features, 480, 8 + 4 * features.n_domains
        school, domain = np.arange(n) // 12, np.arange(k) % features.n_domains
        x, sex, land = random.normal(size=n), random.integers(0, 2, n), school % 2
        weight = random.uniform(0.5, 2, n) * (random.random(n) > 0.01)
        columns = {"id": np.arange(n), "school": school, "land": land, "sex": sex, "x": x, "w": weight}
        self.persons = pl.DataFrame(columns | {"year": 2000 + x})
        mean = 0.4 * land + random.normal(0, 0.45, 40)[school] + (0.7 * x + 0.6 * sex - 0.3) * bool(features.predictors)
        theta = mean[:, None] + 0.75 * random.normal(size=(n, 1)) + 0.6 * random.normal(size=(n, features.n_domains))

        is_polytomous = (np.arange(k) >= k - 4) | (features.family == "rsm")
        self.top = 1 + is_polytomous * (features.family not in ("rasch", "2pl", "3pl"))
        self.a = random.uniform(0.9, 1.6, k) if features.family in FREE_SLOPES else np.ones(k)
        self.b = [
            b + np.linspace(-0.6, 0.6, top) * (top > 1)
            for b, top in zip(random.normal(0, 0.7, k), self.top, strict=True)
        ]
        self.items = oracle.item_table(k, domain=np.array(["m", "r"])[domain], max_score=self.top)
        cdf, c = oracle.CDFS[features.link], 0.2 * (features.family == "3pl")
        curves = [CURVES.get(features.family, "adjacent") if top > 1 else "binary" for top in self.top]
        scores = [
            oracle.draw(random, oracle.probabilities(curve, theta[:, d], a, b, c, cdf))
            for curve, d, a, b in zip(curves, domain, self.a, self.b, strict=True)
        ]
        self.scores = self._with_gaps(np.column_stack(scores), random)
        self.shift = random.uniform(-2, 2)

    def _with_gaps(self, scores, random):
        (n, k), features = scores.shape, self.features
        if features.missing:
            scores[random.random((n, k)) < 0.03] = OMITTED
            scores[(random.random((n, 1)) < 0.1) & (np.arange(k) >= k - 3)] = NOT_REACHED
        if features.booklets == "rotated":
            scores[np.arange(n)[:, None] % 4 == np.arange(k) * 4 // k] = np.nan
        elif features.booklets == "some without steps":
            scores[: n // 2, -4:] = np.nan
        return scores

    @property
    def anchors(self):
        """The first and the last items, on a shifted scale."""
        if not (given := self.features.anchored):
            return None
        rows = []
        for number in (*range(2 * self.features.n_domains), len(self.a) - 1):
            b = self.b[number] + self.shift
            steps = {f"b{k + 1}": value for k, value in enumerate(b)} if len(b) > 1 else {"b": b[0]}
            row = {"item": self.items["item"][number]}
            rows.append(row | ({"a": self.a[number]} if "a" in given else {}) | (steps if "b" in given else {}))
        return pl.DataFrame(rows, infer_schema_length=None)

    def settings(self, form, features=None):
        features = features or self.features
        several = features.n_domains > 1
        terms = [f"trait({term})" if several else "x" for term in features.predictors if term == "x:domain"]
        terms += [term for term in features.predictors if term != "x:domain"]
        terms += [
            "(0 + domain | id)" if several else "(1 | id)",
            *["(1 | school)"] * (features.schools in ("effect", "both")),
        ]
        return {
            "model": features.family,
            "link": features.link,
            "formula": f"{'y ' * form.is_long}~ 0 + item + {' + '.join(terms)}",
            "weight": "w" if features.weighted else None,
            "group": "land" if features.grouped else None,
            "reference": label(0, form) if features.grouped else None,
            "cluster": ("school",) * (features.schools in ("cluster", "both")),
            "missing": features.missing or MissingRules(),
        }

    @property
    def layout(self):
        return Layout(omitted=(OMITTED,), not_reached=(NOT_REACHED,)) if self.features.missing else Layout()

    def written(self, form):
        """The responses and the item table."""
        spell = SPELLINGS[form.spelling]
        persons = self.persons.with_columns(
            pl.Series(name, [spell(code) for code in self.persons[name]]) for name in CODED
        )
        data, items = persons.hstack(oracle.wide(self.scores).drop("id")), self.items
        if form.spelling == "decimal":
            data = data.with_columns(pl.col("^q[0-9]+$").cast(pl.Float64))
        if form.is_long:
            data = data.unpivot(index=persons.columns, variable_name="item", value_name="y").drop_nulls("y")
        if form.order is not None:
            data = data.sample(fraction=1, shuffle=True, seed=form.order).select(data.columns[::-1])
            items = items.sample(fraction=1, shuffle=True, seed=form.order)
        return data, items

    def fitted(self, form, folder, features=None, **changes):
        data, items = self.written(form)
        if form.file:
            getattr(data, f"write_{form.file}")(path := folder / f"responses.{form.file}")
            data = path
        return fit(
            data, items, layout=self.layout, **{"anchors": self.anchors} | self.settings(form, features) | changes
        )

    def in_order(self, table, form):
        """The rows of a table of persons, as the persons were drawn, without the id."""
        ids = pl.DataFrame({"id": [label(code, form) for code in self.persons["id"]]})
        return ids.join(table, on="id", how="left", maintain_order="left").drop("id")

    def smaller(self, random):
        """Features whose model is a special case of this one's, or None."""
        features = self.features
        has_slopes = features.family in ("2pl", "gpcm") and not features.anchored
        options = [replace(features, family={"2pl": "rasch", "gpcm": "pcm"}[features.family])] if has_slopes else []
        options += [replace(features, family="rsm")] * (features.family == "pcm" and not features.anchored)
        options += [replace(features, family="gpcm")] * (features.family == "nominal" and not features.anchored)
        options += [replace(features, predictors=())] * (features.predictors not in ((), ("offset(x)",)))
        options += [replace(features, grouped=False)] * features.grouped
        # With weights, a school effect also changes what the weights mean.
        options += [replace(features, schools="none")] * (
            features.schools in ("effect", "both") and not features.weighted
        )
        return options[random.integers(len(options))] if options else None


def label(code, form):
    return str(SPELLINGS[form.spelling](code)).removesuffix(".0")
