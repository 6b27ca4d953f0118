"""`eirm simulate`"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option


def simulate(
    folder: Annotated[Path, Argument(help="Where to write the files.")] = Path("demo"),
    students: Annotated[int, Option(min=300, max=20_000_000)] = 6000,
    items: Annotated[int, Option(min=12, max=2000)] = 40,
    seed: Annotated[int, Option(min=0)] = 1,
    cycles: Annotated[int, Option(min=1, max=10, help="The latest cycle and those before it.")] = 3,
) -> None:
    """Make a demonstration: responses and a configuration for each cycle, an item table and the true parameters."""
    import shlex
    from importlib.resources import files

    from eirm_core.analysis.demonstration import LATEST, simulate_test
    from eirm_jobs.publish import draft_for, publish_new

    template, configurations = (files("eirm_pipelines") / "demonstration.yaml").read_text("utf-8"), []
    with draft_for(folder) as draft:
        for year in range(LATEST - cycles + 1, LATEST + 1):
            test, suffix = simulate_test(students, items, seed, year), "" if year == LATEST else f"-{year}"
            test.responses.write_csv(draft / f"responses{suffix}.csv")
            text = template.replace(f"cycle: {LATEST}", f"cycle: {year}").replace(
                "responses.csv", f"responses{suffix}.csv"
            )
            (draft / f"cycle{suffix}.yaml").write_text(text, "utf-8")
            configurations.append(str(folder / f"cycle{suffix}.yaml"))
        for name in ("items", "truth"):
            getattr(test, name).write_csv(draft / f"{name}.csv")
        publish_new(draft, folder)
    print(f"Simulated {students:,} students and {items:,} items in {folder}.")
    print(f"Next: eirm run {shlex.join(configurations)}")
