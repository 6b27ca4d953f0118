"""`eirm simulate`"""

import shlex
from pathlib import Path
from typing import Annotated

from typer import Argument, Option


def simulate(
    folder: Annotated[Path, Argument(help="Where to write the files.")] = Path("demo"),
    students: Annotated[int, Option(min=300, max=20_000_000, help="In each cycle.")] = 6000,
    items: Annotated[int, Option(min=12, max=2000, help="Of which a student takes half.")] = 40,
    seed: Annotated[int, Option(min=0, help="Of the items and the students.")] = 1,
    cycles: Annotated[int, Option(min=1, max=10, help="The latest cycle and those before it.")] = 3,
    raw: Annotated[bool, Option("--raw", help="Only the latest cycle's unscored answers, and their key.")] = False,
) -> None:
    """Make a demonstration. Each cycle gets responses and a configuration; the true parameters are given too."""
    from eirm_jobs.running.drafts import draft_for, publish_new

    with draft_for(folder) as draft:
        if raw:
            _write_raw(draft, students, items, seed)
            following = ["init", folder / "answers.csv", "--key", folder / "key.csv", "--out", folder]
        else:
            following = ["run", *(folder / name for name in _write_cycles(draft, students, items, seed, cycles))]
        publish_new(draft, folder)
    print(f"Simulated {students:,} students and {items:,} items in {folder}.")
    print(f"Next: eirm {shlex.join(map(str, following))}")


def _write_raw(folder: Path, n_students: int, n_items: int, seed: int) -> None:
    from eirm_core.assessment.demo.answer_sheets import answer_sheets
    from eirm_core.assessment.demo.demonstration import simulate_test

    answers, key = answer_sheets(simulate_test(n_students, n_items, seed), seed)
    answers.write_csv(folder / "answers.csv")
    key.write_csv(folder / "key.csv")


def _write_cycles(folder: Path, n_students: int, n_items: int, seed: int, n_cycles: int) -> list[str]:
    """Returns the names of the configurations, the oldest first."""
    from importlib.resources import files

    from eirm_core.assessment.demo.demonstration import LATEST, simulate_test

    template, names = (files("eirm_pipelines") / "demonstration.yaml").read_text("utf-8"), []
    for year in range(LATEST - n_cycles + 1, LATEST + 1):
        test, suffix = simulate_test(n_students, n_items, seed, year), "" if year == LATEST else f"-{year}"
        test.responses.write_csv(folder / f"responses{suffix}.csv")
        text = template.replace(f"cycle: {LATEST}", f"cycle: {year}").replace("responses.csv", f"responses{suffix}.csv")
        names.append(f"cycle{suffix}.yaml")
        (folder / names[-1]).write_text(text, "utf-8")
    test.items.write_csv(folder / "items.csv")
    test.truth.write_csv(folder / "truth.csv")
    return names
