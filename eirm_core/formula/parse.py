"""Expand an lme4 formula into its terms, by R's rules."""

from collections.abc import Iterable, Iterator
from itertools import chain
from typing import NamedTuple

from eirm_core.formula.expression import to_factor
from eirm_core.formula.syntax import Node, read
from eirm_core.formula.terms import Factor, Formula, RandomTerm, Term

MAX_TERMS = 5_000
MAX_DEGREE = 10
MAX_STEPS = 500_000


class _Product(NamedTuple):
    """A term under construction. Its factors are numbered in order of first mention."""

    factors: frozenset[int]
    in_trait: bool = False


class _Effort:
    """Terms that repeat or cancel never reach `MAX_TERMS`, however long they take to expand."""

    steps = 0

    def spend(self, steps: int, node: Node) -> None:
        self.steps += steps
        if self.steps > MAX_STEPS:
            raise node.place.error(f"Expanding this takes more than {MAX_STEPS:,} steps, which is the limit.")


def parse(text: str) -> Formula:
    """Parse `response ~ terms`, `~ terms` or bare `terms`."""
    right, response = read(text), None
    if right.is_operator("~"):
        *left, right = right.operands
        response = _response(left[0]) if left else None
    expansion = _Expansion(_Effort())
    fixed = expansion.terms(right)
    formula = Formula(response, fixed, tuple(dict.fromkeys(expansion.offsets)), tuple(dict.fromkeys(expansion.random)))
    if response in formula.variables:
        raise right.place.error(f"The response '{response}' cannot also be a predictor.")
    return formula


def _response(node: Node) -> str:
    if node.kind != "name":
        raise node.place.error("The left side must be the name of the response column.")
    return node.value


class _Expansion:
    """The terms of one model matrix: the fixed part, or the left of a bar."""

    def __init__(self, effort: _Effort) -> None:
        self.effort = effort
        self.factors: dict[Factor, int] = {}
        self.intercept = True
        self.offsets: list[Factor] = []
        self.random: list[RandomTerm] = []

    def terms(self, node: Node) -> tuple[Term, ...]:
        products = sorted(self.sum(node, outermost=True), key=lambda product: len(product.factors))
        factors = list(self.factors)
        terms = [Term(tuple(factors[i] for i in sorted(numbers)), in_trait) for numbers, in_trait in products]
        return (Term(()), *terms) if self.intercept else tuple(terms)

    def sum(self, node: Node, outermost: bool = False) -> list[_Product]:
        """Intercepts, offsets and random terms may stand only in the outermost sum."""
        total: dict[_Product, None] = {}
        for added, summand in _summands(node):
            if outermost and self.set_aside(summand, added):
                continue
            if summand.is_operator("("):
                products = self.sum(summand.operands[0], outermost and added)
            else:
                products = self.expand(summand)
            self.effort.spend(len(products), summand)
            if added:
                total.update(dict.fromkeys(products))
            else:
                for product in products:
                    total.pop(product, None)
                    total.pop(product._replace(in_trait=True), None)
            _check_size(len(total), node)
        return list(total)

    def set_aside(self, node: Node, added: bool) -> bool:
        """Record a summand that is no product of factors, and say whether it was one."""
        if node.kind == "number" and float(node.value) in (0, 1):
            self.intercept = bool(float(node.value)) == added
        elif added and node.is_call("offset"):
            self.offsets.append(to_factor(node))
        elif added and _is_random(node):
            self.random.extend(_random_terms(node, self.effort))
        else:
            return False
        return True

    def expand(self, node: Node) -> list[_Product]:
        if _is_random(node) or node.is_operator("|", "||"):
            raise node.place.error("A random term is added on its own, in brackets: x + (1 | group).")
        if node.is_call("offset"):
            raise node.place.error("An offset is added on its own: x + offset(z).")
        if node.is_call("trait"):
            if len(node.operands) != 1 or node.keywords:
                raise node.place.error("trait() takes one sum of terms: trait(x + z).")
            return [product._replace(in_trait=True) for product in self.sum(node.operands[0])]
        if node.kind in ("name", "call"):
            return [_Product(frozenset({self.factors.setdefault(to_factor(node), len(self.factors))}))]
        if node.is_operator("("):
            return self.sum(node.operands[0])
        if node.is_operator("^"):
            return self.power(node)
        if node.is_operator(":", "*", "/", "%in%"):
            first, *rest = _chain(node, ":", "*", "/", "%in%")
            products = self.expand(first)
            for step in rest:
                right = self.expand(step.operands[1])
                self.effort.spend((len(products) + 1) * (len(right) + 1), step)
                products = _combine(step, products, right)
            return products
        raise node.place.error(
            "This is not a term. Arithmetic and comparisons go inside I(), and 0 or 1 in the outermost sum."
        )

    def power(self, node: Node) -> list[_Product]:
        base, exponent = node.operands
        if exponent.kind != "number" or float(exponent.value) not in range(1, MAX_DEGREE + 1):
            raise exponent.place.error(f"The power of a sum of terms is a whole number from 1 to {MAX_DEGREE}.")
        if base.kind in ("name", "call") and not base.is_call("trait"):
            # R reads x^2 as x, which is never what was meant.
            raise node.place.error("Outside I(), ^ crosses the terms of a sum. For a power, write I(x^2).")
        products = terms = self.expand(base)
        for _ in range(int(float(exponent.value)) - 1):
            self.effort.spend(len(terms) * len(products), node)
            products = _cross(terms, products, node)
        return products


