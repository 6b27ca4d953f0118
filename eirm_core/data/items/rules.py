"""One item's row of the item table, as a rule from raw answers to scores.

A response is kept as a cell of one byte: negative for a kind of missing, or else a position in the rule's `scores`.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from string import ascii_lowercase
from typing import Any

import numpy as np

from eirm_core.data.files.layout import Layout
from eirm_core.data.files.limits import MAX_CODES, MAX_SCORE
from eirm_core.data.files.text import as_code, as_count, code_range, codes_in
from eirm_core.data.items.dataset import KINDS, NOT_GIVEN, NOT_REACHED

Row = dict[str, Any]  # of the item table

BLANK = "blank"  # the word that stands for an empty cell in a list of codes
OTHER = "(other)"
NO_MARK = "0"  # as scanners write it; beside options from 1 or A up, it is wrong unless it is listed as missing
UNDECIDED = "?"  # the key of a drafted item
FIRST_CELL = NOT_REACHED
ALL_CELLS = np.arange(FIRST_CELL, MAX_CODES + 1, dtype=np.int8)

# A key does not say what the wrong answers are. These are told apart for the distractor table, and the rest are OTHER.
_USUAL_ANSWERS = (*map(str, (*range(40), 77, 88, *range(90, 100))), *ascii_lowercase, "*")


class BadRule(Exception):
    """Carries a message and a remedy; the item table adds the place."""


@dataclass(frozen=True)
class Rule:
    """
    cells     : the cell for each known code; the code None is an empty cell
    scores    : the score of each cell from 0 up
    answers   : the raw answer of each cell; empty if the item's column holds scores
    max_score : None if the data decide it
    """

    item: str
    cells: Mapping[str | None, int]
    scores: tuple[int, ...]
    answers: tuple[str, ...]
    max_score: int | None

    def cell(self, code: str | None) -> int | None:
        """None for a code that the rule does not know."""
        if code in self.cells:
            return self.cells[code]
        if self.answers:
            return len(self.answers) - 1 if self.answers[-1] == OTHER else None
        score = as_count(code)
        return score if score is not None and score < len(self.scores) else None

    def is_plain_up_to(self, highest: int) -> bool:
        """Whether whole numbers from 0 to `highest`, and nulls, are their own cells."""
        if self.answers or highest >= len(self.scores) or self.cells[None] != NOT_GIVEN:
            return False
        return self.cells.keys().isdisjoint(map(str, range(highest + 1)))


_SCORES = tuple(range(MAX_SCORE + 1))


def outcome_table(rules: Sequence[Rule]) -> np.ndarray:
    """(n_items, n_cells) int8; the outcome of an item's cell is in column `cell - FIRST_CELL`."""
    table = np.tile(ALL_CELLS, (len(rules), 1))
    for row, rule in zip(table, rules, strict=True):
        if rule.scores != _SCORES[: len(rule.scores)]:
            row[-FIRST_CELL : len(rule.scores) - FIRST_CELL] = rule.scores
    return table


def parse_rule(row: Mapping[str, Any], layout: Layout, labels: Sequence[str] = ()) -> Rule:
    """`labels` score an item that has neither key nor scoring."""
    stated = None if row.get("max_score") is None else _score(row["max_score"], "max_score")
    if row.get("scoring") is not None:
        rule = _mapped(row["item"], parse_scoring(row["scoring"]), stated)
    elif row.get("key") is not None:
        rule = _keyed(row["item"], parse_key(row["key"]), row.get("n_options"), stated)
    elif labels:
        rule = _mapped(row["item"], {label: score for score, label in enumerate(labels)}, stated)
    else:
        rule = Rule(row["item"], {}, _SCORES if stated is None else _SCORES[: stated + 1], (), stated)
    if row.get("collapse") is not None:
        rule = _collapsed(rule, [_score(score, "collapse") for score in re.split(r"[;,|\s]+", row["collapse"])])
    known: dict[str | None, int] = {answer: cell for cell, answer in enumerate(rule.answers)}
    missing = _missing_codes(row, layout, rule)
    if BLANK in rule.answers and row.get("scoring") is not None and None not in missing:
        remedy = "List blank under `omitted`, which counts as wrong, or under `not_given`."
        raise BadRule("Its scoring has 'blank', but an empty cell is a missing response and has no score.", remedy)
    return replace(rule, cells={None: NOT_GIVEN, **known, **missing})


def parse_key(text: str) -> list[str]:
    if text == UNDECIDED:
        raise BadRule(
            "Its key is still to be filled in.", "Give the right answer, or clear the key if these are scores."
        )
    key = list(dict.fromkeys(code for part in re.split("[;|]", text) if (code := as_code(part))))
    if not key or len(key) + len(_USUAL_ANSWERS) >= MAX_CODES:
        raise BadRule(f"Its key {text!r} is not a short list of answers.", "Write it like B, or like B;D.")
    return key


def options_of(key: list[str], n_options: object) -> list[str]:
    """1, 2, ... or a, b, ..., as the key is written; none if their number is not given or the key is neither."""
    count = as_count(n_options) or 0
    if not 1 < count <= len(ascii_lowercase):
        return []
    if all(answer.isdecimal() and len(answer) <= len(str(count)) for answer in key):
        return [str(option) for option in range(1, count + 1)]
    return list(ascii_lowercase[:count]) if set(key) <= set(ascii_lowercase) else []


