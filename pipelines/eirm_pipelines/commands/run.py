"""`eirm run`"""

from importlib import import_module
from pathlib import Path
from typing import Annotated

from typer import Argument


def run(cycles: Annotated[list[Path], Argument(help="A cycle's configuration, in YAML; several run in turn.")]) -> None:
    """Run a whole cycle as a Prefect flow, tracked in MLflow."""
    from eirm_jobs.engines import choose_engine
    from eirm_pipelines.servers.orchestration import prefect_server
    from eirm_pipelines.settings.config import read_cycle, require_inputs

    # Refuse what we can before the servers take their time to start.
    settings = [read_cycle(path) for path in cycles]
    for path, cycle in zip(cycles, settings, strict=True):
        require_inputs(cycle, path)
        choose_engine(cycle.engine, cycle.spark)
    work = Path(settings[-1].work)
    with prefect_server(work, meanwhile=lambda: _warm_up(work)):
        from eirm_pipelines.flow import run_cycle

        for path, cycle in zip(cycles, settings, strict=True):
            if len(cycles) > 1:
                print(f"\n{cycle.title}")
            run_cycle(str(path))


def _warm_up(work: Path) -> None:
    """The imports and MLflow's database take about as long as Prefect's server does."""
    from eirm_pipelines.records.store import Store
    from eirm_pipelines.records.tracking import open_client

    import_module("eirm_pipelines.flow")
    open_client(Store(work))
