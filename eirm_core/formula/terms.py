"""What a formula says, once it has been parsed."""

from dataclasses import dataclass

INTERCEPT = "(Intercept)"


@dataclass(frozen=True)
class Factor:
    """A column, or an expression in the columns `variables`, such as `log(rt)`."""

    expr: str
    variables: frozenset[str]

    @classmethod
    def column(cls, name: str) -> "Factor":
        """A column as it stands, whatever characters its name has."""
        return cls(name, frozenset({name}))

    @property
    def is_column(self) -> bool:
        return self.expr in self.variables


@dataclass(frozen=True)
class Term:
    """A product of factors. The intercept has none."""

    factors: tuple[Factor, ...]
    in_trait: bool = False

    @property
    def variables(self) -> frozenset[str]:
        return frozenset(name for factor in self.factors for name in factor.variables)

    @property
    def label(self) -> str:
        return ":".join(factor.expr for factor in self.factors) or INTERCEPT


@dataclass(frozen=True)
class RandomTerm:
    """Terms whose weights vary over the combinations of the columns `by`."""

    terms: tuple[Term, ...]
    by: tuple[str, ...]
    correlated: bool


@dataclass(frozen=True)
class Formula:
    """`fixed` is in R's order: the intercept, then by degree, then as written."""

    response: str | None
    fixed: tuple[Term, ...]
    offsets: tuple[Factor, ...]
    random: tuple[RandomTerm, ...]

    @property
    def variables(self) -> frozenset[str]:
        """Those of the right side."""
        terms = [*self.fixed, Term(self.offsets), *(term for random in self.random for term in random.terms)]
        return frozenset().union(*(term.variables for term in terms), *(random.by for random in self.random))