def parse_scoring(text: str) -> dict[str, int]:
    scoring: dict[str, int] = {}
    separators = "[;|]" if re.search("[;|]", text) or text.count("=") == 1 else ","
    for pair in filter(str.strip, re.split(separators, text)):
        left, _, right = pair.rpartition("=")
        if not (written := as_code(left)) or "=" in left:
            raise BadRule(
                f"Its scoring has {pair.strip()!r} for a code and a score.", "Write it like 10=1;20=2;70-79=0."
            )
        score = _score(right, "scoring")
        # 1914-1918 is an answer, not a range of codes.
        for code in [written] if re.search("[0-9]{4}", written) else code_range(written) or [written]:
            if scoring.setdefault(code, score) != score:
                raise BadRule(f"Its scoring gives code {code!r} two scores.", "Keep one.")
    return scoring


def _score(text: str, column: str) -> int:
    score = as_count(text)
    if score is None or score > MAX_SCORE:
        raise BadRule(
            f"Its {column} has {text.strip()!r} for a score.", f"Scores are whole numbers from 0 to {MAX_SCORE}."
        )
    return score


def _mapped(item: str, scoring: dict[str, int], stated: int | None) -> Rule:
    if not 0 < len(scoring) <= MAX_CODES or max(scoring.values()) > MAX_SCORE:
        message = f"It has {len(scoring):,} codes; the limits are {MAX_CODES} codes and a score of {MAX_SCORE}."
        raise BadRule(message, "Check that its column holds responses.")
    if scoring.get(OTHER):
        raise BadRule(f"The answer {OTHER} stands for all wrong ones, and cannot earn a score.", "Recode it.")
    top = max(scoring.values())
    if stated is not None and top > stated:
        raise BadRule(f"Its scores go up to {top}, but its max_score is {stated}.", "Correct one of the two.")
    cells: dict[str | None, int] = {code: cell for cell, code in enumerate(scoring)}
    return Rule(item, cells, tuple(scoring.values()), tuple(scoring), stated or top)


def _keyed(item: str, key: list[str], n_options: object, stated: int | None) -> Rule:
    if stated not in (None, 1):
        raise BadRule(f"It has a key, which scores 0 or 1, but its max_score is {stated}.", "Give it a `scoring`.")
    options = options_of(key, n_options)
    if not options:
        return _mapped(item, {answer: int(answer in key) for answer in (*_USUAL_ANSWERS, *key, OTHER)}, 1)
    if not set(key) <= {*options, NO_MARK}:
        raise BadRule(f"Its key is not one of its {len(options)} options.", "Correct the `key` or `n_options`.")
    rule = _mapped(item, {answer: int(answer in key) for answer in (*options, NO_MARK)}, 1)
    return replace(rule, cells={code: cell for code, cell in rule.cells.items() if code in (*options, *key)})


def _collapsed(rule: Rule, new: list[int]) -> Rule:
    if rule.max_score not in (None, len(new) - 1) or len(new) > len(_SCORES) or set(new) != set(range(max(new) + 1)):
        remedy = "Give a new score for each old one from 0 up, leaving no gap, like 0;0;1;2."
        raise BadRule(f"Its collapse {';'.join(map(str, new))} does not fit its scores.", remedy)
    old = rule.scores if rule.answers else range(len(new))
    return replace(rule, scores=tuple(new[score] for score in old), max_score=max(new))


def _missing_codes(row: Mapping[str, Any], layout: Layout, rule: Rule) -> dict[str | None, int]:
    """The item's own codes win over the layout's, which yield to any code that the item scores."""
    own = {kind: _code_list(row[kind], kind) for kind in KINDS if row.get(kind) is not None}
    shared = {kind: _shared_codes(getattr(layout, kind), kind) for kind in KINDS if kind not in own}
    cells: dict[str | None, int] = {}
    for codes, is_own in ((shared, False), (own, True)):
        taken: dict[str | None, str] = {}
        for kind, code in ((key, None if entry == BLANK else entry) for key in codes for entry in codes[key]):
            if taken.setdefault(code, kind) != kind:
                raise BadRule(f"Code {code or BLANK!r} is both {taken[code]} and {kind}.", "Keep it as one kind.")
            if not _is_scored(rule, code):
                cells[code] = KINDS[kind]
            elif is_own:
                raise BadRule(f"Code {code!r} is {kind}, but also has a score.", "Keep it as one of the two.")
    return cells


def _is_scored(rule: Rule, code: str | None) -> bool:
    cell = rule.cell(code)
    if cell is None or rule.max_score is None:
        return False
    return rule.scores[cell] > 0 if OTHER in rule.answers else True


def _shared_codes(entries: Sequence[object], kind: str) -> list[str | None]:
    """In YAML, `omitted: 8,9` is one piece of text."""
    return [
        code
        for entry in entries
        for code in (_code_list(str(entry), kind) if re.fullmatch(r"\d+,\d+|.*;.*", str(entry)) else codes_in(entry))
    ]


def _code_list(text: str, column: str) -> list[str | None]:
    if re.fullmatch(r"\d+,0+", text):
        raise BadRule(f"Its {column} code {text!r} could be one number or two.", "Separate codes with semicolons.")
    return [code for part in re.split("[;,|]", text) if part.strip() for code in codes_in(part)]
