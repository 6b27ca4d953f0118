"""What a report may show of a fit's terms."""

import pytest

from eirm_core.results.disclosure import Withheld, without_suppressed_terms
from verbal_aggression import fitted


@pytest.mark.parametrize(("suppressed", "means"), [("3", {"1", "2", "4"}), ("0", set())])
def test_a_suppressed_group_loses_its_terms_and_a_suppressed_reference_takes_all_means_with_it(suppressed, means):
    # No other column is asked about. The id is none, although a variance is called var(id)[3].
    withheld = {"region": Withheld(frozenset([suppressed]))}
    shown = without_suppressed_terms(fitted(group="region", reference="0"), withheld.__getitem__)
    assert set(shown.parameters.filter(side="person")["term"]) == {f"region[{label}]" for label in means}
    assert {term[-2] for term in shown.variances["term"]} == set("01234") - {suppressed}
    assert suppressed not in shown.abilities["group"]
