"""How to read the input. Plain values only, so that a layout stores as JSON and embeds in a cycle's configuration."""

from dataclasses import dataclass, field
from functools import partial

from eirm_core.data.files.arguments import as_settings, as_tuple, require_number, require_text
from eirm_core.errors import InputError

Code = str | int


@dataclass(frozen=True)
class Decision:
    """A reviewer's ruling on one item: `drop`, or `rekey`, `collapse` or both. It overrides the item table.

    rekey    : the right answer, or several separated by semicolons
    collapse : the new score for each old one, from 0 up; (0, 0, 1, 2) joins the two lowest categories
    """

    item: Code
    reason: str
    drop: bool = False
    rekey: Code | None = None
    collapse: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "collapse", as_tuple(self.collapse))


@dataclass(frozen=True)
class Trailing:
    """Counts the omissions that end a timed block as not reached.

    run        : the shortest run that counts
    keep_first : the first of the run stays omitted, as an item that the person saw
    order      : a table of `item`, `position` and perhaps `booklet` and `block`; else the item table's order holds
    """

    run: int = 2
    keep_first: bool = False
    order: str | None = None

    def __post_init__(self) -> None:
        require_number("run", self.run)


@dataclass(frozen=True)
class Thresholds:
    """Where the checks start to warn.

    responses : fewer responses to an item than this
    item_rest : a lower correlation of an item with the rest of the test
    missing   : a greater share of an item's responses omitted or invalid, or not reached
    """

    responses: int = 50
    item_rest: float = 0.2
    missing: float = 0.1

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            require_number(name, value)


@dataclass(frozen=True)
class Layout:
    """
    id             : the column that names a person
    cluster        : columns whose joint values are never split between partitions
    weights        : columns that must hold finite numbers, none missing or negative
    response       : the response column of long data; None means wide data
    item           : the item column of long data
    labels         : response labels from the lowest score up
    repeats        : long data may hold several responses of one person to one item
    columns        : other columns that will be asked for; a header in another letter case takes this spelling
    booklet        : the column that names a person's booklet
    equivalent_groups : booklets were dealt at random, so they share a scale even if they share no item
    background     : files with more columns about the persons, joined by id
    omitted, invalid, not_reached, not_given : codes for the items whose row in the item table gives none
    missing_values : for a person column, the codes that stand for no value
    trailing       : how to derive not reached from omissions; None derives nothing
    decisions      : reviewers' rulings
    fields         : for fixed-width files, a table of `name`, `start` and `end` or `width`
    sheet          : the sheet of an Excel workbook that has several
    encoding       : of text that is not UTF-8, UTF-16 or Windows-1252
    thresholds     : for the checks
    """

    id: str = "id"
    cluster: tuple[str, ...] = ()
    weights: tuple[str, ...] = ()
    response: str | None = None
    item: str = "item"
    labels: tuple[Code, ...] = ()
    repeats: bool = False
    columns: tuple[str, ...] = ()
    booklet: str | None = None
    equivalent_groups: bool = False
    background: tuple[str, ...] = ()
    omitted: tuple[Code, ...] = ()
    invalid: tuple[Code, ...] = ()
    not_reached: tuple[Code, ...] = ()
    not_given: tuple[Code, ...] = ()
    missing_values: dict[str, tuple[Code | float, ...]] = field(default_factory=dict, hash=False)
    trailing: Trailing | None = None
    decisions: tuple[Decision, ...] = ()
    fields: str | None = None
    sheet: str | None = None
    encoding: str | None = None
    thresholds: Thresholds = Thresholds()

    def __post_init__(self) -> None:
        """Takes what a configuration file would: a lone value for a list, and a dict for a group of settings."""
        if isinstance(self.labels, str):
            raise InputError("`labels` takes a list from the lowest score up, such as ['no', 'yes'].")
        for name in ("id", "response", "item", "booklet"):
            require_text(name, getattr(self, name))
        put, codes = partial(object.__setattr__, self), ("omitted", "invalid", "not_reached", "not_given")
        for name in ("cluster", "weights", "labels", "columns", "background", *codes):
            put(name, as_tuple(getattr(self, name)))
        if not isinstance(self.missing_values, dict):
            raise InputError("`missing_values` takes the codes of each column, such as {'ses': [99]}.")
        put("missing_values", {name: as_tuple(values) for name, values in self.missing_values.items()})
        put("trailing", None if self.trailing is None else as_settings(Trailing, self.trailing, "trailing"))
        decisions = [self.decisions] if isinstance(self.decisions, dict) else as_tuple(self.decisions)
        put("decisions", tuple(as_settings(Decision, decision, "decisions") for decision in decisions))
        put("thresholds", as_settings(Thresholds, self.thresholds, "thresholds"))

    @property
    def keys(self) -> tuple[str, ...]:
        """The columns that stay text whatever they hold."""
        return tuple(dict.fromkeys((self.id, *self.cluster)))

    @property
    def required(self) -> tuple[str, ...]:
        """The person columns that must exist."""
        booklet = (self.booklet,) if self.booklet else ()
        return tuple(dict.fromkeys((*self.keys, *self.weights, *booklet, *self.missing_values)))
