"""Reviewers' rulings, written into the rows of the item table."""

from eirm_core.data.files.layout import Decision
from eirm_core.data.files.problems import Problem
from eirm_core.data.files.text import respell
from eirm_core.data.items.rules import BadRule, Row, parse_key, parse_scoring


def decide(decision: Decision, rows: dict[str, Row], name: str) -> Problem:
    """Writes the decision into the item's row, and returns the record of it."""
    item = str(decision.item)
    item = item if item in rows else next(iter(respell(list(rows), [item])), item)
    place, actions = f"decision on item {item!r}", []
    if item not in rows:
        return Problem("error", "bad decision", place, f"There is no such item in {name}.", "Correct the name.")
    changes = decision.rekey is not None or bool(decision.collapse)
    if decision.drop == changes or not str(decision.reason or "").strip():
        remedy = "Give a `reason`, and either `drop` or a `rekey` or `collapse`."
        return Problem("error", "bad decision", place, "It does not say clearly what to do and why.", remedy, item)
    row = rows[item]
    if decision.drop:
        row.update(status="dropped", reason=f"dropped by decision: {decision.reason}")
        actions.append("dropped")
    if decision.rekey is not None:
        try:
            _rekey(row, str(decision.rekey))
        except BadRule as error:
            return Problem("error", "bad decision", place, error.args[0], error.args[1], item)
        actions.append(f"rekeyed to {decision.rekey}")
    if decision.collapse:
        row["collapse"] = ";".join(map(str, decision.collapse))
        actions.append(f"collapsed to {row['collapse']}")
    return Problem("note", "decision", f"item {item!r}", f"It is {' and '.join(actions)}: {decision.reason}", item=item)


def _rekey(row: Row, key: str) -> None:
    if row.get("scoring") is not None:
        old, right = parse_scoring(row["scoring"]), parse_key(key)
        if max(old.values(), default=0) > 1 or not set(right) <= set(old):
            raise BadRule(f"The key {key!r} does not suit the scoring {row['scoring']!r}.", "Edit the item table.")
        row["scoring"] = ";".join(f"{code}={int(code in right)}" for code in old)
    elif row.get("key") is None:
        raise BadRule("The item has no key: its column holds scores.", "Rekeying needs the raw answers.")
    row["key"] = key
