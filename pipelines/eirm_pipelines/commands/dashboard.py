"""`eirm dashboard`"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option


def dashboard(
    cycle: Annotated[Path, Argument(help="A cycle's configuration, or a work folder.")] = Path("eirm-work"),
    port: Annotated[int, Option(min=1, max=65535, help="If it is taken, a free one is chosen.")] = 5000,
    browser: Annotated[bool, Option(help="Open the page in a browser.")] = True,
) -> None:
    """Open the DIF dashboard in MLflow. If there is none, open the tracked runs."""
    import webbrowser

    from eirm_pipelines.records.store import Store
    from eirm_pipelines.servers.dashboard import serve
    from eirm_pipelines.settings.config import is_configuration, read_cycle

    settings = read_cycle(cycle) if is_configuration(cycle) or cycle.is_file() else None
    store = Store(Path(settings.work) if settings else cycle)
    with serve(store, port, settings.programme if settings else None) as page:
        print(f"Dashboard: {page}", flush=True)
        if browser:
            webbrowser.open(page)
