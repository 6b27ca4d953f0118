"""What the statistics say is wrong with each item."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import sqrt
from typing import Any

from eirm_core.data.files.layout import Thresholds
from eirm_core.data.files.problems import Problem, Severity, counted, listing
from eirm_core.data.items.rules import NO_MARK, OTHER, options_of, parse_key

Row = dict[str, Any]
CLEAR = 2.5  # standard errors from zero, for a wrong option's correlation to count
MISSING = ("omitted", "invalid", "not reached")


@dataclass(frozen=True)
class Item:
    """
    row        : of the item table
    statistics : of the classical item table
    answers    : its rows of the distractor table
    """

    row: Row
    statistics: Row
    answers: list[Row]

    @property
    def scores(self) -> set[int]:
        return {answer["score"] for answer in self.answers if answer["score"] is not None}

    @property
    def chosen(self) -> list[Row]:
        return [answer for answer in self.answers if answer["n"] and answer["answer"] not in MISSING]

    def problem(self, severity: Severity, kind: str, message: str, remedy: str) -> Problem:
        return Problem(severity, kind, f"item {self.row['item']!r}", message, remedy, self.row["item"])


def flag(item: Item, thresholds: Thresholds, empty_category: Severity) -> Iterator[Problem]:
    n = item.statistics["n"]
    if item.row.get("key") and n:
        yield from _options(item, thresholds)
    if len(item.scores) < 2:
        yield _uninformative(item)
        return
    yield from _categories(item, empty_category)
    if n < thresholds.responses:
        message = f"It has only {counted(n, 'response')}."
        yield item.problem("warning", "few responses", message, "Expect large errors, or drop or anchor it.")
    else:
        yield from _discrimination(item, thresholds)
    shares = {
        "omitted or invalid": item.statistics["omitted"] + item.statistics["invalid"],
        "not reached": item.statistics["not_reached"],
    }
    for kind, (what, share) in zip(("high omission", "often not reached"), shares.items(), strict=True):
        if share > thresholds.missing:
            message = f"{share:.0%} of its responses are {what}."
            yield item.problem("warning", kind, message, "Review its layout and its place in the booklet.")


def _uninformative(item: Item) -> Problem:
    remedy = "It cannot have parameters of its own, and is set aside."
    if not item.scores:
        return item.problem("warning", "empty item", "It has no responses.", remedy)
    message = f"All its {counted(item.statistics['n'], 'response')} score {min(item.scores)}."
    check_key = "Check its key. " if item.row.get("key") and 0 in item.scores else ""
    return item.problem("warning", "constant item", message, check_key + remedy)


def _categories(item: Item, severity: Severity) -> Iterator[Problem]:
    top, used = item.row["max_score"], sorted(item.scores)
    answered = {answer["score"] for answer in item.chosen}
    if len(used) == top + 1:
        if top > 1 and 0 not in answered:
            remedy = "If its ratings start at 1, give it a `scoring` like 1=0;2=1, and say whether omissions are wrong."
            yield item.problem("warning", "empty category", "Only missing responses score 0.", remedy)
        return
    empty = [score for score in range(top + 1) if score not in used]
    message = f"Nobody scores {', '.join(map(str, empty))} on its scale from 0 to {top}."
    if empty == [0]:
        remedy = f"If its codes start at 1, give it the `scoring` {';'.join(f'{code}={code - 1}' for code in used)}."
    elif used[-1] >= 6 and len(empty) > 1 and used[-1] - 1 in empty:
        remedy = f"If {used[-1]} stands for a missing response, list it under `omitted` or `not_reached`."
    else:
        collapse = [max(sum(score <= old for score in used) - 1, 0) for old in range(top + 1)]
        remedy = f"Join categories with a decision such as `collapse: {collapse}`."
    yield item.problem(severity, "empty category", message, remedy)


def _options(item: Item, thresholds: Thresholds) -> Iterator[Problem]:
    key = parse_key(item.row["key"])
    chosen = {answer["answer"].casefold(): answer["n"] for answer in item.chosen}
    kinds = {answer.isdecimal() for answer in chosen.keys() - {NO_MARK, OTHER}}
    if item.scores == {0} and kinds == {not key[0].isdecimal()}:
        message = f"Its key is {item.row['key']!r}, but its answers are {listing(chosen)}."
        yield item.problem("error", "likely wrong key", message, "Write the key as the answers are written.")
        return
    # Few persons may all miss a sound key, but `B,D` is no option at all.
    telling = item.statistics["n"] >= thresholds.responses or not options_of(key, 26)
    if item.scores == {0} and chosen and telling and not item.row.get("scoring"):
        message = f"Its key {item.row['key']!r} matches none of its answers {listing(chosen)}."
        remedy = "Correct the key, writing several right answers like B;D. If nobody was right, drop the item."
        yield item.problem("error", "likely wrong key", message, remedy)
        return
    options = options_of(key, item.row.get("n_options")) or _apparent_options(key, chosen)
    strays = [answer for answer in chosen if answer not in (*options, *key)]
    if options and strays and not item.row.get("scoring"):
        count = counted(sum(chosen[answer] for answer in strays), "response")
        message = f"{listing(strays)} is not one of its options, and scores 0 ({count})."
        remedy = "If it stands for a missing response, list it under `omitted`, `invalid` or `not_reached`."
        yield item.problem("warning", "unknown code", message, remedy)
    unused = [option.upper() for option in options if option not in chosen]
    if NO_MARK in chosen and unused == [str(len(options))]:
        return
    if unused and item.statistics["n"] >= thresholds.responses:
        yield item.problem("warning", "unused option", f"Nobody chose {listing(unused)}.", "Review the options.")


def _apparent_options(key: list[str], chosen: dict[str, int]) -> list[str]:
    """The run of answers from 1 or A up, across at most one gap at a time; none if most answers lie outside it."""
    possible = options_of(key, 9)
    given = [index for index, option in enumerate(possible) if option in chosen or option in key]
    ends = [index for index, later in zip(given, [*given[1:], 99], strict=False) if later - index > 2]
    options = possible[: ends[0] + 1] if ends else []
    return options if sum(chosen.get(option, 0) for option in options) > sum(chosen.values()) / 2 else []


def _discrimination(item: Item, thresholds: Thresholds) -> Iterator[Problem]:
    own = item.statistics["item_rest"]
    if own is None:
        return
    wrong = [answer for answer in item.chosen if answer["score"] == 0 and answer["correlation"] is not None]
    rival = max(wrong, key=lambda answer: answer["correlation"], default=None) if item.row.get("key") else None
    message = f"Its correlation with the rest of the test is {own:.2f}"
    if rival and rival["correlation"] * sqrt(item.statistics["n"]) > CLEAR:
        message += f", and that of the wrong option {rival['answer']} is {rival['correlation']:.2f}."
        if rival["correlation"] > own:
            remedy = f"Check the key; a decision `rekey: {rival['answer']}` changes it."
            yield item.problem("warning", "likely wrong key", message, remedy)
        else:
            yield item.problem("warning", "attractive distractor", message, "Check whether that option is right too.")
    elif own < thresholds.item_rest:
        suspect = "Check whether its scores run the wrong way" if own < 0 else "Review the item and its key or scoring"
        yield item.problem("warning", "weak item", f"{message}.", f"{suspect}; a decision can drop it.")
