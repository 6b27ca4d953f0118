"""`eirm simulate`"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option


def simulate(
    folder: Annotated[Path, Argument(help="Where to write the files.")] = Path("demo"),
    students: Annotated[int, Option(min=300, max=20_000_000)] = 6000,
    items: Annotated[int, Option(min=12, max=2000)] = 40,
    seed: Annotated[int, Option(min=0)] = 1,
) -> None:
    """Make a demonstration cycle: responses, an item table, the true parameters and a configuration."""
    import shlex
    from importlib.resources import files

    from eirm_core.analysis.demonstration import simulate_test
    from eirm_jobs.publish import draft_for, publish_new

    with draft_for(folder) as draft:
        test = simulate_test(students, items, seed)
        for name in ("responses", "items", "truth"):
            getattr(test, name).write_csv(draft / f"{name}.csv")
        (draft / "cycle.yaml").write_bytes((files("eirm_pipelines") / "demonstration.yaml").read_bytes())
        publish_new(draft, folder)
    print(f"Simulated {students:,} students and {items:,} items in {folder}.")
    print(f"Next: eirm run {shlex.quote(str(folder / 'cycle.yaml'))}")
