"""Which side of the model each term of a formula belongs to, judged by where its variables live."""

from dataclasses import dataclass, replace

import polars as pl

from eirm_core.data.items.dataset import Dataset
from eirm_core.errors import FormulaError, did_you_mean
from eirm_core.formula.parse import parse
from eirm_core.formula.terms import Factor, Formula, RandomTerm, Term
from eirm_core.model.request.specification import CLASS, Specification

ITEM = Term((Factor.column("item"),))
AS_FACTOR = ("factor(", "as.factor(", "C(", "relevel(")
STEP, DIMENSION = "step", "dimension"


@dataclass(frozen=True)
class Placement:
    """
    person_variables : constant within a person
    item_variables   : constant within an item, or naming one of its steps or dimensions
    dimensions       : random over persons
    groupings        : random over schools and other sets of persons, and added to theta
    on_cells         : random over items, raters or other sets of cells
    latent           : a mixture's class, whose terms stay in the logit
    identifiers      : the item variables with a value for each item, and whether each is a factor as it stands
    """

    id: str
    person_variables: frozenset[str]
    item_variables: frozenset[str]
    formula: Formula
    slopes: Formula | None
    guessing: Formula | None
    dimensions: tuple[RandomTerm, ...]
    groupings: tuple[RandomTerm, ...]
    on_cells: tuple[RandomTerm, ...]
    latent: frozenset[str]
    identifiers: dict[str, bool]

    def in_trait(self, term: Term) -> bool:
        names = term.variables
        return term.in_trait or (bool(names) and names <= self.person_variables and not names & self.latent)

    def on_persons(self, factor: Factor) -> bool:
        return factor.variables <= self.person_variables

    @property
    def fixed(self) -> tuple[Term, ...]:
        """An offset is a term whose weight is 1."""
        return (*self.formula.fixed, *(Term((offset,)) for offset in self.formula.offsets))

    @property
    def has_item_effects(self) -> bool:
        """Whether each item has its own difficulty, by `item`, `factor(item)` or a column that names items too."""
        mains = (term.factors[0] for term in self.formula.fixed if len(term.factors) == 1)
        return any(
            self.identifiers[name] if factor.is_column else factor.expr.startswith(AS_FACTOR)
            for factor in mains
            for name in factor.variables & self.identifiers.keys()
            if len(factor.variables) == 1
        )

    @property
    def domain_column(self) -> str | None:
        """The item table's column, where the formula gives each of its values a dimension: (0 + domain | id)."""
        terms = [term for random in self.dimensions for term in random.terms]
        names = terms[0].variables if len(terms) == 1 else frozenset()
        return min(names) if len(names) == 1 and names <= self.item_variables - {STEP} else None

    @property
    def names_steps(self) -> bool:
        return STEP in self.item_variables and any(STEP in term.variables for term in self.fixed)

    @property
    def discrete_variables(self) -> frozenset[str]:
        """Variables that must define cells, however many values they have."""
        by = {name for term in self.on_cells for name in term.by}
        return frozenset(by | variables_of(self.slopes) | variables_of(self.guessing)) - self.item_variables


def place(dataset: Dataset, spec: Specification) -> Placement:
    persons, varying = frozenset(dataset.person_columns), frozenset(dataset.response_columns)
    items = (frozenset(dataset.items.columns) | {STEP, DIMENSION}) - persons - varying
    return place_among(spec, dataset.id, dataset.items, persons, items, varying)


def place_among(
    spec: Specification,
    id: str,
    table: pl.DataFrame,
    persons: frozenset[str],
    items: frozenset[str],
    varying: frozenset[str],
) -> Placement:
    by_person = RandomTerm((Term(()),), (id,), True)
    formula = parse(spec.formula) if spec.formula else Formula(None, (ITEM,), (), (by_person,))
    slopes, guessing = (parse(text) if text else None for text in (spec.slopes, spec.guessing))
    for part in (formula, slopes, guessing):
        require_columns(variables_of(part), persons | varying | items, "The formula")
    dimensions = tuple(_over_persons(term, id, persons) for term in formula.random if id in term.by)
    own_loadings = {frozenset(term.factors) for random in (by_person, *dimensions) for term in random.terms}

    def adds_to_theta(random: RandomTerm) -> bool:
        rest = ({factor for factor in term.factors if not factor.variables <= persons} for term in random.terms)
        return set(random.by) <= persons and all(factors in own_loadings for factors in rest)

    others = [term for term in formula.random if id not in term.by]
    groupings = tuple(term for term in others if adds_to_theta(term))
    on_cells = tuple(term for term in others if not adds_to_theta(term))
    if spec.classes and (groupings or on_cells or any(r for f in (slopes, guessing) if f for r in f.random)):
        raise FormulaError(f"A mixture takes random terms over {id} only. Name the school with `cluster` instead.")
    if spec.classes and CLASS not in {
        spec.group,
        *variables_of(formula),
        *variables_of(slopes),
        *variables_of(guessing),
    }:
        raise FormulaError(f"Nothing tells the classes apart. Use '{CLASS}' in a formula, or as the `group`.")
    if spec.mirid:
        require_columns({spec.mirid.family, spec.mirid.component}, items, "The MIRID")
    latent = frozenset([CLASS] if spec.classes else [])
    named = (table[name] for name in variables_of(formula) & items if name in table)
    identifiers = {column.name: not column.dtype.is_numeric() for column in named if column.is_unique().all()}
    return Placement(
        id, persons, items, formula, slopes, guessing, dimensions, groupings, on_cells, latent, identifiers
    )


def variables_of(formula: Formula | None) -> set[str]:
    return set(formula.variables) if formula else set()


def require_columns(wanted: set[str], known: frozenset[str], who: str) -> None:
    for name in sorted(wanted - known):
        hint = did_you_mean(name, sorted(known))
        raise FormulaError(f"{who} names '{name}', which is not a column of the data or of the item table. {hint}")


def _over_persons(random: RandomTerm, id: str, persons: frozenset[str]) -> RandomTerm:
    """`(1 | school:id)` is `(1 | id)`. `(1 | id:testlet)` keeps its testlets: a dimension each, with one variance."""
    within = tuple(name for name in random.by if name not in persons)
    if within and (len(within) > 1 or any(term.factors for term in random.terms)):
        raise FormulaError(
            f"Effects over {':'.join(random.by)} are limited to the form (1 | {id}:{within[0]}). "
            f"Write the others as terms that vary over persons, such as (0 + {within[0]}:x || {id})."
        )
    return replace(random, by=(id, *within))
