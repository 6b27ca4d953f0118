"""The `eirm` command. Each subcommand has a module in `commands`, which imports what is heavy only when it runs."""

import atexit
import gc
import signal
import sys
from collections.abc import Sequence
from typing import Annotated

import typer

from eirm_core.errors import InputError
from eirm_jobs.running.faults import Unavailable
from eirm_pipelines.commands.bank import bank
from eirm_pipelines.commands.check import check
from eirm_pipelines.commands.compare import compare
from eirm_pipelines.commands.dashboard import dashboard
from eirm_pipelines.commands.dif import dif
from eirm_pipelines.commands.fit import fit
from eirm_pipelines.commands.init import init
from eirm_pipelines.commands.run import run
from eirm_pipelines.commands.schedule import schedule
from eirm_pipelines.commands.score import score
from eirm_pipelines.commands.simulate import simulate
from eirm_pipelines.errors import AlertRaised, GatesFailed, NotConverged
from eirm_pipelines.faults import explained

app = typer.Typer(
    help="Calibrate large-scale tests with explanatory item response models.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,  # In 80 columns, the boxes cut the names of options short.
)
for command in (simulate, init, check, fit, dif, run, dashboard, score, compare, schedule):
    app.command()(command)
app.add_typer(bank, name="bank")


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"eirm {version('eirm')}")
        raise typer.Exit


@app.callback()
def _global_options(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    pass


def main(arguments: Sequence[str] | None = None) -> None:
    """Exits with 2 for a mistake in the input, 3 for a fit, gate or alert that failed, and 4 for an outage."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that drafts and servers are cleared away.
    # Imports make many objects and little garbage. Searching them for it, on the way and at exit, costs seconds.
    gc.set_threshold(10_000)
    atexit.register(gc.freeze)
    try:
        with explained():
            app(arguments, prog_name="eirm")
    except Unavailable as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(4)
    except (InputError, NotConverged, GatesFailed, AlertRaised) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 3)
