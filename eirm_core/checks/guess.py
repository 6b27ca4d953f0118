"""A first guess at one column's row of the item table, from its value labels or else from its codes."""

import re
from collections.abc import Collection, Mapping

from eirm_core.data.items.dataset import KINDS
from eirm_core.data.items.rules import UNDECIDED

Row = dict[str, str | None]

_LABELLED_KINDS = {
    "not_reached": r"not reached",
    "not_given": r"not (administered|given|presented|applicable)|valid skip|missing by design",
    "omitted": r"omit|no (response|answer)|blank|skipped",
    "invalid": r"invalid|multiple|illegible",
}
_CREDITS = {"none": r"incorrect|no credit|wrong", "partial": r"partial", "full": r"correct|full credit"}
_CONVENTIONAL_KINDS = {"6": "not_reached", "7": "not_given", "8": "not_reached", "9": "omitted"}


def from_labels(codes: Collection[str], labels: Mapping[str, str], declared: Collection[str]) -> Row | None:
    """For an item whose labels star its key or name its credits. `declared` are the file's own missing codes."""
    missing, review = _missing_by_label(labels, declared)
    answers = {code: label for code, label in labels.items() if code not in missing}
    row: Row = {}
    if key := [code for code, label in answers.items() if label.strip().endswith("*") or label.startswith("*")]:
        row = {"key": ";".join(key), "max_score": "1", "scoring": _pairs({code: int(code in key) for code in answers})}
    elif answers and all(credits := [_first_match(label, _CREDITS) for label in answers.values()]):
        top = 2 if "partial" in credits and "full" in credits else 1
        points = {"none": 0, "partial": 1, "full": top}
        scores = {code: points[str(credit)] for code, credit in zip(answers, credits, strict=True)}
        row = {"max_score": str(top), "scoring": _pairs(scores)}
        if len({code[0] for code, credit in zip(answers, credits, strict=True) if credit == "partial"}) > 1:
            review.append("It may have several levels of partial credit, which all score 1 here.")
    else:
        return None
    if unlabelled := [code for code in codes if code not in labels and code not in missing]:
        review.append(f"The codes {', '.join(unlabelled)} have no label.")
    return row | _code_lists(missing) | {"review": " ".join(review) or None}


def from_codes(codes: Collection[str], labels: Mapping[str, str], declared: Collection[str]) -> Row | None:
    """For a column of small whole numbers or single letters."""
    missing, review = _missing_by_label(labels, declared)
    rest = [code for code in codes if code not in missing]
    if not all(re.fullmatch(r"[0-9]{1,2}|-[0-9]{1,2}|[a-z*]", code) for code in rest):
        return None
    guessed = _missing_by_convention(rest)
    if guessed:
        review.append(f"The kind of missing response is a guess for {', '.join(guessed)}.")
    answers = sorted((code for code in rest if code not in guessed), key=lambda code: (len(code), code))
    numbers = [int(code) for code in answers if code.isdecimal()]
    row: Row = {}
    if not answers:
        row = {"status": "empty"}
    elif len(numbers) == len(answers) and all(10 <= n < 40 or 70 <= n < 80 for n in numbers) and numbers[-1] >= 70:
        scores = {code: int(code[0]) % 7 for code in answers}
        row = {"max_score": str(max(*scores.values(), 1)), "scoring": _pairs(scores)}
        review.append("Read as two-digit codes, whose first digit is the score or 7 for none.")
    elif len(answers) > 11 or max(numbers, default=0) > 10:
        return None
    elif len(numbers) == len(answers) and (numbers[-1] <= 1 or (numbers[0] == 0 and numbers[-1] == 2)):
        row = {"max_score": str(max(numbers[-1], 1))}
    else:
        row = {"key": UNDECIDED}
        shown = ", ".join(answers).upper()
        review.append(f"Its answers are {shown}. Give the key; if they are ratings, clear it and give a scoring.")
    return row | _code_lists(missing | guessed) | {"review": " ".join(review) or None}


def _missing_by_label(labels: Mapping[str, str], declared: Collection[str]) -> tuple[dict[str, str], list[str]]:
    missing = {code: kind for code, label in labels.items() if (kind := _first_match(label, _LABELLED_KINDS))}
    unnamed = [code for code in declared if code not in missing]
    review = [f"The file declares {', '.join(unnamed)} missing; that they are omissions is a guess."] if unnamed else []
    return missing | dict.fromkeys(unnamed, "omitted"), review


def _missing_by_convention(codes: Collection[str]) -> dict[str, str]:
    """6 to 9 where no code just below them suggests a long scale, 96 to 99, negative codes and a star."""
    long_scale = "6" in codes and "5" in codes
    guessed = {}
    for code in sorted(codes):
        if code == "*" or code.startswith("-"):
            guessed[code] = "invalid" if code == "*" else "omitted"
        elif re.fullmatch("9[6-9]", code) or (code in _CONVENTIONAL_KINDS and not long_scale):
            guessed[code] = _CONVENTIONAL_KINDS[code[-1]]
    return guessed


def _first_match(label: str, patterns: Mapping[str, str]) -> str | None:
    return next((name for name, pattern in patterns.items() if re.search(pattern, label, re.IGNORECASE)), None)


def _pairs(scores: Mapping[str, int]) -> str:
    return ";".join(f"{code}={score}" for code, score in scores.items())


def _code_lists(missing: Mapping[str, str]) -> Row:
    return {kind: ";".join(code for code in missing if missing[code] == kind) or None for kind in KINDS}
