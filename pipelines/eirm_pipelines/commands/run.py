"""`eirm run`"""

from pathlib import Path
from typing import Annotated

from typer import Argument


def run(cycles: Annotated[list[Path], Argument(help="A cycle's configuration, in YAML; several run in turn.")]) -> None:
    """Run a whole cycle as a Prefect flow, tracked in MLflow."""
    from eirm_jobs.engines import choose_engine
    from eirm_pipelines.config import read_cycle, require_inputs
    from eirm_pipelines.orchestration import prefect_server

    # Refuse what we can before the servers take their time to start.
    for cycle in cycles:
        settings = read_cycle(cycle)
        require_inputs(settings, cycle)
        choose_engine(settings.engine, settings.spark)
    with prefect_server(Path(settings.work)):
        from eirm_pipelines.flow import run_cycle

        for cycle in cycles:
            run_cycle(str(cycle))
