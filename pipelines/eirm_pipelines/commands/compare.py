"""`eirm compare`"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

SHOWN = 5


def compare(
    before: Annotated[Path, Argument(help="A run's results folder.")],
    after: Annotated[Path, Argument(help="Another run's.")],
    out: Annotated[Path | None, Option(help="A folder for the full tables and a report.")] = None,
) -> None:
    """Show what differs between two runs. That covers settings, item parameters and published figures."""
    from eirm_jobs.compare_runs import compare_runs, write_comparison
    from eirm_jobs.report import REPORT
    from eirm_jobs.running.drafts import deliver_files, draft_for

    changes = compare_runs(before, after)
    for setting, old, new in changes["settings"].rows():
        print(f"{setting}: {old or 'not set'} -> {new or 'not set'}")
    for name in ("parameters", "figures"):
        differing = changes[name].filter(changes[name]["status"] != "same")
        print(f"{differing.height:,} of {changes[name].height:,} {name} differ.")
        for *key, old, new, _, in_se, _ in differing.head(SHOWN).rows():
            values = " -> ".join("none" if value is None else f"{value:.3f}" for value in (old, new))
            print(f"  {', '.join(key)}: {values}" + ("" if in_se is None else f" ({in_se:+.2f} SE)"))
    if out:
        with draft_for(out) as draft:
            write_comparison(changes, f"{before.name} and {after.name}", draft)
            deliver_files(draft, out)
        print(f"Report: {out / REPORT}")
