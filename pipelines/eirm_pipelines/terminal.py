"""What a command shows while it works, and when it is done."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from rich.console import Console
from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

if TYPE_CHECKING:
    from eirm_core.checks.check import Findings
    from eirm_core.likelihood.objective import Step
    from eirm_core.results.fit import Fit

FINAL_GAP = 1e-6
MOST_NOTES = 5


def announce_compiling() -> None:
    from eirm_core.model.shards.kernels import is_compiled

    if not is_compiled():
        _console().print("Compiling the kernels. This happens once.")


@contextmanager
def activity(description: str) -> Iterator[None]:
    with _progress() as progress:
        progress.add_task(description, total=None, detail="")
        yield


@contextmanager
def fitting(name: str) -> Iterator[Callable[["Step"], None]]:
    """The gap to the optimum shrinks by about a constant factor each pass, so its logarithm drives the bar."""
    with _progress() as progress:
        bar = progress.add_task(f"Fitting {name}", total=None, detail="")
        digits_left: list[float] = []

        def advance(step: "Step") -> None:
            if math.isfinite(step.deviance):
                progress.update(bar, detail=f"pass {step.number}, deviance {step.deviance:,.2f}")
            if step.gap is not None and math.isfinite(step.gap):
                digits_left.append(1 + math.log10(max(step.gap / FINAL_GAP, 1)))
                progress.update(bar, total=digits_left[0], completed=digits_left[0] - min(digits_left))

        yield advance


def summarise(fits: Mapping[str, "Fit"], findings: Sequence["Findings"], checks: Path) -> None:
    if warnings := Counter(warning.kind for found in findings for warning in found.warnings):
        print(f"Warnings: {', '.join(f'{kind} ({n:,})' for kind, n in warnings.items())}. See {checks}.")
    counts = Counter(note for fit in fits.values() for note in fit.notes)
    shared = [note for note, n_fits in counts.items() if n_fits == len(fits) > 1]
    for name, fit in fits.items():
        print(_headline(name, fit), *_first([note for note in fit.notes if note not in shared]), sep="\n  ")
    if shared:
        print("In every model:", *_first(shared), sep="\n  ")


def _first(notes: list[str]) -> list[str]:
    n_more = len(notes) - MOST_NOTES
    return [*notes[:MOST_NOTES], f"The report has {n_more} more notes."] if n_more > 1 else notes


def _headline(name: str, fit: "Fit") -> str:
    outcome = "converged" if fit.converged else "DID NOT CONVERGE"
    figure = f"by {fit.specification.method}" if fit.deviance is None else f"deviance {fit.deviance:,.2f}"
    return (
        f"{name}: {fit.n_persons:,} persons, {fit.n_parameters:,} parameters, "
        f"{figure}; {outcome} in {fit.passes} passes"
    )


def _console() -> Console:
    return Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def _progress() -> Progress:
    console = _console()
    return Progress(
        SpinnerColumn(),
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TimeElapsedColumn(),
        TextColumn("{task.fields[detail]}", markup=False),
        console=console,
        transient=True,
        disable=not console.is_terminal,
    )
