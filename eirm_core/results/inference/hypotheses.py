"""Linear hypotheses about a fit's parameters, from the ways that users write them."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from fnmatch import fnmatchcase
from glob import escape

import numpy as np
import polars as pl

from eirm_core.errors import InputError
from eirm_core.model.parameters import sides

Written = str | Mapping[str, float] | np.ndarray

_LEVEL = re.compile(r"\[.*?\](?=:|$)")
_NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?"


@dataclass(frozen=True)
class Hypothesis:
    """weights (k, n_parameters) @ parameters = value (k,)."""

    label: str
    weights: np.ndarray
    value: np.ndarray


class Hypotheses:
    def __init__(self, parameters: pl.DataFrame) -> None:
        self.names: list[str] = parameters["term"].to_list()
        self.is_variance = (parameters["side"] == sides.VARIANCE).to_numpy()
        self.terms = [term_of(name) for name in self.names]

    def each_term(self) -> list[Hypothesis]:
        terms = np.array(self.terms)
        return [self._all_zero(term, terms == term) for term in dict.fromkeys(terms[~self.is_variance].tolist())]

    def read(self, written: Written) -> Hypothesis:
        """A parameter, a term, a pattern with '*', an equation, weights by name, or a matrix of weights."""
        if isinstance(written, str):
            chosen = self._matching(written.strip())
            return self._all_zero(written, chosen) if chosen.any() else self._equation(written)
        if isinstance(written, Mapping):
            row = np.zeros((1, len(self.names)))
            row[0, [self._place(name) for name in written]] = list(written.values())
            label = " ".join(f"{'-' if weight < 0 else '+'} {abs(weight):g} {name}" for name, weight in written.items())
            return Hypothesis(label.removeprefix("+ "), row, np.zeros(1))
        weights = np.atleast_2d(np.asarray(written, float))
        if weights.ndim > 2 or weights.shape[1] != len(self.names):
            raise InputError(f"A matrix of weights needs a column for each of the {len(self.names)} parameters.")
        return Hypothesis("the weights given", weights, np.zeros(len(weights)))

    def _all_zero(self, label: str, chosen: np.ndarray) -> Hypothesis:
        weights = (np.flatnonzero(chosen)[:, None] == np.arange(len(self.names))).astype(float)
        return Hypothesis(label, weights, np.zeros(len(weights)))

    def _matching(self, text: str) -> np.ndarray:
        if text in self.names:
            return np.equal(self.names, text)
        factors, pieces = sorted(text.split(":")), text.split("*")
        found = [
            sorted(term.split(":")) == factors or _fits(pieces, name)
            for name, term in zip(self.names, self.terms, strict=True)
        ]
        return np.array(found) & ~self.is_variance

    def _equation(self, text: str) -> Hypothesis:
        """Names may hold signs and spaces themselves, so the longest one that fits is taken."""
        names = "|".join(map(re.escape, sorted((name for name in self.names if name in text), key=len, reverse=True)))
        summand = re.compile(
            rf"\s*([+-]?)\s*(?:(?:({_NUMBER})\s*\*?\s*)?({names or '(?!)'})|({_NUMBER}))\s*(?=[=+-]|$)(=*)"
        )
        row, side, position = np.zeros(len(self.names) + 1), 1.0, 0
        while position < len(text):
            found = summand.match(text, position)
            if not found or (found[5] and (side < 0 or not text[found.end() :].strip())):
                raise self._unknown(re.split(r"\s[=+-]+\s", text[position:].strip(" +-"))[0])
            sign, factor, name, constant, equals = found.groups()
            row[self.names.index(name) if name else -1] += side * float(f"{sign}{factor or constant or 1}")
            side, position = -1.0 if equals else side, found.end()
        return Hypothesis(text, row[None, :-1], -row[-1:])

    def _place(self, name: str) -> int:
        if name not in self.names:
            raise self._unknown(name)
        return self.names.index(name)

    def _unknown(self, text: str) -> InputError:
        close = get_close_matches(text, [*self.terms, *self.names], 1)
        hint = (
            f"Did you mean '{close[0]}'?" if close else f"The terms are {', '.join([*dict.fromkeys(self.terms)][:20])}."
        )
        return InputError(f"'{text}' is no parameter, term or linear equation of this fit. {hint}")


def term_of(parameter: str) -> str:
    """`Gender[M]:Anger` belongs to `Gender:Anger`."""
    return _LEVEL.sub("", parameter)


def _fits(pieces: list[str], name: str) -> bool:
    """Whether the name matches a pattern split at its stars. Brackets are plain text here, unlike in fnmatch."""
    return len(pieces) > 1 and fnmatchcase(name, "*".join(map(escape, pieces)))
