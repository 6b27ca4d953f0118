"""Classical statistics, unweighted, from the sums."""

import numpy as np
import polars as pl

from eirm_core.checks.kernels import COUNT, OUTCOME, REST, REST_SQUARED, RESTED
from eirm_core.checks.sums import CheckSums, FormSums
from eirm_core.data.files.limits import FEWEST_DESCRIBED
from eirm_core.data.items.dataset import KINDS, Dataset, MissingRules
from eirm_core.data.items.rules import FIRST_CELL, options_of, parse_key

_KIND_NAMES = {outcome: kind for kind, outcome in KINDS.items()}


def answer_sums(sums: CheckSums, dataset: Dataset, rules: MissingRules) -> pl.DataFrame:
    """A row for each answer that was given, and each option that was not. `score` is null where it is left out."""
    listed = sums.answers[..., COUNT] > 0
    names = dataset.items["item"].to_list()
    for row, item in enumerate(dataset.items.iter_rows(named=True)):
        if item.get("key") and (answers := dataset.answers.get(item["item"])):
            offered = {*options_of(key := parse_key(item["key"]), item.get("n_options")), *key}
            listed[row, [cell - FIRST_CELL for cell, answer in enumerate(answers) if answer in offered]] = True
    rows, cells = np.nonzero(listed)
    own, cells = sums.answers[rows, cells], cells + FIRST_CELL
    outcome = np.round(own[:, OUTCOME] / own[:, COUNT].clip(1)).astype(np.int8)
    score = pl.Series(rules.apply(outcome), dtype=pl.Int64)
    labels = [_label(dataset.answers.get(names[row]), int(cell)) for row, cell in zip(rows, cells, strict=True)]
    table = pl.DataFrame(
        {
            "row": rows,
            "item": pl.Series(names).gather(rows),
            "answer": pl.Series(labels, dtype=pl.String),
            "cell": cells,
            "score": score.set((score < 0) | pl.Series(own[:, COUNT] == 0), None),
            "n": own[:, COUNT].astype(np.int64),
            "rested": own[:, RESTED],
            "rest": own[:, REST],
            "rest_squared": own[:, REST_SQUARED],
        }
    )
    return table.sort("row", pl.col("cell") < 0, pl.col("cell").abs())


def item_table(answers: pl.DataFrame, dataset: Dataset) -> pl.DataFrame:
    n, score, cell = pl.col("n"), pl.col("score"), pl.col("cell")
    table = answers.group_by("item").agg(
        n_given=n.sum(),
        n=n.filter(score.is_not_null()).sum(),
        points=(n * score).sum(),
        item_rest=_correlation(score),
        **{kind: n.filter(cell == KINDS[kind]).sum() / n.sum() for kind in ("omitted", "invalid", "not_reached")},
    )
    table = dataset.items.select("item", "max_score").join(table, "item", "left", maintain_order="left")
    return table.select(
        "item",
        "max_score",
        pl.col("n_given", "n").fill_null(0),
        (pl.col("points") / n).alias("mean"),
        (pl.col("points") / n / pl.col("max_score")).alias("proportion_correct"),
        "item_rest",
        "omitted",
        "invalid",
        "not_reached",
    ).fill_nan(None)


def distractor_table(answers: pl.DataFrame) -> pl.DataFrame:
    """`correlation` is between giving this answer and the rest, among those whose answer is scored."""
    scored = pl.col("score").is_not_null()
    n, rest, squares = (pl.col(name).filter(scored).sum().over("item") for name in ("rested", "rest", "rest_squared"))
    share = pl.col("rested") / n
    correlation = _ratio(pl.col("rest") / n - share * rest / n, share * (1 - share), squares / n - (rest / n) ** 2)
    return answers.select(
        "item",
        "answer",
        "score",
        "n",
        share=pl.col("n") / pl.col("n").sum().over("item"),
        mean_rest=pl.col("rest") / pl.col("rested"),
        correlation=pl.when(scored).then(correlation),
    ).fill_nan(None)


def booklet_table(sums: CheckSums, fewest: int) -> pl.DataFrame:
    """Alpha needs one set of items: a named booklet's most common one, or else each set that enough persons had."""
    forms = sorted(sums.forms.items(), key=lambda entry: (-entry[1].n_persons, entry[0][1]))
    if sums.booklets:
        commonest = {name: form for (name, _), form in reversed(forms)}
        names = sorted(commonest, key=lambda name: (len(name or "") if (name or "").isdecimal() else 99, name or ""))
        chosen = [(name, sums.booklets[name], commonest[name]) for name in names]
    else:
        common = [form for rank, (_, form) in enumerate(forms) if form.n_persons >= fewest or rank == 0]
        chosen = [(f"form {rank}", form.n_persons, form) for rank, form in enumerate(common, 1)]
    schema = {"booklet": pl.String, "n_persons": pl.Int64, "n_alike": pl.Int64, "n_items": pl.Int64}
    schema |= dict.fromkeys(("mean", "sd", "alpha"), pl.Float64)
    table = pl.DataFrame([(name, n, *_reliability(form)) for name, n, form in chosen], schema, orient="row")
    return table.with_columns(pl.when(pl.col("n_alike") >= FEWEST_DESCRIBED).then(pl.col("mean", "sd", "alpha")))


def _reliability(form: FormSums) -> tuple[int, int, float, float | None, float | None]:
    n, (total_squared, scores_squared), means = form.n_persons, form.sums[:2], form.sums[2:] / form.n_persons
    k, variance = len(means), max(total_squared / n - means.sum() ** 2, 0)
    alpha = k / (k - 1) * (1 - (scores_squared / n - means @ means) / variance) if k > 1 and variance > 1e-9 else None
    return n, k, means.sum(), (variance * n / (n - 1)) ** 0.5 if n > 1 else None, alpha


def _correlation(score: pl.Expr) -> pl.Expr:
    def mean(total: pl.Expr) -> pl.Expr:
        return total.filter(score.is_not_null()).sum() / pl.col("rested").filter(score.is_not_null()).sum()

    x, rest = mean(pl.col("rested") * score), mean(pl.col("rest"))
    variances = mean(pl.col("rested") * score**2) - x**2, mean(pl.col("rest_squared")) - rest**2
    return _ratio(mean(pl.col("rest") * score) - x * rest, *variances)


def _ratio(covariance: pl.Expr, first: pl.Expr, second: pl.Expr) -> pl.Expr:
    return pl.when((first > 1e-12) & (second > 1e-12)).then(covariance / (first * second).sqrt())


def _label(answers: tuple[str, ...] | None, cell: int) -> str:
    if cell < 0:
        return _KIND_NAMES[cell].replace("_", " ")
    answer = answers[cell] if answers else str(cell)
    return answer.upper() if len(answer) == 1 else answer
