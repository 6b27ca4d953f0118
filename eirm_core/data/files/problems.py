"""What is wrong with the input, collected so that one report can name it all."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Literal

from eirm_core.errors import DataError, listed

Severity = Literal["error", "warning", "note"]
SHOWN = 30


@dataclass(frozen=True)
class Problem:
    """An error stops a run, a warning asks for a look, and a note records what was set aside or changed."""

    severity: Severity
    kind: str
    place: str
    message: str
    remedy: str = ""
    item: str | None = None

    def __str__(self) -> str:
        return f"{self.place}: {self.message} {self.remedy}".strip().removeprefix(": ")


class DataProblems(DataError):
    """One or more errors in the input."""

    def __init__(self, problems: Sequence[Problem]) -> None:
        super().__init__(tuple(problems))
        self.problems = tuple(problems)

    def __str__(self) -> str:
        if len(self.problems) == 1:
            return str(self.problems[0])
        lines = [f"{len(self.problems)} errors in the input:", *(f"- {problem}" for problem in self.problems[:SHOWN])]
        if len(self.problems) > SHOWN:
            lines.append(f"... and {len(self.problems) - SHOWN} more, which `eirm check` lists.")
        return "\n".join(lines)


def refusal(kind: str, place: str, message: str, remedy: str) -> DataProblems:
    return DataProblems([Problem("error", kind, place, message, remedy)])


def raise_errors(problems: Iterable[Problem]) -> None:
    if errors := [problem for problem in problems if problem.severity == "error"]:
        raise DataProblems(errors)


@contextmanager
def collecting(problems: list[Problem]) -> Iterator[None]:
    """Notes the errors of a step, and goes on with the next."""
    try:
        yield
    except DataProblems as error:
        problems.extend(error.problems)


def listing(names: Iterable[object], limit: int = 8) -> str:
    return listed([repr(str(name)) for name in names], limit)


def counted(n: int, noun: str) -> str:
    return f"{n:,} {noun}{'' if n == 1 else 's'}"


def missing_column(name: str, place: str, columns: Sequence[str]) -> Problem:
    close = get_close_matches(name, columns, n=1)
    remedy = f"Did you mean {close[0]!r}?" if close else f"Add it, or name one of {listing(columns)}."
    if len(columns) == 1 and name in columns[0].split():
        remedy = "The columns seem to be separated by spaces. Save the file with commas, semicolons or tabs."
    return Problem("error", "missing column", place, f"There is no column {name!r}.", remedy)
