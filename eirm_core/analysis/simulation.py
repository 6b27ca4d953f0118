"""New responses from a fit, written the way the data write them."""

from collections.abc import Sequence
from functools import partial
from numbers import Integral

import numpy as np
import polars as pl

from eirm_core.analysis import keyed
from eirm_core.analysis.applying import apply, chosen_levels, known_effects
from eirm_core.analysis.prediction import predictors, probabilities
from eirm_core.data.columns import as_text
from eirm_core.data.dataset import NOT_GIVEN
from eirm_core.data.readers.table import ROW
from eirm_core.data.rules import Rule
from eirm_core.data.text import as_code
from eirm_core.engine import Threads
from eirm_core.errors import InputError
from eirm_core.model.frozen import Spread
from eirm_core.model.new_data import NewData
from eirm_core.results.fit import Fit


def simulate(fit: Fit, new: NewData, seed: int, effects: bool | str | Sequence[str]) -> pl.DataFrame:
    if not isinstance(seed, Integral):
        raise InputError(f"The seed must be a whole number, not {seed!r}.")
    if not isinstance(effects, bool) and fit.id in chosen_levels(fit, effects):
        raise InputError(f"Persons are always drawn anew. Take '{fit.id}' out of `effects`.")
    applied, ids = apply(fit, new, Threads()), new.persons[fit.id]
    drawn = partial(_unit_effects, fit, chosen_levels(fit, effects), seed)
    values = applied.values(drawn)
    z = keyed.normal(keyed.keys(seed, "person", ids), values.n_dimensions)
    theta = applied.prior_means(values, drawn) + (values.factors[applied.stratum] @ z[..., None])[..., 0]
    of_person, of_item = keyed.keys(seed, "response", ids), keyed.keys(seed, "item", new.items.frame["item"])
    repeat, scores = _repeats(new), np.full(len(new.item), -1, np.int8)
    for cases, family, eta in predictors(applied, values, theta):
        chance = keyed.uniform(of_person[new.person[cases]] ^ of_item[new.item[cases]], repeat[cases])
        scores[cases] = (probabilities(family, eta)[:-1].cumsum(0) < chance).sum(0)
    frame = new.frame.drop(ROW).hstack(new.answers.get_columns()).with_columns(_response_columns(new, scores))
    return frame.select(list(dict.fromkeys([*new.columns, *frame.columns])))


def _unit_effects(fit: Fit, levels: set[str], seed: int, spread: Spread, labels: list[str]) -> np.ndarray:
    key = keyed.keys(seed, "\0".join([spread.level, *spread.terms]), labels)
    drawn = keyed.normal(key, len(spread.terms)) @ np.transpose(spread.factor)
    known = known_effects(fit, spread, labels)
    return np.where(np.isnan(known), drawn, known) if spread.level in levels else drawn


def _repeats(new: NewData) -> np.ndarray:
    """Numbers a person's cases of one item by their other columns, and not by where they stand."""
    pairs = pl.Series(ROW, new.person * (new.items.frame.height + 1) + new.item) if new.layout.response else None
    if pairs is None or pairs.n_unique() == len(pairs):
        return np.broadcast_to(0, len(new.item))
    others = sorted(set(new.frame.columns) - {ROW})
    others = [name for name in others if not (new.frame[name].dtype.is_nested() or new.frame[name].dtype == pl.Object)]
    rank = pl.int_range(pl.len()).over(ROW, order_by=[*sorted(new.own), *sorted(set(others) - set(new.own))])
    return new.frame.with_columns(pairs).select(rank).to_series().to_numpy()


def _response_columns(new: NewData, scores: np.ndarray) -> list[pl.Series]:
    rules = [new.items.table.rules[item] for item in new.items.frame["item"]]
    if response := new.layout.response:
        return [_written(new, response, rules, new.item, scores)]
    by_item = scores.reshape(new.persons.height, -1).T
    return [
        _written(new, item, [new.items.table.rules[item]], np.zeros(len(own), int), own)
        for item, own in zip(new.items.chosen, by_item, strict=True)
    ]


def _written(new: NewData, name: str, rules: list[Rule], item: np.ndarray, scores: np.ndarray) -> pl.Series:
    """The column with an answer that earns each score. What was not given, or not calibrated, stays as it was."""
    given = name in new.answers and new.has_responses
    old = new.answers[name] if given else pl.Series(name, dtype=pl.Int8).extend_constant(None, len(item))
    distinct = old.unique().sort()
    spelling = dict(zip(map(as_code, distinct), as_text(distinct), strict=True))
    width = int(new.items.frame["max_score"].to_numpy().max()) + 1
    answers = pl.Series([answer for rule in rules for answer in _answers(rule, spelling, width)], dtype=pl.String)
    kept = item < 0
    if given:
        is_absent = np.array([[rule.cell(as_code(value)) == NOT_GIVEN for value in distinct] for rule in rules])
        position = old.replace_strict(distinct, range(len(distinct)), return_dtype=pl.Int64).to_numpy()
        kept = kept | is_absent[item, position]
    drawn = answers.gather(np.where(kept, 0, item * width + scores))
    column = as_text(old).zip_with(pl.Series(kept), drawn).alias(name)
    typed = column == "true" if old.dtype == pl.Boolean else column.cast(old.dtype, strict=False)
    return typed if typed.null_count() == column.null_count() else column


def _answers(rule: Rule, spelling: dict[str | None, str], width: int) -> list[str | None]:
    """For each score, an answer that earns it; if possible one that the data have, in their spelling."""
    codes = rule.answers or tuple(map(str, range(len(rule.scores))))
    usable = [(code, score) for code, score in zip(codes, rule.scores, strict=True) if rule.cells.get(code, 0) >= 0]
    first = {score: code for code, score in sorted(usable, key=lambda pair: pair[0] not in spelling)[::-1]}
    return [spelling.get(first[score], first[score]) if score in first else None for score in range(width)]
