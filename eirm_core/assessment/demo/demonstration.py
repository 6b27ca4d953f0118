"""A simulated national test whose true parameters are known."""

from dataclasses import dataclass
from itertools import combinations

import numpy as np
import polars as pl

N_BLOCKS = 4
STUDENTS_PER_SCHOOL = 30
SCHOOL_SD = 0.45
STUDENT_SD = 0.8
SES_EFFECT = 0.4  # With the two above, ability has a variance of 1.
SPORT_ADVANTAGE = 0.8  # Logits, for boys on items that are set in sport.
LATEST = 2026
LANGUAGES = {"majority": 0.72, "minority": 0.25, "sign": 0.01, None: 0.02}
# Items are counted from 0. One was reworded for the latest cycle, one became wordy in it, and one leaked.
REWORDED, WORDY, LEAKED = 5, 7, 10
PLANTED = 1.0  # Logits.


@dataclass(frozen=True)
class Demonstration:
    """`truth` has each item's `a` and its steps `b1` and `b2`, for the logit a(theta - b)."""

    responses: pl.DataFrame
    items: pl.DataFrame
    truth: pl.DataFrame


def simulate_test(n_students: int = 6000, n_items: int = 40, seed: int = 1, cycle: int = LATEST) -> Demonstration:
    """Students in schools take two of four blocks. One item in five has partial credit (GPCM); the rest are 2PL."""
    random = np.random.default_rng(seed)
    items = _items(n_items, random)
    random = np.random.default_rng([seed, cycle])
    students = _students(n_students, random)
    rows = enumerate(items.iter_rows(named=True))
    answers = [_answers(item, _advantage(number, item, students, cycle), students, random) for number, item in rows]
    return Demonstration(
        responses=students.drop("theta").with_columns(answers),
        items=items.select("item", "max_score", "block", "context"),
        truth=items.select("item", "a", "b1", "b2"),
    )


def _items(n_items: int, random: np.random.Generator) -> pl.DataFrame:
    number = np.arange(n_items)
    partial_credit = number % 5 == 4
    difficulty = random.normal(0, 0.9, n_items).clip(-2, 2)
    return pl.DataFrame(
        {
            "item": [f"M{n + 1:0{len(str(n_items))}}" for n in number],
            "max_score": 1 + partial_credit,
            "block": 1 + number * N_BLOCKS // n_items,
            "context": np.where(number % 10 == 2, "sport", "general"),
            "a": random.lognormal(0.1, 0.25, n_items).round(3),
            "b1": (difficulty - 0.5 * partial_credit).round(3),
            "b2": pl.Series(np.where(partial_credit, difficulty + 0.5, np.nan).round(3), nan_to_null=True),
        }
    )


def _students(n_students: int, random: np.random.Generator) -> pl.DataFrame:
    number = np.arange(n_students)
    school = number // STUDENTS_PER_SCHOOL
    ses = random.normal(size=n_students).round(2)
    school_effect = random.normal(0, SCHOOL_SD, school[-1] + 1)
    language = random.choice(len(LANGUAGES), n_students, p=list(LANGUAGES.values()))
    return pl.DataFrame(
        {
            "student": number + 1,
            "school": school + 1,
            "gender": random.choice(["boy", "girl"], n_students),
            "language": pl.Series(list(LANGUAGES)).gather(language),
            "ses": ses,
            "booklet": 1 + number % len(_booklets()),
            "theta": SES_EFFECT * ses + school_effect[school] + random.normal(0, STUDENT_SD, n_students),
        }
    )


def _booklets() -> np.ndarray:
    return np.array(list(combinations(range(1, N_BLOCKS + 1), 2)))


def _advantage(number: int, item: dict, students: pl.DataFrame, cycle: int) -> np.ndarray:
    """In logits, over the item's true parameters, which are those of the latest cycle."""
    boy, minority = (students["gender"] == "boy").to_numpy(), students["language"].eq_missing("minority").to_numpy()
    harder = minority * (number == (WORDY if cycle == LATEST else REWORDED)) + (number == LEAKED and cycle < LATEST)
    return SPORT_ADVANTAGE * (item["context"] == "sport") * boy - PLANTED * harder


def _answers(item: dict, advantage: np.ndarray, students: pl.DataFrame, random: np.random.Generator) -> pl.Series:
    steps = np.array([item["b1"], item["b2"]][: item["max_score"]])
    logits = item["a"] * (students["theta"].to_numpy()[:, None] - steps) + advantage[:, None]
    log_odds = np.pad(logits.cumsum(axis=1), ((0, 0), (1, 0)))
    # The largest of the log odds plus Gumbel noise is a draw from the categories.
    score = (log_odds + random.gumbel(size=log_odds.shape)).argmax(axis=1)
    given = (_booklets() == item["block"]).any(axis=1)[students["booklet"].to_numpy() - 1]
    return pl.Series(item["item"], np.where(given, score, np.nan), nan_to_null=True).cast(pl.Int8)
