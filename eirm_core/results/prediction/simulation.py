"""New responses from a fit, written the way the data write them."""

from collections.abc import Sequence
from functools import partial
from numbers import Integral
from typing import NamedTuple

import numpy as np
import polars as pl

from eirm_core import keyed_random
from eirm_core.data.files.columns import as_text
from eirm_core.data.files.text import as_code
from eirm_core.data.items import marking
from eirm_core.data.items.dataset import NOT_GIVEN
from eirm_core.data.items.rules import Rule
from eirm_core.data.readers.table import ROW
from eirm_core.engine import Threads
from eirm_core.errors import InputError
from eirm_core.results.new_data.applying import apply, chosen_levels, known_effects
from eirm_core.results.new_data.new_data import NewData
from eirm_core.results.prediction.prediction import predictors, probabilities
from eirm_core.results.record.record import FitRecord
from eirm_core.results.record.saved_model import LevelCovariance


class Column(NamedTuple):
    """A column of responses, as it was given if it was. `item` has each row's place among the `rules`."""

    name: str
    answers: pl.Series | None
    rules: list[Rule]
    item: np.ndarray


class Simulator:
    """Draws a score for each case that was given, and -1 for the others."""

    def __init__(self, fit: FitRecord, new: NewData, effects: bool | str | Sequence[str] = True) -> None:
        self.fit, self.new, self.levels = fit, new, chosen_levels(fit, effects)
        if not isinstance(effects, bool) and fit.id in self.levels:
            raise InputError(f"Persons are always drawn anew. Take '{fit.id}' out of `effects`.")
        self.applied, self.repeat = apply(fit, new, Threads()), _repeats(new)
        self.cases = np.flatnonzero(np.stack([_given(column, new.frame.height) for column in _columns(new)]).T)

    def scores(self, seed: int) -> np.ndarray:
        new, applied, ids = self.new, self.applied, self.new.persons[self.fit.id].to_list()
        drawn = partial(_unit_effects, self.fit, self.levels, seed)
        values = applied.values(drawn)
        z = keyed_random.normal(keyed_random.keys(seed, "person", ids), values.n_dimensions)
        theta = applied.prior_means(values, drawn) + np.einsum("nde,ne->nd", values.factors[applied.stratum], z)
        of_person, of_item = (
            keyed_random.keys(seed, "response", ids),
            keyed_random.keys(seed, "item", new.items.frame["item"]),
        )
        scores = np.full(len(new.item), -1, np.int8)
        for cases, family, eta in predictors(applied, values, theta, self.cases):
            chance = keyed_random.uniform(of_person[new.person[cases]] ^ of_item[new.item[cases]], self.repeat[cases])
            scores[cases] = (probabilities(family, eta)[:-1].cumsum(0) < chance).sum(0)
        return scores


def simulate(fit: FitRecord, new: NewData, seed: int, effects: bool | str | Sequence[str]) -> pl.DataFrame:
    if not isinstance(seed, Integral):
        raise InputError(f"The seed must be a whole number, not {seed!r}.")
    scores = Simulator(fit, new, effects).scores(seed)
    by_column = scores[None] if new.layout.response else scores.reshape(new.persons.height, -1).T
    width = int(new.items.frame["max_score"].to_numpy().max()) + 1
    written = [_written(column, own, width) for column, own in zip(_columns(new), by_column, strict=True)]
    columns = {column.name: column for column in (*new.frame.drop(ROW), *new.answers, *written)}
    return pl.DataFrame([columns[name] for name in dict.fromkeys([*new.columns, *columns])])


def _unit_effects(fit: FitRecord, levels: set[str], seed: int, block: LevelCovariance, labels: list[str]) -> np.ndarray:
    key = keyed_random.keys(seed, "\0".join([block.level, *block.terms]), labels)
    drawn = keyed_random.normal(key, len(block.terms)) @ np.transpose(block.factor)
    known = known_effects(fit, block, labels)
    return np.where(np.isnan(known), drawn, known) if block.level in levels else drawn


def _repeats(new: NewData) -> np.ndarray:
    """Numbers a person's cases of one item by their other columns, and not by where they stand."""
    pairs = pl.Series(ROW, new.person * (new.items.frame.height + 1) + new.item) if new.layout.response else None
    if pairs is None or pairs.n_unique() == len(pairs):
        return np.broadcast_to(0, len(new.item))
    others = sorted(set(new.frame.columns) - {ROW})
    others = [name for name in others if not (new.frame[name].dtype.is_nested() or new.frame[name].dtype == pl.Object)]
    rank = pl.int_range(pl.len()).over(ROW, order_by=[*sorted(new.own), *sorted(set(others) - set(new.own))])
    return new.frame.with_columns(pairs).select(rank).to_series().to_numpy()


def _columns(new: NewData) -> list[Column]:
    rules, answers = new.items.table.rules, new.answers.to_dict() if new.has_responses else {}
    if response := new.layout.response:
        return [Column(response, answers.get(response), [rules[item] for item in new.items.frame["item"]], new.item)]
    return [Column(item, answers.get(item), [rules[item]], np.zeros(1, int)) for item in new.items.chosen]


def _given(column: Column, n_rows: int) -> np.ndarray:
    if column.answers is None:
        return np.broadcast_to(column.item >= 0, n_rows)
    codes, position = marking.distinct(column.answers)
    is_given = np.array([[rule.cell(code) != NOT_GIVEN for code in codes] for rule in column.rules])
    return is_given[column.item, position] & (column.item >= 0)


def _written(column: Column, scores: np.ndarray, width: int) -> pl.Series:
    """The column with an answer that earns each score below `width`. Where none was drawn, it stays as it was."""
    name, old, rules, item = column
    old = pl.Series(name, dtype=pl.Int8).extend_constant(None, len(scores)) if old is None else old
    distinct = old.unique().sort()
    spelling = dict(zip(map(as_code, distinct), as_text(distinct), strict=True))
    answers = pl.Series([answer for rule in rules for answer in _answers(rule, spelling, width)], dtype=pl.String)
    typed = answers == "true" if old.dtype == pl.Boolean else answers.cast(old.dtype, strict=False)
    kept, place = pl.Series(scores < 0), np.where(scores < 0, 0, item * width + scores).astype(np.uint32)
    if typed.null_count() > answers.null_count() and (typed.is_null().gather(place) & ~kept).any():
        old, typed = as_text(old), answers
    return old.zip_with(kept, typed.gather(place))


def _answers(rule: Rule, spelling: dict[str | None, str], width: int) -> list[str | None]:
    """For each score, an answer that earns it; if possible one that the data have, in their spelling."""
    codes = rule.answers or tuple(map(str, range(len(rule.scores))))
    usable = [(code, score) for code, score in zip(codes, rule.scores, strict=True) if rule.cells.get(code, 0) >= 0]
    first = {score: code for code, score in sorted(usable, key=lambda pair: pair[0] not in spelling)[::-1]}
    return [spelling.get(first[score], first[score]) if score in first else None for score in range(width)]
