"""A fit in a screenful of text."""

from eirm_core.results.fit import Fit


def summary(fit: Fit) -> str:
    rows = fit.parameters.select("term", "estimate", "se").rows()
    lines = [
        f"{term:30} {'' if estimate is None else format(estimate, '.4f'):>9} {'' if se is None else format(se, '.4f'):>9}"
        for term, estimate, se in rows
    ]
    return "\n".join([repr(fit), *lines, *fit.notes])
