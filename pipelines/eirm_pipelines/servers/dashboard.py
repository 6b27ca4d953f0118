"""Serving MLflow's pages for a store."""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from eirm_core.errors import InputError
from eirm_pipelines.records.store import Store, experiment_page
from eirm_pipelines.servers.loopback import HOST, free_port, wait_for_port
from eirm_pipelines.terminal import activity

WITHOUT_EXTRAS = {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false", "MLFLOW_ENABLE_AI_GATEWAY": "false"}


@contextmanager
def serve(store: Store, port: int, programme: str | None) -> Iterator[str]:
    """Yields the address of the first page. A server that we had to start runs on until the user interrupts it."""
    if store.server:
        yield _first_page(store, store.server, programme)
        return
    if store.is_own and not store.database.exists():
        raise InputError(
            f"No runs are tracked in {store.work}. Run a cycle first, then name it: 'eirm dashboard CYCLE.yaml'."
        )
    port = free_port(port)
    with _server(store, port) as server, suppress(KeyboardInterrupt):
        with activity("Starting MLflow"):
            page = _first_page(store, f"http://{HOST}:{port}", programme)  # While the server starts.
            if not wait_for_port(port, server):
                raise InputError(f"MLflow did not start. The reason is in {store.work / 'mlflow.log'}.")
        yield page
        print("Press Ctrl+C to stop.", flush=True)
        server.wait()


def _first_page(store: Store, server: str, programme: str | None) -> str:
    """The programme's DIF dashboard or else its runs; without a programme, those of the newest."""
    from eirm_pipelines.records.dif import dashboard_page
    from eirm_pipelines.records.tracking import open_client

    client = open_client(store)
    named = client.get_experiment_by_name(programme) if programme else None
    if programme and not named:
        raise InputError(f"No runs of '{programme}' are tracked. Run one of its cycles first.")
    newest = [named] if named else client.search_experiments(max_results=1, order_by=["creation_time DESC"])
    if not newest:
        return server
    experiment = newest[0].experiment_id
    return dashboard_page(client, server, experiment) or experiment_page(server, experiment)


@contextmanager
def _server(store: Store, port: int) -> Iterator[subprocess.Popen]:
    command = [sys.executable, "-m", "mlflow", "server", "--host", HOST, "--port", str(port), "--workers", "1"]
    environment = os.environ | WITHOUT_EXTRAS | {"MLFLOW_BACKEND_STORE_URI": store.uri}
    store.work.mkdir(parents=True, exist_ok=True)
    with (
        (store.work / "mlflow.log").open("w") as log,
        subprocess.Popen([*command, "--no-serve-artifacts"], env=environment, stdout=log, stderr=log) as server,
    ):
        try:
            yield server
        finally:
            server.terminate()
