"""Read the part of R's grammar that formulas use into a tree. Nothing here is evaluated."""

import re
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from eirm_core.errors import FormulaError

MAX_CHARACTERS = 100_000
MAX_NESTING = 50

_COMPARISONS = ("==", "!=", "<", "<=", ">", ">=")
# R's precedence, loosest first.
_BINDING = {
    operator: power
    for power, operators in enumerate(
        ["~", "| ||", "& &&", "!", " ".join(_COMPARISONS), "+ -", "* /", "%in% %% %/%", ":", "sign", "^"], start=1
    )
    for operator in operators.split()
}
_NAME = r"(?:[^\W\d]|\.)[\w.]*"
_TOKEN = re.compile(
    rf"""(?P<number>(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?L?)
       | (?P<name>{_NAME}|`[^`]+`)
       | (?P<text>"[^"]*"|'[^']*')
       | (?P<symbol>%in%|%/%|%%|\*\*|\|\||&&|[=!<>]=|[-+*/:^~|&!<>(),=])
       | (?P<stray>\S)""",
    re.VERBOSE,
)


class Place(NamedTuple):
    formula: str
    start: int
    end: int

    def error(self, problem: str) -> FormulaError:
        """An error that shows this stretch of the formula, underlined."""
        left, end = max(self.start - 40, 0), min(self.end, self.start + 60)
        line = re.sub(r"\s", " ", self.formula[left : end + 20])
        return FormulaError(f"{problem}\n  {line}\n  {' ' * (self.start - left)}{'^' * max(end - self.start, 1)}")

    def until(self, other: "Place") -> "Place":
        return self._replace(end=other.end)


@dataclass(frozen=True, eq=False)
class Node:
    """`value` is the name, the literal, the operator or the function. Brackets are the operator `(`."""

    kind: Literal["name", "number", "text", "flag", "operator", "call"]
    value: str
    place: Place
    operands: tuple["Node", ...] = ()
    keywords: dict[str, "Node"] = field(default_factory=dict)

    def is_operator(self, *symbols: str) -> bool:
        return self.kind == "operator" and self.value in symbols

    def is_call(self, *functions: str) -> bool:
        return self.kind == "call" and self.value in functions

    def __str__(self) -> str:
        """One spelling for each expression, which reads back as the same tree."""
        parts = [str(operand) for operand in self.operands]
        match self.kind, parts:
            case "name", _ if not re.fullmatch(_NAME, self.value) or re.match(r"\.\d|(TRUE|FALSE)$", self.value):
                return f"`{self.value}`"
            case "text", _:
                return f"'{self.value}'" if '"' in self.value else f'"{self.value}"'
            case "call", _:
                return f"{self.value}({', '.join(parts + [f'{key} = {node}' for key, node in self.keywords.items()])})"
            case "operator", [only]:
                return f"({only})" if self.value == "(" else self.value + only
            case "operator", _:
                return (self.value if self.value in "^:/" else f" {self.value} ").join(parts)
        return self.value


class _Token(NamedTuple):
    kind: str
    text: str
    place: Place


def read(text: str) -> Node:
    if len(text) > MAX_CHARACTERS:
        raise FormulaError(f"The formula has {len(text):,} characters; the limit is {MAX_CHARACTERS:,}.")
    reader = _Reader(text)
    tree = reader.expression(0, 0)
    if reader.next.kind != "end":
        problem = "This bracket was never opened." if reader.next.text == ")" else "Expected an operator such as +."
        raise reader.next.place.error(f"{problem} Put a name with spaces or signs in `backticks`.")
    return tree


def _tokens(text: str) -> list[_Token]:
    tokens = []
    for match in _TOKEN.finditer(text):
        place = Place(text, *match.span())
        if match.lastgroup == "stray":
            if match[0] in "`'\"":
                raise place.error("This quote is never closed.")
            raise place.error(f"A formula cannot hold {match[0]!r}. Put a name that has it in `backticks`.")
        tokens.append(_Token(str(match.lastgroup), "^" if match[0] == "**" else match[0], place))
    return [*tokens, _Token("end", "", Place(text, len(text), len(text)))]


class _Reader:
    """Precedence climbing, over a stack of the tokens still to read."""

    def __init__(self, text: str) -> None:
        self.tokens = _tokens(text)[::-1]

    @property
    def next(self) -> _Token:
        return self.tokens[-1]

    def expression(self, floor: int, depth: int) -> Node:
        if depth > MAX_NESTING:
            raise self.next.place.error(f"The formula is nested more than {MAX_NESTING} deep.")
        left = self.operand(depth)
        while self.next.kind == "symbol" and self.next.text != "!" and _BINDING.get(self.next.text, 0) > floor:
            _, symbol, place = self.tokens.pop()
            if symbol in _COMPARISONS and left.is_operator(*_COMPARISONS):
                raise place.error("Comparisons cannot be chained. Join them with &, as in 0 < x & x < 5.")
            groups_rightwards = symbol == "^"
            right = self.expression(_BINDING[symbol] - groups_rightwards, depth + 1)
            left = Node("operator", symbol, left.place.until(right.place), (left, right))
        return left

    def operand(self, depth: int) -> Node:
        kind, text, place = self.tokens.pop()
        if text == "(":
            inner = self.expression(0, depth + 1)
            return Node("operator", "(", self.close(place), (inner,))
        if text in ("+", "-", "!", "~"):
            inner = self.expression(_BINDING["sign" if text in "+-" else text], depth + 1)
            return Node("operator", text, place.until(inner.place), (inner,))
        if kind == "number":
            return Node("number", text.removesuffix("L"), place)
        if kind == "text":
            return Node("text", text[1:-1], place)
        if kind != "name":
            raise place.error("Expected a column or a term here.")
        if self.next.text == "(":
            return self.call(text, place, depth)
        return Node("flag" if text in ("TRUE", "FALSE") else "name", text.strip("`"), place)

    def call(self, function: str, place: Place, depth: int) -> Node:
        self.tokens.pop()
        operands, keywords = [], {}
        while self.next.text not in (")", ""):
            if self.next.kind == "name" and self.tokens[-2].text == "=":
                key, _ = self.tokens.pop(), self.tokens.pop()
                if key.text in keywords:
                    raise key.place.error("This argument is given twice.")
                keywords[key.text] = self.expression(0, depth + 1)
            else:
                operands.append(self.expression(0, depth + 1))
            if self.next.text != ",":
                break
            self.tokens.pop()
        return Node("call", function, self.close(place), tuple(operands), keywords)

    def close(self, opening: Place) -> Place:
        if self.next.kind == "end":
            raise opening.error("This bracket is never closed.")
        if self.next.text != ")":
            raise self.next.place.error("Expected an operator or a closing bracket here.")
        return opening.until(self.tokens.pop().place)
