import re

from verbal_aggression import fitted


def has_row(text, *cells):
    return re.search(r"\s+".join(cell if cell.startswith("\\") else re.escape(cell) + r"\d*" for cell in cells), text)


def test_it_shows_what_lme4_shows():
    text = fitted("~ 0 + item + (0 + mode | id)").summary()
    assert repr(text) == str(text)
    assert has_row(text, "8034.1", "8135.5", "-3990.1", "7980.1", "27")
    assert has_row(text, "id", "mode[do]", "2.82", "1.68")
    assert has_row(text, "mode[want]", "2.10", "1.4", "0.77")
    assert "Number of responses: 7,584, groups: id, 316" in text and "observed information" in text
    assert has_row(text, "item[S1WantCurse]", "1.24", "0.167", "7.4", r"\S+", "***")


def test_long_terms_are_cut_and_others_stay():
    m = fitted("~ 0 + item + Anger + (1 | id)")
    assert "18 more of item" in m.summary() and "S4DoShout" not in m.summary()
    assert has_row(m.summary(), "Anger", "0.05")
    assert "S4DoShout" in m.summary(full=True)


def test_it_names_the_sandwich_and_gives_no_criteria_under_weights():
    text = fitted("~ 0 + item + (1 | id) + (1 | school)", weight="w").summary()
    assert "sandwich over 20 units of school" in text and "AIC" not in text
    assert "school, 20" in text and "Intraclass correlations: school" in text


def test_it_says_first_that_a_fit_did_not_converge():
    text = fitted(model="2pl", max_passes=3).summary()
    assert "NOT CONVERGED" in text.splitlines()[0] and "Notes:" in text
