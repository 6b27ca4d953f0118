"""The demonstration as an agency would collect it: letters, missing codes and a key."""

import numpy as np
import polars as pl

from eirm_core.assessment.demo.demonstration import Demonstration

OPTIONS = np.array(list("ABCD"))
OMITTED, NOT_REACHED, DOUBLE_MARK = "9", "8", "*"
OMITTING, DOUBLE_MARKING = 0.06, 0.005  # Shares of the wrong answers, so the true parameters still hold.
SLOW, MOST_UNREACHED = 0.1, 4  # The share of students who run out of time, and the items that they lose.
MISKEYED = 3  # Counted from 0.


def answer_sheets(test: Demonstration, seed: int) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The answers and the key, which is wrong for one item. Items with partial credit keep their marks."""
    random, names = np.random.default_rng([seed, 0]), test.items["item"].to_list()
    right, is_choice = random.integers(len(OPTIONS), size=len(names)), (test.items["max_score"] == 1).to_numpy()
    n_students = test.responses.height
    unreached = (random.random(n_students) < SLOW) * random.integers(1, MOST_UNREACHED + 1, n_students)
    columns = []
    for name, option, chosen in zip(names[::-1], right[::-1], is_choice[::-1], strict=True):
        score = test.responses[name]
        answer, given = _marks(score, option if chosen else None, random), score.is_not_null().to_numpy()
        answer[unreached > 0] = NOT_REACHED
        unreached -= given
        columns.append(pl.Series(name, answer).set(score.is_null(), None))
    right[MISKEYED] = (right[MISKEYED] + 1) % len(OPTIONS)
    key = pl.Series("key", OPTIONS[right]).set(pl.Series(~is_choice), None)
    return test.responses.with_columns(columns), test.items.select("item", key, "context")


def _marks(score: pl.Series, right: int | None, random: np.random.Generator) -> np.ndarray:
    points, chance = score.fill_null(0).to_numpy(), random.random(len(score))
    wrong, answer = points == 0, points.astype("U1")
    if right is not None:
        answer = OPTIONS[(right + wrong * random.integers(1, len(OPTIONS), len(score))) % len(OPTIONS)]
        answer[wrong & (chance > 1 - DOUBLE_MARKING)] = DOUBLE_MARK
    answer[wrong & (chance < OMITTING)] = OMITTED
    return answer