def _chain(node: Node, *symbols: str) -> list[Node]:
    """The first operand of a run of operators, then each operation in turn. A loop, as runs can be long."""
    steps = [node]
    while steps[-1].is_operator(*symbols) and len(steps[-1].operands) == 2:
        steps.append(steps[-1].operands[0])
    return steps[::-1]


def _summands(node: Node) -> Iterator[tuple[bool, Node]]:
    """Each summand, and whether it is added or taken away."""
    first, *rest = _chain(node, "+", "-")
    for added, summand in [(True, first), *((step.value == "+", step.operands[1]) for step in rest)]:
        while summand.is_operator("+", "-"):
            added, summand = added == (summand.value == "+"), summand.operands[0]
        yield added, summand


def _combine(node: Node, left: list[_Product], right: list[_Product]) -> list[_Product]:
    match node.value:
        case "*":
            return _distinct(chain(left, right, _cross(left, right, node)), node)
        case "/":
            return _distinct(chain(left, _cross([_join(left)], right, node)), node)
        case "%in%":
            return _cross(left, [_join(right)], node)
    return _cross(left, right, node)


def _cross(left: list[_Product], right: list[_Product], node: Node) -> list[_Product]:
    return _distinct((_join([a, b]) for a in left for b in right), node)


def _join(products: list[_Product]) -> _Product:
    return _Product(frozenset().union(*(p.factors for p in products)), any(p.in_trait for p in products))


def _distinct(products: Iterable[_Product], node: Node) -> list[_Product]:
    found: dict[_Product, None] = {}
    for product in products:
        found[product] = None
        _check_size(len(found), node)
        if len(product.factors) > MAX_DEGREE:
            raise node.place.error(f"This gives an interaction of more than {MAX_DEGREE} factors, which is the limit.")
    return list(found)


def _check_size(n_terms: int, node: Node) -> None:
    if n_terms > MAX_TERMS:
        raise node.place.error(f"This expands to more than {MAX_TERMS:,} terms, which is the limit.")


def _is_random(node: Node) -> bool:
    is_wrapper = node.is_operator("(") or node.is_call("diag")
    return is_wrapper and len(node.operands) == 1 and not node.keywords and node.operands[0].is_operator("|", "||")


def _random_terms(node: Node, effort: _Effort) -> list[RandomTerm]:
    bar = node.operands[0]
    effects, groups = bar.operands
    expansion = _Expansion(effort)
    terms = expansion.terms(effects)
    if expansion.random or expansion.offsets or any(term.in_trait for term in terms):
        raise effects.place.error("The left of a bar cannot hold offset(), trait() or another random term.")
    if not terms:
        raise effects.place.error("This random term has no effects. For a random intercept, write (1 | group).")
    groupings = _groupings(groups, effort)
    effort.spend(len(terms) * len(groupings), node)
    return [RandomTerm(terms, by, bar.value == "|" and not node.is_call("diag")) for by in groupings]


def _groupings(node: Node, effort: _Effort) -> list[tuple[str, ...]]:
    expansion = _Expansion(effort)
    products = expansion.expand(node) if not node.is_operator("+", "-") else []
    factors = list(expansion.factors)
    if not products or any(product.in_trait for product in products) or not all(f.is_column for f in factors):
        raise node.place.error("The right of a bar names grouping columns: g, a:b or a/b.")
    return [tuple(factors[i].expr for i in sorted(product.factors)) for product in products]
