import contextlib
import string

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from eirm_core.errors import FormulaError
from eirm_core.formula.parse import parse
from eirm_core.formula.terms import Factor


def spell(terms):
    return " ".join(term.label if term.factors else "1" for term in terms)


# Expected values: attr(terms(~ ...), "term.labels") and its "intercept", in R 4.5.
@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("a/b/c", "1 a a:b a:b:c"),
        ("(a+b)/c", "1 a b a:b:c"),
        ("a:b+b:a", "1 a:b"),
        ("(a+b+c)^3", "1 a b c a:b a:c b:c a:b:c"),
        ("(a+b)*(c+d)", "1 a b c d a:c a:d b:c b:d"),
        ("a+b-a+a", "1 b a"),
        ("0+a+1", "1 a"),
        ("b:a+a+b", "1 a b b:a"),
        ("a %in% b", "1 a:b"),
        ("a+(0+b)", "a b"),
        ("a-0", "1 a"),
        ("a+-1", "a"),
        ("a+(b-a)", "1 a b"),
        ("a:b-b:a", "1"),
    ],
)
def test_terms_expand_as_in_r(formula, expected):
    assert spell(parse(f"~ {formula}").fixed) == expected


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("(1 | g)", [("1", ("g",), True)]),
        ("(x | g)", [("1 x", ("g",), True)]),
        ("((-1 + f | g))", [("f", ("g",), True)]),
        ("(x || g)", [("1 x", ("g",), False)]),
        ("diag(0 + f | g)", [("f", ("g",), False)]),
        ("(1 | b:a)", [("1", ("b", "a"), True)]),
        ("(1 | a/b/c)", [("1", ("a",), True), ("1", ("a", "b"), True), ("1", ("a", "b", "c"), True)]),
        ("(0 + I(x | z) | `my group`)", [("I(x | z)", ("my group",), True)]),
    ],
)
def test_random_terms(formula, expected):
    parsed = parse(f"y ~ {formula} + w")
    assert [(spell(random.terms), random.by, random.correlated) for random in parsed.random] == expected
    assert (parsed.response, spell(parsed.fixed)) == ("y", "1 w")


def test_trait_and_offset():
    parsed = parse("~ 0 + item + trait(ses*domain + x) - domain +\n offset(log( rt ))")
    marked = [(term.label, term.in_trait) for term in parsed.fixed]
    assert marked == [("item", False), ("ses", True), ("x", True), ("ses:domain", True)]
    assert (parsed.response, parsed.offsets) == (None, (Factor("offset(log(rt))", frozenset({"rt"})),))


def test_any_name_is_a_column():
    names = ["id", "class", "do", "self", "lambda", "school.type", "größe", "C", "trait", "a + b | c"]
    parsed = parse(f"`my y` ~ 0 + {' + '.join(names[:-1])} + `{names[-1]}`")
    assert [term.factors for term in parsed.fixed] == [(Factor.column(name),) for name in names]
    assert parsed.response == "my y"


def test_spelling_does_not_make_a_new_factor():
    (term,) = parse("""0 + C(I(a=='x'),contr.sum) + C( I(`a` == "x"), contr.sum )""").fixed
    assert (term.label, term.variables) == ('C(I(a == "x"), contr.sum)', {"a"})


def test_thousands_of_terms():
    assert len(parse(" + ".join(f"x{i}" for i in range(4_000))).fixed) == 4_001


@pytest.mark.parametrize(
    ("formula", "message", "marked"),
    [
        ("y ~ a + (1 | g", "never closed", "("),
        ("y ~ a + b)", "never opened", ")"),
        ("y ~ a + * b", "Expected a column", "*"),
        ("y ~ school type", "backticks", "type"),
        ("y ~ d$x", "cannot hold", "$"),
        ("y ~ I(a == 'x)", "never closed", "'"),
        ("y ~ x + 1 | g", "in brackets", "x + 1 | g"),
        ("y ~ x * (1 | g)", "on its own", "(1 | g)"),
        ("y ~ x - (1 | g)", "on its own", "1 | g"),
        ("y ~ x:offset(z)", "on its own", "offset(z)"),
        ("y ~ (0 | g)", "no effects", "0"),
        ("y ~ (1 | a + b)", "grouping columns", "a + b"),
        ("y ~ (1 | log(g))", "grouping columns", "log(g)"),
        ("y ~ (trait(x) | g)", "cannot hold", "trait(x)"),
        ("y ~ x^2", r"I\(x\^2\)", "x^2"),
        ("y ~ 2 * x", r"inside I\(\)", "2"),
        ("y ~ .", "Name them", "."),
        ("y ~ y + x", "also be a predictor", "y + x"),
        ("y ~ offset(y)", "also be a predictor", "offset(y)"),
        ("y ~ (y | g)", "also be a predictor", "(y | g)"),
        ("y ~ (1 | trait(g))", "grouping columns", "trait(g)"),
        ("y ~ I(0 < x <= 5)", "Join them with &", "<="),
        ("cbind(a, b) ~ x", "response column", "cbind(a, b)"),
        ("y ~ I(eval('1') + x)", "cannot call eval", "eval('1')"),
        ("y ~ np.log(x)", "cannot call np.log", "np.log(x)"),
        ("y ~ poly(x, order = 2)", "x, degree, raw", "poly(x, order = 2)"),
        ("y ~ C(f, contr.SAS)", "contr.helmert", "contr.SAS"),
        ("y ~ I(1)", "no column", "I(1)"),
    ],
)
def test_errors_mark_the_place(formula, message, marked):
    with pytest.raises(FormulaError, match=message) as caught:
        parse(formula)
    _, line, marks = str(caught.value).splitlines()
    assert line[marks.index("^") : len(marks)] == marked


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        (f"({'+'.join(string.ascii_lowercase)})^10", "5,000 terms"),
        ("*".join(string.ascii_lowercase), "10 factors"),
        (f"({'*'.join('abcdefghij')}):({'*'.join('abcdefghij')})", "500,000 steps"),
        (f"({'+'.join(f'x{i}' for i in range(999))} | ({'+'.join(f'g{i}' for i in range(999))}))", "500,000 steps"),
        ("(" * 500 + "x" + ")" * 500, "50 deep"),
        (f"I({'+'.join('x' * 2_000)})", "200 operations"),
        ("x+" * 60_000 + "x", "100,000"),
    ],
    ids=["terms", "degree", "repeats", "groupings", "nesting", "operations", "characters"],
)
def test_limits(formula, message):
    with pytest.raises(FormulaError, match=message):
        parse(formula)


@settings(derandomize=True, deadline=None, max_examples=300, database=None)
@given(st.lists(st.sampled_from([*"ab01+-*:/^|~(),='`!", "I(", "C(", "diag(", "trait(", "%in%"]), max_size=12))
def test_any_text_gives_distinct_terms_or_a_formula_error(pieces):
    with contextlib.suppress(FormulaError):
        fixed = parse(" ".join(pieces)).fixed
        assert len(set(fixed)) == len(fixed)
